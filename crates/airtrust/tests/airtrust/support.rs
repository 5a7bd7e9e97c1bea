//! Writes stores as one who holds the chain key could.

use std::{collections::BTreeMap, fs, path::PathBuf};

use handseal_airtrust::Verifier;
use handseal_audit::Report;
use ring::{
    digest::{SHA256, digest},
    hmac,
    signature::{Ed25519KeyPair, KeyPair},
};
use rusqlite::Connection;
use serde_json::{Value, json};
use tempfile::TempDir;

pub(crate) const KEY: &str = "secret";

pub(crate) struct Store {
    pub(crate) db: Connection,
    pub(crate) folder: TempDir,
    previous: Vec<u8>,
}

impl Store {
    /// With the public keys of the agents `a` and `b` beside it.
    pub(crate) fn of(records: &[Value]) -> Self {
        // The name would end an SQLite URI that was not escaped.
        let folder = TempDir::with_prefix("a ?#%41é").unwrap();
        for agent in ["a", "b"] {
            let file = folder.path().join(fingerprint(agent) + ".pub");
            fs::write(
                file,
                base16ct::lower::encode_string(key_pair(agent).public_key().as_ref()) + "\r\n",
            )
            .unwrap();
        }
        let db = Connection::open(folder.path().join("events.db")).unwrap();
        db.execute_batch(
            "PRAGMA synchronous = OFF;
             CREATE TABLE events (data JSON, chain_hash TEXT, id INTEGER PRIMARY KEY AUTOINCREMENT)",
        )
        .unwrap();
        let mut store = Self { db, folder, previous: b"genesis".into() };
        records.iter().for_each(|record| store.append(record));
        store
    }

    pub(crate) fn append(&mut self, record: &Value) {
        let key = hmac::Key::new(hmac::HMAC_SHA256, KEY.as_bytes());
        let covered = [&self.previous, canonical(record).as_bytes()].concat();
        self.previous = hmac::sign(&key, &covered).as_ref().into();
        let hash = base16ct::lower::encode_string(&self.previous);
        let data = with(record.clone(), "chain_hash", json!(hash)).to_string();
        self.db
            .execute("INSERT INTO events (data, chain_hash) VALUES (?, ?)", [data, hash])
            .unwrap();
    }

    pub(crate) fn sql(&self, statements: &str) -> &Self {
        self.db.execute_batch(statements).unwrap();
        self
    }

    pub(crate) fn path(&self) -> PathBuf {
        self.folder.path().join("events.db")
    }

    pub(crate) fn verify(&self) -> Report {
        Verifier::new(KEY).keys(self.folder.path().into()).verify(&self.path()).unwrap().report
    }
}

/// Each finding as `issue@record`, with spaces between.
pub(crate) fn issues(report: &Report) -> String {
    let names = report.findings().map(|finding| format!("{}@{}", finding.issue, finding.record));
    names.collect::<Vec<_>>().join(" ")
}

pub(crate) fn events(count: usize) -> Vec<Value> {
    (0..count).map(|number| json!({"number": number})).collect()
}

pub(crate) fn with(mut record: Value, name: &str, value: Value) -> Value {
    record[name] = value;
    record
}

/// A signed record of the one handoff that tests use.
pub(crate) fn step(kind: &str, author: &str, other: &str, payload: &str, nonce: &str) -> Value {
    let (kind, other, key) = (format!("handoff_{kind}"), fingerprint(other), key_pair(author));
    let signature = key.sign(format!("h|{other}|{payload}|{nonce}|{kind}|noon").as_bytes());
    json!({
        "interaction_id": "h", "counterparty_id": other, "payload_hash": payload, "nonce": nonce,
        "type": kind, "timestamp": "noon", "identity": identity(author, &fingerprint(author)),
        "signature": format!("ed25519:{}", base16ct::lower::encode_string(signature.as_ref())),
        "public_key": base16ct::lower::encode_string(key.public_key().as_ref()),
    })
}

pub(crate) fn identity(agent: &str, fingerprint: &str) -> Value {
    json!({"agent_name": agent, "owner": "ops", "agent_version": "1", "fingerprint": fingerprint})
}

pub(crate) fn fingerprint(agent: &str) -> String {
    base16ct::lower::encode_string(
        &digest(&SHA256, format!("{agent}:ops:1").as_bytes()).as_ref()[..8],
    )
}

fn key_pair(agent: &str) -> Ed25519KeyPair {
    Ed25519KeyPair::from_seed_unchecked(digest(&SHA256, agent.as_bytes()).as_ref()).unwrap()
}

/// Right for ASCII text, integers and objects.
fn canonical(value: &Value) -> String {
    let Some(object) = value.as_object() else { return value.to_string() };
    let sorted: BTreeMap<_, _> = object.iter().collect();
    let members = sorted.iter().map(|(name, value)| format!("{name:?}: {}", canonical(value)));
    format!("{{{}}}", members.collect::<Vec<_>>().join(", "))
}
