//! Advisory locks that only a role with the right to write can hold.
//!
//! PostgreSQL lets any role take any advisory lock, so getting one proves nothing, and neither does
//! failing to. Here a lock is a flag instead. A session raises one under whichever of many keys is
//! free, and then looks for the flags of others, counting only roles that have the right. Of two
//! sessions that do so at once, at least one sees the other, and stands back.

use std::time::Duration;

use tokio_postgres::{Client, Error};

/// The first half of a key: `hs` in ASCII. Earlier versions know only this key, so it is tried
/// first. The spare keys have it as their upper 16 bits.
const CLASS: u32 = 26739;

/// Its parts are SQL.
pub(crate) struct Lock {
    /// The second half of its keys.
    pub(crate) id: &'static str,
    /// Whether `role.oid` may hold it.
    pub(crate) right: &'static str,
    /// Takes a key: for the session, or for the transaction.
    pub(crate) function: &'static str,
}

impl Lock {
    /// Whether another session holds it, or is about to.
    pub(crate) async fn is_held(&self, db: &Client) -> Result<bool, Error> {
        let Self { id, right, .. } = self;
        // A session may have got its right by `SET ROLE`, which others cannot see.
        let sql = format!(
            "SELECT EXISTS (
                SELECT FROM pg_locks JOIN pg_stat_activity USING (pid)
                WHERE locktype = 'advisory' AND granted AND pid <> pg_backend_pid()
                    AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
                    AND {CLASS} IN (classid::bigint, classid::bigint >> 16) AND objid = ({id})::oid AND objsubid = 2
                    AND EXISTS (SELECT FROM pg_roles role WHERE pg_has_role(usesysid, role.oid, 'MEMBER') AND {right})
            )"
        );
        db.query_typed_one(&sql, &[]).await?.try_get(0)
    }

    pub(crate) async fn wait_until_free(&self, db: &Client) -> Result<(), Error> {
        while self.is_held(db).await? {
            pause().await;
        }
        Ok(())
    }

    /// Takes it, or else runs `release` and pauses. Two that try at once may both fail.
    pub(crate) async fn try_take(&self, db: &Client, release: &str) -> Result<bool, Error> {
        let Self { id, function, .. } = self;
        let sql = format!(
            "SELECT CASE WHEN {function}({CLASS}, {id}) THEN true
                ELSE {function}(({CLASS} << 16) + (random() * 65535)::integer, {id}) END"
        );
        if db.query_typed_one(&sql, &[]).await?.try_get(0)? && !self.is_held(db).await? {
            return Ok(true);
        }
        db.batch_execute(release).await?;
        pause().await;
        Ok(false)
    }
}

/// Of random length, so that rivals fall out of step.
async fn pause() {
    tokio::time::sleep(Duration::from_millis(fastrand::u64(5..100))).await;
}
