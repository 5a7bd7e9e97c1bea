//! Holds a proof's checkpoint against earlier ones, and against the witnesses.

use handseal_audit::{Checkpoint, Finding, Timeline, Witnessed};
use handseal_handoff::proof::Proof;

use crate::{options::VerifyOptions, witnesses::WitnessPass};

/// `own` is the proof's checkpoint, which an endorsed key has signed.
pub(crate) fn judge(
    proof: &Proof,
    own: &Checkpoint,
    options: &VerifyOptions,
    findings: &mut Vec<Finding>,
    notes: &mut Vec<String>,
) -> Option<Witnessed> {
    let linked = proof.earlier.iter().filter(|earlier| {
        earlier.checkpoint.origin() == own.origin() && earlier.leads_to(own.size(), own.root())
    });
    let mut extended = Vec::from_iter(linked.map(|earlier| &earlier.checkpoint));
    if extended.len() < proof.earlier.len() {
        let cause = "the proof lists an earlier checkpoint that its own does not extend: the log was rewritten, or the proof changed";
        findings.push(Finding::fail("checkpoint_mismatch", 0, cause));
    }
    extended.push(own);
    for kept in &options.kept {
        let size = kept.size();
        match (kept.origin() == own.origin(), extended.iter().find(|it| it.size() == size)) {
            (true, Some(same)) if same.root() == kept.root() => {
                notes.push(format!(
                    "The log extends the checkpoint of {size} records that was kept elsewhere."
                ));
                extended.push(kept);
            }
            (true, None) => findings.push(Finding::warn(
                "checkpoint_unchecked",
                own.size(),
                "the checkpoint kept elsewhere has another size than the proof's: ask for an export, or for a proof made with `prove --since` and that checkpoint",
            )),
            _ => findings.push(Finding::fail(
                "checkpoint_mismatch",
                0,
                "the proof is from another log than the checkpoint kept elsewhere",
            )),
        }
    }
    let mut pass = WitnessPass::new(options, None);
    pass.origin = own.origin().into();
    extended.into_iter().for_each(|checkpoint| pass.count(checkpoint));
    let (mut witnessed, found) = pass.finish(options, own.size(), notes);
    findings.extend(found);
    // Times go by position, and would date a line that the witnesses' log does not have there.
    if !proof.records.iter().chain(&proof.partners).all(|included| included.is_in(own)) {
        witnessed.iter_mut().for_each(|witnessed| witnessed.times = Timeline::default());
    }
    for at in proof.records.iter().map(|record| record.index) {
        let by = witnessed.as_ref().and_then(|it| it.times.existed_by(at));
        notes.extend(by.map(|by| format!("Witnesses had seen the log's record {at} by {by}.")));
    }
    witnessed
}
