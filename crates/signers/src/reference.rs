//! The text that says where a key is.

use std::{
    fmt,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use handseal_core::text;
use handseal_identity::{PublicKey, Signature};
use zeroize::Zeroizing;

use crate::{
    calls::Failure,
    exec::Program,
    paths,
    pkcs11::{token, uri},
    ssh_agent,
};

/// Why a signer cannot be used. It names the cause, and holds no PIN.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the signer cannot be used: {0}")]
pub struct InvalidSigner(pub(crate) String);

pub(crate) struct Reference {
    /// As it was typed, with any PIN.
    pub(crate) text: Zeroizing<String>,
    /// Where it was typed, from which its relative paths start.
    pub(crate) folder: PathBuf,
    kind: Kind,
}

enum Kind {
    SshAgent(PathBuf),
    Pkcs11(uri::Uri),
    Exec(Program),
}

impl Reference {
    pub(crate) fn parse(typed: &str, folder: &Path) -> Result<Self, String> {
        let typed = text::trim(typed);
        let (scheme, rest) = typed.split_once(':').unwrap_or_default();
        let kind = match (&*scheme.to_ascii_lowercase(), rest.trim_start()) {
            ("ssh-agent", "") => return Err("`ssh-agent:` needs the key's .pub file".into()),
            ("ssh-agent", file) => Kind::SshAgent(paths::resolve(folder, file)),
            ("pkcs11", rest) => Kind::Pkcs11(uri::Uri::parse(rest, folder)?),
            ("exec", command) => Kind::Exec(Program::parse(command, folder)?),
            _ => return Err("a reference is ssh-agent:FILE.pub, pkcs11:… or exec:COMMAND".into()),
        };
        Ok(Self { text: typed.to_owned().into(), folder: folder.into(), kind })
    }

    pub(crate) fn public(&self, deadline: Instant) -> Result<PublicKey, Failure> {
        match &self.kind {
            Kind::SshAgent(file) => ssh_agent::public(file),
            Kind::Pkcs11(uri) => Ok(token::public(uri)?),
            Kind::Exec(program) => program.public(deadline),
        }
    }

    pub(crate) fn sign(
        &self,
        key: PublicKey,
        message: &[u8],
        deadline: Instant,
    ) -> Result<Signature, Failure> {
        match &self.kind {
            Kind::SshAgent(_) => ssh_agent::sign(key, message, deadline),
            Kind::Pkcs11(uri) => Ok(token::sign(uri, message)?),
            Kind::Exec(program) => program.sign(message, deadline),
        }
    }

    /// How long a caller waits past the time-out, so that it does not exit before a program is killed.
    pub(crate) fn grace(&self) -> Duration {
        Duration::from_secs(if matches!(self.kind, Kind::Exec(_)) { 5 } else { 0 })
    }

    /// What errors call it.
    pub(crate) fn name(&self) -> String {
        match &self.kind {
            Kind::SshAgent(_) => "ssh-agent".into(),
            Kind::Pkcs11(_) => "pkcs11".into(),
            Kind::Exec(program) => format!("exec:{}", program.name),
        }
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.kind, self.text.split_once(':')) {
            (Kind::Pkcs11(_), Some((_, rest))) => write!(f, "pkcs11:{}", uri::without_pin(rest)),
            _ => f.write_str(&self.text),
        }
    }
}
