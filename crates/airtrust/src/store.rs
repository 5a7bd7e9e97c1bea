//! Reads the rows of a store, a page at a time.
//!
//! Each page is a transaction of its own. One long one would lock air-trust out, and it gives up
//! on a write after five seconds.

mod reader;
mod row;

use std::path::{Path, PathBuf};

use handseal_fs::Context;
use rusqlite::Connection;

use crate::Error;
use reader::{Reader, failure};
pub(crate) use row::{COPIES, Cell, CopyOf, Row};

/// A page ends at whichever comes first. Both keep the cores busy and the memory small.
const PAGE_ROWS: usize = 1024;
const PAGE_BYTES: usize = 4 << 20;

/// How often a read is tried while writers keep changing a file that it cannot lock.
const ATTEMPTS: usize = 100;

pub(crate) struct Store {
    path: PathBuf,
    reader: Reader,
    table: Table,
    /// The query's argument for the next page.
    next: Option<i64>,
}

#[derive(Default)]
struct Table {
    query: String,
    /// Whether `id` is the row id. In a table that was rebuilt, ids may repeat or be NULL, so
    /// that going by them would pass over rows.
    keyed: bool,
    has_copy: [bool; COPIES.len()],
}

impl Store {
    pub(crate) fn open(given: &Path) -> Result<Self, Error> {
        // SQLite looks for a store's log beside the real file, not beside a link to it.
        let path = given.canonicalize().cannot("read", given)?;
        let not_a_store = |reason| Error::NotAStore { path: given.into(), reason };
        if !path.is_file() {
            return Err(not_a_store("it is not a file"));
        }
        let reader = Reader::open(&path)?;
        let mut store = Self { path, reader, table: Table::default(), next: None };
        store.table = store.read(|db, _| Table::find(db))?.ok_or_else(|| {
            not_a_store("it has no table `events` with the columns `id`, `data` and `chain_hash`")
        })?;
        store.next = Some(if store.table.keyed { i64::MIN } else { 0 });
        Ok(store)
    }

    /// The next rows in chain order. An empty page is the end.
    pub(crate) fn page(&mut self) -> Result<Vec<Row>, Error> {
        let Some(from) = self.next else { return Ok(Vec::new()) };
        let page;
        (page, self.next) = self.read(|db, table| table.page(db, from))?;
        Ok(page)
    }

    fn read<T>(
        &mut self,
        query: impl Fn(&Connection, &Table) -> rusqlite::Result<T>,
    ) -> Result<T, Error> {
        for _ in 0..ATTEMPTS {
            let result = query(&self.reader.db, &self.table);
            if self.reader.is_sound(&self.path, result.is_ok()) {
                return result.map_err(|error| failure(&self.path, &error));
            }
            self.reader = Reader::open(&self.path)?;
        }
        Err(Error::Database { path: self.path.clone(), cause: "it keeps changing".into() })
    }
}

impl Table {
    fn find(db: &Connection) -> rusqlite::Result<Option<Self>> {
        // Only a real table: a view can give rows without end.
        let mut columns = db.prepare(
            "SELECT lower(c.name), c.pk FROM pragma_table_list('events') t, pragma_table_xinfo('events') c
             WHERE t.type = 'table'",
        )?;
        let columns = columns.query_map([], |row| Ok((row.get(0)?, row.get(1)?)))?;
        let columns: Vec<(String, bool)> = columns.collect::<Result<_, _>>()?;
        let has = |name: &str| columns.iter().any(|(found, _)| found == name);
        if !["id", "data", "chain_hash"].into_iter().all(has) {
            return Ok(None);
        }
        // Any primary key but the row id has an index.
        let mut key_index =
            db.prepare("SELECT 1 FROM pragma_index_list('events') WHERE origin = 'pk'")?;
        let keyed = columns.contains(&("id".into(), true)) && !key_index.exists([])?;
        let copies = COPIES.map(|(name, _)| if has(name) { name } else { "NULL" }).join(", ");
        let rest =
            if keyed { "WHERE id >= ? ORDER BY id" } else { "ORDER BY id LIMIT -1 OFFSET ?" };
        let query = format!("SELECT {copies}, data, id FROM events NOT INDEXED {rest}");
        Ok(Some(Self { query, keyed, has_copy: COPIES.map(|(name, _)| has(name)) }))
    }

    fn page(&self, db: &Connection, from: i64) -> rusqlite::Result<(Vec<Row>, Option<i64>)> {
        let mut statement = db.prepare(&self.query)?;
        let mut rows = statement.query([from])?;
        let (mut page, mut bytes) = (Vec::new(), 0);
        while let Some(found) = rows.next()? {
            if page.len() == PAGE_ROWS || bytes >= PAGE_BYTES {
                let next = if self.keyed { found.get("id")? } else { from + page.len() as i64 };
                return Ok((page, Some(next)));
            }
            let row = Row::read(found, &self.has_copy)?;
            bytes += row.size();
            page.push(row);
        }
        Ok((page, None))
    }
}
