//! What is stored beside the log: a gateway's journal, the values in it, and the index's nodes.

// Only its own crate can name it, and it needs nothing else of that crate.
#[allow(dead_code, reason = "only a scan parses")]
#[path = "../../../../crates/ledger/src/index/btree.rs"]
mod btree;

use std::{collections::BTreeMap, iter, sync::Arc};

use handseal::{ManualClock, Mode, Settings, store::replay_journal};
use handseal_gateway::flow::Conversations;
use handseal_identity::sha256;
use serde_json::json;

use crate::{
    Harness,
    fixtures::{NOW, settings},
    gateway::{connect, finish},
};

pub(super) fn harness() -> Harness {
    let settings = settings(Mode::Enforce);
    Box::new(move |bytes| {
        journal(bytes) | values(&String::from_utf8_lossy(bytes), &settings) | node(bytes)
    })
}

/// Cutting off an unfinished write, as a gateway does, loses nothing else.
fn journal(bytes: &[u8]) -> bool {
    let (mut live, mut again) = (BTreeMap::new(), BTreeMap::new());
    let Ok((whole, _)) = replay_journal(bytes, "journal".as_ref(), &mut live) else { return false };
    let (_, torn) = replay_journal(&bytes[..whole], "journal".as_ref(), &mut again).unwrap();
    let is_sound = torn.is_none() && live.values().all(|value| !value.is_empty());
    again.extend(torn);
    assert_eq!(again, live);
    is_sound && !live.is_empty()
}

/// Each line is a name, a space and the value as it is once decrypted.
fn values(text: &str, settings: &Arc<Settings>) -> bool {
    let entries = text.lines().map(|line| line.split_once(' ').unwrap_or_default());
    let (entries, clock) =
        (entries.map(|(name, value)| (name.into(), value.into())), ManualClock::new(NOW));
    let Ok(mut gateway) = Conversations::new(settings.clone(), &clock, entries, &mut iter::empty())
    else {
        return false;
    };
    connect(&mut gateway);
    finish(gateway, &clock, settings);
    true
}

/// A table whose every row is this node.
struct Node<'a>(&'a [u8]);

impl btree::Rows for Node<'_> {
    type Error = btree::Damaged;

    fn read(&self, _: i64) -> Result<Vec<u8>, btree::Damaged> {
        Ok(self.0.into())
    }

    fn write(&self, _: Option<i64>, _: &[u8]) -> Result<i64, btree::Damaged> {
        Err(btree::Damaged)
    }
}

/// A scan under a root that has the node's hash gives only keys in its range.
fn node(bytes: &[u8]) -> bool {
    let root = serde_json::from_value(json!({ "row": 1, "hash": sha256(bytes) })).unwrap();
    let (range, mut has_keys) = (&b"a"[..]..&b"z"[..], false);
    let mut visit = |key: &[u8]| {
        assert!(range.start <= key && key < range.end);
        has_keys = true;
        true
    };
    btree::scan_back(&Node(bytes), root, &range, &mut visit).is_ok() && has_keys
}
