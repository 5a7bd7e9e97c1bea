//! A handseal gateway on the network: a [`Server`] in front of it, and a [`WebSocket`] by which
//! clients reach it. Both only carry frames; the rules are in [`handseal::flow`].
//!
//! ```
//! use handseal::flow::{Client, Gateway, Run, Status};
//! use handseal_server::{Options, Server, WebSocket};
//!
//! # let folder = tempfile::tempdir()?;
//! let home = handseal::Home::init(folder.path(), ["researcher", "writer"])?;
//! let server = Server::bind(Gateway::start(&home)?, Options::default())?.spawn()?;
//!
//! let socket = WebSocket::new(server.url())?;
//! let writer = Client::new(home.agent("writer")?, socket.clone());
//! let _serving = writer.serve(|_: &Run| Ok(Some("Noted.".to_owned())))?;
//! let answer = Client::new(home.agent("researcher")?, socket).send("writer", "See the notes.")?;
//! assert_eq!((answer.status, answer.verified), (Status::Ok, Some(true)));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod client;
mod connection;
mod error;
mod http;
mod metrics;
mod names;
mod options;
mod outbox;
mod rationed;
mod server;
mod tls;

pub use client::WebSocket;
pub use error::Error;
pub use options::{Limits, Options};
pub use server::{Background, Server};
pub use tls::Tls;

/// Each connection keeps a read buffer of this size. It grows for a large frame.
const READ_BUFFER_BYTES: usize = 4 << 10;

/// A socket, with or without TLS.
trait Stream: tokio::io::AsyncRead + tokio::io::AsyncWrite + Send + Unpin {}
impl<T: tokio::io::AsyncRead + tokio::io::AsyncWrite + Send + Unpin> Stream for T {}

#[cfg(doctest)]
#[doc = include_str!("../../../docs/gateway.md")]
struct GatewayPage;
