//! The file that proves one handoff.

use base64::{Engine, engine::general_purpose::STANDARD};
use handseal_audit::{Checkpoint, Record};
use handseal_core::Digest;
use handseal_handoff::{HandoffId, Logged};
use handseal_identity::{Fact, Statement};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::{
    Error,
    index::{Lookup, Term},
    ledger::{KeyEvent, KeyLog},
};

pub(crate) const FORMAT: &str = "handseal-proof";
pub(crate) const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Proof {
    pub(crate) format: String,
    pub(crate) version: u32,
    pub(crate) interaction_id: HandoffId,
    pub(crate) records: Vec<Included>,
    #[serde(default)]
    pub(crate) checkpoint: Option<String>,
    /// Each version of the registry under which one of the records was logged.
    pub(crate) registries: Vec<Box<RawValue>>,
    pub(crate) statements: Vec<Statement>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Included {
    pub(crate) index: u64,
    pub(crate) line: String,
    /// The RFC 6962 inclusion proof, in base64, the leaf's sibling first.
    hashes: Vec<String>,
}

impl Included {
    pub(crate) fn hashes(&self) -> Option<Vec<Digest>> {
        self.hashes
            .iter()
            .map(|hash| Some(Digest(STANDARD.decode(hash).ok()?.try_into().ok()?)))
            .collect()
    }
}

impl Proof {
    pub(crate) fn gather(
        lookup: &mut Lookup<'_>,
        id: &HandoffId,
        checkpoint: &Checkpoint,
    ) -> Result<Self, Error> {
        let mut lines = [
            lookup.lines(Term::Handoff(id.as_str()), usize::MAX)?,
            lookup.lines(Term::Keys, usize::MAX)?,
        ]
        .concat();
        lines.sort_by_key(|line| line.cursor);
        let (mut keys, mut records, mut registries, mut signers) =
            (KeyLog::default(), Vec::new(), Vec::new(), Vec::new());
        for line in &lines {
            let Some(record) =
                Record::parse(&line.bytes).ok().filter(|record| record.seq < checkpoint.size())
            else {
                continue;
            };
            if let Some(Ok(event)) = KeyEvent::read(&record) {
                let _ = keys.apply(event);
            } else if let Some(step) = Logged::read(&record).and_then(Logged::into_record) {
                let hashes = lookup
                    .prove(record.seq, &line.bytes, checkpoint)?
                    .iter()
                    .map(|hash| STANDARD.encode(hash.0))
                    .collect();
                records.push(Included {
                    index: record.seq,
                    line: String::from_utf8_lossy(&line.bytes).into(),
                    hashes,
                });
                registries.extend(keys.registry().map(|registry| registry.to_json()));
                signers.push(step.public_key());
            }
        }
        if records.is_empty() {
            return Err(Error::NoHandoff(id.clone()));
        }
        registries.dedup();
        let bears_on_it = |said: &&Statement| match said.fact() {
            Fact::Retired(_) | Fact::Revoked(_) => signers.contains(&said.key()),
            Fact::LogKey => checkpoint.is_signed_by(said.key()),
            Fact::Successor => true,
        };
        Ok(Self {
            format: FORMAT.into(),
            version: VERSION,
            interaction_id: id.clone(),
            records,
            checkpoint: Some(checkpoint.to_string()),
            registries: registries
                .into_iter()
                .filter_map(|json| RawValue::from_string(json).ok())
                .collect(),
            statements: keys.statements().iter().filter(bears_on_it).cloned().collect(),
        })
    }

    pub(crate) fn to_json(&self) -> String {
        serde_json::to_string_pretty(self).expect("a proof has string keys only") + "\n"
    }
}
