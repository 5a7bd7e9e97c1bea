//! A home's small JSON files, each of which starts with its version.

use std::path::Path;

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{Error, LedgerError};

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    #[serde(flatten)]
    content: T,
}

pub(super) fn to_json(content: impl Serialize) -> Vec<u8> {
    serde_json::to_vec(&Versioned { version: 1, content }).expect("a struct of strings is JSON")
}

pub(super) fn read<T: DeserializeOwned>(path: &Path) -> Result<T, Error> {
    let text = handseal_fs::read_text(path)?.ok_or_else(|| Error::NotFound(path.into()))?;
    let cause = match serde_json::from_str(&text) {
        Ok(Versioned { version: 1, content }) => return Ok(content),
        Ok(Versioned { version, .. }) => format!("version {version} needs a newer handseal"),
        Err(error) => error.to_string(),
    };
    Err(LedgerError::Damaged { path: path.into(), cause }.into())
}
