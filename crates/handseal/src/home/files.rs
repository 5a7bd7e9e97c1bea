use std::sync::Arc;

use handseal_audit::{ChainKey, Record};
use handseal_core::Clock;
use handseal_gateway::Settings;
use handseal_identity::{Fact, Registry, RegistryFault, SigningKey, Statement};

use super::{
    layout::{Layout, read_key, read_wanted_key, successor_of},
    watched::Watched,
};
use crate::{
    Config, Error,
    ledger::KeyEvent,
    source::{Source, Trust},
    store::{FileStore, Line, Store},
};

/// A home's files as the source of settings and keys.
pub(super) struct Files {
    pub(super) layout: Layout,
    clock: Arc<dyn Clock>,
    at_start: Arc<Config>,
    /// The last valid config, and what is wrong with the file if it is no longer that one.
    config: Watched<(Arc<Config>, Option<Arc<str>>)>,
    trust: Watched<Arc<Trust>>,
}

impl Files {
    pub(super) fn new(layout: Layout, config: Config, clock: Arc<dyn Clock>) -> Self {
        Self {
            config: Watched::new(vec![layout.config()]),
            trust: Watched::new(vec![
                layout.registry(),
                layout.statements(),
                layout.owners(),
                layout.owner_key(),
            ]),
            at_start: Arc::new(config),
            layout,
            clock,
        }
    }

    pub(super) fn config(&self) -> Arc<Config> {
        let reread = |last: Option<(Arc<Config>, Option<Arc<str>>)>| {
            let (last, reported) = last.unwrap_or_else(|| (self.at_start.clone(), None));
            match self.layout.read_config_file() {
                Ok(config) => (Arc::new(config), None),
                Err(Error::NotFound(_)) if *last == Config::default() => (last, None),
                Err(error) => {
                    let problem = Some(error.to_string().into());
                    if problem != reported {
                        tracing::warn!("{error}; keeping the last valid config");
                    }
                    (last, problem)
                }
            }
        };
        self.config.get(|(_, problem)| problem.is_none(), reread).0
    }
}

impl Source for Files {
    fn settings(&self) -> Arc<Settings> {
        self.config().settings.clone()
    }

    fn trust(&self) -> Arc<Trust> {
        let reread = |_| {
            // An owner is pinned before it signs, and a key retired before the registry drops it.
            // In this order, neither is missed.
            let (text, statements) = (self.layout.read_registry(), self.layout.read_statements());
            Arc::new(match self.layout.read_anchors() {
                Ok(owners) => {
                    let registry = text.and_then(|text| Registry::from_json(&text, &owners));
                    let registry = statements.as_ref().map_err(Clone::clone).and(registry);
                    Trust::new(Some(owners), registry, statements.unwrap_or_default())
                }
                Err(error) => {
                    Trust::new(None, Err(RegistryFault::Unreadable(error.to_string())), Vec::new())
                }
            })
        };
        self.trust.get(|trust| !matches!(trust.registry, Err(RegistryFault::Unreadable(_))), reread)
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
        let is_used = |line: Line| {
            Record::parse(&line.bytes).is_ok_and(|record| !KeyEvent::is_action(&record.action))
        };
        let has_history =
            own.has_moved() || own.snapshot()?.read(0).map_while(Result::ok).any(is_used);
        if has_history { Err(Error::NotImported) } else { Ok(()) }
    }

    fn log_key(&self, has_checkpoint: bool) -> Result<Option<SigningKey>, Error> {
        let (path, trust) = (self.layout.log_key(), self.trust());
        let endorsed = || {
            trust.statements.iter().filter(|said| *said.fact() == Fact::LogKey).map(Statement::key)
        };
        // Elsewhere, an endorsement may be of some other home's key.
        let had_one = || self.layout.owner_key().exists() && endorsed().next().is_some();
        // A rotation of the owner may have been interrupted before it put the new key in place.
        let next = read_key(&successor_of(&path))?.map(|next| next.public());
        let next = next.filter(|next| endorsed().any(|key| key == *next));
        match read_wanted_key(&path, |key| Some(key.public()) == next)? {
            None if has_checkpoint || had_one() => Err(Error::LogKeyMissing(path)),
            key => Ok(key),
        }
    }

    fn sync_trust(&self) -> Result<(), Error> {
        // The statements stand beside the registry.
        let files = [self.layout.owners(), self.layout.registry()];
        Ok(files.iter().try_for_each(|file| handseal_fs::sync_name(file))?)
    }

    fn clock(&self) -> &dyn Clock {
        &*self.clock
    }
}
