//! Signs through the agent at `SSH_AUTH_SOCK`, by draft-ietf-sshm-ssh-agent.

use std::{
    env,
    io::{self, ErrorKind, Read, Write},
    os::unix::net::UnixStream,
    path::Path,
    time::Instant,
};

use handseal_identity::{PublicKey, Signature};

use crate::{
    calls::{Failure, time_left},
    forms, paths,
};

const SIGN_REQUEST: u8 = 13;
const FAILURE: &[u8] = &[5];
/// A sign response, up to the 64 bytes.
const SIGNED: &[u8] = b"\x0e\0\0\0\x53\0\0\0\x0bssh-ed25519\0\0\0\x40";
/// OpenSSH hangs up on a longer message.
const MAX_MESSAGE_BYTES: usize = 262_080;

pub(crate) fn public(file: &Path) -> Result<PublicKey, Failure> {
    let (text, file) = (paths::read(file)?, file.display());
    let cause = match forms::public_key(text.as_bytes()) {
        _ if text.matches("ssh-ed25519 ").count() > 1 => "holds several keys: name a file with one",
        Some(key) => return Ok(key),
        None if text.contains("PRIVATE KEY") => "is a private key: name the .pub file beside it",
        None if text.starts_with("sk-") => {
            "is a FIDO key, which signs other bytes than it is given: make a key with `ssh-keygen -t ed25519`"
        }
        None => "holds no Ed25519 public key: make one with `ssh-keygen -t ed25519`",
    };
    Err(format!("{file} {cause}").into())
}

pub(crate) fn sign(
    key: PublicKey,
    message: &[u8],
    deadline: Instant,
) -> Result<Signature, Failure> {
    if message.len() > MAX_MESSAGE_BYTES {
        return Err(format!("it signs at most {MAX_MESSAGE_BYTES} bytes").into());
    }
    let socket = env::var_os("SSH_AUTH_SOCK").filter(|socket| !socket.is_empty());
    let socket = socket.ok_or("SSH_AUTH_SOCK is not set: start ssh-agent, and run `ssh-add`")?;
    let (blob, flags) = (string(&[forms::SSH_KEY_PREFIX, &key.0].concat()), [0; 4]);
    let request = string(&[&[SIGN_REQUEST][..], &blob, &string(message), &flags].concat());
    let left = time_left(deadline)?;
    let exchange = || {
        let mut stream = UnixStream::connect(&socket)?;
        stream.set_read_timeout(Some(left))?;
        stream.set_write_timeout(Some(left))?;
        stream.write_all(&request)?;
        let mut length = [0; 4];
        stream.read_exact(&mut length)?;
        // Whatever is longer is no signature.
        let mut answer = vec![0; u32::from_be_bytes(length).min(256) as usize];
        stream.read_exact(&mut answer).map(|()| answer)
    };
    let answer = exchange().map_err(|error: io::Error| match error.kind() {
        ErrorKind::WouldBlock | ErrorKind::TimedOut => Failure::TimedOut,
        _ => format!("no agent answers at {}: {error}", socket.display()).into(),
    })?;
    if answer == FAILURE {
        return Err("it does not hold the key, or is locked, or refused: see `ssh-add -l`".into());
    }
    let bytes = answer.strip_prefix(SIGNED).and_then(|bytes| bytes.try_into().ok());
    Ok(bytes.map(Signature).ok_or("its answer is not an Ed25519 signature")?)
}

fn string(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_be_bytes(), bytes].concat()
}
