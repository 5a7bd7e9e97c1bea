//! Holds every handoff in a log to the rules.

use std::collections::{HashMap, HashSet};

use handseal_audit::{Finding, HandoffsPass, records::prune::Prune};
use handseal_core::{AgentId, Digest, Timestamp};
use handseal_identity::{Keyring, PublicKey, scoped_key_id, sha256};

use crate::{
    Error, HandoffId, Kind, Logged, Record, RevokedStep, State, Violation, mark_descendants,
    rules::{Progress, admit},
    signers::{SignerList, Signers},
};

/// The handoffs pass of a verifier. Give it the log's handoff records in order.
///
/// A record that the rules would not have admitted is a failure, since no honest writer logs one.
#[derive(Debug, Default)]
pub struct Pass {
    handoffs: HashMap<HandoffId, Box<Tracked>>,
    /// The parent of each handoff that has one.
    parents: Vec<(HandoffId, HandoffId)>,
    signers: Signers,
    nonces: HashSet<[u8; 12]>,
    findings: Vec<Finding>,
    /// The writer may no longer know the handoffs that were finished before its cut.
    pruned: Prune,
    /// The handoffs whose ids were then used again: how many, and how many of those were valid.
    replaced: (u64, u64),
    goes_on: bool,
}

/// How things stood at an earlier checkpoint. A warning that was due then is an old one.
#[derive(Debug)]
pub struct Earlier {
    /// The number of records that it covers.
    pub records: u64,
    /// The latest time that is known to precede it.
    pub time: Timestamp,
    /// The [scoped ids](scoped_key_id) of the keys that those records revoke.
    pub revoked: HashSet<Digest>,
}

#[derive(Debug, Default)]
struct Tracked {
    /// `None` while only responses have been seen.
    progress: Option<Progress>,
    /// The position of its last record.
    at: u64,
    /// The date of its request.
    dated: Timestamp,
    signers: SignerList,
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

        let nonce = sha256(body.nonce_key().as_bytes());
        let fresh = self
            .nonces
            .insert(std::array::from_fn(|at| nonce.0[at]))
            .then_some(())
            .ok_or(Violation::Nonce);
        let is_forgotten = self.pruned.forgotten().is_some_and(|dates| dates.contains(&body.time));
        if is_forgotten && body.step.kind() == Kind::Request {
            let what = format!(
                "its request is dated {}, and the log had been pruned past that",
                body.time
            );
            found.push(("stale", what));
        }
        // Only a later date tells a new request from a replay.
        if body.step.kind() == Kind::Request
            && self.pruned.records > 0
            && self
                .handoffs
                .get(&body.id)
                .is_some_and(|old| self.is_pruned(old) && old.dated < body.time)
            && let Some(old) = self.handoffs.remove(&body.id)
        {
            self.replaced = (self.replaced.0 + 1, self.replaced.1 + u64::from(!old.flawed));
        }
        let progress = |id| self.handoffs.get(id).and_then(|tracked| tracked.progress.as_ref());
        let parent = record.parent().and_then(|id| self.handoffs.get(id));
        let parent = parent.filter(|it| !self.is_pruned(it)).and_then(|it| it.progress.as_ref());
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
            Some(progress) if is_the_step => {
                progress.advance(record);
                tracked.signers = self.signers.with(tracked.signers, record);
            }
            Some(_) => {}
            unopened => {
                *unopened = Progress::open(record);
                if unopened.is_some() {
                    tracked.dated = body.time;
                    tracked.signers = self.signers.with(tracked.signers, record);
                    self.parents.extend(record.parent().map(|id| (body.id.clone(), id.clone())));
                }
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

    fn is_pruned(&self, tracked: &Tracked) -> bool {
        tracked.at < self.pruned.records
            && tracked.progress.as_ref().is_some_and(|it| !it.state.is_open())
    }

    /// Takes the record of a prune. The writer then no longer knows the earlier nonces either.
    pub fn prune(&mut self, prune: Prune) {
        self.pruned = self.pruned.and(prune);
        self.nonces.clear();
    }

    /// Says that the log goes on elsewhere, so that an open handoff is no finding.
    pub fn goes_on(&mut self) {
        self.goes_on = true;
    }

    /// Adds a failure that another pass has found in the record at `at`, which this one has taken.
    pub fn fail(&mut self, at: u64, id: &HandoffId, issue: &'static str, what: &str) {
        self.doubt(id);
        self.findings.push(about(id, Finding::fail, issue, at, what));
    }

    /// Keeps a handoff from counting as valid, since nothing vouches for one of its records.
    pub fn doubt(&mut self, id: &HandoffId) {
        self.handoffs.entry(id.clone()).or_default().flawed = true;
    }

    /// The result, once the log has ended. Deadlines are judged by `now`, and `revoked` are the
    /// [scoped ids](scoped_key_id) of the keys that are revoked by then.
    pub fn finish(
        mut self,
        now: Timestamp,
        revoked: &HashSet<Digest>,
        earlier: Option<&Earlier>,
    ) -> HandoffsPass {
        let mut pass = HandoffsPass {
            handoffs_checked: self.handoffs.len() as u64 + self.replaced.0,
            handoffs_valid: self.replaced.1,
            issues: std::mem::take(&mut self.findings),
            revoked_keys: revoked.clone(),
            ..Default::default()
        };
        let resting = self.resting_on(revoked);
        let rested = earlier.map(|then| self.resting_on(&then.revoked)).unwrap_or_default();
        for (id, tracked) in &self.handoffs {
            let Some(progress) = tracked.progress.as_ref().filter(|it| it.state.is_open()) else {
                pass.handoffs_valid += u64::from(!tracked.flawed);
                continue;
            };
            let warnings = |time, resting: &Resting<'_>| {
                let mut due = unfinished(progress, time);
                due.extend(resting.get(id).map(|&(handoff, agent, key)| {
                    let (interaction_id, agent) = (handoff.clone(), agent.clone());
                    let step = RevokedStep { interaction_id, agent, key_id: key.id() };
                    ("key_revoked", format!("it is open and cannot go on, since {step}"))
                }));
                due
            };
            let due = if self.goes_on { Vec::new() } else { warnings(now, &resting) };
            let old = earlier.filter(|then| tracked.at < then.records);
            let old = old.map(|then| warnings(then.time, &rested)).unwrap_or_default();
            pass.handoffs_open += 1;
            pass.handoffs_valid += u64::from(!tracked.flawed && due.is_empty());
            for (issue, what) in due {
                let mut finding = about(id, Finding::warn, issue, tracked.at, &what);
                finding.old = old.iter().any(|(then, _)| *then == issue);
                pass.issues.push(finding);
            }
        }
        pass.issues.sort_by_key(|finding| finding.record);
        pass.key_revoked = resting.into_keys().map(|id| id.as_str().into()).collect();
        pass
    }

    fn resting_on(&self, revoked: &HashSet<Digest>) -> Resting<'_> {
        if revoked.is_empty() {
            return Resting::new();
        }
        let own = self.handoffs.iter().filter_map(|(id, tracked)| {
            let signers = self.signers.of(tracked.signers);
            let (agent, key) = signers
                .filter(|(agent, key)| revoked.contains(&scoped_key_id(agent.org(), key.id())))
                .last()?;
            Some((id, (id, agent, key)))
        });
        let mut resting = own.collect();
        mark_descendants(&mut resting, self.parents.iter().map(|(child, parent)| (child, parent)));
        resting
    }
}

/// Handoffs that rest on a revoked key, each with the handoff in which it signed, and whose it is.
type Resting<'a> = HashMap<&'a HandoffId, (&'a HandoffId, &'a AgentId, PublicKey)>;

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
