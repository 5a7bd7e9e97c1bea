//! The key file of a key that is outside:
//! `{version:2,deviceId,publicKeyPem,signer,folder,timeoutMs,createdAtMs}`.
//!
//! `signer` is a reference, or `host`. `folder` is where a reference's relative paths start.

use std::{
    fs::Metadata,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::Duration,
};

use handseal_core::{Digest, Timestamp};
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use crate::{
    forms,
    reference::Reference,
    signer::{HOST, OutsideSigner, Place, checked},
};

const VERSION: u32 = 2;

#[derive(Deserialize)]
struct Versioned {
    version: u32,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct KeyFile {
    version: u32,
    device_id: Digest,
    public_key_pem: String,
    signer: Zeroizing<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    folder: Option<PathBuf>,
    timeout_ms: u64,
    #[serde(skip_deserializing)]
    created_at_ms: u64,
}

#[doc(hidden)]
impl OutsideSigner {
    /// The text of its key file.
    pub fn to_file(&self, now: Timestamp) -> Zeroizing<String> {
        let (signer, folder) = match &self.place {
            Place::Reference(it) | Place::Distrusted(it) => {
                (it.text.clone(), Some(it.folder.clone()))
            }
            Place::Host(..) | Place::OtherHost => (HOST.to_owned().into(), None),
        };
        let file = KeyFile {
            version: VERSION,
            device_id: self.public.id(),
            public_key_pem: self.public.to_pem(),
            signer,
            folder,
            timeout_ms: self.timeout.as_millis() as u64,
            created_at_ms: now.0,
        };
        (serde_json::to_string_pretty(&file).expect("the folder's name is UTF-8") + "\n").into()
    }

    /// Reads `text`, which is that of the key file at `path`, and calls no signer. `None` if it is
    /// of another version.
    pub fn from_file(text: &str, path: &Path) -> Result<Option<Self>, String> {
        if !serde_json::from_str(text).is_ok_and(|file: Versioned| file.version == VERSION) {
            return Ok(None);
        }
        // serde's own message could quote a PIN.
        let file: KeyFile = serde_json::from_str(text).map_err(|error| {
            format!("it is not a key file of version 2 (see line {})", error.line())
        })?;
        let public = forms::public_key(file.public_key_pem.as_bytes());
        let public = public.filter(|key| key.id() == file.device_id);
        let public = public.ok_or("publicKeyPem is not the Ed25519 key that deviceId names")?;
        let place = if *file.signer == HOST {
            Place::OtherHost
        } else {
            let folder = file.folder.unwrap_or_else(|| "/".into());
            let reference = Reference::parse(&file.signer, &folder)?.into();
            match path.metadata().is_ok_and(|file| is_trusted(&file)) {
                true => Place::Reference(reference),
                false => Place::Distrusted(reference),
            }
        };
        Ok(Some(Self { public, timeout: checked(Duration::from_millis(file.timeout_ms))?, place }))
    }
}

/// Whether only this user and root can write it. Root often looks after a service's home.
fn is_trusted(file: &Metadata) -> bool {
    [0, rustix::process::geteuid().as_raw()].contains(&file.uid()) && file.mode() & 0o022 == 0
}
