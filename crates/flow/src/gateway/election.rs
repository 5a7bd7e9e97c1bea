//! Which gateway runs the conversations, and how that passes from one to another.

use std::{
    sync::atomic::Ordering,
    time::{Duration, Instant},
};

use handseal_core::lock;
use handseal_gateway::flow::Gauges;
use handseal_identity::Nonce;

use super::{
    event_loop::{ClusterRole, EventLoop},
    leader::Leader,
    packet::StreamPacket,
    relay::{Followers, Relay, RelayStream, SILENCE},
};
use crate::Error;

/// After taking over, requests wait this long, so that their recipients can reconnect first.
const TAKEOVER_PAUSE: Duration = Duration::from_millis(750);

impl EventLoop {
    /// A leader makes sure of its claim on the stored state, and says that it leads. Any other
    /// gateway tries to claim that state.
    pub(super) fn keep_role(&mut self) -> Result<(), Error> {
        let is_shared = self.shared.checker.store().is_shared();
        if is_shared && !self.relay.as_ref().is_some_and(Relay::is_alive) {
            self.relay = None;
            self.relay = Some(Relay::join(&self.shared, &self.cipher)?);
        }
        self.offer.take_if(|stream| stream.is_silent());
        if let ClusterRole::Leading(leader, followers) = &mut self.role {
            leader.state.check()?;
            self.relay.iter_mut().try_for_each(|relay| relay.announce_lead(&followers.term))?;
            for connection in followers.drop_silent() {
                self.close(connection, "its gateway went silent");
            }
            return Ok(());
        }
        match (Leader::claim(&self.shared, &self.cipher)?, &self.role) {
            (Some(leader), earlier) => {
                if let ClusterRole::Following(_) = earlier {
                    self.paused_until = Instant::now() + TAKEOVER_PAUSE;
                }
                self.assume(ClusterRole::Leading(leader.into(), Followers::new()?));
            }
            (None, _) if !is_shared => return Err(Error::GatewayRunning),
            (None, ClusterRole::Following(stream)) if stream.is_silent() => {
                self.assume(ClusterRole::Listening(Instant::now()))
            }
            (None, ClusterRole::Listening(since)) if since.elapsed() > SILENCE => {
                return Err(Error::LeaderSilent);
            }
            (None, ClusterRole::Down) if lock(&self.shared.outage).is_none() => {
                self.assume(ClusterRole::Listening(Instant::now()))
            }
            (None, _) => {}
        }
        Ok(())
    }

    /// A claim to lead may be an old one that somebody repeats. An answer on a new stream cannot be,
    /// so nothing is given up until that comes.
    pub(super) fn offer_to_follow(&mut self, name: Nonce, term: Nonce) {
        let is_known = match &self.role {
            ClusterRole::Leading(..) => true,
            ClusterRole::Following(stream) => stream.term == term,
            ClusterRole::Listening(_) | ClusterRole::Down => false,
        };
        if !is_known && self.offer.as_ref().is_none_or(|stream| stream.term != term) {
            match RelayStream::to_leader(name, term) {
                Ok(stream) => self.offer = Some(stream.into()),
                Err(error) => self.go_down(&error),
            }
        }
    }

    pub(super) fn follow(&mut self, answer: StreamPacket) {
        if let Some(mut stream) = self.offer.take() {
            // No connection is on the stream yet, so the answer is empty.
            stream.take(answer);
            self.assume(ClusterRole::Following(stream));
        }
    }

    /// What the conversations hold beyond the stored state must not get out, so this is treated as
    /// a crash.
    pub(super) fn go_down(&mut self, error: &Error) {
        if !matches!(self.role, ClusterRole::Down) {
            tracing::warn!(
                "the gateway's state cannot be kept, so it refuses messages until it can: {error}"
            );
            self.assume(ClusterRole::Down);
        }
        self.offer = None;
        *lock(&self.shared.outage) = Some(error.to_string());
    }

    /// Connections do not outlive the conversations that knew their runs. Their clients reconnect.
    fn assume(&mut self, mut role: ClusterRole) {
        if let (ClusterRole::Down, ClusterRole::Leading(leader, _)) = (&self.role, &mut role) {
            for (connection, (peer, _)) in &self.clients {
                leader.conversations.connected(*connection, peer.clone());
            }
        } else {
            self.clients.clear();
        }
        match role {
            ClusterRole::Leading(..) => {
                self.offer = None;
                if self.relay.is_some() {
                    tracing::info!("this gateway leads");
                }
            }
            ClusterRole::Following(_) => tracing::info!("this gateway follows another"),
            ClusterRole::Listening(_) | ClusterRole::Down => {}
        }
        let relays = matches!(role, ClusterRole::Following(_) | ClusterRole::Listening(_));
        self.shared.relays.store(relays, Ordering::Relaxed);
        lock(&self.shared.stats).gauges = Gauges::default();
        (*lock(&self.shared.outage), self.role) = (None, role);
    }
}
