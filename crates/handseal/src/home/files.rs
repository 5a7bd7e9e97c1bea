//! Gives a ledger the settings and keys in a home's files.

use std::{path::Path, sync::Arc};

use handseal_audit::{ChainKey, Record, records::keys::KeyEvent};
use handseal_core::Clock;
use handseal_gateway::Settings;
use handseal_identity::{Lineage, RegistryFault, SigningKey, Statements};
use handseal_ledger::{ConfiguredKeys, Error, KeySource};
use handseal_store::{FileStore, LogLine, Store};

use super::{
    joined::Joined,
    key::Key,
    key_cache::KeyCache,
    layout::{Layout, read_key, read_wanted_key, successor_of},
    watched::Watched,
};
use crate::Config;

/// A home's files as the source of settings and keys.
pub(super) struct Files {
    pub(super) layout: Layout,
    pub(super) joined: Option<Joined>,
    clock: Arc<dyn Clock>,
    at_start: Arc<Config>,
    /// The last valid config, and what is wrong with the file if it is no longer that one.
    config: Watched<(Arc<Config>, Option<Arc<str>>)>,
    keys: Watched<Arc<ConfiguredKeys>>,
    key_cache: KeyCache,
}

impl Files {
    pub(super) fn new(layout: Layout, config: Config, clock: Arc<dyn Clock>) -> Self {
        Self {
            config: Watched::new(vec![layout.config()]),
            keys: Watched::new(vec![
                layout.registry(),
                layout.statements(),
                layout.owners(),
                layout.owner_key().into(),
            ]),
            key_cache: KeyCache::default(),
            joined: Joined::of(&layout.home),
            at_start: Arc::new(config),
            layout,
            clock,
        }
    }

    fn warn_of_slips(&self, config: &Config) {
        config
            .slips
            .iter()
            .for_each(|slip| tracing::warn!("{}: {slip}", self.layout.config().display()));
    }

    pub(super) fn config(&self) -> Arc<Config> {
        let reread = |last: Option<(Arc<Config>, Option<Arc<str>>)>| {
            let is_first = last.is_none();
            let (last, reported) = last.unwrap_or_else(|| (self.at_start.clone(), None));
            match self.layout.read_config_file() {
                Ok(config) => {
                    if is_first || config.slips != last.slips {
                        self.warn_of_slips(&config);
                    }
                    (Arc::new(config), None)
                }
                Err(crate::Error::NotFound(_)) if *last == Config::default() => (last, None),
                Err(error) => {
                    let problem = Some(error.to_string().into());
                    if problem != reported {
                        tracing::warn!("{error}; keeping the last valid config");
                    }
                    (last, problem)
                }
            }
        };
        let own = self.config.get(|(_, problem)| problem.is_none(), reread).0;
        match &self.joined {
            Some(joined) => joined.config(own),
            None => own,
        }
    }
}

impl KeySource for Files {
    fn settings(&self) -> Arc<Settings> {
        self.config().settings.clone()
    }

    fn configured_keys(&self) -> Arc<ConfiguredKeys> {
        let reread = |last: Option<Arc<ConfiguredKeys>>| {
            // An owner is pinned before it signs. In this order, that is not missed.
            let (registry, statements) =
                self.key_cache.read(&self.layout, last.as_ref().map(|last| &last.statements));
            Arc::new(match self.layout.read_anchors() {
                Ok(owners) => {
                    let registry = registry.and_then(|registry| registry.trust(&owners));
                    let registry = statements.as_ref().map_err(Clone::clone).and(registry);
                    ConfiguredKeys::new(Some(owners), registry, statements.unwrap_or_default())
                }
                Err(error) => ConfiguredKeys::new(
                    None,
                    Err(RegistryFault::Unreadable(error.to_string())),
                    Statements::default(),
                ),
            })
        };
        self.keys.get(|keys| !matches!(keys.registry, Err(RegistryFault::Unreadable(_))), reread)
    }

    fn check_expiry(&self) -> Result<(), RegistryFault> {
        let Some(joined) = &self.joined else { return Ok(()) };
        joined.silence(&*self.clock, self.config().keys_expire).map(drop)
    }

    fn chain_key(&self, log_is_empty: bool) -> Result<ChainKey, Error> {
        if log_is_empty {
            return self.layout.ensure_chain_key();
        }
        self.layout.read_chain_key()?.ok_or_else(|| Error::ChainKeyMissing(self.layout.chain_key()))
    }

    fn may_begin_shared_log(&self) -> Result<(), Error> {
        let own = FileStore::new(&self.layout.home);
        // Records about keys are made again from the key files, so a log of those alone is as new.
        let is_used = |line: LogLine| {
            Record::parse(&line.bytes).is_ok_and(|record| !KeyEvent::is_action(&record.action))
        };
        let has_history =
            own.has_moved() || own.snapshot()?.read(0).map_while(Result::ok).any(is_used);
        if has_history { Err(Error::NotImported) } else { Ok(()) }
    }

    fn log_key(&self, has_checkpoint: bool) -> Result<Option<Arc<SigningKey>>, Error> {
        let (path, keys) = (self.layout.log_key(), self.configured_keys());
        let lineage = Lineage::after(
            keys.owners.clone().unwrap_or_default(),
            keys.statements.others(),
            self.clock.now(),
        );
        let endorsed = lineage.log_keys(keys.statements.others());
        // Elsewhere, an endorsement may be of some other home's key.
        let had_one = || self.layout.owner_key().exists() && !endorsed.is_empty();
        // A rotation of the owner may have been interrupted before it put the new key in place.
        let next = read_key(&successor_of(&path))?.map(|next| next.public());
        let next = next.filter(|next| endorsed.contains(next));
        match read_wanted_key(&path, |key| Some(key.public()) == next)? {
            None if has_checkpoint || had_one() => Err(Error::LogKeyMissing(path.into())),
            None => Ok(None),
            Some(Key::Private(key)) => Ok(Some(key)),
            Some(Key::Outside(_)) => Err(Error::Damaged {
                path: path.into(),
                cause:
                    "a log key signs under the store's lock, so it cannot be outside the process"
                        .into(),
            }),
        }
    }

    fn sync_keys(&self) -> Result<(), Error> {
        // The statements stand beside the registry.
        let files = [self.layout.owners(), self.layout.registry()];
        Ok(files.iter().try_for_each(|file| handseal_fs::sync_name(file))?)
    }

    fn save_caches(&self) {
        self.key_cache.save(&self.layout);
    }

    fn home(&self) -> Option<&Path> {
        Some(&self.layout.home)
    }

    fn clock(&self) -> &dyn Clock {
        &*self.clock
    }
}
