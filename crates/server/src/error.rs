//! This crate's error.

use std::{io, net::SocketAddr, path::PathBuf};

/// Why a server or a client's transport could not be set up.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each message says what its variant and fields mean")]
pub enum Error {
    #[error("{0} is not a loopback address, so it needs TLS: give --tls-cert and --tls-key")]
    NeedsTls(SocketAddr),
    #[error("the limit `{0}` must be more than zero")]
    ZeroLimit(&'static str),
    #[error("cannot listen on {address}: {cause}")]
    Listen { address: SocketAddr, cause: io::Error },
    #[error("cannot use {} for TLS: {cause}", file.display())]
    Pem { file: PathBuf, cause: String },
    #[error("the gateway's URL must be like ws://127.0.0.1:18789 or wss://HOST:PORT")]
    Url,
    #[error("the gateway's URL takes no user or password: a client proves its key instead")]
    Credentials,
    #[error("{0} is not a loopback host, so it needs TLS: use wss://")]
    Plaintext(String),
    #[error("cannot start the network threads: {0}")]
    Runtime(io::Error),
}
