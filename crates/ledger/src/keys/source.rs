//! Where a ledger gets its settings, its keys and the time.

use std::{path::Path, sync::Arc};

use handseal_audit::ChainKey;
use handseal_core::Clock;
use handseal_gateway::Settings;
use handseal_identity::{Lineage, Owners, Registry, RegistryFault, SigningKey, Statements};

use crate::Error;

/// Where the settings, the keys and the time come from: a home's files, or a host.
///
/// Each is asked for again with every batch, so that a change takes effect while running.
pub trait KeySource: Send + Sync {
    /// The settings.
    fn settings(&self) -> Arc<Settings>;
    /// The owners and their word. Give the same `Arc` until something changes.
    fn configured_keys(&self) -> Arc<ConfiguredKeys>;
    /// Fails while the keys are too old to admit another's signature. It neither writes nor waits.
    fn check_expiry(&self) -> Result<(), RegistryFault> {
        Ok(())
    }
    /// The key that authenticates the log. A missing one may be made only while `log_is_empty`.
    fn chain_key(&self, log_is_empty: bool) -> Result<ChainKey, Error>;
    /// Fails if a first record in a shared store would fork a log that this source has.
    fn may_begin_shared_log(&self) -> Result<(), Error> {
        Ok(())
    }
    /// The key that signs checkpoints. A missing one is an error if the log `has_checkpoint`.
    fn log_key(&self, has_checkpoint: bool) -> Result<Option<Arc<SigningKey>>, Error>;
    /// Makes the configured keys durable, so that the log is never ahead of them.
    fn sync_keys(&self) -> Result<(), Error> {
        Ok(())
    }
    /// Called after each commit, to save whatever shortens its next start.
    fn save_caches(&self) {}
    /// A folder outside the store in which to remember how far the log has got.
    fn home(&self) -> Option<&Path> {
        None
    }
    /// The clock.
    fn clock(&self) -> &dyn Clock;
}

/// The owners, and their word on the keys, before the log has had its say. Which keys count is
/// answered by [`KeysInForce`](crate::KeysInForce), never by this.
#[derive(Debug)]
pub struct ConfiguredKeys {
    /// `None` if they cannot be read, which is not the same as there being none.
    pub owners: Option<Owners>,
    /// The registry, if one of them signed it.
    pub registry: Result<Arc<Registry>, RegistryFault>,
    /// Those that a pinned owner made, or that name one as successor, and anybody's retirements.
    pub statements: Statements,
}

impl ConfiguredKeys {
    /// Leaves out the statements of strangers.
    pub fn new(
        owners: Option<Owners>,
        registry: Result<Registry, RegistryFault>,
        mut statements: Statements,
    ) -> Self {
        let lineage = Lineage::new(owners.clone().unwrap_or_default(), statements.others());
        statements.retain_others(|said| lineage.admits(said, said.at()));
        Self { owners, registry: registry.map(Arc::new), statements }
    }
}

/// The keys of a [`Checker`](crate::Checker) that has no home. None is an agent's private key.
#[derive(Clone)]
pub struct Keys {
    configured: Arc<ConfiguredKeys>,
    chain: ChainKey,
    log_key: Option<Arc<SigningKey>>,
}

impl Keys {
    /// Takes the pinned owners' public keys, the text of a registry that one of them signed or of
    /// `handseal keys export`, and the 32 secret bytes that authenticate the log.
    pub fn new(owners: &[[u8; 32]], registry: &str, chain_key: &[u8; 32]) -> Result<Self, Error> {
        let owners: Owners = owners.iter().copied().map(handseal_identity::PublicKey).collect();
        let (registry, statements) = (
            Registry::from_json(registry, &owners)?,
            Statements::from_json(registry, &Statements::default())?,
        );
        let configured = Arc::new(ConfiguredKeys::new(Some(owners), Ok(registry), statements));
        Ok(Self { configured, chain: ChainKey::new(chain_key), log_key: None })
    }

    /// Signs checkpoints with `key`, if the owner's statements endorse it. It signs under the
    /// store's lock, and so cannot be outside the process.
    pub fn with_log_key(self, key: SigningKey) -> Self {
        Self { log_key: Some(Arc::new(key)), ..self }
    }
}

/// What a host gave.
pub(crate) struct Hosted {
    pub(crate) settings: Arc<Settings>,
    pub(crate) keys: Keys,
    pub(crate) clock: Arc<dyn Clock>,
}

impl KeySource for Hosted {
    fn settings(&self) -> Arc<Settings> {
        self.settings.clone()
    }

    fn configured_keys(&self) -> Arc<ConfiguredKeys> {
        self.keys.configured.clone()
    }

    fn chain_key(&self, _: bool) -> Result<ChainKey, Error> {
        Ok(self.keys.chain.clone())
    }

    fn log_key(&self, _: bool) -> Result<Option<Arc<SigningKey>>, Error> {
        Ok(self.keys.log_key.clone())
    }

    fn clock(&self) -> &dyn Clock {
        &*self.clock
    }
}
