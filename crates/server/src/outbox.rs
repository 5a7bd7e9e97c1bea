//! The frames that wait for one socket. Adding one never blocks.

use std::{
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use futures_util::SinkExt;
use tokio::{
    sync::{Notify, mpsc},
    time::{Instant, interval_at, timeout},
};
use tokio_tungstenite::tungstenite::Message;

use crate::Limits;

/// While more than this is unsent, a client's requests are left unread.
const BACK_PRESSURE_BYTES: usize = 1 << 20;
/// How many frames may share one flush.
const BATCH: usize = 256;

pub(crate) struct Outbox {
    frames: mpsc::UnboundedSender<String>,
    backlog: Arc<Backlog>,
}

/// The socket's end of an [`Outbox`].
pub(crate) struct Writer {
    frames: mpsc::UnboundedReceiver<String>,
    pub(crate) backlog: Arc<Backlog>,
    limits: Limits,
}

#[derive(Default)]
pub(crate) struct Backlog {
    bytes: AtomicUsize,
    cap: usize,
    shrank: Notify,
    overflowed: Notify,
    /// Has the writer send a ping now.
    pub(crate) ping: Notify,
}

/// Why the writing ended early.
pub(crate) enum Stuck {
    Slow,
    Gone,
}

pub(crate) fn outbox(limits: Limits) -> (Outbox, Writer) {
    let (sender, frames) = mpsc::unbounded_channel();
    let backlog = Arc::new(Backlog { cap: limits.outbox_bytes, ..Backlog::default() });
    (Outbox { frames: sender, backlog: backlog.clone() }, Writer { frames, backlog, limits })
}

impl handseal_flow::Sink for Outbox {
    fn send(&self, frame: String) {
        // A frame that is turned away still counts, so the queue cannot drain and go on without it.
        if self.backlog.bytes.fetch_add(frame.len(), Ordering::Relaxed) > self.backlog.cap {
            self.backlog.overflowed.notify_one();
        } else {
            let _ = self.frames.send(frame);
        }
    }
}

impl Backlog {
    pub(crate) async fn is_short(&self) {
        while self.bytes.load(Ordering::Relaxed) > BACK_PRESSURE_BYTES {
            self.shrank.notified().await;
        }
    }
}

impl Writer {
    /// Writes frames, and pings, until the outbox has been dropped and is empty.
    pub(crate) async fn run(
        &mut self,
        socket: &mut (impl SinkExt<Message> + Unpin),
    ) -> Result<(), Stuck> {
        let ping = || Message::Ping(Default::default());
        let Self { frames, backlog, limits: Limits { ping_interval, write_time, .. } } = self;
        let writing = pin!(async {
            let mut pings = interval_at(Instant::now() + *ping_interval, *ping_interval);
            let mut batch = Vec::new();
            loop {
                tokio::select! {
                    count = frames.recv_many(&mut batch, BATCH) => if count == 0 { return Ok(()) },
                    _ = pings.tick() => within(*write_time, socket.feed(ping())).await?,
                    () = backlog.ping.notified() => within(*write_time, socket.feed(ping())).await?,
                }
                for frame in batch.drain(..) {
                    let bytes = frame.len();
                    within(*write_time, socket.feed(frame.into())).await?;
                    backlog.bytes.fetch_sub(bytes, Ordering::Relaxed);
                    backlog.shrank.notify_one();
                }
                within(*write_time, socket.flush()).await?;
            }
        });
        tokio::select! {
            biased;
            () = backlog.overflowed.notified() => Err(Stuck::Slow),
            ended = writing => ended,
        }
    }

    /// The next frame, for a caller that writes it itself.
    pub(crate) fn take(&mut self) -> Option<String> {
        let frame = self.frames.try_recv().ok()?;
        self.backlog.bytes.fetch_sub(frame.len(), Ordering::Relaxed);
        Some(frame)
    }
}

async fn within<E>(
    limit: Duration,
    write: impl Future<Output = Result<(), E>>,
) -> Result<(), Stuck> {
    timeout(limit, write).await.map_err(|_| Stuck::Slow)?.map_err(|_| Stuck::Gone)
}
