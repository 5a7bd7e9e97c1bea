//! Which gateway runs the board, and how that passes from one to another.

use std::{
    sync::atomic::Ordering,
    time::{Duration, Instant},
};

use handseal_gateway::flow::Census;
use handseal_identity::Nonce;

use super::Hub;
use crate::{
    Error,
    flow::{
        lead::Lead,
        relay::{Followers, Relay, SILENCE, Tie, Tied},
    },
    lock,
};

/// After taking over, requests wait this long, so that their recipients can reconnect first.
const TAKEOVER_PAUSE: Duration = Duration::from_millis(750);

pub(super) enum Role {
    Leading(Box<Lead>, Followers),
    Following(Box<Tie>),
    /// Another gateway holds the desk, and has not been heard from since this moment.
    Listening(Instant),
    /// The state cannot be kept or reached. Every request is refused.
    Down,
}

impl Hub {
    /// A leader makes sure of its desk, and says that it leads. Any other tries to take the desk.
    pub(super) fn keep_role(&mut self) -> Result<(), Error> {
        let is_shared = self.shared.checker.ledger().store.is_shared();
        if is_shared && !self.relay.as_ref().is_some_and(Relay::is_alive) {
            self.relay = None;
            self.relay = Some(Relay::join(&self.shared, &self.cipher)?);
        }
        self.offer.take_if(|tie| tie.is_silent());
        if let Role::Leading(lead, followers) = &mut self.role {
            lead.desk.check()?;
            self.relay.iter_mut().try_for_each(|relay| relay.announce_lead(&followers.term))?;
            for connection in followers.drop_silent() {
                self.close(connection, "its gateway went silent");
            }
            return Ok(());
        }
        match (Lead::claim(&self.shared, &self.cipher)?, &self.role) {
            (Some(lead), earlier) => {
                if let Role::Following(_) = earlier {
                    self.paused_until = Instant::now() + TAKEOVER_PAUSE;
                }
                self.assume(Role::Leading(lead.into(), Followers::new()?));
            }
            (None, _) if !is_shared => return Err(Error::GatewayRunning),
            (None, Role::Following(tie)) if tie.is_silent() => {
                self.assume(Role::Listening(Instant::now()))
            }
            (None, Role::Listening(since)) if since.elapsed() > SILENCE => {
                return Err(Error::LeaderSilent);
            }
            (None, Role::Down) if lock(&self.shared.outage).is_none() => {
                self.assume(Role::Listening(Instant::now()))
            }
            (None, _) => {}
        }
        Ok(())
    }

    /// A claim to lead may be an old one that somebody repeats. An answer on a new tie cannot be,
    /// so nothing is given up until that comes.
    pub(super) fn offer_to_follow(&mut self, name: Nonce, term: Nonce) {
        let is_known = match &self.role {
            Role::Leading(..) => true,
            Role::Following(tie) => tie.term == term,
            Role::Listening(_) | Role::Down => false,
        };
        if !is_known && self.offer.as_ref().is_none_or(|tie| tie.term != term) {
            match Tie::to_leader(name, term) {
                Ok(tie) => self.offer = Some(tie.into()),
                Err(error) => self.go_down(&error),
            }
        }
    }

    pub(super) fn follow(&mut self, answer: Tied) {
        if let Some(mut tie) = self.offer.take() {
            // No connection is on the tie yet, so the answer is empty.
            tie.take(answer);
            self.assume(Role::Following(tie));
        }
    }

    /// What a board knows beyond its desk must not get out, so this is treated as a crash.
    pub(super) fn go_down(&mut self, error: &Error) {
        if !matches!(self.role, Role::Down) {
            tracing::warn!(
                "the gateway's state cannot be kept, so it refuses messages until it can: {error}"
            );
            self.assume(Role::Down);
        }
        self.offer = None;
        *lock(&self.shared.outage) = Some(error.to_string());
    }

    /// Connections do not outlive the board that knew their runs. Their clients reconnect.
    fn assume(&mut self, mut role: Role) {
        if let (Role::Down, Role::Leading(lead, _)) = (&self.role, &mut role) {
            for (connection, (peer, _)) in &self.clients {
                lead.board.connected(*connection, peer.clone());
            }
        } else {
            self.clients.clear();
        }
        match role {
            Role::Leading(..) => {
                self.offer = None;
                if self.relay.is_some() {
                    tracing::info!("this gateway leads");
                }
            }
            Role::Following(_) => tracing::info!("this gateway follows another"),
            Role::Listening(_) | Role::Down => {}
        }
        let relays = matches!(role, Role::Following(_) | Role::Listening(_));
        self.shared.relays.store(relays, Ordering::Relaxed);
        lock(&self.shared.stats).census = Census::default();
        (*lock(&self.shared.outage), self.role) = (None, role);
    }
}
