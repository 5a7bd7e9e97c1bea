//! Where air-trust keeps its chain key and its agents' public keys.

use std::{
    collections::HashMap,
    env,
    fs::File,
    path::{Path, PathBuf},
};

use handseal_fs::Context;

use crate::Error;

/// The chain key as air-trust finds it: `AIR_TRUST_KEY`, else `~/.air-trust/signing.key`.
pub fn default_key() -> Result<String, Error> {
    match env::var("AIR_TRUST_KEY") {
        Ok(key) if !key.is_empty() => Ok(key),
        _ => read_key_file(&existing("signing.key").ok_or(Error::NoKey)?),
    }
}

/// `~/.air-trust/keys`, if it exists.
pub fn default_keys_folder() -> Option<PathBuf> {
    existing("keys")
}

/// The chain key in a file. The key is the text itself, which is never decoded from hex.
pub fn read_key_file(path: &Path) -> Result<String, Error> {
    match File::open(path).and_then(handseal_fs::read_limited).cannot("read", path)?.trim() {
        "" => Err(Error::EmptyKey(path.into())),
        key => Ok(key.into()),
    }
}

fn existing(name: &str) -> Option<PathBuf> {
    Some(env::home_dir()?.join(".air-trust").join(name)).filter(|path| path.exists())
}

/// A key or a signature: hex digits after an optional `ed25519:`.
pub(crate) fn decode<const N: usize>(text: &[u8]) -> Option<[u8; N]> {
    let digits = text.strip_prefix(b"ed25519:").unwrap_or(text);
    base16ct::mixed::decode(digits, &mut [0; N]).ok()?.try_into().ok()
}

pub(crate) type PublicKey = [u8; 32];

/// An agent's name in a store. Held as bytes, it cannot spell a path out of the keys folder.
pub(crate) type Fingerprint = [u8; 8];

/// What the keys folder has for an agent.
#[derive(Clone, Copy)]
pub(crate) enum Registered {
    Key(PublicKey),
    NotAKey,
    Nothing,
}

/// The keys folder, each file of which is read once.
pub(crate) struct Keys {
    folder: Option<PathBuf>,
    read: HashMap<Fingerprint, Registered>,
}

impl Keys {
    pub(crate) fn new(folder: Option<PathBuf>) -> Self {
        Self { folder, read: HashMap::new() }
    }

    pub(crate) fn of(&mut self, agent: Fingerprint) -> Result<Registered, Error> {
        let Some(folder) = &self.folder else { return Ok(Registered::Nothing) };
        if let Some(&known) = self.read.get(&agent) {
            return Ok(known);
        }
        let text =
            handseal_fs::read_text(&folder.join(base16ct::lower::encode_string(&agent) + ".pub"))?;
        let found = text.map_or(Registered::Nothing, |text| {
            decode(text.trim().as_bytes()).map_or(Registered::NotAKey, Registered::Key)
        });
        self.read.insert(agent, found);
        Ok(found)
    }

    /// What the report says when there is no folder to check authors against.
    pub(crate) fn note(&self) -> Option<String> {
        let cause = match &self.folder {
            None => "there is no keys folder".into(),
            Some(folder) if folder.exists() => return None,
            Some(folder) => format!("the keys folder {} does not exist", folder.display()),
        };
        Some(format!(
            "authorship was not checked: {cause}, and anyone who has the chain key can sign in any agent's name"
        ))
    }
}
