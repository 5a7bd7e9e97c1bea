//! Holds every handoff in a log to the rules.

use std::collections::{HashMap, HashSet};

use handseal_audit::{Finding, HandoffsPass};
use handseal_core::Timestamp;
use handseal_identity::{Keyring, sha256};

use crate::{
    Error, HandoffId, Logged, Record, State, Violation,
    rules::{Progress, admit},
};

/// The handoffs pass of a verifier. Give it the log's handoff records in order.
///
/// A record that the rules would not have admitted is a failure, since no honest writer logs one.
#[derive(Debug, Default)]
pub struct Pass {
    handoffs: HashMap<HandoffId, Box<Tracked>>,
    nonces: HashSet<[u8; 12]>,
    findings: Vec<Finding>,
}

#[derive(Debug, Default)]
struct Tracked {
    /// `None` while only responses have been seen.
    progress: Option<Progress>,
    /// The position of its last record.
    at: u64,
    flawed: bool,
}

impl Pass {
    /// Takes the line at position `at`, with the keys that were in force there.
    /// Returns whether nothing was found against it.
    pub fn push(&mut self, at: u64, logged: &Logged, keys: &Keyring) -> bool {
        let before = self.findings.len();
        match logged {
            Logged::Record(record, contradiction) => self.judge(at, record, *contradiction, keys),
            Logged::Unsigned => self.findings.push(Finding::fail(
                "missing_signature",
                at,
                "the handoff record is not signed",
            )),
            Logged::Malformed(cause) => {
                self.findings.push(Finding::fail("malformed_record", at, cause))
            }
        }
        self.findings.len() == before
    }

    fn judge(&mut self, at: u64, record: &Record, contradiction: Option<&str>, keys: &Keyring) {
        let body = record.body();
        let mut found = Vec::from_iter(
            record.verify(keys).err().map(|error| (issue(&error), error.to_string())),
        );
        found.extend(contradiction.map(|member| {
            ("record_mismatch", format!("the line's {member} contradicts what was signed"))
        }));

        let nonce = sha256(body.nonce.as_str().as_bytes());
        let fresh = self
            .nonces
            .insert(std::array::from_fn(|at| nonce.0[at]))
            .then_some(())
            .ok_or(Violation::Nonce);
        let progress = |id| self.handoffs.get(id).and_then(|tracked| tracked.progress.as_ref());
        let parent = record.parent().and_then(progress);
        let admitted = admit(body, progress(&body.id), parent);
        found.extend(
            [&fresh, &admitted]
                .into_iter()
                .filter_map(|rule| rule.as_ref().err())
                .map(|broken| (broken.issue(), broken.to_string())),
        );

        let tracked = self.handoffs.entry(body.id.clone()).or_default();
        // A step with the wrong content is still that step, or each later one would be blamed too.
        let is_the_step =
            matches!(admitted, Ok(()) | Err(Violation::Payload { .. } | Violation::Link(_)));
        match &mut tracked.progress {
            Some(progress) if is_the_step => progress.advance(record),
            Some(_) => {}
            unopened => {
                *unopened = Progress::open(record);
                if unopened.is_some() && tracked.flawed {
                    found
                        .push(("out_of_order", "the request stands after a response to it".into()));
                }
            }
        }
        tracked.at = at;
        tracked.flawed |= !found.is_empty();
        self.findings.extend(
            found.into_iter().map(|(issue, what)| about(&body.id, Finding::fail, issue, at, &what)),
        );
    }

    /// The result, once the log has ended. Deadlines are judged by `now`.
    pub fn finish(self, now: Timestamp) -> HandoffsPass {
        let mut pass = HandoffsPass {
            handoffs_checked: self.handoffs.len() as u64,
            issues: self.findings,
            ..Default::default()
        };
        for (id, tracked) in self.handoffs {
            let open = tracked.progress.as_ref().filter(|progress| progress.state.is_open());
            let owed = open.map(|progress| unfinished(progress, now)).unwrap_or_default();
            pass.handoffs_open += u64::from(open.is_some());
            pass.handoffs_valid += u64::from(!tracked.flawed && owed.is_empty());
            pass.issues.extend(
                owed.into_iter()
                    .map(|(issue, what)| about(&id, Finding::warn, issue, tracked.at, &what)),
            );
        }
        pass.issues.sort_by_key(|finding| finding.record);
        pass
    }
}

fn unfinished(progress: &Progress, now: Timestamp) -> Vec<(&'static str, String)> {
    let worker = &progress.worker;
    let missing = match progress.state {
        State::Requested => {
            ("missing_ack", format!("\"{worker}\" has neither acknowledged nor declined it"))
        }
        _ => ("missing_result", format!("\"{worker}\" acknowledged it and has not finished it")),
    };
    match progress.deadline {
        None => vec![missing],
        Some(deadline) if progress.state.is_overdue(progress.deadline, now) => {
            vec![missing, ("overdue", format!("it is overdue since {deadline}"))]
        }
        Some(_) => Vec::new(),
    }
}

fn issue(error: &Error) -> &'static str {
    match error {
        Error::Key(fault) => fault.issue(),
        _ => "signature_invalid",
    }
}

fn about(
    id: &HandoffId,
    finding: fn(&'static str, u64, String) -> Finding,
    issue: &'static str,
    at: u64,
    what: &str,
) -> Finding {
    finding(issue, at, format!("handoff {id}: {what}")).in_handoff(id.as_str())
}
