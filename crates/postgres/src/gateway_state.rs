//! A gateway's stored state, and the lock that gives it to one gateway at a time.

use handseal_store::{Change, GatewayState, StoreError};
use tokio_postgres::types::Type;

use crate::{
    advisory::Lock,
    pool::Pool,
    pooler, schema,
    session::{PATIENCE, Session},
};

const LEADER: Lock = Lock {
    id: "'handseal_state'::regclass::oid::integer",
    right: "has_table_privilege(role.oid, 'handseal_state', 'DELETE')",
    function: "pg_try_advisory_lock",
};

/// Fails without the right that [`LEADER`] asks for, and on a standby.
const MAY_LEAD: &str = "DELETE FROM handseal_state WHERE false";
const RELEASE: &str = "SELECT pg_advisory_unlock_all()";

/// From PostgreSQL 14 on, the claim of a gateway that is frozen or cut off ends by itself.
const LEASE: &str =
    "SELECT set_config(name, '12s', false) FROM pg_settings WHERE name = 'idle_session_timeout'";

/// The claim is a lock of the very session that writes, so a gateway that has lost one has lost both.
pub(crate) struct Claim(Session);

impl Claim {
    pub(crate) fn take(pool: &Pool) -> Result<Option<Self>, StoreError> {
        if schema::first_with_tables(pool, async |db| LEADER.is_held(db).await)?.1 {
            return Ok(None);
        }
        pooler::check(pool)?;
        let (session, ()) = pool.first(async |db| db.batch_execute(MAY_LEAD).await)?;
        let mut claim = Self(session.detach());
        let is_taken = claim.0.run(PATIENCE, async |db| {
            // First, so that a gateway which freezes just now holds nothing for good.
            db.batch_execute(LEASE).await?;
            while !LEADER.is_held(db).await? {
                if LEADER.try_take(db, RELEASE).await? {
                    return Ok(true);
                }
            }
            Ok(false)
        })?;
        Ok(is_taken.then_some(claim))
    }
}

impl GatewayState for Claim {
    fn load(&mut self) -> Result<Vec<(String, Vec<u8>)>, StoreError> {
        Ok(self.0.run(PATIENCE, async |db| {
            let rows = db.query_typed("SELECT name, value FROM handseal_state", &[]).await?;
            rows.iter().map(|row| Ok((row.try_get(0)?, row.try_get(1)?))).collect()
        })?)
    }

    fn write(&mut self, changes: &[Change]) -> Result<(), StoreError> {
        let sql = "
            WITH change AS (SELECT * FROM unnest($1, $2) AS change (name, value)),
                 removed AS (DELETE FROM handseal_state WHERE name = ANY (ARRAY(SELECT name FROM change WHERE value IS NULL)))
            INSERT INTO handseal_state SELECT * FROM change WHERE value IS NOT NULL
            ON CONFLICT (name) DO UPDATE SET value = excluded.value";
        let (names, values): (Vec<_>, Vec<_>) =
            changes.iter().map(|(name, value)| (name.as_str(), value.as_deref())).unzip();
        self.0.run(PATIENCE, async |db| {
            db.execute_typed(sql, &[(&names, Type::TEXT_ARRAY), (&values, Type::BYTEA_ARRAY)]).await
        })?;
        Ok(())
    }

    fn check(&mut self) -> Result<(), StoreError> {
        Ok(self.0.run(PATIENCE, async |db| db.check_connection().await)?)
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        // Closing the session would do, but the next gateway could then find it taken for a moment.
        let _ = self.0.run(PATIENCE, async |db| db.batch_execute(RELEASE).await);
    }
}
