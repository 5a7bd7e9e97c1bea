//! What a newer handseal has logged stops this one. The command's `postgres` tests include this file.

use handseal::{ChainKey, store::Store};
use handseal_audit::{Event, Head};
use serde_json::{Value, json};

use crate::support::*;

/// Appends a record as a holder of the chain key would.
fn append(store: &dyn Store, action: &str, detail: &Value) {
    let mut log = store.lock().unwrap();
    let last = log.read_back().next().unwrap().unwrap();
    let mut head =
        Head { records: log.read(0).count() as u64, hash: handseal_audit::leaf_hash(&last.bytes) };
    let line = head.append(&ChainKey::new(&seed("chain")), START, &Event::new(action, detail));
    log.commit(&[line.unwrap()], None).unwrap();
}

pub(crate) fn it_stops_writers_and_verifiers(
    make: impl Fn() -> Box<dyn Fn(&Site) -> handseal::Home>,
) {
    type Edit = fn(&mut Value);
    let edits: [(&str, Edit); 5] = [
        ("keys.statement", |statement| statement["type"] = "suspended".into()),
        ("keys.statement", |statement| statement["version"] = 9.into()),
        ("owners.update", |change| *change = json!({ "added": [], "removed": [], "banned": [] })),
        ("keys.quarantine", |_| {}),
        ("handoff.recall", |_| {}),
    ];
    for (action, edit) in edits {
        let ((site, _), open) = (Site::new(), make());
        let running = open(&site);
        running.revoke_key(&id("qa"), None, None).unwrap();
        let mut logged = records(running.store()).into_iter();
        let mut detail =
            logged.rfind(|record| record["action"] == "keys.statement").unwrap()["detail"].take();
        edit(&mut detail);
        append(running.store(), action, &detail);

        for home in [&running, &open(&site)] {
            let verdict = home.check(site.signed_with("main", "main"));
            assert_rejected(&verdict, "unavailable");
            // Setting such a log aside would lose what it says.
            for said in [verdict.reasons()[0].to_string(), home.recover().unwrap_err().to_string()]
            {
                assert!(said.contains("use a newer handseal"), "{action}: {said}");
            }
            assert_eq!(issues(&home.verify().unwrap()), ["unsupported_record"], "{action}");
        }
    }
}

#[test]
fn it_stops_writers_and_verifiers_on_files() {
    it_stops_writers_and_verifiers(|| Box::new(Site::restart));
}
