//! A server's settings and limits, with their defaults.

use std::{
    net::{Ipv4Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use tokio::sync::Semaphore;

use crate::{Error, Tls};

/// As good as for ever, and safe to add to an instant.
const LONGEST: Duration = Duration::from_secs(365 * 86_400);

/// Gives the text of the organisation's bundle, or says why there is none. It may block.
pub type Publisher = Arc<dyn Fn() -> Result<String, String> + Send + Sync>;

/// Where and how a server listens. Write `..Options::default()` when you build one.
#[derive(Clone)]
pub struct Options {
    /// By default, a free port on loopback. Any other address needs `tls`.
    pub listen: SocketAddr,
    /// The certificate and its key.
    pub tls: Option<Tls>,
    /// Further names by which clients dial this gateway, through a proxy that ends TLS.
    pub hosts: Vec<String>,
    /// Where to serve `/metrics`, in plain HTTP. Without this they are on `listen`, unless that has TLS.
    pub metrics: Option<SocketAddr>,
    /// What to serve at `/.well-known/handseal`. A bundle shows every agent's name to anybody.
    pub publish: Option<Publisher>,
    /// What clients may take.
    pub limits: Limits,
}

impl Default for Options {
    fn default() -> Self {
        let listen = (Ipv4Addr::LOCALHOST, 0).into();
        Self {
            listen,
            tls: None,
            hosts: Vec::new(),
            metrics: None,
            publish: None,
            limits: Limits::default(),
        }
    }
}

/// What clients may take. Write `..Limits::default()` when you build one.
///
/// Only `denial_pause` and `grace` may be zero. A time of more than a year counts as a year.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// Clients that have proved a key. One more takes a place from the agent that has the most.
    /// Keep [`sockets`](Self::sockets) well under the process's limit on open files, or idle ones
    /// can keep the log from being opened.
    pub connections: u32,
    /// From accepting a socket to the proof of a key, TLS and HTTP included.
    pub admission_time: Duration,
    /// How long the answer to a failed proof is held back.
    pub denial_pause: Duration,
    /// Frames, from all clients, that the gateway has yet to deal with. Beyond it, reading waits.
    pub in_flight_bytes: u32,
    /// Unsent frames for one client, beyond which it is cut off.
    pub outbox_bytes: usize,
    /// How long one write to a client may take.
    pub write_time: Duration,
    /// How often a client is pinged. One that is silent for three times as long is cut off.
    pub ping_interval: Duration,
    /// How long runs have to end when the server stops.
    pub grace: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            connections: 1024,
            admission_time: Duration::from_secs(10),
            denial_pause: Duration::from_millis(250),
            in_flight_bytes: 8 << 20,
            outbox_bytes: 32 << 20,
            write_time: Duration::from_secs(15),
            ping_interval: Duration::from_secs(15),
            grace: Duration::from_secs(3),
        }
    }
}

impl Limits {
    /// The most open sockets: `connections`, and an eighth more in which newcomers prove their keys.
    pub fn sockets(&self) -> u32 {
        self.connections.saturating_add((self.connections / 8).max(4))
    }

    pub(crate) fn usable(self) -> Result<Self, Error> {
        let zeros = [
            ("connections", self.connections == 0),
            ("admission_time", self.admission_time.is_zero()),
            ("in_flight_bytes", self.in_flight_bytes == 0),
            ("outbox_bytes", self.outbox_bytes == 0),
            ("write_time", self.write_time.is_zero()),
            ("ping_interval", self.ping_interval.is_zero()),
        ];
        if let Some((name, _)) = zeros.into_iter().find(|(_, is_zero)| *is_zero) {
            return Err(Error::ZeroLimit(name));
        }
        let most_permits = Semaphore::MAX_PERMITS.try_into().unwrap_or(u32::MAX);
        Ok(Self {
            connections: self.connections.min(most_permits / 2),
            admission_time: self.admission_time.min(LONGEST),
            denial_pause: self.denial_pause.min(LONGEST),
            in_flight_bytes: self.in_flight_bytes.min(most_permits),
            outbox_bytes: self.outbox_bytes,
            write_time: self.write_time.min(LONGEST),
            ping_interval: self.ping_interval.min(LONGEST),
            grace: self.grace.min(LONGEST),
        })
    }

    pub(crate) fn silence(&self) -> Duration {
        self.ping_interval.saturating_mul(3)
    }
}
