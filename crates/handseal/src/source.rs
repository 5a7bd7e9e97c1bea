use std::sync::Arc;

use handseal_audit::ChainKey;
use handseal_core::Clock;
use handseal_gateway::Settings;
use handseal_identity::{Keyring, Owners, Registry, RegistryFault};

use crate::Error;

/// Where the settings, the keys and the time come from: a home's files, or a host.
///
/// Each is asked for again with every batch, so that a change takes effect while running.
pub(crate) trait Source: Send + Sync {
    fn settings(&self) -> Arc<Settings>;
    fn trust(&self) -> Arc<Trust>;
    /// A missing key may be made only while `log_is_empty`.
    fn chain_key(&self, log_is_empty: bool) -> Result<ChainKey, Error>;
    fn clock(&self) -> &dyn Clock;
}

/// The owners, and their word on the keys, before the log has had its say.
#[derive(Debug)]
pub(crate) struct Trust {
    /// `None` if they cannot be read, which is not the same as there being none.
    pub(crate) owners: Option<Owners>,
    pub(crate) registry: Result<Registry, RegistryFault>,
    pub(crate) keyring: Result<Arc<Keyring>, RegistryFault>,
}

impl Trust {
    pub(crate) fn new(owners: Option<Owners>, registry: Result<Registry, RegistryFault>) -> Self {
        let keyring = registry
            .as_ref()
            .map(|registry| Arc::new(Keyring::new(registry)))
            .map_err(Clone::clone);
        Self { owners, registry, keyring }
    }
}

/// The keys of a [`Checker`](crate::Checker) that has no home. None is an agent's private key.
#[derive(Clone)]
pub struct Keys {
    trust: Arc<Trust>,
    chain: ChainKey,
}

impl Keys {
    /// Takes the pinned owners' public keys, the text of a registry that one of them signed, and
    /// the 32 secret bytes that authenticate the log.
    pub fn new(owners: &[[u8; 32]], registry: &str, chain_key: &[u8; 32]) -> Result<Self, Error> {
        let owners: Owners = owners.iter().copied().map(handseal_identity::PublicKey).collect();
        let registry = Registry::from_json(registry, &owners)?;
        let trust = Arc::new(Trust::new(Some(owners), Ok(registry)));
        Ok(Self { trust, chain: ChainKey::new(chain_key) })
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

    fn clock(&self) -> &dyn Clock {
        &*self.clock
    }
}
