//! An application's events, and the completeness pass.

use std::fs;

use handseal::{AppEvent, Error, LedgerError};
use serde_json::{Value, json};

use crate::support::{forger::Forger, *};

#[test]
fn a_lost_write_shows_as_a_gap() {
    let (site, home) = Site::new();
    let session = home.start_session("run", Some(id("ops"))).unwrap();
    fs::rename(site.path("chain"), site.path("away")).unwrap();
    site.write("chain", "a file where the log belongs");
    assert!(matches!(session.event("tool.call", &1), Err(LedgerError::Store(_))));
    site.remove("chain");
    fs::rename(site.path("away"), site.path("chain")).unwrap();
    session.end().unwrap();
    assert_eq!(findings(&home.verify().unwrap()), [("gap", 4)]);
}

#[test]
fn the_chain_key_does_not_hide_a_change_to_a_sessions_count() {
    let (_site, home) = Site::new();
    let session = home.start_session("run", None).unwrap();
    for call in 0..2 {
        session.event("tool.call", &call).unwrap();
    }
    session.end().unwrap();
    type Edit = (fn(&mut Vec<Value>), &'static [&'static str]);
    let edits: [Edit; 6] = [
        (|_| (), &[]),
        (|log| drop(log.remove(3)), &["missing_session_start", "gap"]),
        (|log| drop(log.remove(4)), &["gap"]),
        (|log| drop(log.pop()), &["missing_session_end"]),
        (|log| log.insert(4, log[4].clone()), &["duplicate"]),
        (|log| log.swap(4, 5), &["gap", "rewind", "gap"]),
    ];
    for (edit, expected) in edits {
        let mut forger = Forger::of(&home);
        edit(&mut forger.records);
        let report = forger.verify(&home);
        assert_eq!(report.findings().map(|found| found.issue).collect::<Vec<_>>(), expected);
        assert_eq!(report.completeness.sessions_complete, u64::from(expected.is_empty()));
    }
}

#[test]
fn an_application_cannot_log_under_handseals_own_names() {
    let (_site, home) = Site::new();
    for (action, says) in [
        ("handoff.result", "reserved"),
        ("Agent.Message.Verify", "reserved"),
        ("registry.update", "reserved"),
        (" handoff.ack", "outer space"),
        ("", "1 to 200"),
        ("session.start", "session id"),
    ] {
        let refused = home.append_event(AppEvent::new(action), &json!({}));
        assert!(
            matches!(&refused, Err(Error::Ledger(LedgerError::Event(why))) if why.contains(says)),
            "{refused:?}"
        );
    }
}
