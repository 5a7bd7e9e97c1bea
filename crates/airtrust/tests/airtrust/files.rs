//! A store is read without a trace, even while it is being written.

use std::{
    collections::BTreeMap,
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use handseal_airtrust::{Error, Verifier, read_key_file};
use rusqlite::Connection;

use crate::support::{KEY, Store, events};

fn contents(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    paths.map(|path| (path.clone(), fs::read(path).unwrap())).collect()
}

#[test]
fn reading_leaves_no_trace_in_any_journal_mode() {
    let mut store = Store::of(&events(2));
    let check = |store: &Store, suffixes: &[&str], records: u64| {
        for mode in [0o700, 0o500] {
            let copy = tempfile::tempdir().unwrap();
            for name in suffixes.iter().map(|suffix| format!("events.db{suffix}")) {
                fs::copy(store.folder.path().join(&name), copy.path().join(&name)).unwrap();
            }
            fs::set_permissions(&copy, Permissions::from_mode(mode)).unwrap();
            let before = contents(copy.path());
            let report = Verifier::new(KEY).verify(&copy.path().join("events.db")).unwrap().report;
            assert_eq!((report.is_clean(), report.integrity.records), (true, records));
            assert!(contents(copy.path()) == before, "{suffixes:?}");
            fs::set_permissions(&copy, Permissions::from_mode(0o700)).unwrap();
        }
    };
    check(&store, &[""], 2);
    store.sql("PRAGMA journal_mode = WAL");
    store.append(&events(1)[0]);
    check(&store, &[""], 2);
    check(&store, &["", "-wal"], 3);
    check(&store, &["", "-wal", "-shm"], 3);
}

#[test]
fn a_writer_may_come_and_go_during_a_verification() {
    for mode in ["DELETE", "WAL"] {
        let mut store = Store::of(&events(3000));
        store.sql(&format!("PRAGMA journal_mode = {mode}"));
        let path = store.path();
        store.db = Connection::open_in_memory().unwrap();
        let write = |_| {
            store.db = Connection::open(&path).unwrap();
            store.sql("PRAGMA busy_timeout = 0");
            store.append(&events(1)[0]);
            store.db = Connection::open_in_memory().unwrap();
        };
        let report = Verifier::new(KEY).progress(write).verify(&path).unwrap().report;
        assert_eq!((report.is_clean(), report.integrity.records), (true, 3001), "{mode}");
    }
}

#[test]
fn what_is_not_a_store_is_named() {
    let refusal = |path: &Path| match Verifier::new(KEY).verify(path) {
        Err(Error::NotAStore { reason, .. }) => reason,
        other => panic!("{other:?}"),
    };
    let store = Store::of(&[]);
    for change in [
        "ALTER TABLE events RENAME TO other",
        "CREATE VIEW events AS SELECT * FROM other",
        "DROP VIEW events; CREATE TABLE events (id, data)",
    ] {
        assert!(refusal(&store.sql(change).path()).contains("no table `events`"), "{change}");
    }
    assert_eq!(refusal(store.folder.path()), "it is not a file");
    for (content, reason) in [("", "it is empty"), ("{}\n", "it is not an SQLite database")] {
        fs::write(store.path(), content).unwrap();
        assert_eq!(refusal(&store.path()), reason);
    }
    let missing = store.folder.path().join("missing.db");
    assert!(matches!(Verifier::new(KEY).verify(&missing), Err(Error::File(_))));
    assert!(!missing.exists());
}

#[test]
fn a_truncated_file_is_an_error_and_no_shorter_chain() {
    let store = Store::of(&events(500));
    let bytes = fs::read(store.path()).unwrap();
    fs::write(store.path(), &bytes[..bytes.len() / 2]).unwrap();
    assert!(matches!(Verifier::new(KEY).verify(&store.path()), Err(Error::Database { .. })));
}

#[test]
fn a_key_file_is_trimmed_text() {
    let file = tempfile::NamedTempFile::new().unwrap();
    assert!(matches!(read_key_file(file.path()), Err(Error::EmptyKey(_))));
    fs::write(&file, "\u{feff} 00FF\r\n").unwrap();
    assert_eq!(read_key_file(file.path()).unwrap(), "00FF");
}
