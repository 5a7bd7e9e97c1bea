//! Signed A2A calls and replies, with each task a handoff.
//!
//! This crate has the rules, and knows no SDK. An adapter gives it each body as protobuf's JSON,
//! with the name of its protobuf type, and passes on the JSON that it gets back.
//!
//! ```
//! # let folder = tempfile::tempdir()?;
//! use std::sync::Arc;
//! use handseal_a2a::{Client, ClientOptions, Mode, Server, Start, Wire};
//!
//! let home = Arc::new(handseal::Home::init(folder.path(), ["researcher", "writer"])?);
//! let client = Client::new(home.clone(), "researcher", "writer", ClientOptions::default())?;
//! let server = Server::new(home.clone(), "writer", Mode::Enforce)?;
//!
//! let mut asking = client.call();
//! let json = r#"{"message":{"messageId":"1","parts":[{"text":"Summarise the notes"}]}}"#;
//! let sent = asking.sign(&Wire::new("SendMessageRequest", json), &[])?.expect("enforced");
//!
//! let (serving, _enclosed) = server.admit(sent.body, None, &[])?;
//! let mut serving = serving.expect("enforced");
//! assert_eq!(serving.caller(), "researcher");
//! serving.start(&Start { context: "chat".into(), ..Start::default() })?;
//! let json = r#"{"messageId":"2","parts":[{"text":"The summary"}]}"#;
//! let reply = serving.reply(Wire::new("Message", json), None)?;
//!
//! assert!(asking.receive(reply, false)?.json.contains("EXTERNAL_UNTRUSTED_CONTENT"));
//! assert_eq!(home.verify()?.handoffs.handoffs_valid, 1);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Calls block until the log has answered. Those that end in `_at_once` never wait, so an event loop
//! can try them first for each event of a stream.

mod admission;
mod backlog;
mod body;
mod call;
mod carrier;
mod client;
mod ends;
mod error;
mod host;
mod json;
mod owners;
mod page;
mod party;
mod replies;
mod seal;
mod server;
mod stopped;
mod text;

pub use admission::Start;
pub use backlog::Backlog;
pub use body::{Wire, is_final};
pub use call::ServerCall;
pub use client::{Client, ClientCall, ClientOptions, Sent};
pub use ends::{LOOKAHEAD, Next};
pub use error::Error;
pub use host::{Hashed, Host, KeepError};
pub use page::{Page, paginate};
pub use party::Mode;
pub use seal::{EXTENSION, HEADER};
pub use server::{Server, unverified_note};
