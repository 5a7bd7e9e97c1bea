use std::sync::Arc;

use handseal_audit::ChainKey;
use handseal_core::Clock;
use handseal_gateway::Settings;
use handseal_identity::{
    Fact, Keyring, Lineage, Owners, Registry, RegistryFault, SigningKey, Statement,
};
use zeroize::Zeroizing;

use crate::Error;

/// Where the settings, the keys and the time come from: a home's files, or a host.
///
/// Each is asked for again with every batch, so that a change takes effect while running.
pub(crate) trait Source: Send + Sync {
    fn settings(&self) -> Arc<Settings>;
    fn trust(&self) -> Arc<Trust>;
    /// A missing key may be made only while `log_is_empty`.
    fn chain_key(&self, log_is_empty: bool) -> Result<ChainKey, Error>;
    /// Fails if a first record in a shared store would fork a log that this source has.
    fn may_begin_shared_log(&self) -> Result<(), Error> {
        Ok(())
    }
    /// A missing key is an error if it has signed before, as `has_checkpoint` shows.
    fn log_key(&self, has_checkpoint: bool) -> Result<Option<SigningKey>, Error>;
    /// Makes durable what [`trust`](Self::trust) has read, so that the log is never ahead of it.
    fn sync_trust(&self) -> Result<(), Error> {
        Ok(())
    }

    fn clock(&self) -> &dyn Clock;
}

/// The owners, and their word on the keys, before the log has had its say.
#[derive(Debug)]
pub(crate) struct Trust {
    /// `None` if they cannot be read, which is not the same as there being none.
    pub(crate) owners: Option<Owners>,
    pub(crate) registry: Result<Arc<Registry>, RegistryFault>,
    /// Those that a pinned owner made, or that name one as successor.
    pub(crate) statements: Vec<Statement>,
    pub(crate) keyring: Result<Arc<Keyring>, RegistryFault>,
}

impl Trust {
    pub(crate) fn new(
        owners: Option<Owners>,
        registry: Result<Registry, RegistryFault>,
        mut statements: Vec<Statement>,
    ) -> Self {
        let lineage = Lineage::new(owners.clone().unwrap_or_default(), &statements);
        statements.retain(|said| counts(&lineage, said));
        let keyring = registry
            .as_ref()
            .map(|registry| Arc::new(Keyring::with(registry, &statements)))
            .map_err(Clone::clone);
        Self { owners, registry: registry.map(Arc::new), statements, keyring }
    }
}

/// Whether a pinned owner made a statement, or descends from the one that it names as successor.
pub(crate) fn counts(pinned: &Lineage, said: &Statement) -> bool {
    pinned.is_current(said.owner())
        || (*said.fact() == Fact::Successor && pinned.spoke(said.key(), said.at()))
}

/// The keys of a [`Checker`](crate::Checker) that has no home. None is an agent's private key.
#[derive(Clone)]
pub struct Keys {
    trust: Arc<Trust>,
    chain: ChainKey,
    log_seed: Option<Zeroizing<[u8; 32]>>,
}

impl Keys {
    /// Takes the pinned owners' public keys, the text of a registry that one of them signed or of
    /// `handseal keys export`, and the 32 secret bytes that authenticate the log.
    pub fn new(owners: &[[u8; 32]], registry: &str, chain_key: &[u8; 32]) -> Result<Self, Error> {
        let owners: Owners = owners.iter().copied().map(handseal_identity::PublicKey).collect();
        let (registry, statements) =
            (Registry::from_json(registry, &owners)?, Statement::list_from_json(registry)?);
        let trust = Arc::new(Trust::new(Some(owners), Ok(registry), statements));
        Ok(Self { trust, chain: ChainKey::new(chain_key), log_seed: None })
    }

    /// Signs checkpoints with the key of this seed, if the owner's statements endorse it.
    pub fn with_log_key(self, seed: &[u8; 32]) -> Self {
        Self { log_seed: Some(Zeroizing::new(*seed)), ..self }
    }
}

/// What a host gave.
pub(crate) struct Hosted {
    pub(crate) settings: Arc<Settings>,
    pub(crate) keys: Keys,
    pub(crate) clock: Arc<dyn Clock>,
}

impl Source for Hosted {
    fn settings(&self) -> Arc<Settings> {
        self.settings.clone()
    }

    fn trust(&self) -> Arc<Trust> {
        self.keys.trust.clone()
    }

    fn chain_key(&self, _: bool) -> Result<ChainKey, Error> {
        Ok(self.keys.chain.clone())
    }

    fn log_key(&self, _: bool) -> Result<Option<SigningKey>, Error> {
        Ok(self.keys.log_seed.as_deref().map(SigningKey::from_seed))
    }

    fn clock(&self) -> &dyn Clock {
        &*self.clock
    }
}
