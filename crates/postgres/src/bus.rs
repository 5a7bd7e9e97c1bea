//! Packets between gateways, as notifications, which no table keeps.
//!
//! A notification holds under 8,000 bytes, so a packet is cut into pieces: `<n>/<of> <base64>`,
//! counting from 1. Those of one transaction arrive together and in order.

use std::{
    sync::Arc,
    thread::{self, JoinHandle},
    time::Duration,
};

use base64::{Engine, engine::general_purpose::STANDARD};
use handseal_store::{Bus, Receiver, StoreError};
use tokio::sync::{mpsc, oneshot};
use tokio_postgres::{Notification, types::Type};

use crate::{
    pool::Pool,
    pooler, schema,
    session::{PATIENCE, Session},
};

const PIECE_BYTES: usize = 5700;
/// More than one round of a gateway can send.
const MAX_PACKET_BYTES: usize = 256 << 20;
/// A connection that has died in silence is found out within this and [`PATIENCE`].
const PROBE_INTERVAL: Duration = Duration::from_secs(2);

pub(crate) struct Channels {
    pool: Arc<Pool>,
    /// Keeps apart the logs of two schemas in one database.
    prefix: String,
    listener: JoinHandle<()>,
    _stop: oneshot::Sender<()>,
}

impl Channels {
    pub(crate) fn join(
        pool: Arc<Pool>,
        names: &[&str],
        receive: Receiver,
    ) -> Result<Self, StoreError> {
        pooler::check(&pool)?;
        let sql = "SELECT 'handseal_' || 'handseal_state'::regclass::oid || '_'";
        let (session, prefix) = schema::first_with_tables(&pool, async |db| {
            db.query_typed_one(sql, &[]).await?.try_get::<_, String>(0)
        })?;
        let mut session = session.detach();
        let listen: String = names
            .iter()
            .map(|name| format!("LISTEN \"{prefix}{}\";", name.replace('"', "\"\"")))
            .collect();
        session.run(PATIENCE, async |db| db.batch_execute(&listen).await)?;

        let ((_stop, stopped), mut pieces) = (oneshot::channel(), Pieces::default());
        let own = prefix.clone();
        let take = move |notification: Notification| {
            if let Some(packet) = pieces.take(notification.payload())
                && let Some(name) = notification.channel().strip_prefix(&own)
            {
                receive(name, packet);
            }
        };
        let listener = thread::Builder::new()
            .name("handseal-bus".into())
            .spawn(|| listen_on(session, take, stopped));
        Ok(Self { listener: listener.map_err(StoreError::new)?, pool, prefix, _stop })
    }
}

impl Bus for Channels {
    fn send(&mut self, to: &str, packet: &[u8]) -> Result<(), StoreError> {
        let sql = "SELECT count(pg_notify($1, piece)) FROM unnest($2) AS piece";
        let chunks = packet.chunks(PIECE_BYTES);
        let count = chunks.len();
        let pieces: Vec<_> = (1..)
            .zip(chunks)
            .map(|(number, piece)| format!("{number}/{count} {}", STANDARD.encode(piece)))
            .collect();
        let channel = format!("{}{to}", self.prefix);
        // A packet that arrives twice is dropped by its number.
        self.pool
            .first(async |db| {
                db.execute_typed(sql, &[(&channel, Type::TEXT), (&pieces, Type::TEXT_ARRAY)]).await
            })
            .map(drop)
    }

    fn is_alive(&self) -> bool {
        !self.listener.is_finished()
    }
}

fn listen_on(
    mut session: Session,
    mut take: impl FnMut(Notification) + Send,
    mut stopped: oneshot::Receiver<()>,
) {
    let mut notifications =
        session.notifications.take().unwrap_or_else(|| mpsc::unbounded_channel().1);
    let mut listen = async |db: &tokio_postgres::Client| {
        let mut probe = std::pin::pin!(async {
            tokio::time::sleep(PROBE_INTERVAL).await;
            db.check_connection().await
        });
        loop {
            tokio::select! {
                Some(notification) = notifications.recv() => take(notification),
                alive = &mut probe => return alive.map(|()| true),
                _ = &mut stopped => return Ok(false),
            }
        }
    };
    while let Ok(true) = session.run(PROBE_INTERVAL + PATIENCE, &mut listen) {}
}

/// The packet whose pieces are arriving.
#[derive(Default)]
pub struct Pieces(Vec<u8>);

impl Pieces {
    /// Returns the packet, if this is its last piece.
    ///
    /// Anybody who can connect can notify. What they leave unfinished must not spoil the next packet.
    pub fn take(&mut self, payload: &str) -> Option<Vec<u8>> {
        let (place, piece) = payload.split_once(' ')?;
        let (number, count) = place.split_once('/')?;
        if number == "1" {
            self.0.clear();
        }
        if STANDARD.decode_vec(piece, &mut self.0).is_err() || self.0.len() > MAX_PACKET_BYTES {
            self.0 = Vec::new();
            return None;
        }
        (number == count).then(|| std::mem::take(&mut self.0))
    }
}
