//! Holds two proofs of one handoff against each other.

use handseal_audit::{Finding, IntegrityPass, Report, Timeline, Witnessed};
use handseal_core::text::quoted;
use handseal_handoff::{Kind, Record, Step, Terms};

/// The steps that exclude each other, in the order of a handoff.
const TURNS: [&[Kind]; 4] =
    [&[Kind::Request], &[Kind::Ack, Kind::Decline], &[Kind::Result], &[Kind::Accept, Kind::Cancel]];

/// A proof's report, and its valid steps with their places in the log.
pub(crate) struct Judged {
    pub(crate) report: Report,
    pub(crate) steps: Vec<(u64, Record)>,
}

impl Judged {
    fn step(&self, kinds: &[Kind]) -> Option<&(u64, Record)> {
        self.steps.iter().find(|(_, step)| kinds.contains(&step.body().step.kind()))
    }

    /// Whether the auditor's own keys show who signed `step`.
    fn is_given(&self, step: &Record) -> bool {
        let author = &step.signed_body().author;
        author.org().is_none()
            || self.report.signers.iter().any(|it| it.agent == *author && it.given)
    }
}

/// One report on both.
pub(crate) fn compare(first: Judged, second: Judged) -> Report {
    let outcome = agreement(&first, &second);
    let (evidence, witnesses) = (first.report.evidence.clone(), first.report.witnesses.clone());
    // A position means another record in each log, so only each proof's notes give times.
    let witnesses = witnesses.map(|it| Witnessed { times: Timeline::default(), ..it });
    let mut both = Report { evidence, witnesses, ..Report::default() };
    if let (Some(both), Some(other)) = (&mut both.evidence, &second.report.evidence) {
        both.unvouched = both.unvouched.ranges().chain(other.unvouched.ranges()).collect();
    }
    let (mut records, mut integrity, mut are_valid) = (0, Vec::new(), true);
    for (name, Judged { report, .. }) in [("first", first), ("second", second)] {
        let named = |mut finding: Finding| {
            finding.message = format!("in the {name} proof: {}", finding.message);
            finding
        };
        records += report.integrity.records;
        are_valid &= report.handoffs.handoffs_valid == 1;
        integrity.extend(report.integrity.issues.into_iter().map(named));
        both.handoffs.issues.extend(report.handoffs.issues.into_iter().map(named));
        both.handoffs.handoffs_open =
            both.handoffs.handoffs_open.max(report.handoffs.handoffs_open);
        both.handoffs.key_revoked.extend(report.handoffs.key_revoked);
        both.signers.extend(report.signers);
        both.notes
            .extend(report.notes.into_iter().map(|note| format!("In the {name} proof: {note}")));
    }
    both.integrity = IntegrityPass::new(records, integrity);
    (both.handoffs.handoffs_checked, both.handoffs.handoffs_valid) =
        (1, u64::from(are_valid && outcome.is_ok()));
    both.signers.sort();
    both.signers.dedup();
    match outcome {
        Ok(note) => both.notes.push(note),
        Err(finding) => both.handoffs.issues.push(finding),
    }
    both
}

fn agreement(first: &Judged, second: &Judged) -> Result<String, Finding> {
    let (Some((at, one)), Some((_, other))) = (first.steps.first(), second.steps.first()) else {
        return Ok("The proofs were not compared, since one has no valid step.".into());
    };
    let (id, other_id) = (&one.signed_body().id, &other.signed_body().id);
    if id != other_id {
        return Err(Finding::fail(
            "record_mismatch",
            *at,
            format_args!("the proofs are of two handoffs, {id} and {other_id}"),
        ));
    }
    let (asker, mut alone) = (&one.signed_body().author, Vec::new());
    let is_asked_twice = one.hash() != other.hash() && story(one) == story(other);
    for kinds in TURNS {
        match (first.step(kinds), second.step(kinds)) {
            (Some((_, one)), Some((_, other))) if story(one) == story(other) => {}
            (Some((at, one)), Some((_, other))) => {
                let (signer, other_signer) =
                    (&one.signed_body().author, &other.signed_body().author);
                let is_shown = one.public_key() == other.public_key()
                    || first.is_given(one) && second.is_given(other);
                let (one, other) = (story(one), story(other));
                // What follows answers different steps, and so is nobody's second story.
                let what = match (is_shown, signer == other_signer) {
                    // Its worker may have answered each of them honestly, in two homes.
                    (true, _) if is_asked_twice && signer != asker => {
                        format!(
                            "\"{asker}\" signed two requests under this id, which got two answers: {one}, and {other}"
                        )
                    }
                    (true, true) => format!("\"{signer}\" signed two stories: {one}, and {other}"),
                    (true, false) => {
                        format!("\"{signer}\" signed {one}, and \"{other_signer}\" {other}")
                    }
                    (false, _) => format!(
                        "one proof has {one}, and the other {other}, under two keys. Give --partner to learn who signed them"
                    ),
                };
                let finding =
                    Finding::fail("conflicting_records", *at, format_args!("handoff {id}: {what}"));
                return Err(finding.in_handoff(id.as_str()));
            }
            (Some((_, step)), None) => {
                alone.push(format!(" Only the first has a valid {}.", step.body().step.kind()))
            }
            (None, Some((_, step))) => {
                alone.push(format!(" Only the second has a valid {}.", step.body().step.kind()))
            }
            (None, None) => {}
        }
    }
    Ok(format!(
        "The two proofs agree on each valid step of handoff {id} that both have.{}",
        alone.concat()
    ))
}

/// What a step says. An agent whose log was restored may sign that again, at another time.
fn story(record: &Record) -> String {
    let (body, step) = (record.signed_body(), &record.signed_body().step);
    let mut story =
        format!("the {} by \"{}\" to \"{}\"", step.kind(), body.author, body.counterparty);
    if let Step::Request { terms: Terms { parent, deadline, hops, tool }, .. } = step {
        story.extend(tool.as_ref().map(|tool| format!(" for the tool {}", quoted(tool.as_str()))));
        story.extend(parent.as_ref().map(|id| format!(" under {id}")));
        story.extend(deadline.map(|time| format!(" due {time}")));
        story.extend(hops.map(|hops| format!(" with {hops} hops")));
    }
    story.extend(step.content().map(|hash| format!(" with SHA-256 {hash}")));
    story.extend(step.status().map(|status| format!(" as {}", serde_json::json!(status))));
    story.extend(record.texts().iter().map(|hash| format!(" and a text {hash}")));
    story
}
