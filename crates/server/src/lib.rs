//! A handseal gateway on the network: a [`Server`] in front of it, and a [`WebSocket`] by which
//! clients reach it. Both only carry frames; the rules are in [`handseal_flow`].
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

// What only the server uses of the shared files is left for the compiler to drop.
#![cfg_attr(not(feature = "listen"), allow(dead_code))]

mod client;
mod dial;
mod error;
mod fetcher;
mod frames;
mod hosts;
#[cfg(feature = "listen")]
mod listen;
mod options;
mod outbox;
mod socket;
mod tls;
mod websocket;
mod witness;

pub use client::WebSocket;
pub use error::Error;
pub use fetcher::Fetcher;
// For the fuzz targets.
#[doc(hidden)]
pub use frames::Position;
#[cfg(feature = "listen")]
pub use listen::server::{Background, Server};
pub use options::{Limits, Options, Publisher};
pub use tls::Tls;
pub use witness::WitnessHttp;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/gateway.md")]
struct GatewayPage;
