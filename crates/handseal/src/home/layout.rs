//! The names of a home's files, and how each is read.

use std::{
    fmt::Display,
    path::{Path, PathBuf},
};

use handseal_audit::ChainKey;
use handseal_core::{AgentId, Timestamp};
use handseal_fs::Context;
use handseal_identity::{Owners, RegistryFault, SigningKey, Statement};
use zeroize::Zeroizing;

use crate::{Config, Error, LedgerError};

/// Where each of a home's files is, and how it is read.
#[derive(Clone, Debug)]
pub(super) struct Layout {
    pub(super) home: PathBuf,
    pub(super) chosen_config: Option<PathBuf>,
    pub(super) chosen_secrets: Option<PathBuf>,
}

impl Layout {
    pub(super) fn new(home: PathBuf) -> Self {
        Self { home, chosen_config: None, chosen_secrets: None }
    }

    pub(super) fn config(&self) -> PathBuf {
        self.chosen_config.clone().unwrap_or_else(|| self.home.join("handseal.json"))
    }

    pub(super) fn secrets(&self) -> PathBuf {
        self.chosen_secrets.clone().unwrap_or_else(|| self.home.join("secrets"))
    }

    pub(super) fn owner_key(&self) -> PathBuf {
        self.secrets().join("policy-owner.json")
    }

    pub(super) fn agent_keys(&self) -> PathBuf {
        self.secrets().join("agent-keys")
    }

    pub(super) fn agent_key(&self, agent: &AgentId) -> PathBuf {
        self.agent_keys().join(format!("{agent}.json"))
    }

    pub(super) fn chain_key(&self) -> PathBuf {
        self.secrets().join("audit-chain.key")
    }

    pub(super) fn log_key(&self) -> PathBuf {
        self.secrets().join("log-key.json")
    }

    pub(super) fn statements(&self) -> PathBuf {
        self.home.join("identity/statements.json")
    }

    pub(super) fn owners(&self) -> PathBuf {
        self.home.join("policy/owners.json")
    }

    pub(super) fn registry(&self) -> PathBuf {
        self.home.join("identity/agent-keys.json")
    }

    /// Taken, before the store's lock, by whoever changes keys or owners.
    pub(super) fn lock(&self) -> Result<handseal_fs::Lock, Error> {
        Ok(handseal_fs::Lock::exclusive(&self.home.join("identity/lock"))?)
    }

    /// Taken, before that one, by an owner who brings the keys into agreement with a gateway's.
    pub(super) fn lock_sync(&self) -> Result<handseal_fs::Lock, Error> {
        Ok(handseal_fs::Lock::exclusive(&self.home.join("identity/sync-lock"))?)
    }

    /// The config at start-up, when having none means the defaults.
    pub(super) fn read_config(&self) -> Result<Config, Error> {
        if !self.home.is_dir() {
            return Err(Error::NoHome(self.home.clone()));
        }
        match self.read_config_file() {
            Err(Error::NotFound(_)) if self.chosen_config.is_none() => Ok(Config::default()),
            read => read,
        }
    }

    pub(super) fn read_config_file(&self) -> Result<Config, Error> {
        let path = self.config();
        let text = handseal_fs::read_text(&path)?.ok_or_else(|| Error::NotFound(path.clone()))?;
        Config::parse(&text).map_err(|cause| Error::Config { path, cause })
    }

    pub(super) fn read_owners(&self) -> Result<Owners, LedgerError> {
        Ok(read(&self.owners(), Owners::from_json)?.unwrap_or_default())
    }

    /// The pinned owners or, while there are none, the local owner key.
    pub(super) fn read_anchors(&self) -> Result<Owners, LedgerError> {
        let mut owners = self.read_owners()?;
        if owners.pinned().is_empty()
            && let Some(local) = read_key(&self.owner_key())?
        {
            owners.pin(local.public(), None, Timestamp::default());
        }
        Ok(owners)
    }

    pub(super) fn read_registry(&self) -> Result<String, RegistryFault> {
        let text = handseal_fs::read_text(&self.registry())
            .map_err(|error| RegistryFault::Unreadable(error.to_string()))?;
        text.ok_or(RegistryFault::Missing)
    }

    pub(super) fn read_statements(&self) -> Result<Vec<Statement>, RegistryFault> {
        // With a limit, there would come a revocation for which there is no room.
        let text = handseal_fs::read_growing_text(&self.statements())
            .map_err(|error| RegistryFault::Unreadable(error.to_string()))?;
        text.map_or(Ok(Vec::new()), |text| Statement::list_from_json(&text))
    }

    pub(super) fn read_chain_key(&self) -> Result<Option<ChainKey>, LedgerError> {
        read(&self.chain_key(), ChainKey::from_file)
    }

    pub(super) fn ensure_chain_key(&self) -> Result<ChainKey, LedgerError> {
        ensure(&self.chain_key(), ChainKey::from_file, || {
            Ok(ChainKey::file_for(&Zeroizing::new(handseal_identity::random()?)))
        })
    }
}

pub(super) fn read_key(path: &Path) -> Result<Option<SigningKey>, LedgerError> {
    read(path, SigningKey::from_file)
}

/// Where the key that is to replace the one at `path` waits until the owner has vouched for it.
pub(super) fn successor_of(path: &Path) -> PathBuf {
    path.with_added_extension("next")
}

/// The key at `path` if it is `wanted` or, failing that, its successor, which then takes its place.
pub(super) fn read_wanted_key(
    path: &Path,
    wanted: impl Fn(&SigningKey) -> bool,
) -> Result<Option<SigningKey>, LedgerError> {
    // The successor first, since another process may be moving it.
    let (next, current) =
        (read_key(&successor_of(path)).ok().flatten().filter(&wanted), read_key(path));
    if next.is_none() || current.as_ref().is_ok_and(|current| current.as_ref().is_some_and(&wanted))
    {
        return current;
    }
    // In a read-only home it stays where it is. A file that is no key is never written over.
    if current.is_ok() || keep_aside(path).is_ok() {
        let _ = handseal_fs::move_file(&successor_of(path), path);
    }
    Ok(next)
}

/// Keeps a copy of a damaged file that is about to be replaced.
pub(super) fn keep_aside(path: &Path) -> Result<(), LedgerError> {
    let Some(file) = handseal_fs::open(path)? else { return Ok(()) };
    let hash = handseal_identity::sha256_stream(file).cannot("read", path)?;
    Ok(handseal_fs::copy(path, &path.with_added_extension(format!("{}.replaced", hash.short())))?)
}

/// The key at `path`, made if there is none.
pub(super) fn ensure_key(path: &Path, now: Timestamp) -> Result<SigningKey, LedgerError> {
    ensure(path, SigningKey::from_file, || Ok(SigningKey::new_file(now)?.1))
}

fn read<T, E: Display>(
    path: &Path,
    parse: impl Fn(&str) -> Result<T, E>,
) -> Result<Option<T>, LedgerError> {
    let parsed = handseal_fs::read_text(path)?.map(|text| parse(&Zeroizing::new(text))).transpose();
    parsed.map_err(|cause| LedgerError::Damaged { path: path.into(), cause: cause.to_string() })
}

fn ensure<T, E: Display>(
    path: &Path,
    parse: impl Fn(&str) -> Result<T, E>,
    make: impl FnOnce() -> Result<Zeroizing<String>, LedgerError>,
) -> Result<T, LedgerError> {
    if let Some(existing) = read(path, &parse)? {
        handseal_fs::sync_name(path)?;
        return Ok(existing);
    }
    // Read back, because another process may have made its own first.
    handseal_fs::create(path, make()?.as_bytes())?;
    read(path, &parse)?.ok_or_else(|| LedgerError::Damaged {
        path: path.into(),
        cause: "it vanished as it was made".into(),
    })
}
