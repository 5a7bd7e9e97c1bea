//! The log as the rows of `handseal_log`. A cursor is a row's `seq`, and the one row of
//! `handseal_head` is the lock.

use std::{collections::VecDeque, sync::Mutex, time::Duration};

use handseal_core::lock;
use handseal_store::{Lines, Log, LogLine, StoreError, Transaction};
use tokio::try_join;
use tokio_postgres::{
    Row,
    error::SqlState,
    types::{ToSql, Type},
};

use crate::{
    failure::Failure,
    pool::{Pool, Pooled},
    schema,
    session::{BEGIN, PATIENCE},
};

/// Lines are cut to one byte more than a record can have, whatever somebody has put in a row.
const HEAD: &str = "
    SELECT version, substring(checkpoint FOR 1048577), seq, substring(line FOR 1048577)
    FROM handseal_head LEFT JOIN (SELECT * FROM handseal_log WHERE seq >= 0 ORDER BY seq DESC LIMIT 1) last ON true";

/// Settings can change while the server runs, so this is asked with every transaction.
/// Until the first checkpoint after a promotion, the new timeline is only in the recovery fields.
const LOCK: &str = "
    SELECT CASE
        WHEN current_setting('fsync') = 'off' THEN 'fsync is off'
        WHEN current_setting('synchronous_commit') = 'off' THEN 'synchronous_commit is off'
        WHEN (SELECT relpersistence FROM pg_class WHERE oid = 'handseal_log'::regclass) <> 'p' THEN 'handseal_log is unlogged'
    END, concat_ws(' ',
        (pg_control_system()).system_identifier,
        greatest((pg_control_checkpoint()).timeline_id, (pg_control_recovery()).min_recovery_end_timeline),
        (SELECT oid FROM pg_database WHERE datname = current_database()),
        'handseal_log'::regclass::oid
    ) FROM handseal_head FOR UPDATE";

/// A locked row bears its holder's transaction id. Another role's address is hidden, and left out.
const HOLDER: &str = "
    SELECT pid, concat(left(application_name, 64), ', as the role ', usename, ' from ' || host(client_addr))
    FROM handseal_head JOIN pg_stat_activity ON backend_xid = handseal_head.xmax";

const AT: &str =
    "SELECT seq, substring(line FOR 1048577) FROM handseal_log WHERE seq = ANY($1) ORDER BY seq";

const INSERT: &str = "INSERT INTO handseal_log SELECT $1 + number - 1, line FROM unnest($2) WITH ORDINALITY AS new (line, number)";

/// Most reads want a line or two, so pages start small.
const PAGE_ROWS: [i64; 3] = [4, 256, 2048];
const SET_ASIDE_PATIENCE: Duration = Duration::from_secs(3600);

pub(crate) struct View<'a> {
    pool: &'a Pool,
    /// The session of an open transaction.
    open: Option<Mutex<Pooled<'a>>>,
    checkpoint: Option<Vec<u8>>,
    last: Option<LogLine>,
    staged: u64,
    instance: Option<String>,
}

impl<'a> View<'a> {
    /// Rows are only ever added, so remembering the last one is snapshot enough.
    pub(crate) fn snapshot(pool: &'a Pool) -> Result<Self, StoreError> {
        let empty =
            Self { pool, open: None, checkpoint: None, last: None, staged: 0, instance: None };
        let head = async |db: &tokio_postgres::Client| db.query_typed_one(HEAD, &[]).await;
        match pool.try_first(head) {
            // A database that has lost one of its tables must not pass for a new one.
            Err(failure) if failure.code() == Some(&SqlState::UNDEFINED_TABLE) => {
                if schema::is_absent(pool)? {
                    Ok(empty)
                } else {
                    empty.at(&pool.first(head)?.1)
                }
            }
            head => empty.at(&head?.1),
        }
    }

    pub(crate) fn lock(pool: &'a Pool) -> Result<Self, StoreError> {
        // `lock_timeout` starts anew for each waiter ahead in the queue, so it bounds nothing here.
        let begin = format!("{BEGIN}; SET LOCAL statement_timeout = '4s'");
        let locked = schema::first_with_tables(pool, async |db| {
            try_join!(
                biased;
                db.batch_execute(&begin),
                db.query_typed_one(LOCK, &[]),
                db.batch_execute("SET LOCAL statement_timeout TO DEFAULT"),
                // A statement of its own, so that it sees what the last holder committed.
                db.query_typed_one(HEAD, &[]),
            )
        });
        let (session, ((), locked, (), head)) =
            locked.map_err(|failure| name_holder(pool, failure))?;
        let instance = locked.try_get(1).map_err(Failure::Driver)?;
        let view = Self {
            pool,
            open: Some(session.into()),
            checkpoint: None,
            last: None,
            staged: 0,
            instance,
        }
        .at(&head)?;
        match locked.try_get::<_, Option<&str>>(0).map_err(Failure::Driver)? {
            Some(cause) => Err(StoreError::permanent(format!(
                "commits to this database are not durable, since {cause}"
            ))),
            None => Ok(view),
        }
    }

    fn at(mut self, head: &Row) -> Result<Self, StoreError> {
        schema::check_version(head.try_get(0).map_err(Failure::Driver)?)?;
        let read =
            || Ok((head.try_get(1)?, head.try_get::<_, Option<i64>>(2)?.zip(head.try_get(3)?)));
        let (checkpoint, last) = read().map_err(Failure::Driver)?;
        (self.checkpoint, self.last) =
            (checkpoint, last.map(|(seq, bytes)| LogLine { cursor: seq as u64, bytes }));
        Ok(self)
    }

    /// Up to `rows` lines and about 4 MiB, from one end of the range.
    fn page(
        &self,
        range: &std::ops::Range<u64>,
        order: &str,
        rows: i64,
    ) -> Result<VecDeque<LogLine>, StoreError> {
        if let Some(last) =
            self.last.as_ref().filter(|last| *range == (last.cursor..last.cursor + 1))
        {
            return Ok([last.clone()].into());
        }
        let sql = format!(
            "SELECT seq, substring(line FOR 1048577) FROM (
                SELECT *, sum(length(line)) OVER (ORDER BY seq {order}) - length(line) AS before
                FROM (SELECT * FROM handseal_log WHERE seq >= $1 AND seq <= $2 ORDER BY seq {order} LIMIT $3) page
            ) sized WHERE before < 4194304 ORDER BY seq {order}"
        );
        let (first, last) = (range.start as i64, (range.end - 1) as i64);
        self.select(&sql, &[(&first, Type::INT8), (&last, Type::INT8), (&rows, Type::INT8)])
    }

    /// Runs a query whose columns are a cursor and a line.
    fn select(
        &self,
        sql: &str,
        values: &[(&(dyn ToSql + Sync), Type)],
    ) -> Result<VecDeque<LogLine>, StoreError> {
        let fetch = async |db: &tokio_postgres::Client| {
            let rows = db.query_typed(sql, values).await?;
            rows.iter()
                .map(|row| {
                    Ok(LogLine { cursor: row.try_get::<_, i64>(0)? as u64, bytes: row.try_get(1)? })
                })
                .collect()
        };
        match &self.open {
            Some(session) => Ok(lock(session).run(PATIENCE, fetch)?),
            None => Ok(self.pool.first(fetch)?.1),
        }
    }

    fn lines(&self, from: u64, backwards: bool) -> Lines<'_> {
        let (mut left, mut page, mut sizes) = (
            from..self.end(),
            VecDeque::new(),
            PAGE_ROWS.into_iter().chain(std::iter::repeat(PAGE_ROWS[2])),
        );
        Box::new(std::iter::from_fn(move || {
            if page.is_empty() && !left.is_empty() {
                let fetched =
                    self.page(&left, if backwards { "DESC" } else { "ASC" }, sizes.next()?);
                left = match fetched.as_ref().ok().and_then(VecDeque::back) {
                    Some(line) if backwards => left.start..line.cursor,
                    Some(line) => line.cursor + 1..left.end,
                    None => 0..0,
                };
                page = match fetched {
                    Ok(lines) => lines,
                    Err(error) => return Some(Err(error)),
                };
            }
            page.pop_front().map(Ok)
        }))
    }

    fn end(&self) -> u64 {
        self.last.as_ref().map_or(0, |last| last.cursor + 1)
    }

    fn session(&self) -> Result<std::sync::MutexGuard<'_, Pooled<'a>>, StoreError> {
        self.open.as_ref().map(lock).ok_or_else(|| StoreError::new("the transaction has ended"))
    }

    /// Takes the next rows for `lines`. Returns the first, and the cursor of the last.
    fn reserve(&mut self, lines: &[Vec<u8>]) -> (i64, u64) {
        let first = self.end() + self.staged;
        self.staged += lines.len() as u64;
        (first as i64, (first + lines.len() as u64).saturating_sub(1))
    }
}

/// Says who has the lock, if `failure` is a wait for it that ran out.
fn name_holder(pool: &Pool, failure: Failure) -> StoreError {
    let ran_out = [SqlState::QUERY_CANCELED, SqlState::LOCK_NOT_AVAILABLE];
    if !failure.code().is_some_and(|code| ran_out.contains(code)) {
        return failure.into();
    }
    let holder = pool.first(async |db| {
        let row = db.query_typed_opt(HOLDER, &[]).await?;
        row.map(|row| Ok((row.try_get::<_, i32>(0)?, row.try_get::<_, String>(1)?))).transpose()
    });
    match holder {
        Ok((_, Some((backend, holder)))) => StoreError::new(format!(
            "the log's lock is held by {holder}: if that process is stuck, end it, or run SELECT pg_terminate_backend({backend})"
        )),
        _ => failure.into(),
    }
}

impl Log for View<'_> {
    fn read(&self, cursor: u64) -> Lines<'_> {
        self.lines(cursor, false)
    }

    fn read_at(&self, cursors: &[u64]) -> Result<Vec<LogLine>, StoreError> {
        let mut lines = Vec::new();
        for some in cursors.chunks(PAGE_ROWS[2] as usize) {
            let seqs = Vec::from_iter(some.iter().map(|cursor| *cursor as i64));
            lines.extend(self.select(AT, &[(&seqs, Type::INT8_ARRAY)])?);
        }
        Ok(lines)
    }

    fn read_back(&self) -> Lines<'_> {
        self.lines(0, true)
    }

    fn checkpoint(&self) -> Option<&[u8]> {
        self.checkpoint.as_deref()
    }
}

impl Transaction for View<'_> {
    fn commit(&mut self, lines: &[Vec<u8>], checkpoint: Option<&[u8]>) -> Result<u64, StoreError> {
        let (first, last) = self.reserve(lines);
        self.session()?.run(PATIENCE, async |db| {
            let inserted = async {
                db.execute_typed(INSERT, &[(&first, Type::INT8), (&lines, Type::BYTEA_ARRAY)]).await
            };
            let signed = async {
                let Some(note) = checkpoint else { return Ok(0) };
                db.execute_typed(
                    "UPDATE handseal_head SET checkpoint = $1",
                    &[(&note, Type::BYTEA)],
                )
                .await
            };
            // After a failed statement the COMMIT rolls back, and that failure is the one returned.
            try_join!(biased; inserted, signed, db.batch_execute("COMMIT"))
        })?;
        self.open = None;
        Ok(last)
    }

    fn instance(&self) -> Option<&str> {
        self.instance.as_deref()
    }

    fn stage(&mut self, lines: &[Vec<u8>]) -> Result<u64, StoreError> {
        let (first, last) = self.reserve(lines);
        self.session()?.run(PATIENCE, async |db| {
            db.execute_typed(INSERT, &[(&first, Type::INT8), (&lines, Type::BYTEA_ARRAY)]).await
        })?;
        Ok(last)
    }

    fn set_all_aside(&mut self, name: &str) -> Result<(), StoreError> {
        let sql = "
            WITH moved AS (DELETE FROM handseal_log RETURNING seq, line), cleared AS (UPDATE handseal_head SET checkpoint = NULL)
            INSERT INTO handseal_set_aside
            SELECT $1, seq, line FROM moved UNION ALL SELECT $1, -1, checkpoint FROM handseal_head WHERE checkpoint IS NOT NULL";
        self.session()?.run(SET_ASIDE_PATIENCE, async |db| {
            db.execute_typed(sql, &[(&name, Type::TEXT)]).await
        })?;
        (self.checkpoint, self.last) = (None, None);
        Ok(())
    }
}

impl Drop for View<'_> {
    fn drop(&mut self) {
        // If this fails the session is closed, which rolls back too.
        let _ = self.session().map(|mut session| {
            session.run(PATIENCE, async |db| db.batch_execute("ROLLBACK").await)
        });
    }
}
