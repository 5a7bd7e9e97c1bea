//! The log as the rows of `handseal_log`. A cursor is a row's `seq`, and the one row of
//! `handseal_head` is the lock. A prune puts what it carries over in the rows that those records had.

use std::{collections::VecDeque, ops::Range, sync::Mutex, time::Duration};

use handseal_audit::Gap;
use handseal_core::lock;
use handseal_store::{Lines, Log, LogLine, NewStart, StoreError, Transaction};
use tokio::try_join;
use tokio_postgres::{Row, error::SqlState, types::Type};

use crate::{
    failure::Failure,
    pool::{Pool, Pooled},
    schema,
    session::{BEGIN, PATIENCE},
};

/// Lines are cut to one byte more than a record can have, whatever somebody has put in a row.
/// Tables of version 1 have no `start`.
const HEAD: &str = "
    SELECT version, substring(checkpoint FOR 1048577), seq, substring(line FOR 1048577),
        (to_jsonb(handseal_head) ->> 'start')::bigint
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

const CARRY: &str = "INSERT INTO handseal_log SELECT * FROM unnest($1, $2)";
/// Most reads want a line or two, so pages start small.
const PAGE_ROWS: [i64; 3] = [4, 256, 2048];
const BULK_PATIENCE: Duration = Duration::from_secs(3600);

pub(crate) struct View<'a> {
    pool: &'a Pool,
    /// The session of an open transaction.
    open: Option<Mutex<Pooled<'a>>>,
    checkpoint: Option<Vec<u8>>,
    last: Option<LogLine>,
    start: u64,
    staged: u64,
    instance: Option<String>,
}

impl<'a> View<'a> {
    /// Only a prune changes old rows, so remembering the start and the last row is snapshot enough.
    pub(crate) fn snapshot(pool: &'a Pool) -> Result<Self, StoreError> {
        let empty = Self {
            pool,
            open: None,
            checkpoint: None,
            last: None,
            start: 0,
            staged: 0,
            instance: None,
        };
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
            start: 0,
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
        self.start = start_in(head, 4).map_err(Failure::Driver)?;
        Ok(self)
    }

    /// Up to `rows` lines and about 4 MiB, from one end of the range.
    fn page(
        &self,
        range: &Range<u64>,
        order: &str,
        rows: i64,
    ) -> Result<VecDeque<LogLine>, StoreError> {
        if let Some(last) =
            self.last.as_ref().filter(|last| *range == (last.cursor..last.cursor + 1))
        {
            return Ok([last.clone()].into());
        }
        let sql = format!(
            "SELECT seq, substring(line FOR 1048577), (SELECT (to_jsonb(handseal_head) ->> 'start')::bigint FROM handseal_head) FROM (
                SELECT *, sum(length(line)) OVER (ORDER BY seq {order}) - length(line) AS before
                FROM (SELECT * FROM handseal_log WHERE seq >= $1 AND seq <= $2 ORDER BY seq {order} LIMIT $3) page
            ) sized WHERE before < 4194304 ORDER BY seq {order}"
        );
        let (first, last) = (range.start as i64, (range.end - 1) as i64);
        let fetch = async |db: &tokio_postgres::Client| {
            let rows = db
                .query_typed(
                    &sql,
                    &[(&first, Type::INT8), (&last, Type::INT8), (&rows, Type::INT8)],
                )
                .await?;
            let start = rows.first().map(|row| start_in(row, 2)).transpose()?;
            Ok((rows.iter().map(line).collect::<Result<VecDeque<_>, _>>()?, start))
        };
        let (mut lines, start) = self.query(fetch)?;
        // A prune has come between. The records that it has left are as they were, up to its first gap.
        if start.is_some_and(|start| start != self.start) {
            let next = if order == "ASC" { range.start } else { range.end - 1 };
            let is_whole = |(at, line): &(u64, &LogLine)| {
                line.cursor.abs_diff(next) == *at && Gap::parse(&line.bytes).is_none()
            };
            lines.truncate((0..).zip(&lines).take_while(is_whole).count());
            if lines.is_empty() {
                return Err(StoreError::new(
                    "the log was pruned while it was being read: try again",
                ));
            }
        }
        Ok(lines)
    }

    /// Asks in the open transaction, if there is one.
    fn query<T: Send>(
        &self,
        fetch: impl AsyncFn(&tokio_postgres::Client) -> Result<T, tokio_postgres::Error> + Send + Sync,
    ) -> Result<T, StoreError> {
        Ok(match &self.open {
            Some(session) => lock(session).run(PATIENCE, fetch)?,
            None => self.pool.first(fetch)?.1,
        })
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
        self.last.as_ref().map_or(self.start, |last| last.cursor + 1)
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

fn start_in(row: &Row, column: usize) -> Result<u64, tokio_postgres::Error> {
    Ok(row.try_get::<_, Option<i64>>(column)?.unwrap_or_default() as u64)
}

/// Makes the cut in one transaction, which takes the log's lock only for its last statement.
pub(crate) fn cut(pool: &Pool, start: &NewStart<'_>) -> Result<(), StoreError> {
    let moved = "
        UPDATE handseal_head SET version = 2, start = $1
        WHERE start = $2 AND EXISTS (SELECT FROM handseal_log WHERE seq = $3 AND line = $4)";
    let [cursor, was, record] = [start.cursor, start.was, start.record.cursor].map(|it| it as i64);
    let (mut session, ()) = pool.first(schema::add_start)?;
    let is_cut = session.run(BULK_PATIENCE, async |db| {
        db.batch_execute(&format!("{BEGIN}; SET LOCAL statement_timeout = 0")).await?;
        db.execute_typed("DELETE FROM handseal_log WHERE seq < $1", &[(&cursor, Type::INT8)])
            .await?;
        carry(db, start.carried).await?;
        let values = [
            (&cursor as _, Type::INT8),
            (&was as _, Type::INT8),
            (&record as _, Type::INT8),
            (&start.record.bytes as _, Type::BYTEA),
        ];
        let is_cut = db.execute_typed(moved, &values).await? == 1;
        db.batch_execute(if is_cut { "COMMIT" } else { "ROLLBACK" }).await.map(|()| is_cut)
    })?;
    is_cut.then_some(()).ok_or_else(NewStart::overtaken)
}

async fn carry(
    db: &tokio_postgres::Client,
    lines: &[LogLine],
) -> Result<(), tokio_postgres::Error> {
    for lines in lines.chunks(256) {
        let (rows, lines): (Vec<_>, Vec<_>) =
            lines.iter().map(|line| (line.cursor as i64, &line.bytes)).unzip();
        db.execute_typed(CARRY, &[(&rows, Type::INT8_ARRAY), (&lines, Type::BYTEA_ARRAY)]).await?;
    }
    Ok(())
}

fn line(row: &Row) -> Result<LogLine, tokio_postgres::Error> {
    Ok(LogLine { cursor: row.try_get::<_, i64>(0)? as u64, bytes: row.try_get(1)? })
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
            lines.extend(self.query(async |db| {
                let rows = db.query_typed(AT, &[(&seqs, Type::INT8_ARRAY)]).await?;
                rows.iter().map(line).collect::<Result<Vec<_>, _>>()
            })?);
        }
        Ok(lines)
    }

    fn read_back(&self) -> Lines<'_> {
        self.lines(self.start, true)
    }

    fn own(&self) -> Range<u64> {
        self.start..u64::MAX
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

    fn stage_carried(&mut self, carried: &[LogLine], start: u64) -> Result<(), StoreError> {
        self.session()?.run(BULK_PATIENCE, async |db| {
            schema::add_start(db).await?;
            carry(db, carried).await?;
            db.batch_execute(&format!("UPDATE handseal_head SET version = 2, start = {start}"))
                .await
        })?;
        self.start = start;
        Ok(())
    }

    fn set_all_aside(&mut self, name: &str) -> Result<(), StoreError> {
        let sql = "
            WITH moved AS (DELETE FROM handseal_log RETURNING seq, line), cleared AS (UPDATE handseal_head SET checkpoint = NULL)
            INSERT INTO handseal_set_aside
            SELECT $1, seq, line FROM moved UNION ALL SELECT $1, -1, checkpoint FROM handseal_head WHERE checkpoint IS NOT NULL";
        self.session()?.run(BULK_PATIENCE, async |db| {
            db.execute_typed(sql, &[(&name, Type::TEXT)]).await?;
            if self.start > 0 {
                db.batch_execute("UPDATE handseal_head SET start = 0").await?;
            }
            Ok(())
        })?;
        (self.checkpoint, self.last, self.start) = (None, None, 0);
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
