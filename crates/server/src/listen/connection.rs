//! One WebSocket, from its challenge to its close.

use std::{
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use futures_util::{SinkExt, Stream, StreamExt};
use handseal_flow::ServerConnection;
use tokio::{
    task::spawn_blocking,
    time::{Instant, sleep, timeout, timeout_at},
};
use tokio_tungstenite::tungstenite::{self, Message, Utf8Bytes};

use super::{
    places::{Claim, Place},
    state::{End, Shared},
};
use crate::{
    outbox::{Backlog, Stuck, Writer, outbox},
    socket::CLOSE_TIME,
    websocket::Socket,
};

/// What a frame in flight costs beyond its bytes, so that tiny ones are bounded too.
const FRAME_OVERHEAD: usize = 1024;
/// How long a client that takes runs has to answer a ping, when another of its agent's connects.
const PROBE_TIME: Duration = Duration::from_secs(5);

/// An accepted socket. It holds its place among the connections until it is dropped.
pub(crate) struct Connection {
    pub(crate) shared: Arc<Shared>,
    pub(crate) peer: SocketAddr,
    pub(crate) deadline: Instant,
    pub(crate) admitted: Arc<AtomicBool>,
    pub(crate) place: Place,
}

impl Connection {
    pub(crate) async fn carry(&self, mut socket: Socket) {
        let (outbox, mut writer) = outbox(self.shared.options.limits);
        let shared = self.shared.clone();
        let client =
            self.shared.gateway.accept(Box::new(outbox), move |to| shared.options.is_own_host(to));
        let Ok(client) = client.inspect_err(|error| tracing::error!(%error, "no challenge")) else {
            return;
        };
        let admission =
            timeout_at(self.deadline, self.admit(client, &mut socket, &mut writer)).await;
        let (mut outgoing, mut incoming) = socket.split();
        let backlog = writer.backlog.clone();
        let end = match admission.unwrap_or(Err(End::Late)) {
            Err(end) => end,
            Ok(client) => tokio::select! {
                Err(end) = self.read(client, &mut incoming, &backlog) => end,
                () = self.place.displaced() => End::Full,
                written = writer.run(&mut outgoing) => {
                    match written {
                        Ok(()) => End::Released,
                        Err(Stuck::Slow) => End::Slow,
                        Err(Stuck::Gone) => End::Left,
                    }
                }
            },
        };
        drop(writer);
        self.place.leave();
        self.shared.ended(self.peer, end);
        // To close with bytes unread would reset the socket, and the peer might lose our last frames.
        let _ = timeout(CLOSE_TIME, async {
            let _ = outgoing.send(end.frame()).await;
            while let Some(Ok(_)) = incoming.next().await {}
        })
        .await;
    }

    async fn admit(
        &self,
        mut client: ServerConnection,
        socket: &mut Socket,
        writer: &mut Writer,
    ) -> Result<ServerConnection, End> {
        let challenge = writer.take().ok_or(End::Released)?;
        socket.send(challenge.into()).await.map_err(|_| End::Left)?;
        let proof = loop {
            if let Some(text) = next(socket).await? {
                break text;
            }
        };
        // Before the gateway hears of it, and hands it runs that would be cut short.
        let claim = Claim::of(&proof);
        if !self.place.has_room_for(&claim) {
            return Err(End::Full);
        }
        let checked = spawn_blocking(move || client.submit(&proof, ()).map(|()| client)).await;
        match checked.map_err(|_| End::Released)? {
            Ok(_) if !self.place.admit(claim) => Err(End::Full),
            Ok(client) => {
                self.admitted.store(true, Ordering::Relaxed);
                Ok(client)
            }
            Err(closed) => {
                sleep(self.shared.options.limits.denial_pause).await;
                if let Some(refusal) = writer.take() {
                    let _ = socket.send(refusal.into()).await;
                }
                Err(closed.into())
            }
        }
    }

    async fn read(
        &self,
        mut client: ServerConnection,
        socket: &mut impl Incoming,
        backlog: &Backlog,
    ) -> Result<std::convert::Infallible, End> {
        let limits = &self.shared.options.limits;
        loop {
            backlog.is_short().await;
            let frame = tokio::select! {
                biased;
                frame = next(socket) => frame?,
                () = self.silence(backlog) => return Err(End::Silent),
            };
            let Some(frame) = frame else { continue };
            let cost = (frame.len() + FRAME_OVERHEAD).min(limits.in_flight_bytes as usize) as u32;
            let permit = self.shared.in_flight.clone().acquire_many_owned(cost).await;
            client.submit(&frame, permit.map_err(|_| End::Released)?)?;
        }
    }

    /// Completes when the client has had long enough to send any frame, a pong too.
    ///
    /// A process that is stuck keeps its socket, and would be given runs in place of the one that
    /// was started to replace it. So that one's arrival shortens the wait.
    async fn silence(&self, backlog: &Backlog) {
        let probe = async {
            self.place.rival_arrived().await;
            backlog.ping.notify_one();
            sleep(PROBE_TIME).await;
        };
        let _ = timeout(self.shared.options.limits.silence(), probe).await;
    }
}

trait Incoming: Stream<Item = tungstenite::Result<Message>> + Unpin {}
impl<T: Stream<Item = tungstenite::Result<Message>> + Unpin> Incoming for T {}

/// The next frame's text, or `None` for a ping or a pong.
async fn next(socket: &mut impl Incoming) -> Result<Option<Utf8Bytes>, End> {
    use tungstenite::Error::{Capacity, Io, Utf8};
    match socket.next().await {
        Some(Ok(Message::Text(text))) => Ok(Some(text)),
        Some(Ok(Message::Ping(_) | Message::Pong(_))) => Ok(None),
        Some(Ok(Message::Binary(_)) | Err(Utf8(_))) => Err(End::Malformed),
        Some(Err(Capacity(_))) => Err(End::TooLarge),
        Some(Err(Io(error))) if error.kind() == std::io::ErrorKind::QuotaExceeded => {
            Err(End::TooLarge)
        }
        _ => Err(End::Left),
    }
}
