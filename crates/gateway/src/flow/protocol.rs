//! What passes between a gateway and its clients, in one process or over a socket.

pub mod compose;
pub mod encode;
pub mod frame;
pub mod handshake;
pub mod incoming;
pub mod log;
pub mod receive;
pub(crate) mod render;
pub mod sync;
