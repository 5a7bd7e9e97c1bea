//! One WebSocket, from its challenge to its close.

use std::{
    error::Error as _,
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use axum::extract::ws::{Message, Utf8Bytes, WebSocket};
use futures_util::{SinkExt, Stream, StreamExt};
use handseal_flow::ServerConnection;
use tokio::{
    sync::OwnedSemaphorePermit,
    task::spawn_blocking,
    time::{Instant, sleep, timeout, timeout_at},
};
use tokio_tungstenite::tungstenite;

use super::state::{End, Shared};
use crate::{
    outbox::{Backlog, Stuck, Writer, outbox},
    socket::CLOSE_TIME,
};

/// What a frame in flight costs beyond its bytes, so that tiny ones are bounded too.
const FRAME_OVERHEAD: usize = 1024;
/// An accepted socket. It holds its place among the connections until it is dropped.
pub(crate) struct Connection {
    pub(crate) shared: Arc<Shared>,
    pub(crate) peer: SocketAddr,
    pub(crate) deadline: Instant,
    pub(crate) admitted: Arc<AtomicBool>,
    pub(crate) _place: OwnedSemaphorePermit,
}

impl Connection {
    pub(crate) async fn carry(self: Arc<Self>, mut socket: WebSocket) {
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
                written = writer.run(&mut outgoing, || Message::Ping(Default::default())) => {
                    match written {
                        Ok(()) => End::Released,
                        Err(Stuck::Slow) => End::Slow,
                        Err(Stuck::Gone) => End::Left,
                    }
                }
            },
        };
        drop(writer);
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
        socket: &mut WebSocket,
        writer: &mut Writer,
    ) -> Result<ServerConnection, End> {
        let challenge = writer.take().ok_or(End::Released)?;
        socket.send(challenge.into()).await.map_err(|_| End::Left)?;
        let proof = next_text(socket, self.shared.options.limits.admission_time).await?;
        let checked = spawn_blocking(move || client.submit(&proof, ()).map(|()| client)).await;
        match checked.map_err(|_| End::Released)? {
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
            let frame = next_text(socket, limits.silence()).await?;
            let cost = (frame.len() + FRAME_OVERHEAD).min(limits.in_flight_bytes as usize) as u32;
            let permit = self.shared.in_flight.clone().acquire_many_owned(cost).await;
            client.submit(&frame, permit.map_err(|_| End::Released)?)?;
        }
    }
}

trait Incoming: Stream<Item = Result<Message, axum::Error>> + Unpin {}
impl<T: Stream<Item = Result<Message, axum::Error>> + Unpin> Incoming for T {}

/// Any frame, a pong too, shows that the peer is alive.
async fn next_text(socket: &mut impl Incoming, patience: Duration) -> Result<Utf8Bytes, End> {
    loop {
        match timeout(patience, socket.next()).await.map_err(|_| End::Silent)? {
            Some(Ok(Message::Text(text))) => return Ok(text),
            Some(Ok(Message::Ping(_) | Message::Pong(_))) => {}
            Some(Ok(Message::Binary(_))) => return Err(End::Malformed),
            Some(Ok(Message::Close(_))) | None => return Err(End::Left),
            Some(Err(error)) => {
                return Err(match error.source().and_then(|source| source.downcast_ref()) {
                    Some(tungstenite::Error::Capacity(_)) => End::TooLarge,
                    Some(tungstenite::Error::Io(error))
                        if error.kind() == std::io::ErrorKind::QuotaExceeded =>
                    {
                        End::TooLarge
                    }
                    Some(tungstenite::Error::Utf8(_)) => End::Malformed,
                    _ => End::Left,
                });
            }
        }
    }
}
