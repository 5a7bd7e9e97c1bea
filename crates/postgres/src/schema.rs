//! The tables, their making, and the check of their version.

use handseal_store::StoreError;
use tokio_postgres::{Client, error::SqlState};

use crate::pool::{Pool, Pooled};

const VERSION: i32 = 1;

/// The lock makes those who start at once take turns; `IF NOT EXISTS` alone would race.
/// Caches are stored `EXTERNAL`, which spares a writer the time to compress them.
const CREATE: &str = "
    BEGIN ISOLATION LEVEL READ COMMITTED;
    SELECT pg_advisory_xact_lock(26739, 0);
    CREATE TABLE IF NOT EXISTS handseal_head (id integer PRIMARY KEY CHECK (id = 0), version integer NOT NULL, checkpoint bytea);
    CREATE TABLE IF NOT EXISTS handseal_log (seq bigint PRIMARY KEY CHECK (seq >= 0), line bytea NOT NULL);
    CREATE TABLE IF NOT EXISTS handseal_set_aside (name text, seq bigint, line bytea NOT NULL, PRIMARY KEY (name, seq));
    CREATE TABLE IF NOT EXISTS handseal_state (name text PRIMARY KEY, value bytea NOT NULL);
    CREATE TABLE IF NOT EXISTS handseal_caches (name text PRIMARY KEY, value bytea NOT NULL);
    INSERT INTO handseal_head VALUES (0, 1, NULL) ON CONFLICT DO NOTHING;
    ALTER TABLE handseal_caches ALTER value SET STORAGE EXTERNAL;
    COMMIT";

/// [`Pool::first`], after creating the tables if they are not there.
pub(crate) fn first_with_tables<T: Send>(
    pool: &Pool,
    exchange: impl AsyncFn(&Client) -> Result<T, tokio_postgres::Error> + Sync,
) -> Result<(Pooled<'_>, T), StoreError> {
    match pool.try_first(&exchange) {
        Err(failure) if failure.code() == Some(&SqlState::UNDEFINED_TABLE) => {
            pool.first(async |db| db.batch_execute(CREATE).await)?;
            pool.first(exchange)
        }
        outcome => Ok(outcome?),
    }
}

pub(crate) fn is_absent(pool: &Pool) -> Result<bool, StoreError> {
    let sql = "SELECT to_regclass('handseal_head') IS NULL AND to_regclass('handseal_log') IS NULL";
    Ok(pool.first(async |db| db.query_typed_one(sql, &[]).await?.try_get(0))?.1)
}

pub(crate) fn check_version(found: i32) -> Result<(), StoreError> {
    let unknown = || {
        format!(
            "the database has schema version {found}, and this handseal reads version {VERSION}: use a newer handseal"
        )
    };
    (found == VERSION).then_some(()).ok_or_else(|| StoreError::permanent(unknown()))
}
