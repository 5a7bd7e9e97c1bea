//! Makes logs that are false, but whose chain is sound.

use handseal::{
    ChainKey, Home, Report,
    store::{MemoryStore, Store},
};
use handseal_audit::{Event, Head, InSession};
use serde_json::Value;

use super::{records, seed};

/// The keeper of a log, who holds the chain key and rewrites history with it.
#[derive(Clone)]
pub(crate) struct Forger {
    /// Edit these freely: `seq`, `prev` and `mac` are worked out anew.
    pub(crate) records: Vec<Value>,
    pub(crate) key: ChainKey,
}

impl Forger {
    /// Copies the log of a home that [`Site::new`](super::Site::new) made.
    pub(crate) fn of(home: &Home) -> Self {
        Self { records: records(home.store()), key: ChainKey::new(&seed("chain")) }
    }

    /// The position of the last record with this action.
    pub(crate) fn last(&self, action: &str) -> usize {
        self.records.iter().rposition(|record| record["action"] == action).unwrap()
    }

    /// The records as one unbroken chain.
    pub(crate) fn store(&self) -> MemoryStore {
        let mut head = Head::default();
        let line = |record: &Value| {
            let signed =
                record.get("signed").map(|it| serde_json::value::to_raw_value(it).unwrap());
            let event = Event {
                signed: signed.as_deref(),
                session: record["session_id"]
                    .as_str()
                    .zip(record["session_seq"].as_u64())
                    .map(|(session_id, session_seq)| InSession { session_id, session_seq }),
                action: record["action"].as_str().unwrap(),
                outcome: serde_json::from_value(record["outcome"].clone()).unwrap(),
                identity: record["identity"].as_str(),
                scope: record["scope"].as_str(),
                detail: &record["detail"],
            };
            let time = serde_json::from_value(record["time"].clone()).unwrap();
            head.append(&self.key, time, &event).unwrap()
        };
        self.records.iter().map(line).collect()
    }

    /// What `home` makes of the forgery.
    pub(crate) fn verify(&self, home: &Home) -> Report {
        home.verifier().unwrap().verify(&*self.store().snapshot().unwrap()).unwrap()
    }
}
