//! Several gateways on one store. The one that holds the stored state runs the conversations, and
//! the others pass their clients' frames to it through the store.
//!
//! Packets are encrypted under the chain key and numbered within a [`RelayStream`], so whoever can
//! write to the store can neither read, forge nor repeat one.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use handseal_core::lock;
use handseal_gateway::flow::Connection;
use handseal_identity::Nonce;
use handseal_store::Bus;

use super::{
    cipher::Cipher,
    packet::{Op, Packet, StreamPacket},
    shared::{Input, REFRESH, Shared},
};
use crate::{Error, Sink};

/// How long a gateway may be silent before it is taken for dead.
pub(super) const SILENCE: Duration = Duration::from_secs(4);
const EVERYONE: &str = "all";

pub(super) struct Relay {
    bus: Box<dyn Bus>,
    name: Nonce,
    cipher: Arc<Cipher>,
}

impl Relay {
    pub(super) fn join(shared: &Shared, cipher: &Arc<Cipher>) -> Result<Self, Error> {
        let (name, inputs, opener) = (Nonce::random()?, shared.inputs.clone(), cipher.clone());
        let receive = move |to: &str, sealed| {
            let packet =
                opener.open(&label(to), sealed).and_then(|json| serde_json::from_slice(&json).ok());
            if let Some(packet) = packet {
                let _ = inputs.send(Input::Relayed(packet));
            }
        };
        let bus = shared.checker.store().bus(&[name.as_str(), EVERYONE], Box::new(receive))?;
        Ok(Self { bus, name, cipher: cipher.clone() })
    }

    pub(super) fn is_alive(&self) -> bool {
        self.bus.is_alive()
    }

    pub(super) fn announce_lead(&mut self, term: &Nonce) -> Result<(), Error> {
        self.send(EVERYONE, &Packet::Lead { name: self.name.clone(), term: term.clone() })
    }

    fn send(&mut self, to: &str, packet: &Packet) -> Result<(), Error> {
        let json = serde_json::to_vec(packet).expect("a packet has string keys only");
        Ok(self.bus.send(to, &self.cipher.seal(&label(to), json)?)?)
    }
}

/// Keeps a packet from passing for a value in the stored state, or for one to another gateway.
fn label(to: &str) -> String {
    format!("relay 1/{to}")
}

/// One follower's stream to the leader, seen from either end. A lost packet ends it.
pub(super) struct RelayStream {
    other: Nonce,
    pub(super) term: Nonce,
    id: Nonce,
    outgoing: Arc<Mutex<Vec<Op>>>,
    sent: u64,
    taken: u64,
    owes_answer: bool,
    last_sent: Option<Instant>,
    last_heard: Instant,
    /// At a follower: what holds back its clients until the leader has dealt with a packet.
    permits: VecDeque<(u64, Box<dyn Send>)>,
    /// At the leader: its own numbers for the follower's connections.
    connections: HashMap<u64, Connection>,
}

impl RelayStream {
    pub(super) fn to_leader(name: Nonce, term: Nonce) -> Result<Self, Error> {
        Ok(Self::new(name, term, Nonce::random()?))
    }

    fn new(other: Nonce, term: Nonce, id: Nonce) -> Self {
        let (outgoing, permits, connections) = Default::default();
        Self {
            other,
            term,
            id,
            outgoing,
            sent: 0,
            taken: 0,
            owes_answer: false,
            last_sent: None,
            last_heard: Instant::now(),
            permits,
            connections,
        }
    }

    pub(super) fn push(&mut self, op: Op, permit: Option<Box<dyn Send>>) {
        lock(&self.outgoing).push(op);
        self.permits.extend(permit.map(|permit| (self.sent, permit)));
    }

    /// Whether this is the next packet on this stream. After a gap none is, and silence follows.
    pub(super) fn expects(&self, packet: &StreamPacket) -> bool {
        (&packet.term, &packet.stream, packet.number) == (&self.term, &self.id, self.taken)
    }

    /// The packet's content, if it is the one expected.
    pub(super) fn take(&mut self, packet: StreamPacket) -> Vec<Op> {
        if !self.expects(&packet) {
            return Vec::new();
        }
        (self.taken, self.last_heard) = (self.taken + 1, Instant::now());
        self.owes_answer |= !packet.ops.is_empty();
        while self.permits.pop_front_if(|(number, _)| *number < packet.taken).is_some() {}
        packet.ops
    }

    pub(super) fn is_silent(&self) -> bool {
        self.last_heard.elapsed() > SILENCE
    }

    /// Sends what has gathered, or a sign of life if one is due.
    pub(super) fn flush(&mut self, relay: &mut Relay) -> Result<(), Error> {
        let ops = std::mem::take(&mut *lock(&self.outgoing));
        // Only the leader answers, since only a follower waits for that.
        let answers = std::mem::take(&mut self.owes_answer) && !self.connections.is_empty();
        if ops.is_empty() && !answers && self.last_sent.is_some_and(|sent| sent.elapsed() < REFRESH)
        {
            return Ok(());
        }
        let packet = StreamPacket {
            from: relay.name.clone(),
            term: self.term.clone(),
            stream: self.id.clone(),
            number: self.sent,
            taken: self.taken,
            ops,
        };
        (self.sent, self.last_sent) = (self.sent + 1, Some(Instant::now()));
        relay.send(self.other.as_str(), &Packet::Stream(packet))
    }
}

/// The leader's streams.
pub(super) struct Followers {
    pub(super) term: Nonce,
    streams: HashMap<Nonce, RelayStream>,
    /// Kept for the whole term, or an old stream could be played again from its first packet.
    ended: HashSet<Nonce>,
}

impl Followers {
    pub(super) fn new() -> Result<Self, Error> {
        Ok(Self { term: Nonce::random()?, streams: HashMap::new(), ended: HashSet::new() })
    }

    /// What a follower's clients have done, as if they were connected here.
    pub(super) fn take(&mut self, packet: StreamPacket, shared: &Shared) -> Vec<Input> {
        if packet.term != self.term || self.ended.contains(&packet.stream) {
            return Vec::new();
        }
        let stream = self.streams.entry(packet.stream.clone()).or_insert_with(|| {
            RelayStream::new(packet.from.clone(), self.term.clone(), packet.stream.clone())
        });
        let ops = stream.take(packet);
        let input = |op| match op {
            Op::Open(number, peer, hello) => {
                shared.learn_key_of(&peer);
                let connection =
                    *stream.connections.entry(number).insert_entry(shared.next_connection()).get();
                Some(Input::Connected {
                    connection,
                    peer,
                    hello,
                    outbox: Box::new(Remote(number, stream.outgoing.clone())),
                })
            }
            Op::Frame(number, frame) => {
                Some(Input::Unread(*stream.connections.get(&number)?, frame, Box::new(())))
            }
            Op::Close(number) => stream.connections.remove(&number).map(Input::Disconnected),
        };
        ops.into_iter().filter_map(input).collect()
    }

    /// Ends the streams that have gone silent, and returns their connections.
    pub(super) fn drop_silent(&mut self) -> Vec<Connection> {
        let silent: Vec<_> = self.streams.extract_if(|_, stream| stream.is_silent()).collect();
        self.ended.extend(silent.iter().map(|(id, _)| id.clone()));
        silent.into_iter().flat_map(|(_, stream)| stream.connections.into_values()).collect()
    }

    pub(super) fn flush(&mut self, relay: &mut Relay) -> Result<(), Error> {
        self.streams.values_mut().try_for_each(|stream| stream.flush(relay))
    }
}

/// The leader's way to a follower's client.
struct Remote(u64, Arc<Mutex<Vec<Op>>>);

impl Sink for Remote {
    fn send(&self, frame: String) {
        lock(&self.1).push(Op::Frame(self.0, frame));
    }
}

impl Drop for Remote {
    fn drop(&mut self) {
        lock(&self.1).push(Op::Close(self.0));
    }
}

#[cfg(test)]
mod tests {
    use base64::{Engine, engine::general_purpose::STANDARD};

    use super::*;

    #[test]
    fn stored_packets_open_and_are_written_the_same() {
        let key = handseal::ChainKey::new(&handseal_identity::sha256(b"fixture key chain").0);
        let file = concat!(env!("CARGO_MANIFEST_DIR"), "/../../fixtures/stored/1/relay/packets");
        let packets = std::fs::read_to_string(file).unwrap();
        assert!(packets.starts_with(&format!("{EVERYONE} ")));
        for (to, sealed) in packets.lines().map(|line| line.split_once(' ').unwrap()) {
            let json = Cipher(key.derive_secret(Cipher::PURPOSE))
                .open(&label(to), STANDARD.decode(sealed).unwrap())
                .unwrap();
            let packet: Packet = serde_json::from_slice(&json).unwrap();
            assert_eq!(serde_json::to_string(&packet).unwrap(), String::from_utf8(json).unwrap());
        }
    }
}
