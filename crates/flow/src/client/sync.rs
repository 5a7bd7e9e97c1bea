//! A client's side of `keys.sync`, and what keeps a joined home in step with its gateway.

use std::{
    io,
    sync::{Arc, mpsc},
    thread,
    time::Duration,
};

use handseal_core::{AgentId, text};
use handseal_gateway::flow::protocol::{
    encode,
    frame::Cause,
    handshake::{Memory, Role},
    sync::{METHOD, PartnerOffer, SyncOnly, SyncParams, Synced},
};
use handseal_identity::{Signer, Statement};
use serde_json::value::RawValue;

use super::connection::ClientConnection;
use crate::{Error, Follower, Transport};

/// Longer than a gateway waits for a stuck lock.
const SYNC_TIME: Duration = Duration::from_secs(15);
/// How often a poller looks whether a poll is due.
const TICK: Duration = Duration::from_millis(200);

/// Asks a gateway for its keys and rules, as `agent` or as the owner, after handing `keys` and
/// `partners` in.
pub fn sync(
    gateway: &dyn Transport,
    (agent_id, key): (Option<AgentId>, &dyn Signer),
    successions: &[Statement],
    keys: Option<String>,
    partners: Option<PartnerOffer>,
) -> Result<Synced, Error> {
    let unreadable = |error: serde_json::Error| Error::NotSynced(error.to_string());
    let params = SyncParams {
        keys: keys.map(RawValue::from_string).transpose().map_err(unreadable)?,
        partners,
    };
    let role = Role { agent_id, receive: false, steer: false };
    let memory = Memory { sync: Some(SyncOnly::new(successions)), ..Memory::default() };
    let (connection, _) = ClientConnection::prove(gateway, &role, &memory, key, None)?;
    let call = connection.call(|id| encode::request(id, METHOD, &params));
    let response = call
        .next(SYNC_TIME)
        .map_err(|_| Error::Unreachable(io::Error::other(format!("it did not answer {METHOD}"))))?;
    let payload = response.map_err(|failure| {
        Error::NotSynced(Cause::new("", text::clip(&failure.message, 600)).message)
    })?;
    serde_json::from_str(payload.get()).map_err(unreadable)
}

/// A thread that syncs a joined home, or fetches bundles, whenever that is due. Dropping this ends it after its poll.
#[must_use = "the polling ends when this is dropped"]
pub struct Polling {
    stop: mpsc::Sender<()>,
    /// Gets a message after the first poll, and ends with the thread.
    progress: std::sync::Mutex<mpsc::Receiver<()>>,
}

impl Polling {
    /// Starts the thread. It waits for the first poll only if the home cannot do without that.
    pub fn start(home: Arc<dyn Follower>, gateway: Arc<dyn Transport>) -> Result<Self, Error> {
        let (is_needed, mut last_failure) = (home.needs_sync(), None);
        let polling = Self::every(TICK, move |round| {
            if home.is_due() || round == 0 && is_needed {
                let failure = home.sync(&*gateway).err().map(|error| error.to_string());
                if let Some(cause) = failure.as_ref().filter(|_| failure != last_failure) {
                    tracing::warn!("the keys could not be synced: {cause}");
                }
                last_failure = failure;
            }
        })?;
        if is_needed {
            let _ = handseal_core::lock(&polling.progress).recv();
        }
        Ok(polling)
    }

    /// Calls `tick` with the number of its round, from 0, at once and then after each `pause`.
    #[doc(hidden)]
    pub fn every(
        pause: Duration,
        mut tick: impl FnMut(u64) + Send + 'static,
    ) -> Result<Self, Error> {
        let ((stop, stopped), (polled, progress)) = (mpsc::channel(), mpsc::channel());
        let poll = move || {
            for round in 0_u64.. {
                tick(round);
                if round == 0 {
                    let _ = polled.send(());
                }
                if stopped.recv_timeout(pause) != Err(mpsc::RecvTimeoutError::Timeout) {
                    break;
                }
            }
            // First, since whoever waits for the end may be about to fork.
            drop(tick);
            drop(polled);
        };
        // Its warnings go where the caller's do.
        let dispatch = tracing::dispatcher::get_default(Clone::clone);
        let poll = move || tracing::dispatcher::with_default(&dispatch, poll);
        thread::Builder::new().name("handseal-poll".into()).spawn(poll).map_err(Error::Thread)?;
        Ok(Self { stop, progress: progress.into() })
    }

    /// Ends the thread, and gives a poll that is under way so long to finish.
    pub fn stop(&self, patience: Duration) {
        let _ = self.stop.send(());
        let (progress, began) = (handseal_core::lock(&self.progress), std::time::Instant::now());
        while progress.recv_timeout(patience.saturating_sub(began.elapsed())).is_ok() {}
    }
}
