//! Chooses what a prune carries over: what every prune must, and what the records that stay refer to.

use std::collections::HashSet;

use handseal_audit::{
    Carry, ChainKey, Excerpt, Log, LogLine, Record,
    records::{
        action::AGENT_MESSAGE,
        message::{Detail, LoggedMessage},
        prune::Prune,
    },
};
use handseal_handoff::{HandoffId, Logged};
use handseal_identity::{Nonce, sha256};
use serde::de::IgnoredAny;

use crate::{Error, position::Position};

/// The lines that take the place of the records that `prune` takes out. It was logged at position
/// `announced`, and a writer lets nothing after that depend on a record that goes.
pub(super) fn carried(
    log: &dyn Log,
    key: &ChainKey,
    prune: Prune,
    announced: u64,
) -> Result<Vec<LogLine>, Error> {
    let mut selection = Selection::default();
    let cut = Position::default().follow_until(log, key, prune.records, |_, record, _| {
        record.iter().for_each(|record| selection.push(record, prune));
        Ok(())
    })?;
    selection.questions.sort_unstable();
    cut.follow_until(log, key, announced, |_, record, _| {
        record.iter().for_each(|record| selection.push_later(record));
        Ok(())
    })?;
    let Selection { records, handoffs, named, mut kept, .. } = selection;
    kept.extend(records.records().chain(handoffs.needed(&named, prune.floor)));

    let mut excerpt = Excerpt::new(key.clone());
    Position::default().follow_until(log, key, prune.records, |line, record, _| {
        match record.map(|record| record.seq) {
            Some(at) if kept.contains(&at) => excerpt.keep(line.clone()),
            at => excerpt.leave_out(at.unwrap_or_default(), line),
        }
        Ok(())
    })?;
    Ok(excerpt.finish())
}

#[derive(Default)]
struct Selection {
    records: Carry,
    handoffs: handseal_handoff::Carry,
    /// Each message that can get a reply: a hash of its nonce, and its position.
    questions: Vec<([u8; 8], u64)>,
    /// The handoffs that go, and that a later step belongs to or descends from.
    named: HashSet<HandoffId>,
    kept: HashSet<u64>,
}

impl Selection {
    fn push(&mut self, record: &Record<'_>, prune: Prune) {
        self.records.push(record);
        if let Some(step) = Logged::read(record).and_then(Logged::into_record) {
            self.handoffs.push(record.seq, &step);
        } else if let Some(Ok(message)) = LoggedMessage::read(record)
            && let Some(claims) = message.envelope().map(|envelope| envelope.claims())
        {
            // The floor does not bar its date, so its nonce has to stay.
            self.kept.extend((claims.timestamp > prune.floor).then_some(record.seq));
            self.questions.extend(message.step.map(|_| (short_hash(&claims.nonce), record.seq)));
        }
    }

    fn push_later(&mut self, record: &Record<'_>) {
        if let Some(step) = Logged::read(record).and_then(Logged::into_record) {
            let ids = [step.id()].into_iter().chain(step.parent());
            self.named.extend(ids.filter(|id| self.handoffs.has(id)).cloned());
        } else if record.action == AGENT_MESSAGE
            && let Ok(Detail::<IgnoredAny> { question: Some(nonce), .. }) = record.detail()
        {
            let wanted = short_hash(&nonce);
            let from = self.questions.partition_point(|(hash, _)| *hash < wanted);
            let asked = self.questions[from..].iter().take_while(|(hash, _)| *hash == wanted);
            self.kept.extend(asked.map(|(_, at)| at));
        } else if let Some(id) = &record.session_id {
            self.kept.extend(self.records.session(id));
        }
    }
}

fn short_hash(nonce: &Nonce) -> [u8; 8] {
    let hash = sha256(nonce.to_string().as_bytes());
    std::array::from_fn(|at| hash.0[at])
}
