//! A log's file: its lines, their records of every kind, and gaps.

use std::{io, iter, sync::Arc};

use handseal::{
    ChainKey, Checker, Keys, ManualClock, Mode, Verifier,
    store::{MemoryStore, Store},
};
use handseal_audit::{
    ChainLink, Gap, Head, Integrity, Record,
    files::{Fill, next_line},
    leaf_hash,
};
use handseal_gateway::flow::Logged;

use crate::{
    Harness,
    fixtures::{NOW, OWNERS, REGISTRY, REQUEST, key, seed, settings, stored},
};

const SIGNED: &str = stored!("4/events/0000000000000000.jsonl");
const CHECKPOINT: &str = stored!("4/events/checkpoint");

pub(super) fn harness() -> Harness {
    let (key, signed) = (ChainKey::new(&seed("chain")), lines(SIGNED.as_bytes()));
    assert!(is_clean(&signed));
    Box::new(move |bytes| {
        let (lines, mut chain) = (lines(bytes), Integrity::default());
        for line in &lines {
            let (link, record) = ChainLink::read(line, None);
            let _ = chain.push(&link);
            record.iter().for_each(|record| drop(Logged::read(record)));
        }
        // A verification is too slow to spend on lines that the checkpoint does not even count.
        assert!(lines.len() != signed.len() || lines == signed || !is_clean(&lines));

        let store = MemoryStore::from_iter(rechained(&lines, &key));
        let verifier = Verifier::new(OWNERS.clone(), NOW).chain_key(key.clone());
        drop(verifier.verify(&*store.snapshot().unwrap()).unwrap());
        write_to(store);
        lines.iter().all(|line| Record::parse(line).is_ok() || Gap::parse(line).is_some())
    })
}

struct Bytes<'a>(&'a [u8]);

impl Fill for Bytes<'_> {
    fn fill(&mut self, at: u64, bytes: &mut [u8]) -> io::Result<()> {
        bytes.copy_from_slice(&self.0[at as usize..][..bytes.len()]);
        Ok(())
    }
}

/// Asserts that they are the same from either end.
fn lines(bytes: &[u8]) -> Vec<Vec<u8>> {
    let file = [bytes.strip_suffix(b"\n").unwrap_or(bytes), b"\n"].concat();
    let (mut rest, mut start, mut end) = (&file[..], 0, file.len() as u64);
    let forwards = Vec::from_iter(iter::from_fn(|| next_line(&mut rest, &mut start).unwrap()));
    let backwards = iter::from_fn(|| Bytes(&file).line_before(0, &mut end).unwrap());
    assert!(backwards.eq(forwards.iter().rev().cloned()));
    forwards.into_iter().map(|line| line.bytes).collect()
}

/// Whether these lines pass as an export, under the fixture's checkpoint.
fn is_clean(lines: &[Vec<u8>]) -> bool {
    let store = MemoryStore::default();
    store.lock().unwrap().commit(lines, Some(CHECKPOINT.as_bytes())).unwrap();
    Verifier::new(OWNERS.clone(), NOW).verify(&*store.snapshot().unwrap()).unwrap().is_clean()
}

/// The lines as a holder of the chain key would number, link and seal them.
fn rechained(lines: &[Vec<u8>], key: &ChainKey) -> Vec<Vec<u8>> {
    let mut head = Head::default();
    let rechain = |line: &Vec<u8>| {
        let (text, gap) = (str::from_utf8(line).ok()?, Gap::parse(line));
        let (open, _) = text.rsplit_once(r#","mac":""#)?;
        let mut line = match &gap {
            Some(_) => open.into(),
            None => {
                let Record { version, time, .. } = Record::parse(line).ok()?;
                let (Head { records, hash }, rest) = (head, &open[open.find(r#""action""#)?..]);
                format!(r#"{{"v":{version},"seq":{records},"time":"{time}","prev":"{hash}",{rest}"#)
            }
        }
        .into_bytes();
        key.seal(&mut line);
        let records = gap.map_or(head.records + 1, |gap| gap.records().end);
        head = Head { records, hash: leaf_hash(&line) };
        Some(line)
    };
    lines.iter().filter_map(rechain).collect()
}

/// A writer reads records in its own way. Whatever they say, it delivers no message twice.
fn write_to(store: MemoryStore) {
    let owners = Vec::from_iter(OWNERS.keys().iter().map(|owner| owner.0));
    let keys = Keys::new(&owners, REGISTRY, &seed("chain")).unwrap().with_log_key(key("log"));
    let (settings, clock) = ((*settings(Mode::Enforce)).clone(), Arc::new(ManualClock::new(NOW)));
    let checker = Checker::with_clock(settings, keys, store, clock).unwrap();
    if checker.check_json(REQUEST).delivery().is_some() {
        assert!(checker.check_json(REQUEST).delivery().is_none());
    }
}
