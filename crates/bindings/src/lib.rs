//! What the Python and Node packages share: a home that polls in the background, and those calls
//! that are more than one call of the library. They take a user's text, and block.

pub mod a2a;
pub mod client;
pub mod evidence;
pub mod gate;
pub mod handoff;
pub mod keys;
pub mod log;
pub mod message;
pub mod partners;
mod remote;
pub mod slot;
pub mod warnings;
pub mod witnesses;

use handseal::{AgentId, Code, Error};
pub use remote::Remote;

/// What an error is called, which decides the class of its exception.
pub fn code(error: &anyhow::Error) -> Code {
    error.chain().find_map(Error::code_of).unwrap_or(Code::Setup)
}

/// Reads an agent's name, if there is one.
pub fn agent_id(name: Option<&str>) -> Result<Option<AgentId>, Error> {
    Ok(name.map(str::parse).transpose()?)
}
