//! What all connections of a server share, and why one ends.

use std::{net::SocketAddr, sync::Arc};

use handseal_flow::{Closed, Gateway};
use prometheus_client::metrics::{counter::Counter, family::Family};
use tokio::sync::Semaphore;
use tokio_tungstenite::tungstenite::{
    Message,
    protocol::{CloseFrame, frame::coding::CloseCode},
};

use super::places::Places;
use crate::Options;

/// Counters that differ in one label.
pub(crate) type Tally = Family<[(&'static str, &'static str); 1], Counter>;

pub(crate) struct Shared {
    pub(crate) gateway: Gateway,
    /// With the address that was really bound.
    pub(crate) options: Options,
    pub(crate) places: Arc<Places>,
    pub(crate) in_flight: Arc<Semaphore>,
    pub(crate) closed: Tally,
    /// Held while a bundle is issued. It has the cause of the last failure.
    pub(crate) publishing: Arc<tokio::sync::Mutex<Option<String>>>,
}

impl Shared {
    pub(crate) fn ended(&self, peer: SocketAddr, end: End) {
        let count = self.closed.get_or_create(&[("cause", end.name())]).inc() + 1;
        // Strangers can cause these at will, and must not fill the operator's disk.
        if !matches!(end, End::Left | End::Released) && (count <= 100 || count.is_multiple_of(100))
        {
            tracing::warn!(%peer, cause = end.name(), count, "cut off");
        }
    }
}

/// Why a connection ends.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum End {
    Left,
    Released,
    Full,
    Tls,
    Origin,
    Late,
    Denied,
    Malformed,
    TooLarge,
    Slow,
    Silent,
}

impl End {
    /// The name in the close frame, the log and the metrics.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Left => "left",
            Self::Released => "released",
            Self::Full => "full",
            Self::Tls => "tls",
            Self::Origin => "origin",
            Self::Late => "late",
            Self::Denied => "unauthenticated",
            Self::Malformed => "malformed",
            Self::TooLarge => "too-large",
            Self::Slow => "slow",
            Self::Silent => "silent",
        }
    }

    pub(crate) fn frame(self) -> Message {
        let code = match self {
            Self::Left => CloseCode::Normal,
            Self::Released => CloseCode::Away,
            Self::TooLarge => CloseCode::Size,
            Self::Full => CloseCode::Again,
            _ => CloseCode::Policy,
        };
        Message::Close(Some(CloseFrame { code, reason: self.name().into() }))
    }
}

impl From<Closed> for End {
    fn from(closed: Closed) -> Self {
        match closed {
            Closed::Denied(_) => Self::Denied,
            Closed::NotAFrame(_) => Self::Malformed,
            Closed::TooLarge(_) => Self::TooLarge,
            _ => Self::Released,
        }
    }
}
