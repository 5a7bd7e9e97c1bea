//! The names of a home's files, and how each is read.

use std::{
    fmt::Display,
    fs::File,
    path::{Path, PathBuf},
    sync::Arc,
};

use handseal_audit::ChainKey;
use handseal_core::{AgentId, Timestamp};
use handseal_fs::Context;
use handseal_identity::{Owners, RegistryFault, Signer, SigningKey, Statement};
use handseal_signers::OutsideSigner;
use zeroize::Zeroizing;

use super::key::{GivenSigners, Key, KeyPath};
use crate::{Config, Error, LedgerError};

/// Where each of a home's files is, and how it is read.
#[derive(Clone, Debug)]
pub(super) struct Layout {
    pub(super) home: PathBuf,
    pub(super) chosen_config: Option<PathBuf>,
    pub(super) chosen_secrets: Option<PathBuf>,
    pub(super) signers: Arc<GivenSigners>,
}

impl Layout {
    pub(super) fn new(home: PathBuf) -> Self {
        Self { home, chosen_config: None, chosen_secrets: None, signers: Arc::default() }
    }

    pub(super) fn config(&self) -> PathBuf {
        self.chosen_config.clone().unwrap_or_else(|| self.home.join("handseal.json"))
    }

    pub(super) fn secrets(&self) -> PathBuf {
        self.chosen_secrets.clone().unwrap_or_else(|| self.home.join("secrets"))
    }

    pub(super) fn owner_key(&self) -> KeyPath {
        self.key_path(self.secrets().join("policy-owner.json"), &self.signers.owner)
    }

    pub(super) fn agent_keys(&self) -> PathBuf {
        self.secrets().join("agent-keys")
    }

    pub(super) fn agent_key(&self, agent: &AgentId) -> KeyPath {
        let given = self.signers.agents.get(agent).map_or(&[][..], Vec::as_slice);
        self.key_path(self.agent_keys().join(format!("{agent}.json")), given)
    }

    pub(super) fn chain_key(&self) -> PathBuf {
        self.secrets().join("audit-chain.key")
    }

    pub(super) fn log_key(&self) -> KeyPath {
        self.key_path(self.secrets().join("log-key.json"), &[])
    }

    fn key_path(&self, path: PathBuf, given: &[OutsideSigner]) -> KeyPath {
        let may_return_to_disk = self.signers.may_return_to_disk;
        KeyPath {
            path,
            given: given.into(),
            former: self.signers.former.clone(),
            may_return_to_disk,
            replaces: None,
        }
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

    /// Whether the folder has owners or a registry.
    pub(super) fn is_home(&self) -> bool {
        self.owners().exists() || self.registry().exists()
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
        Ok(read(&self.owners(), |text, _| Owners::from_json(text))?.unwrap_or_default())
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
        self.statements_text()?.map_or(Ok(Vec::new()), |text| Statement::list_from_json(&text))
    }

    pub(super) fn statements_text(&self) -> Result<Option<String>, RegistryFault> {
        // With a limit, there would come a revocation for which there is no room.
        handseal_fs::read_growing_text(&self.statements())
            .map_err(|error| RegistryFault::Unreadable(error.to_string()))
    }

    pub(super) fn read_chain_key(&self) -> Result<Option<ChainKey>, LedgerError> {
        read(&self.chain_key(), |text, _| ChainKey::from_file(text))
    }

    pub(super) fn ensure_chain_key(&self) -> Result<ChainKey, LedgerError> {
        ensure(
            &self.chain_key(),
            || self.read_chain_key(),
            || Ok(ChainKey::file_for(&Zeroizing::new(handseal_identity::random()?))),
        )
    }
}

pub(super) fn read_key(path: &KeyPath) -> Result<Option<Key>, LedgerError> {
    read(path, |text, opened| Key::from_file(text, opened, path))
}

/// Fails if the home was opened with a signer for `path`, and would sign with `key` in its place.
pub(super) fn check_given(path: &KeyPath, key: &Key) -> Result<(), Error> {
    let is_given = |key: &Key| path.given_for(key.public()).is_some();
    // The old key stays in use while a new one waits for the owner.
    if path.given.is_empty()
        || is_given(key)
        || read_key(&successor_of(path))?.is_some_and(|next| is_given(&next))
    {
        return Ok(());
    }
    Err(Error::OtherKeyInFile(path.to_path_buf()))
}

/// Where the key that is to replace the one at `path` waits until the owner has vouched for it.
pub(super) fn successor_of(path: &KeyPath) -> KeyPath {
    let replaces = Some(path.clone().into());
    KeyPath { path: path.with_added_extension("next"), replaces, ..path.clone() }
}

/// The key at `path` if it is `wanted` or, failing that, its successor, which then takes its place.
pub(super) fn read_wanted_key(
    path: &KeyPath,
    wanted: impl Fn(&Key) -> bool,
) -> Result<Option<Key>, LedgerError> {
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
pub(super) fn ensure_key(path: &KeyPath, now: Timestamp) -> Result<Key, Error> {
    PlannedKey::new(path, now)?.save()
}

/// The key that a file is to hold, so that it can be signed for before anything is written.
#[derive(Clone)]
pub(super) struct PlannedKey {
    pub(super) key: Key,
    pub(super) path: KeyPath,
    /// What to write, unless the file stays as it is.
    text: Option<Zeroizing<String>>,
    pub(super) is_new: bool,
}

impl PlannedKey {
    /// The key at `path` or, if there is none, the signer given for it, or a new private key.
    pub(super) fn new(path: &KeyPath, now: Timestamp) -> Result<Self, Error> {
        let found = read_key(path)?;
        let is_new = found.is_none();
        let (key, text) = match (found, path.given.last()) {
            (Some(found), Some(given)) if found.public() != given.public() => {
                return Err(match path.replaces {
                    Some(_) => Error::OtherKeyWaiting(path.to_path_buf()),
                    None => Error::OtherKeyInFile(path.to_path_buf()),
                });
            }
            (_, Some(given)) => (Key::Outside(given.clone()), Some(given.to_file(now))),
            (Some(found), None) => (found, None),
            (None, None) => {
                let (key, text) = SigningKey::new_file(now)?;
                (Key::Private(key.into()), Some(text))
            }
        };
        // A damaged file is replaced as a lost one is.
        if let Some(old) = path.replaces.as_ref().and_then(|old| read_key(old).ok()?)
            && let (Some(signer), None, false) =
                (old.outside(), key.outside(), path.may_return_to_disk)
        {
            return Err(Error::KeyIsOutside(signer.to_string()));
        }
        Ok(Self { key, path: path.clone(), text, is_new })
    }

    /// Returns the key that the file then holds, which is another if a process has won a race for it.
    pub(super) fn save(&self) -> Result<Key, Error> {
        let path = &self.path;
        match &self.text {
            Some(text) if self.is_new => {
                return Ok(ensure(path, || read_key(path), || Ok(text.clone()))?);
            }
            // The same key, in the place where it is now.
            Some(text) => handseal_fs::replace(path, text.as_bytes())?,
            None => handseal_fs::sync_name(path)?,
        }
        Ok(self.key.clone())
    }

    /// The same for a key that has been signed for, which no other can stand in for.
    pub(super) fn save_exactly(&self) -> Result<(), Error> {
        match self.save()?.public() == self.key.public() {
            true => Ok(()),
            false => Err(Error::OtherKeyInFile(self.path.to_path_buf())),
        }
    }
}

fn read<T, E: Display>(
    path: &Path,
    parse: impl Fn(&str, &File) -> Result<T, E>,
) -> Result<Option<T>, LedgerError> {
    let Some(opened) = handseal_fs::open(path)? else { return Ok(None) };
    let text = Zeroizing::new(handseal_fs::read_limited(&opened).cannot("read", path)?);
    let parsed = parse(&text, &opened).map(Some);
    parsed.map_err(|cause| LedgerError::Damaged { path: path.into(), cause: cause.to_string() })
}

fn ensure<T>(
    path: &Path,
    read: impl Fn() -> Result<Option<T>, LedgerError>,
    make: impl FnOnce() -> Result<Zeroizing<String>, LedgerError>,
) -> Result<T, LedgerError> {
    if let Some(existing) = read()? {
        handseal_fs::sync_name(path)?;
        return Ok(existing);
    }
    // Read back, because another process may have made its own first.
    handseal_fs::create(path, make()?.as_bytes())?;
    read()?.ok_or_else(|| LedgerError::Damaged {
        path: path.into(),
        cause: "it vanished as it was made".into(),
    })
}
