//! Feeds a store's rows to the passes that check them.

use std::path::{Path, PathBuf};

use handseal_audit::{Completeness, Finding, IntegrityPass, Report};
use rayon::prelude::*;
use ring::hmac;

use crate::{
    Error, Verification,
    handoffs::Handoffs,
    keys::Keys,
    record::{Previous, Record},
    store::{Row, Store},
};

/// Checks a store's chain, sessions and handoffs in one reading, on all cores.
#[must_use]
pub struct Verifier<'a> {
    key: hmac::Key,
    keys: Option<PathBuf>,
    progress: Box<dyn FnMut(u64) + Send + 'a>,
}

impl<'a> Verifier<'a> {
    /// A verifier for stores that were written with this chain key.
    pub fn new(key: &str) -> Self {
        let key = hmac::Key::new(hmac::HMAC_SHA256, key.as_bytes());
        Self { key, keys: None, progress: Box::new(drop) }
    }

    /// Checks authors against the `<fingerprint>.pub` files in `folder`.
    ///
    /// Without it, authorship is not checked, and each signed record gives `unknown_key`.
    pub fn keys(self, folder: PathBuf) -> Self {
        Self { keys: Some(folder), ..self }
    }

    /// Calls `progress` now and then with the number of records checked so far.
    pub fn progress(self, progress: impl FnMut(u64) + Send + 'a) -> Self {
        Self { progress: Box::new(progress), ..self }
    }

    /// Verifies the store at `path`, which air-trust may be writing to. It changes no file.
    ///
    /// A wrong chain key is a `chain_broken` finding that says so: it cannot be told from a store
    /// that was rewritten without the key.
    pub fn verify(mut self, path: &Path) -> Result<Verification, Error> {
        let mut store = Store::open(path)?;
        let mut passes = Passes::new(Keys::new(self.keys));
        let mut previous = Previous::Genesis;
        let (mut page, mut checked) = (store.page()?, Vec::new());
        while let Some(last) = page.last() {
            // The work that must be in order goes on while the other cores check this page.
            let in_order = || passes.extend(checked).and_then(|()| store.page());
            let next;
            (next, checked) = rayon::join(in_order, || check(&page, previous, &self.key));
            previous = Previous::Row(last.chain_hash());
            page = next?;
            (self.progress)(passes.records + checked.len() as u64);
        }
        passes.extend(checked)?;
        Ok(passes.finish())
    }
}

fn check(page: &[Row], before: Previous, key: &hmac::Key) -> Vec<Option<Record>> {
    let previous = |index: usize| {
        index.checked_sub(1).map_or(before, |index| Previous::Row(page[index].chain_hash()))
    };
    let rows = page.par_iter().enumerate().with_max_len(16);
    rows.map(|(index, row)| Record::check(row, previous(index), key)).collect()
}

struct Passes {
    records: u64,
    /// The records whose HMAC does not match.
    unchained: Vec<u64>,
    any_chained: bool,
    integrity: Vec<Finding>,
    completeness: Completeness,
    handoffs: Handoffs,
    note: Option<String>,
}

impl Passes {
    fn new(keys: Keys) -> Self {
        Self {
            records: 0,
            unchained: Vec::new(),
            any_chained: false,
            integrity: Vec::new(),
            completeness: Completeness::default(),
            note: keys.note(),
            handoffs: Handoffs::new(keys),
        }
    }

    fn extend(&mut self, records: Vec<Option<Record>>) -> Result<(), Error> {
        for record in records {
            let at = self.records;
            self.records += 1;
            let Some(record) = record else {
                let message = "the record is not a JSON object with unique names";
                self.integrity.push(Finding::fail("chain_broken", at, message));
                continue;
            };
            self.any_chained |= record.chained;
            self.unchained.extend((!record.chained).then_some(at));
            if !record.false_copies.is_empty() {
                let columns = record.false_copies.join(", ");
                let message = format!("the row's columns differ from its record: {columns}");
                self.integrity.push(Finding::fail("column_mismatch", at, message));
            }
            if let Some(event) = record.session {
                self.completeness.push(at, &event.id, event.phase, event.seq);
            }
            if let Some(claim) = record.handoff {
                self.handoffs.push(at, claim)?;
            }
        }
        Ok(())
    }

    fn finish(mut self) -> Verification {
        let message = if self.any_chained {
            "the HMAC does not match: this record was changed, or those before it were removed or moved"
        } else {
            self.unchained.truncate(1);
            "no record's HMAC matches: this is the wrong chain key, or the whole store was rewritten without it"
        };
        let breaks = self.unchained.iter().map(|&at| Finding::fail("chain_broken", at, message));
        let (handoffs, interactions_complete) = self.handoffs.finish();
        let report = Report {
            integrity: IntegrityPass::new(self.records, breaks.chain(self.integrity).collect()),
            completeness: self.completeness.finish(),
            handoffs,
            notes: self.note.into_iter().collect(),
            ..Report::default()
        };
        Verification { report, interactions_complete }
    }
}
