//! The gateway's end of one connection: the proof of a key, and then each frame.

use std::sync::{Arc, atomic::Ordering};

use handseal_gateway::flow::{
    Connection,
    protocol::{
        handshake::{Challenge, Denied, Peer},
        incoming::NotAFrame,
    },
};

use super::{
    shared::{Input, Shared},
    sync,
};
use crate::{Error, Sink};

type HostCheck = Box<dyn Fn(&str) -> bool + Send>;

/// The gateway's end of one connection. Dropping it ends the connection.
pub struct ServerConnection {
    shared: Arc<Shared>,
    stage: Stage,
}

enum Stage {
    Challenged(Challenge, Box<dyn Sink>, HostCheck),
    Admitted(Connection, Peer),
    /// It has come for one call, and the event loop never hears of it.
    Syncing(Peer, Box<dyn Sink>),
    Refused,
}

/// Why a connection is to be closed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Closed {
    /// The client did not prove a key. It has been told so.
    #[error(transparent)]
    Denied(#[from] Denied),
    /// It sent something that cannot be answered.
    #[error(transparent)]
    NotAFrame(#[from] NotAFrame),
    /// It sent a frame over this many bytes.
    #[error("a frame is over the limit of {0} bytes")]
    TooLarge(usize),
    /// The gateway has stopped, or had refused it before.
    #[error("the gateway takes nothing more on this connection")]
    Ended,
}

impl ServerConnection {
    pub(super) fn new(
        shared: Arc<Shared>,
        outbox: Box<dyn Sink>,
        is_own_host: HostCheck,
    ) -> Result<Self, Error> {
        let challenge =
            Challenge::new(shared.id.clone(), shared.last_keys().in_force.org().cloned())?;
        outbox.send(challenge.frame());
        Ok(Self { shared, stage: Stage::Challenged(challenge, outbox, is_own_host) })
    }

    /// Takes a frame from the client, and checks its signature on this thread.
    ///
    /// The first frame may wait for the store; later ones never wait. `permit` is dropped once the
    /// gateway has dealt with the frame, so that a caller can bound what is in flight.
    pub fn submit(&mut self, frame: &str, permit: impl Send + 'static) -> Result<(), Closed> {
        let settings = self.shared.checker.settings();
        if frame.len() > settings.max_frame_bytes() {
            return Err(Closed::TooLarge(settings.max_frame_bytes()));
        }
        let input = match &self.stage {
            Stage::Admitted(connection, _) if self.shared.relays.load(Ordering::Relaxed) => {
                Input::Unread(*connection, frame.into(), Box::new(permit))
            }
            Stage::Admitted(connection, peer) => {
                let incoming = self.shared.read(frame, peer, &settings)?;
                Input::Request(*connection, incoming, Box::new(permit))
            }
            _ => match std::mem::replace(&mut self.stage, Stage::Refused) {
                Stage::Syncing(peer, outbox) => {
                    return Ok(sync::answer(&self.shared, (peer, outbox), frame, permit)?);
                }
                stage => match self.admit(stage, frame)? {
                    Some(connected) => connected,
                    None => return Ok(()),
                },
            },
        };
        self.shared.inputs.send(input).map_err(|_| Closed::Ended)
    }

    fn admit(&mut self, stage: Stage, frame: &str) -> Result<Option<Input>, Closed> {
        let Stage::Challenged(challenge, outbox, is_own_host) = stage else {
            return Err(Closed::Ended);
        };
        let mut keys = self.shared.keys();
        // Another machine may have registered the key a moment ago.
        if challenge.proves_unknown_key(frame, keys.keyring.as_deref().ok(), &keys.owners) {
            keys = self.shared.latest_keys().unwrap_or(keys);
        }
        let log_key = keys.org().and_then(|_| self.shared.checker.ledger().log_key());
        let (response, peer) = challenge.admit(
            frame,
            is_own_host,
            keys.keyring.as_deref().ok(),
            &keys.owners,
            log_key.as_deref(),
        );
        // Not the other refusals, which any stranger could fill the output with.
        if let Err(denied @ Denied::Revoked(_)) = &peer {
            tracing::warn!("a client was turned away: {denied}");
        }
        let peer = peer.inspect_err(|_| outbox.send(response.clone()))?;
        if peer.memory.sync.is_some() {
            outbox.send(response);
            self.stage = Stage::Syncing(peer, outbox);
            return Ok(None);
        }
        let connection = self.shared.next_connection();
        self.stage = Stage::Admitted(connection, peer.clone());
        // The event loop says hello, so that a client which has heard it can be reached.
        Ok(Some(Input::Connected { connection, peer, outbox, hello: response }))
    }
}

impl Drop for ServerConnection {
    fn drop(&mut self) {
        if let Stage::Admitted(connection, _) = self.stage {
            let _ = self.shared.inputs.send(Input::Disconnected(connection));
        }
    }
}
