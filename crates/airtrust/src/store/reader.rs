//! Opens a database so that no byte of it changes and no file appears beside it.
//!
//! Read-only mode is not enough: for a database with a write-ahead log, SQLite would still create
//! the `-wal` and `-shm` files, and write to the second.

use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
    thread,
    time::Duration,
};

use handseal_fs::{Context, FileVersion};
use rusqlite::{Connection, ErrorCode, OpenFlags, config::DbConfig};

use crate::Error;

/// The byte of the header that is 2 if the database uses a write-ahead log.
const READ_VERSION: usize = 19;

/// A writer that commits without a pause leaves few moments in which to take the lock.
const LOCK_WAIT: Duration = Duration::from_secs(30);

pub(super) struct Reader {
    pub(super) db: Connection,
    access: Access,
    version: FileVersion,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Access {
    /// A rollback journal, as air-trust sets up. SQLite's locks keep each read whole.
    Journal,
    /// A log and its index, as while a writer has the store open. Locks work here too.
    SharedLog,
    /// A log without an index, as in a copy. The index is built in memory, with no locks.
    LoneLog,
    /// Every row is in the main file, which is read with no locks.
    EmptyLog,
}

impl Reader {
    pub(super) fn open(path: &Path) -> Result<Self, Error> {
        let mut header = Vec::new();
        let read = File::open(path).and_then(|file| file.take(100).read_to_end(&mut header));
        read.cannot("read", path)?;
        let uses_log = header.get(READ_VERSION) == Some(&2);
        if uses_log && !FileVersion::of(path).is_current(path) {
            // The version of a file written this instant cannot show a further change.
            thread::sleep(Duration::from_millis(30));
        }
        let version = FileVersion::of(path);
        let log = beside(path, "-wal").metadata().ok();
        let access = match log {
            // SQLite deletes a log that it finds beside an empty file.
            _ if header.is_empty() => {
                return Err(Error::NotAStore { path: path.into(), reason: "it is empty" });
            }
            Some(_) if beside(path, "-shm").exists() => Access::SharedLog,
            Some(log) if log.len() > 0 => Access::LoneLog,
            _ if uses_log => Access::EmptyLog,
            _ => Access::Journal,
        };
        let db = connect(path, access).map_err(|error| failure(path, &error))?;
        Ok(Self { db, access, version })
    }

    /// Whether the outcome of the last read stands. If not, a writer came or went: open anew.
    pub(super) fn is_sound(&self, path: &Path, succeeded: bool) -> bool {
        match self.access {
            Access::Journal => true,
            Access::SharedLog => succeeded || beside(path, "-shm").exists(),
            Access::LoneLog => self.version.is_current(path) && !beside(path, "-shm").exists(),
            Access::EmptyLog => self.version.is_current(path),
        }
    }
}

fn connect(path: &Path, access: Access) -> rusqlite::Result<Connection> {
    let option = match access {
        Access::Journal | Access::SharedLog => "readonly_shm=1",
        Access::LoneLog => "vfs=unix-none",
        Access::EmptyLog => "immutable=1",
    };
    let bytes = path.as_os_str().as_encoded_bytes();
    let escaped: String = bytes.iter().map(|byte| format!("%{byte:02x}")).collect();
    let flags = OpenFlags::SQLITE_OPEN_READ_ONLY
        | OpenFlags::SQLITE_OPEN_URI
        | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let db = Connection::open_with_flags(format!("file:{escaped}?{option}"), flags)?;
    db.busy_timeout(LOCK_WAIT)?;
    db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    db.set_db_config(DbConfig::SQLITE_DBCONFIG_TRUSTED_SCHEMA, false)?;
    if access == Access::LoneLog {
        db.pragma_update(None, "locking_mode", "EXCLUSIVE")?;
    }
    Ok(db)
}

fn beside(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

pub(super) fn failure(path: &Path, error: &rusqlite::Error) -> Error {
    let path = path.into();
    let cause = match error.sqlite_error_code() {
        Some(ErrorCode::NotADatabase) => {
            return Error::NotAStore { path, reason: "it is not an SQLite database" };
        }
        Some(ErrorCode::ReadOnly) => {
            "a write to it was interrupted; open it once with air-trust, which repairs that".into()
        }
        _ => error.to_string(),
    };
    Error::Database { path, cause }
}
