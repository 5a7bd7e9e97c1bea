//! The key file of a key that is outside:
//! `{version:2,deviceId,publicKeyPem,signer,folder,timeoutMs,createdAtMs}`.
//!
//! `signer` is a reference, or `host`. `folder` is where a reference's relative paths start.

use std::{
    fs::{File, Metadata},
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

    /// Reads `text`, which is that of the key file `opened` at `path`, and calls no signer. `None` if
    /// it is of another version.
    pub fn from_file(text: &str, opened: &File, path: &Path) -> Result<Option<Self>, String> {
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
            match is_trusted(opened, path) {
                true => Place::Reference(reference),
                false => Place::Distrusted(reference),
            }
        };
        Ok(Some(Self { public, timeout: checked(Duration::from_millis(file.timeout_ms))?, place }))
    }
}

/// Whether only this user and root can have written it. Root often looks after a service's home.
///
/// The file that was read is asked, as its name may lead to another by now. The folder's owner
/// counts too, who could move in a file that root has made of their bytes.
fn is_trusted(opened: &File, path: &Path) -> bool {
    let is_ours = |it: &Metadata| [0, rustix::process::geteuid().as_raw()].contains(&it.uid());
    opened.metadata().is_ok_and(|file| is_ours(&file) && file.mode() & 0o022 == 0)
        && path.with_file_name(".").metadata().is_ok_and(|folder| is_ours(&folder))
}

#[cfg(test)]
mod tests {
    use std::{
        fs,
        os::unix::fs::{PermissionsExt, chown},
    };

    use super::*;

    #[test]
    fn a_file_that_is_swapped_once_it_is_read_is_not_trusted() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("key.json");
        handseal_fs::create(&path, b"").unwrap();
        let opened = File::open(&path).unwrap();
        assert!(is_trusted(&opened, &path));
        opened.set_permissions(PermissionsExt::from_mode(0o602)).unwrap();
        fs::remove_file(&path).unwrap();
        handseal_fs::create(&path, b"").unwrap();
        assert!(!is_trusted(&opened, &path));
    }

    #[test]
    fn another_users_file_or_folder_is_not_trusted() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("key.json");
        handseal_fs::create(&path, b"").unwrap();
        let opened = File::open(&path).unwrap();
        for theirs in [&path, folder.path()] {
            assert!(is_trusted(&opened, &path));
            // Only root can give a file away.
            if rustix::process::geteuid().is_root() {
                chown(theirs, Some(65_534), None).unwrap();
                assert!(!is_trusted(&opened, &path));
                chown(theirs, Some(0), None).unwrap();
            }
        }
    }
}
