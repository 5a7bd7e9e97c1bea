//! A proxy between an MCP client and a stdio server, which makes each `tools/call` a handoff from
//! an agent to the server's name. A call is checked against the access rules, and logged, before
//! the server sees it.
//!
//! A [`Proxy`] takes one line at a time, and says what to send each way. A [`Relay`] runs one
//! between two pairs of pipes.
//!
//! ```
//! use handseal_mcp::{Proxy, Role};
//!
//! # let folder = tempfile::tempdir()?;
//! let home = handseal::Home::init(folder.path(), ["planner", "files"])?;
//! let role = Role::Both { agent: home.agent("planner")?, server: home.agent("files")? };
//! let mut proxy = Proxy::new(home.clone(), role);
//!
//! let call = b"{\"jsonrpc\":\"2.0\",\"id\":1,\"method\":\"tools/call\",\"params\":{\"name\":\"now\"}}\n";
//! assert_eq!(proxy.client_sent(call).to_server, call);
//! let result = b"{\"jsonrpc\":\"2.0\",\"id\":1,\"result\":{\"content\":[]}}\n";
//! assert_eq!(proxy.server_sent(result).to_client, result);
//! assert_eq!(home.verify()?.handoffs.handoffs_valid, 1);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod call;
mod closing;
mod json;
mod message;
mod meta;
mod proxy;
mod refusal;
mod relay;
mod response;
mod role;
mod router;
mod task;

// For the fuzz targets.
#[doc(hidden)]
pub use json::canonical;
pub use message::Output;
pub use proxy::{Ending, Proxy};
pub use relay::{Closed, Relay};
pub use role::Role;
