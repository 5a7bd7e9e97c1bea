//! Checks the log's origin and its witnesses' cosignatures, and works out by when records existed.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

use handseal_audit::{
    Checkpoint, Cosigner, Existed, Finding, Timeline, Tree, WITNESS_CLOCK_TOLERANCE, WitnessKey,
    Witnessed,
    records::{keys::KeyEvent, witness::WitnessEvent},
};
use handseal_core::{Timestamp, text};
use handseal_identity::PublicKey;

use crate::{Quorum, options::VerifyOptions, parsed_line::Content};

/// Gathers the cosignatures on checkpoints that the log is known to extend.
#[derive(Default)]
pub(crate) struct WitnessPass {
    quorum: Option<Quorum>,
    horizon: Timestamp,
    /// A witness keeps one history for each origin, so a cosignature under another shows nothing.
    /// It is empty if the log lacks its first record.
    pub(crate) origin: String,
    timelines: BTreeMap<PublicKey, Timeline>,
    /// The witnesses with a false cosignature, and those with one that is dated past the horizon.
    forged: BTreeSet<PublicKey>,
    ahead: BTreeSet<PublicKey>,
    /// In an archive, how far it has to be cosigned: its own records, and any that no prune adds.
    end: Option<u64>,
    /// The latest run of records that only hold cosignatures, as its start and end.
    run: (u64, u64),
    last_fork: Option<u64>,
    has_mismatch: bool,
    findings: Vec<Finding>,
}

impl WitnessPass {
    pub(crate) fn new(options: &VerifyOptions, end: Option<u64>) -> Self {
        let horizon = options.now.after(WITNESS_CLOCK_TOLERANCE);
        Self { quorum: options.quorum.clone(), horizon, end, ..Self::default() }
    }

    /// Takes a record, and the tree of all those before it.
    pub(crate) fn take(&mut self, content: &Content, before: &Tree) {
        let at = before.size();
        if !may_follow_archive(content) {
            self.end = self.end.map(|end| end.max(at + 1));
        }
        let Content::Witness(Ok(event)) = content else { return };
        match &**event {
            WitnessEvent::Cosigned(earlier) if earlier.leads_to(at, before.root()) => {
                if self.end.is_none_or(|end| at < end) {
                    self.run = (if self.run.1 == at { self.run.0 } else { at }, at + 1);
                }
                self.count(&earlier.checkpoint);
            }
            // Every later one fails for the same cause.
            WitnessEvent::Cosigned(_) if self.has_mismatch => {}
            WitnessEvent::Cosigned(_) => {
                self.has_mismatch = true;
                let cause = "the records before this one are not those whose cosignatures it holds: they were changed";
                self.findings.push(Finding::fail("checkpoint_mismatch", at, cause));
            }
            WitnessEvent::Fork { message, .. } => {
                self.last_fork = Some(at);
                self.findings.push(Finding::warn("witness_fork", at, text::clip(message, 600)));
            }
            WitnessEvent::Added { .. } | WitnessEvent::Removed { .. } => {}
        }
    }

    /// Counts the cosignatures on a checkpoint that the log extends.
    pub(crate) fn count(&mut self, checkpoint: &Checkpoint) {
        let keys = self.quorum.iter().flat_map(|quorum| &quorum.keys);
        for key in keys.filter(|_| checkpoint.origin() == self.origin) {
            let records = checkpoint.size();
            match key.cosigned_at(checkpoint) {
                Ok(Some(by)) if by > self.horizon => drop(self.ahead.insert(key.public())),
                Ok(Some(by)) => {
                    self.timelines.entry(key.public()).or_default().insert(Existed { records, by });
                }
                Err(_) if self.forged.insert(key.public()) => {
                    let cause = format!(
                        "the checkpoint of {records} records has a cosignature in the name of {}, which that witness did not make",
                        key.name()
                    );
                    let at = records.saturating_sub(1);
                    self.findings.push(Finding::fail("cosignature_invalid", at, cause));
                }
                Ok(None) | Err(_) => {}
            }
        }
    }

    /// Those of `records` that lack the cosignatures or the origin which the auditor asked for.
    pub(crate) fn unvouched(&self, options: &VerifyOptions, records: u64) -> Range<u64> {
        let covered = self.quorum.as_ref().map(|quorum| covered(&self.times(quorum.needed)));
        match covered {
            _ if self.other_origin(options).is_some() => 0..records,
            Some(covered) if !self.is_pending(options, covered) => {
                covered..self.required(options, records)
            }
            _ => 0..0,
        }
    }

    /// The result for evidence of a log of `records` records.
    pub(crate) fn finish(
        mut self,
        options: &VerifyOptions,
        records: u64,
        notes: &mut Vec<String>,
    ) -> (Option<Witnessed>, Vec<Finding>) {
        let origin_checked = self.check_origin(options, notes);
        let Some(quorum) = self.quorum.take() else { return (None, self.findings) };
        let times = self.times(quorum.needed);
        let (covered, mut seen) = (covered(&times), BTreeSet::new());
        let distinct = quorum.keys.into_iter().filter(|key| seen.insert(key.public()));
        let witnessed = Witnessed {
            origin: self.origin.clone(),
            origin_checked,
            quorum: quorum.needed,
            records: covered,
            cosigners: distinct.map(|vkey| self.cosigner(vkey)).collect(),
            times,
        };
        let is_pending = self.is_pending(options, covered);
        let records = self.required(options, records);
        if covered < records.max(1) {
            let cause = self.shortfall(&witnessed, records);
            self.findings.push(if is_pending {
                Finding::warn("witness_missing", covered, cause)
            } else {
                Finding::fail("witness_missing", covered, cause)
            });
        }
        (Some(witnessed), self.findings)
    }

    /// How many of the log's `records` have to be cosigned. A home's log or an archive may end in
    /// cosignatures, which cannot cover their own record.
    fn required(&self, options: &VerifyOptions, records: u64) -> u64 {
        let end = self.end.unwrap_or(records);
        let may_end_so = options.chain_key.is_some() || self.end.is_some();
        if may_end_so && self.run.1 == end { self.run.0 } else { end }
    }

    /// Whether this is the keeper's own log, which is always some way ahead of its witnesses.
    fn is_pending(&self, options: &VerifyOptions, covered: u64) -> bool {
        options.chain_key.is_some() && covered > 0 && self.last_fork < Some(covered)
    }

    /// The origin that the auditor expects, if the log has another.
    fn other_origin(&self, options: &VerifyOptions) -> Option<String> {
        let (origin, given) = (&self.origin, &options.origins);
        let kept = options.kept.iter().map(Checkpoint::origin).find(|kept| kept != origin);
        let is_given = !origin.is_empty() && given.contains(origin);
        let other = (!given.is_empty() && !is_given).then(|| given.join(" or "));
        other.or(kept.map(str::to_owned)).filter(|_| checks_origin(options))
    }

    /// Returns whether the origin is known to be the right one.
    fn check_origin(&mut self, options: &VerifyOptions, notes: &mut Vec<String>) -> bool {
        let origin = if self.origin.is_empty() { "unknown" } else { &self.origin };
        if let Some(expected) = self.other_origin(options) {
            let cause = format!(
                "the log's origin is {origin}, and not {expected}: it is another log, or was rewritten from its first record"
            );
            self.findings.push(Finding::fail("origin_mismatch", 0, cause));
            return false;
        }
        let is_checked = !options.origins.is_empty() || !options.kept.is_empty();
        notes.extend(checks_origin(options).then(|| if is_checked {
            format!("The log's origin is {origin}, as expected.")
        } else {
            format!(
                "The log's origin is {origin}, which was not checked. A log that is rewritten from its first record has a new origin, and witnesses may cosign that too: give the one that you were first told of, with --origin."
            )
        }));
        is_checked
    }

    /// For each record, the time by which `needed` witnesses had seen it.
    fn times(&self, needed: usize) -> Timeline {
        let steps = self.timelines.values().flat_map(Timeline::steps);
        let mut times = Timeline::default();
        for records in BTreeSet::from_iter(steps.map(|step| step.records)) {
            let each = self.timelines.values().filter_map(|one| one.existed_by(records - 1));
            let mut each = Vec::from_iter(each);
            each.sort_unstable();
            if let Some(&by) = each.get(needed - 1) {
                times.insert(Existed { records, by });
            }
        }
        times
    }

    fn cosigner(&self, vkey: WitnessKey) -> Cosigner {
        let latest = self.timelines.get(&vkey.public()).and_then(|it| it.steps().last().copied());
        Cosigner { vkey, latest }
    }

    fn shortfall(&self, witnessed: &Witnessed, records: u64) -> String {
        let lacks = |Cosigner { vkey, latest }: &Cosigner| {
            let name = vkey.name();
            match latest.map(|step| step.records) {
                Some(covered) if covered >= records => None,
                _ if self.ahead.contains(&vkey.public()) => {
                    Some(format!("{name} gives a time that this clock has not reached"))
                }
                Some(covered) => Some(format!("{name} has cosigned only {covered}")),
                None => Some(format!("{name} has cosigned none")),
            }
        };
        let lacking = Vec::from_iter(witnessed.cosigners.iter().filter_map(lacks));
        let (have, needed) = (witnessed.cosigners.len() - lacking.len(), witnessed.quorum);
        format!(
            "the {records} records are cosigned by {have} of the witnesses, and the quorum is {needed}: {}",
            lacking.join(", ")
        )
    }
}

/// Whether a prune puts such records after an archive's own. They need no cosignature, since a witness
/// may be down just then, so none may say what an agent did.
fn may_follow_archive(content: &Content) -> bool {
    match content {
        Content::Keys(Ok(KeyEvent::Statement(_))) | Content::Partner(_) | Content::Cut(_) => true,
        Content::Witness(Ok(event)) => matches!(**event, WitnessEvent::Cosigned(_)),
        _ => false,
    }
}

fn checks_origin(options: &VerifyOptions) -> bool {
    options.quorum.is_some() || !options.origins.is_empty()
}

fn covered(times: &Timeline) -> u64 {
    times.steps().last().map_or(0, |step| step.records)
}
