//! A key as a home has it: a private key in a file, or the reference to one outside the process.

use std::{
    collections::BTreeMap,
    fs::File,
    ops::Deref,
    path::{Path, PathBuf},
    sync::Arc,
};

use handseal_core::AgentId;
use handseal_identity::{PublicKey, SignError, Signature, Signer, SigningKey};
use handseal_signers::OutsideSigner;

/// What a key file gives. Only `sign` calls a signer.
#[derive(Clone)]
pub(crate) enum Key {
    Private(Arc<SigningKey>),
    Outside(OutsideSigner),
}

impl Key {
    /// Reads the text of the file at `path`. A signer that was given for that key is used for it.
    pub(super) fn from_file(text: &str, opened: &File, path: &KeyPath) -> Result<Self, String> {
        let key = match SigningKey::from_file(text) {
            Ok(key) => Self::Private(key.into()),
            Err(fault) => Self::Outside(
                OutsideSigner::from_file(text, opened, path)?.ok_or(fault.to_string())?,
            ),
        };
        Ok(path.given_for(key.public()).cloned().map_or(key, Self::Outside))
    }

    pub(crate) fn public(&self) -> PublicKey {
        self.signer().public()
    }

    pub(super) fn outside(&self) -> Option<&OutsideSigner> {
        match self {
            Self::Private(_) => None,
            Self::Outside(signer) => Some(signer),
        }
    }

    fn signer(&self) -> &dyn Signer {
        match self {
            Self::Private(key) => &**key,
            Self::Outside(signer) => signer,
        }
    }
}

impl Signer for Key {
    fn public(&self) -> PublicKey {
        self.public()
    }

    fn sign(&self, message: &[u8]) -> Result<Signature, SignError> {
        self.signer().sign(message)
    }

    fn in_memory(&self) -> Option<&SigningKey> {
        self.signer().in_memory()
    }
}

/// The signers that a home was opened with.
#[derive(Clone, Debug, Default)]
pub(super) struct GivenSigners {
    pub(super) owner: Vec<OutsideSigner>,
    pub(super) agents: BTreeMap<AgentId, Vec<OutsideSigner>>,
    /// For keys that are on their way out, whoever's they are.
    pub(super) former: Vec<OutsideSigner>,
    /// A key that is outside may be replaced by a private key on disk.
    pub(super) may_return_to_disk: bool,
}

/// The name of a key file, with what the home was told about that key.
#[derive(Clone)]
pub(super) struct KeyPath {
    pub(super) path: PathBuf,
    /// The last is the one that a new file names.
    pub(super) given: Vec<OutsideSigner>,
    pub(super) former: Vec<OutsideSigner>,
    pub(super) may_return_to_disk: bool,
    /// The file that it is to replace, if it is a successor's.
    pub(super) replaces: Option<Box<KeyPath>>,
}

impl KeyPath {
    pub(super) fn given_for(&self, key: PublicKey) -> Option<&OutsideSigner> {
        self.former.iter().chain(&self.given).rfind(|signer| signer.public() == key)
    }

    /// Fails unless the signer that a new file would name can sign. No lock may be held.
    pub(super) fn test_new_signer(&self) -> Result<(), SignError> {
        self.given.last().map_or(Ok(()), OutsideSigner::probe_if_untested)
    }
}

impl Deref for KeyPath {
    type Target = Path;

    fn deref(&self) -> &Path {
        &self.path
    }
}

impl From<KeyPath> for PathBuf {
    fn from(key: KeyPath) -> Self {
        key.path
    }
}
