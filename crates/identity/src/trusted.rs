//! Which keys count at one point of a log. The writer, the log's verifier and a proof's verifier
//! each feed this what they have read, and all get their answers from it.

use std::{cmp::Reverse, sync::Arc};

use handseal_core::{Digest, Timestamp};

use crate::{
    Fact, Keyring, Lineage, PartnerSource, PublicKey, Registry, RetiredKeys, Rule, Statement,
};

/// The owners, agents' keys and log keys that count, given the statements and registry so far.
#[derive(Clone, Debug)]
pub struct TrustedKeys {
    /// The owners whose word counts.
    pub lineage: Lineage,
    keyring: Arc<Keyring>,
    no_keys: Keyring,
    /// `None` while no trusted owner has signed a registry.
    registry_signer: Option<PublicKey>,
    /// Known revocations whose time has not come, the latest first.
    pending_revocations: Vec<Statement>,
    endorsements: Vec<Statement>,
    org: Option<Statement>,
}

impl TrustedKeys {
    /// No keys yet. Each revocation among `known` will hold for what is logged after its time.
    pub fn new(lineage: Lineage, known: &[Statement]) -> Self {
        let revocations = known.iter().filter(|said| said.revokes_after(None).is_some());
        let mut pending_revocations = Vec::from_iter(revocations.cloned());
        pending_revocations.sort_by_key(|said| Reverse(said.at()));
        let (keyring, no_keys, registry_signer, endorsements, org) = Default::default();
        Self { lineage, keyring, no_keys, registry_signer, pending_revocations, endorsements, org }
    }

    /// The same for a verifier, whose keys judge signatures as evidence and so may admit nothing.
    #[doc(hidden)]
    pub fn for_evidence(lineage: Lineage, known: &[Statement]) -> Self {
        let mut keys = Self::new(lineage, known);
        (Arc::make_mut(&mut keys.keyring).rule, keys.no_keys.rule) =
            (Rule::Evidence, Rule::Evidence);
        keys
    }

    /// Names the log by the hash of its first record, since a revocation may spare its own.
    pub fn enter_log(&mut self, first_leaf: Option<Digest>) {
        self.pending_revocations.retain(|said| said.revokes_after(first_leaf).is_some());
    }

    /// Takes in a statement that counts. It holds from here on.
    pub fn state(&mut self, statement: &Statement) {
        if statement.is_org() {
            // A replaced owner's date may be a thief's choice.
            let rank = |said: &Statement| (self.lineage.is_current(said.owner()), said.at());
            if self.org.as_ref().is_some_and(|held| rank(held) > rank(statement)) {
                return;
            }
            self.org = Some(statement.clone());
        }
        Arc::make_mut(&mut self.keyring).state(statement);
        if *statement.fact() == Fact::LogKey {
            self.endorsements.push(statement.clone());
        }
    }

    /// Moves to another version of the registry.
    pub fn set_registry(&mut self, registry: &Registry) {
        Arc::make_mut(&mut self.keyring).set_registry(registry);
        self.registry_signer = Some(registry.signer());
    }

    /// Says where to find the retirements that are not [stated](Self::state) one by one.
    #[doc(hidden)]
    pub fn set_retired(&mut self, retired: Arc<RetiredKeys>) {
        Arc::make_mut(&mut self.keyring).set_retired(retired);
    }

    /// Says where to find the partners' keys.
    pub fn set_partners(&mut self, partners: Arc<dyn PartnerSource>) {
        Arc::make_mut(&mut self.keyring).set_partners(partners);
    }

    /// Moves on to a record that was logged at `time`, and returns the agents' keys for it.
    ///
    /// What has ended by then stays ended, so dating a later record back revives nothing.
    pub fn at(&mut self, time: Timestamp) -> &Keyring {
        while let Some(revocation) = self.pending_revocations.pop_if(|said| said.at() < time) {
            self.state(&revocation);
        }
        self.registry_signer.take_if(|owner| !self.lineage.was_trusted_at(*owner, time));
        self.current()
    }

    /// The agents' keys for the record that was last moved to.
    pub fn current(&self) -> &Keyring {
        if self.registry_signer.is_some() { &self.keyring } else { &self.no_keys }
    }

    /// The owner who signed the registry.
    pub fn registry_signer(&self) -> Option<PublicKey> {
        self.registry_signer
    }

    /// The statement that names the organisation: a current owner's before any other, then the latest.
    pub fn org_statement(&self) -> Option<&Statement> {
        self.org.as_ref()
    }

    /// Whether `owner`, or an owner before or after it, has signed the registry or endorsed a log key.
    pub fn is_keepers(&self, owner: PublicKey) -> bool {
        let mut signers =
            self.endorsements.iter().map(Statement::owner).chain(self.registry_signer);
        signers.any(|signer| self.lineage.are_related(signer, owner))
    }

    /// The agents' keys so far.
    pub fn keyring(&self) -> Arc<Keyring> {
        self.keyring.clone()
    }

    /// The keys whose checkpoints an outsider accepts.
    pub fn log_keys(&self) -> Vec<PublicKey> {
        self.lineage.log_keys(&self.endorsements)
    }

    /// Those, and the log keys of owners that have since been replaced.
    pub fn log_keys_ever(&self) -> Vec<PublicKey> {
        self.endorsements.iter().map(Statement::key).collect()
    }
}
