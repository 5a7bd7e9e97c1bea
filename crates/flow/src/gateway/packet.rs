//! What gateways on one store say to each other. The names of variants and members are the format.

use handseal_gateway::flow::protocol::handshake::Peer;
use handseal_identity::Nonce;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub(super) enum Packet {
    /// The gateway of this name leads, for this term.
    Lead { name: Nonce, term: Nonce },
    #[serde(rename = "Tied")]
    Stream(StreamPacket),
}

#[derive(Serialize, Deserialize)]
pub(super) struct StreamPacket {
    pub(super) from: Nonce,
    pub(super) term: Nonce,
    #[serde(rename = "tie")]
    pub(super) stream: Nonce,
    pub(super) number: u64,
    /// How many packets the sender has dealt with.
    pub(super) taken: u64,
    pub(super) ops: Vec<Op>,
}

/// What happens on a connection, which has the follower's number for it.
#[derive(Serialize, Deserialize)]
pub(super) enum Op {
    Open(u64, Peer, String),
    Frame(u64, String),
    Close(u64),
}
