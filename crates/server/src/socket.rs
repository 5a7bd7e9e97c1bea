//! What both ends of a connection assume about its socket.

use std::time::Duration;

/// How long a peer has to take the close frame and answer it.
pub(crate) const CLOSE_TIME: Duration = Duration::from_secs(1);

/// A socket, with or without TLS.
pub(crate) trait Stream:
    tokio::io::AsyncRead + tokio::io::AsyncWrite + Send + Unpin
{
}
impl<T: tokio::io::AsyncRead + tokio::io::AsyncWrite + Send + Unpin> Stream for T {}
