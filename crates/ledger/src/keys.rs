//! Which keys count in a running process: those configured, with all that the log adds to them or
//! holds against them.

pub(crate) mod source;

use std::{
    collections::{BTreeSet, HashSet},
    sync::Arc,
};

use handseal_audit::records::keys::{KeyEvent, KeyLog};
use handseal_core::{Digest, OrgName, Timestamp};
use handseal_identity::{
    Fact, Keyring, Lineage, Owners, PublicKey, Registry, RegistryFault, RetiredKeys,
    SignedRegistry, Statement, TrustedKeys, sha256,
};
use source::ConfiguredKeys;

use crate::partners::logged::{LoggedPartners, PartnerLog};

type Registered = (Arc<Registry>, Arc<Keyring>);

/// The keys that count.
#[derive(Clone)]
#[non_exhaustive]
pub struct KeysInForce {
    /// The registry, or why there is none to trust.
    pub registry: Result<Arc<Registry>, RegistryFault>,
    /// The agents' keys, with retirements and revocations applied.
    pub keyring: Result<Arc<Keyring>, RegistryFault>,
    /// All that was ever stated, so that putting an old file back takes nothing back. The
    /// retirements, which can be many, are only in [`all_statements`](Self::all_statements).
    pub statements: Vec<Statement>,
    /// The pinned owners, each replaced by its successor once the log has one.
    pub owners: Owners,
    /// The keys that may sign checkpoints.
    pub log_keys: Vec<PublicKey>,
    /// The partners, which only the log holds.
    pub partners: LoggedPartners,
    /// Those of `statements` that the log lacks.
    pub(crate) unlogged: Vec<Statement>,
    pub(crate) retired: Arc<RetiredKeys>,
    pub(crate) org_statement: Option<Statement>,
    pub(crate) configured: Arc<ConfiguredKeys>,
    pub(crate) logged: Arc<KeyLog>,
}

impl KeysInForce {
    /// If `log_outranks`, a newer registry in the log stands in for an older one that is configured.
    /// `remembered` are statements that the log once held, and may have lost.
    pub(crate) fn new(
        configured: Arc<ConfiguredKeys>,
        (logged, partners): (Arc<KeyLog>, LoggedPartners),
        remembered: &[Statement],
        log_outranks: bool,
        now: Timestamp,
    ) -> Self {
        let pinned = configured.owners.clone().unwrap_or_default();
        let (stated, given) = (logged.statements().others(), configured.statements.others());
        let lineage = Lineage::after(pinned.clone(), &[stated, remembered, given].concat(), now);
        let retired = Arc::new(RetiredKeys {
            lineage: lineage.clone(),
            logged: logged.statements().clone(),
            configured: configured.statements.clone(),
        });
        // A verifier judges a statement by the time at which it is logged.
        let in_log = HashSet::<_>::from_iter(stated);
        let is_new = |said: &&Statement| {
            !in_log.contains(said) && lineage.admits(said, now) && !logged.has_replacement(said)
        };
        let remembered_too = HashSet::<_>::from_iter(remembered);
        let others = given.iter().filter(|said| !remembered_too.contains(said));
        let new = Vec::from_iter(remembered.iter().chain(others).filter(is_new).cloned());
        // An owner that has been unpinned is not trusted again by setting the clock back.
        let is_trusted = |owner| lineage.was_trusted_at(owner, Timestamp(u64::MAX));
        // A revocation holds whoever is trusted by now, and so does the organisation's name.
        let holds = |said: &&Statement| {
            matches!(said.fact(), Fact::Revoked(_) | Fact::Successor | Fact::Org(..))
                || is_trusted(said.owner())
        };
        let statements = Vec::from_iter(stated.iter().filter(holds).chain(&new).cloned());
        let successions = statements.iter().filter(|said| *said.fact() == Fact::Successor);
        let owners = pinned.keys().into_iter().chain(successions.map(Statement::key));
        let owners = owners.filter(|key| lineage.is_current(*key)).collect();

        let check_takeover = |next: &SignedRegistry, earlier: &SignedRegistry| {
            let all = || Vec::from_iter(statements.iter().chain(retired.all()).cloned());
            next.check_takeover(earlier, &statements)
                .or_else(|_| next.check_takeover(earlier, &all()))
        };
        let own = configured.registry.clone().and_then(|own| {
            let is_new = logged.lacks(&own)?;
            if !is_trusted(own.signer()) || is_new && !lineage.is_current(own.signer()) {
                return Err(RegistryFault::Untrusted(own.signer()));
            }
            if let Some(last) = logged.registry() {
                check_takeover(&own, last)?;
            }
            Ok(own)
        });
        let newest =
            logged.registry().filter(|last| log_outranks && lineage.is_current(last.signer()));
        let registry = match (own, newest) {
            (Err(RegistryFault::RolledBack { .. } | RegistryFault::Missing), Some(newest)) => {
                // Nor does another home's consent hand this home's agents to another owner.
                let mut own = configured.registry.iter();
                let kept = own.try_for_each(|own| check_takeover(newest, own));
                let trusted = newest.clone().trust_at(&lineage, now).map(Arc::new);
                kept.map_err(RegistryFault::from).and(trusted)
            }
            (own, _) => own,
        };

        let mut trusted = TrustedKeys::new(lineage, &[]);
        trusted.set_retired(retired.clone());
        trusted.set_partners(Arc::new(partners.clone()));
        statements.iter().for_each(|said| trusted.state(said));
        registry.iter().for_each(|registry| trusted.set_registry(registry));
        let (keyring, log_keys) = (registry.clone().map(|_| trusted.keyring()), trusted.log_keys());
        let org_statement = trusted.org_statement().cloned();
        Self {
            registry,
            keyring,
            statements,
            owners,
            log_keys,
            partners,
            unlogged: new,
            retired,
            org_statement,
            configured,
            logged,
        }
    }

    /// The records that bring the log up to date with these keys.
    pub(crate) fn events(&self) -> Result<Vec<KeyEvent>, RegistryFault> {
        // A succession goes first, since what comes with it is the successor's.
        let stated = self.unlogged.iter().chain(self.retired.unlogged());
        let mut events =
            Vec::from_iter(stated.map(|said| KeyEvent::Statement(said.clone().into())));
        if let Ok(registry) = &self.registry {
            events.extend(self.logged.registry_changes(registry)?);
        }
        Ok(events)
    }

    /// The statements and then the retirements. The first call checks the signature of each of those.
    pub fn all_statements(&self) -> Vec<Statement> {
        self.statements.iter().chain(self.retired.all()).cloned().collect()
    }

    /// The statement that names our organisation.
    pub fn org_statement(&self) -> Option<&Statement> {
        self.org_statement.as_ref()
    }

    /// Our organisation's name, if it has one.
    pub fn org(&self) -> Option<&OrgName> {
        self.keyring.as_ref().ok()?.org()
    }

    /// The registry and the statements, as `keys import` takes them.
    pub fn export(&self) -> Result<String, RegistryFault> {
        Ok(self.registry.clone()?.to_json_with(&self.all_statements()))
    }

    /// The same wherever the same keys count, whichever owner last stated that.
    pub fn fingerprint(&self) -> Digest {
        let revoked = self.statements.iter().filter(|said| matches!(said.fact(), Fact::Revoked(_)));
        let retired = self.retired.claimed().map(|key| (false, key.0));
        let ended = revoked.map(|said| (true, said.key().0)).chain(retired);
        let registry = self.registry.as_ref().ok().map(|it| (it.signer(), it.signed_at()));
        let json = serde_json::to_string(&(registry, BTreeSet::from_iter(ended)));
        let named = self.org_statement().map(|said| said.at().to_string()).unwrap_or_default();
        sha256((json.expect("lists of numbers and strings are JSON") + &named).as_bytes())
    }

    /// These keys with what `exported` adds to them on the word of the same owners. Nothing that
    /// it lacks is taken back, so an old export changes nothing.
    pub fn with_export(&self, exported: &str, now: Timestamp) -> Result<Self, RegistryFault> {
        let statements = [self.all_statements(), Statement::list_from_json(exported)?].concat();
        let mut owners = self.configured.owners.clone().unwrap_or_default();
        owners.follow(&statements, now);
        let offered = Registry::from_json(exported, &owners);
        let registry = match (offered, self.registry.clone()) {
            (Ok(offered), Ok(own)) if offered.signed_at() > own.signed_at() => {
                offered.check_takeover(&own, &statements)?;
                offered
            }
            (_, Ok(own)) => (*own).clone(),
            (offered, Err(_)) => offered?,
        };
        let mut seen = HashSet::new();
        let once = statements.iter().filter(|said| seen.insert(*said)).cloned().collect();
        let configured = ConfiguredKeys::new(Some(owners), Ok(registry), once).into();
        let keys = Self::new(
            configured,
            (self.logged.clone(), self.partners.clone()),
            &self.statements,
            true,
            now,
        );
        keys.registry.clone().map(|_| keys)
    }

    /// The same for an export that an owner hands in. `None` if its owner was behind: its registry
    /// is older than this one, or drops a key that was neither retired nor revoked.
    pub fn with_update(
        &self,
        exported: &str,
        now: Timestamp,
    ) -> Result<Option<Self>, RegistryFault> {
        let offered = SignedRegistry::from_json(exported)?;
        let next = match self.with_export(exported, now) {
            Err(RegistryFault::Takeover(_)) => return Ok(None),
            next => next?,
        };
        if !next.owners.is_pinned(offered.signer()) {
            return Err(RegistryFault::Untrusted(offered.signer()));
        }
        let (registry, keyring) = (next.registry.clone()?, next.keyring.clone()?);
        // What a replaced owner registered may be a thief's doing, which the successor leaves out.
        let earlier = self.registry.iter().filter(|own| next.owners.is_pinned(own.signer()));
        let mut held = earlier.flat_map(|own| own.keys());
        let drops_one =
            held.any(|(agent, key)| keyring.current(&agent) != Some(key) && !keyring.is_spent(key));
        Ok((**registry == offered && !drops_one).then_some(next))
    }

    /// Whether it was worked out from these very values.
    pub(crate) fn is_from(
        &self,
        configured: &Arc<ConfiguredKeys>,
        logged: &Arc<KeyLog>,
        partners: &Arc<PartnerLog>,
    ) -> bool {
        Arc::ptr_eq(configured, &self.configured)
            && Arc::ptr_eq(logged, &self.logged)
            && Arc::ptr_eq(partners, &self.partners.log)
    }

    /// The registry and the agents' keys, or `None` if there has never been a registry.
    pub fn registered(&self) -> Result<Option<Registered>, RegistryFault> {
        match (&self.registry, self.logged.registry()) {
            (Err(RegistryFault::Missing), None) => Ok(None),
            _ => Ok(Some((self.registry.clone()?, self.keyring.clone()?))),
        }
    }
}
