//! The tables, their making, and the check of their version.

use handseal_store::StoreError;
use tokio_postgres::{Client, error::SqlState};

use crate::{
    advisory::Lock,
    failure::Failure,
    pool::{Pool, Pooled},
    session::BEGIN,
};

/// The tables are made in version 1, which an older handseal can share. A prune makes them version 2.
const VERSION: i32 = 2;

/// Makes those who start at once take turns; `IF NOT EXISTS` alone would race.
const CREATOR: Lock = Lock {
    id: "0",
    right: "EXISTS (SELECT FROM pg_namespace WHERE nspname !~ '^pg_' AND has_schema_privilege(role.oid, pg_namespace.oid, 'CREATE'))",
    function: "pg_try_advisory_xact_lock",
};

/// A schema that has a log which this role does not see, unless the URL has chosen where to look.
const OTHER_SCHEMA: &str = "
    SELECT relnamespace::regnamespace::text FROM pg_class
    WHERE relname = 'handseal_head' AND relpersistence <> 't' AND NOT pg_table_is_visible(oid)
        AND (SELECT source FROM pg_settings WHERE name = 'search_path') <> 'client' LIMIT 1";

/// Caches are stored `EXTERNAL`, which spares a writer the time to compress them.
const CREATE: &str = "
    CREATE TABLE IF NOT EXISTS handseal_head (id integer PRIMARY KEY CHECK (id = 0), version integer NOT NULL, checkpoint bytea);
    CREATE TABLE IF NOT EXISTS handseal_log (seq bigint PRIMARY KEY CHECK (seq >= 0), line bytea NOT NULL);
    CREATE TABLE IF NOT EXISTS handseal_set_aside (name text, seq bigint, line bytea NOT NULL, PRIMARY KEY (name, seq));
    CREATE TABLE IF NOT EXISTS handseal_state (name text PRIMARY KEY, value bytea NOT NULL);
    CREATE TABLE IF NOT EXISTS handseal_caches (name text PRIMARY KEY, value bytea NOT NULL);
    INSERT INTO handseal_head VALUES (0, 1, NULL) ON CONFLICT DO NOTHING;
    ALTER TABLE handseal_caches ALTER value SET STORAGE EXTERNAL;
    COMMIT";

/// [`Pool::try_first`], after creating the tables if they are not there.
pub(crate) fn first_with_tables<T: Send>(
    pool: &Pool,
    exchange: impl AsyncFn(&Client) -> Result<T, tokio_postgres::Error> + Sync,
) -> Result<(Pooled<'_>, T), Failure> {
    match pool.try_first(&exchange) {
        Err(failure) if failure.code() == Some(&SqlState::UNDEFINED_TABLE) => {
            create(pool)?;
            pool.try_first(exchange)
        }
        outcome => outcome,
    }
}

fn create(pool: &Pool) -> Result<(), StoreError> {
    let (_, other) = pool.first(async |db| {
        loop {
            CREATOR.wait_until_free(db).await?;
            db.batch_execute(BEGIN).await?;
            if CREATOR.try_take(db, "ROLLBACK").await? {
                break;
            }
        }
        let other = other_schema(db).await?;
        db.batch_execute(if other.is_some() { "ROLLBACK" } else { CREATE }).await?;
        Ok(other)
    })?;
    other.map_or(Ok(()), |schema| Err(elsewhere(&schema)))
}

/// Adds the column that says where a pruned log's own rows start.
pub(crate) async fn add_start(db: &Client) -> Result<(), tokio_postgres::Error> {
    // Even an `ALTER` that changes nothing would hold up every writer, and needs the tables' owner.
    let has_it = "SELECT to_jsonb(handseal_head) ? 'start' FROM handseal_head";
    if db.query_typed_one(has_it, &[]).await?.try_get(0)? {
        return Ok(());
    }
    db.batch_execute(
        "ALTER TABLE handseal_head ADD COLUMN IF NOT EXISTS start bigint NOT NULL DEFAULT 0",
    )
    .await
}

/// Whether there are no tables yet. It is an error if they are in a schema that is out of sight.
pub(crate) fn is_absent(pool: &Pool) -> Result<bool, StoreError> {
    let sql = "SELECT to_regclass('handseal_head') IS NULL AND to_regclass('handseal_log') IS NULL";
    let ask = async |db: &Client| {
        Ok((db.query_typed_one(sql, &[]).await?.try_get(0)?, other_schema(db).await?))
    };
    match pool.first(ask)?.1 {
        (true, Some(schema)) => Err(elsewhere(&schema)),
        (is_absent, _) => Ok(is_absent),
    }
}

async fn other_schema(db: &Client) -> Result<Option<String>, tokio_postgres::Error> {
    db.query_typed_opt(OTHER_SCHEMA, &[]).await?.map(|row| row.try_get(0)).transpose()
}

fn elsewhere(schema: &str) -> StoreError {
    StoreError::permanent(format!(
        "this database has a log in the schema {schema}, where this role does not look: to share it, add options=-csearch_path%3D{schema} to the URL, or name another schema in that way for a log of its own"
    ))
}

pub(crate) fn check_version(found: i32) -> Result<(), StoreError> {
    let unknown = || {
        format!(
            "the database has schema version {found}, and this handseal reads versions up to {VERSION}: use a newer handseal"
        )
    };
    (1..=VERSION).contains(&found).then_some(()).ok_or_else(|| StoreError::permanent(unknown()))
}
