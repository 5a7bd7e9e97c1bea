//! Finds out whether a connection keeps its session, as `LISTEN` and the leader's lock need.

use handseal_store::StoreError;
use tokio::time::timeout;
use tokio_postgres::Client;

use crate::{pool::Pool, session::PATIENCE};

/// Fails behind a pooler in transaction or statement mode. That lends a session only while a client
/// is speaking, so a client that keeps quiet hears no notification.
pub(crate) fn check(pool: &Pool) -> Result<(), StoreError> {
    let backend = async |db: &Client| {
        db.query_typed_one("SELECT pg_backend_pid()", &[]).await?.try_get::<_, i32>(0)
    };
    let channel = format!("handseal_probe_{}", fastrand::u64(..));
    let (listener, listening) = pool.first(async |db| {
        db.batch_execute(&format!("LISTEN {channel}")).await?;
        backend(db).await
    })?;
    let mut listener = listener.detach();
    let (_, notifying) = pool.first(async |db| {
        db.batch_execute(&format!("NOTIFY {channel}")).await?;
        backend(db).await
    })?;

    let notifications = listener.notifications.take();
    let has_heard = listener.run(2 * PATIENCE, async |db| {
        // Two connections that were served by one session need not wait to be sure.
        let has_heard = match notifications.filter(|_| listening != notifying) {
            Some(mut all) => matches!(timeout(PATIENCE, all.recv()).await, Ok(Some(_))),
            None => false,
        };
        // This also tells a database that has gone away from one that is pooled.
        db.batch_execute(&format!("UNLISTEN {channel}")).await.map(|()| has_heard)
    })?;
    if has_heard {
        return Ok(());
    }
    Err(StoreError::permanent(
        "connections to the database do not keep their sessions, as behind a pooler in transaction mode, and gateways need that to agree on a leader: connect directly, or set pool_mode = session",
    ))
}
