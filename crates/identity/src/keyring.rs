//! Answers whether a key was an agent's at a given time.

use std::sync::Arc;

use handseal_core::{AgentId, Digest, OrgName, Timestamp};

use crate::{
    BundleKeys, Fact, Fault, Partner, PartnerFault, PartnerSource, PublicKey, Registry,
    RetiredKeys, Rule, Statement,
    agent_keys::{AgentKeys, Listed},
};

/// The keys in force: whose key is which, on the word of a trusted owner.
///
/// A question about a partner's agent is put to that partner's keys alone.
#[derive(Clone, Debug, Default)]
pub struct Keyring {
    own: AgentKeys,
    org: Option<OrgName>,
    partners: Option<Arc<dyn PartnerSource>>,
    pub(crate) rule: Rule,
}

impl Keyring {
    /// The keys that `registry` lists.
    pub fn new(registry: &Registry) -> Self {
        Self::with(registry, &[])
    }

    /// The same, with statements of trusted owners.
    pub fn with(registry: &Registry, statements: &[Statement]) -> Self {
        let mut keyring = Self::default();
        keyring.set_registry(registry);
        statements.iter().for_each(|statement| keyring.state(statement));
        keyring
    }

    /// Moves to another version of the registry. What has been stated stays.
    pub fn set_registry(&mut self, registry: &Registry) {
        self.own.current = Listed::Registry(registry.entries.clone());
    }

    pub(crate) fn set_retired(&mut self, retired: Arc<RetiredKeys>) {
        self.own.also_retired = Some(retired);
    }

    /// Says where to find the partners' keys.
    pub fn set_partners(&mut self, partners: Arc<dyn PartnerSource>) {
        self.partners = Some(partners);
    }

    /// Takes in a statement. The caller has established that its owner is trusted.
    pub fn state(&mut self, statement: &Statement) {
        let (key, at) = (statement.key(), statement.at());
        match statement.fact() {
            Fact::Retired(agent) => self.own.retire(agent.clone(), key, at),
            Fact::Revoked(agent) => self.own.revoke(agent.clone(), key, at),
            Fact::Org(name, _) => self.org = Some(name.clone()),
            Fact::LogKey | Fact::Successor | Fact::Partner(..) | Fact::PartnerRemoved(_) => {}
        }
    }

    /// The rule by which a signature under one of these keys is judged.
    #[doc(hidden)]
    pub fn rule(&self) -> Rule {
        self.rule
    }

    /// Our organisation's name, if an owner has given it one.
    pub fn org(&self) -> Option<&OrgName> {
        self.org.as_ref()
    }

    /// Fails unless `org` is our organisation. `None` is none that is ours.
    pub fn check_org(&self, org: Option<&OrgName>) -> Result<(), Fault> {
        let is_own = org.is_some() && org == self.org();
        is_own.then_some(()).ok_or_else(|| Fault::OtherOrg(self.org().cloned()))
    }

    /// What is known of a partner, or of a former one.
    pub fn partner(&self, org: &str) -> Result<Arc<Partner>, PartnerFault> {
        self.partners.as_ref().ok_or_else(|| PartnerFault::Unknown(org.into()))?.get(org)
    }

    /// Fails if `agent` is of an organisation that is refused as a whole.
    pub fn check_partner(&self, agent: &AgentId) -> Result<(), PartnerFault> {
        agent.org().map_or(Ok(()), |org| self.admitted(org).map(drop))
    }

    fn admitted(&self, org: &str) -> Result<Arc<Partner>, PartnerFault> {
        let partner = self.partner(org)?;
        partner.check(self.partners.as_ref().and_then(|source| source.now())).map(|()| partner)
    }

    /// Asks the last known keys of `agent`'s organisation, even if that is refused.
    fn ask<T>(&self, agent: &AgentId, ask: impl FnOnce(&AgentKeys) -> Option<T>) -> Option<T> {
        match agent.org() {
            None => ask(&self.own),
            Some(org) => ask(&self.partner(org).ok()?.keys),
        }
    }

    /// The key that `agent` signs with now.
    pub fn current(&self, agent: &AgentId) -> Option<PublicKey> {
        self.check_partner(agent).ok()?;
        self.ask(agent, |keys| keys.current(agent))
    }

    /// `agent`'s key with this id, for something that is `dated` so.
    pub fn key(
        &self,
        agent: &AgentId,
        key_id: Digest,
        dated: Timestamp,
    ) -> Result<PublicKey, Fault> {
        match agent.org() {
            None => self.own.key(agent, key_id, dated),
            Some(org) => self.admitted(org)?.key(agent, key_id, dated),
        }
    }

    /// When `agent`'s key with this id was replaced, if it was.
    pub fn retired_at(&self, agent: &AgentId, key_id: Digest) -> Option<Timestamp> {
        self.ask(agent, |keys| keys.retired_at(agent, key_id))
    }

    /// Our agents that have a registered key or had one revoked, in no order.
    pub fn agents(&self) -> impl Iterator<Item = AgentId> {
        let listed = self.own.listed().into_iter().map(|(agent, _)| agent);
        listed.chain(self.own.revoked.values().map(|(holder, ..)| holder.clone()))
    }

    /// Whether any key may be revoked. A partner's are not looked at.
    pub fn has_revocations(&self) -> bool {
        !self.own.revoked.is_empty() || self.org.is_some()
    }

    /// Whether our owner has revoked this key.
    pub fn is_revoked(&self, key: PublicKey) -> bool {
        self.own.revoked.contains_key(&key.id())
    }

    /// Whether `agent`'s own owner has revoked this key.
    pub fn is_revoked_for(&self, agent: &AgentId, key: PublicKey) -> bool {
        self.ask(agent, |keys| keys.revoked.get(&key.id()).map(drop)).is_some()
    }

    /// Whether this key was retired or revoked, and so must never be registered again.
    pub fn is_spent(&self, key: PublicKey) -> bool {
        self.is_revoked(key) || self.own.retired(key.id()).is_some()
    }

    /// Whether `agent` had a key revoked, and has had no other since.
    pub fn is_barred(&self, agent: &AgentId) -> bool {
        self.own.current(agent).is_none()
            && self.own.revoked.values().any(|(holder, ..)| holder == agent)
    }

    /// What a bundle that `owner` signs says of our keys. `statements` give its predecessors.
    pub fn bundle_keys(&self, owner: PublicKey, statements: &[Statement]) -> BundleKeys {
        BundleKeys::new(&self.own, owner, statements)
    }
}
