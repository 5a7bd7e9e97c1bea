use std::sync::Arc;

use handseal_core::Timestamp;
use handseal_identity::{
    Fact, Keyring, Lineage, Owners, PublicKey, Registry, RegistryFault, Statement,
};

use super::{KeyEvent, KeyLog};
use crate::source::Trust;

/// The keys that count: a home's files, with all that the log adds to them or holds against them.
#[derive(Clone)]
pub(crate) struct InForce {
    pub(crate) registry: Result<Arc<Registry>, RegistryFault>,
    pub(crate) keyring: Result<Arc<Keyring>, RegistryFault>,
    /// All that was ever stated, so that putting an old file back takes nothing back.
    pub(crate) statements: Arc<[Statement]>,
    /// The pinned owners, each replaced by its successor once the log has one.
    pub(crate) owners: Arc<Owners>,
    /// Those that an owner without a successor endorses, since an outsider takes no other's word.
    pub(super) log_keys: Arc<[PublicKey]>,
    pub(super) trust: Arc<Trust>,
    pub(super) logged: Arc<KeyLog>,
}

impl InForce {
    /// Before any file has been read.
    pub(super) fn none() -> Self {
        let trust = Trust::new(None, Err(RegistryFault::Missing), Vec::new());
        Self {
            registry: trust.registry.clone(),
            keyring: trust.keyring.clone(),
            statements: [].into(),
            owners: Arc::default(),
            log_keys: [].into(),
            trust: trust.into(),
            logged: Arc::default(),
        }
    }

    /// Whether `key` may sign checkpoints.
    pub(crate) fn endorses(&self, key: PublicKey) -> bool {
        self.log_keys.contains(&key)
    }

    /// Also returns the records that bring the log up to date with the files.
    pub(crate) fn new(
        trust: Arc<Trust>,
        logged: &Arc<KeyLog>,
        store_is_shared: bool,
        now: Timestamp,
    ) -> (Self, Vec<KeyEvent>) {
        let lineage = Lineage::after(
            trust.owners.clone().unwrap_or_default(),
            &[logged.statements(), &trust.statements].concat(),
            now,
        );
        // A verifier judges a statement by the time at which it is logged.
        let may_say = |said: &&Statement| {
            lineage.is_current(said.owner())
                || (*said.fact() == Fact::Successor && lineage.spoke(said.key(), now))
        };
        let new: Vec<_> = trust
            .statements
            .iter()
            .filter(|said| !logged.statements().contains(said))
            .filter(may_say)
            .cloned()
            .collect();
        // A revocation holds whoever is trusted by now.
        let holds = |said: &&Statement| {
            matches!(said.fact(), Fact::Revoked(_) | Fact::Successor)
                || lineage.spoke(said.owner(), now)
        };
        let statements: Arc<[_]> =
            logged.statements().iter().filter(holds).chain(&new).cloned().collect();
        let endorses =
            |said: &&Statement| *said.fact() == Fact::LogKey && lineage.is_current(said.owner());
        let log_keys = statements.iter().filter(endorses).map(Statement::key).collect();

        let pinned = trust.owners.iter().flat_map(Owners::keys);
        let heirs = statements.iter().filter(|said| *said.fact() == Fact::Successor);
        let owners = pinned.chain(heirs.map(Statement::key)).filter(|key| lineage.is_current(*key));
        let owners = Arc::new(owners.collect());

        let own = trust.registry.clone().and_then(|own| {
            let changes = logged.registry_changes(&own)?;
            let is_replaced = !changes.is_empty() && !lineage.is_current(own.signer());
            if is_replaced {
                Err(RegistryFault::Untrusted(own.signer()))
            } else {
                Ok((own, changes))
            }
        });
        let shared = logged
            .registry()
            .filter(|shared| store_is_shared && lineage.is_current(shared.signer()));
        let (registry, changes) = match (own, shared) {
            (Ok((own, changes)), _) => (Ok(own), changes),
            (Err(RegistryFault::RolledBack { .. } | RegistryFault::Missing), Some(shared)) => {
                (shared.clone().trust_at(&lineage, now).map(Arc::new), Vec::new())
            }
            (Err(fault), _) => (Err(fault), Vec::new()),
        };
        let keyring = registry
            .as_ref()
            .map(|registry| Arc::new(Keyring::with(registry, &statements)))
            .map_err(Clone::clone);
        // A succession goes first, since the registry that comes with it is the successor's.
        let events =
            new.into_iter().map(|said| KeyEvent::Statement(said.into())).chain(changes).collect();
        let logged = logged.clone();
        (Self { registry, keyring, statements, owners, log_keys, trust, logged }, events)
    }
}
