//! The handoffs pass: who signed each record, and whether the records of a handoff agree.

use std::collections::HashMap;

use handseal_audit::{Finding, HandoffsPass};
use handseal_core::text;

use crate::{
    Error,
    claim::{Claim, Flaw, Kind, Terms},
    keys::{Keys, Registered},
};

pub(crate) struct Handoffs {
    keys: Keys,
    /// Each handoff's place in `handoffs`.
    places: HashMap<String, usize>,
    handoffs: Vec<Handoff>,
    /// The record that first had each nonce.
    nonces: HashMap<[u8; 32], u64>,
    findings: Vec<Finding>,
}

struct Handoff {
    steps: Vec<Step>,
    flawed: bool,
    reuses_nonce: bool,
}

struct Step {
    record: u64,
    kind: Kind,
    terms: Terms,
}

impl Handoffs {
    pub(crate) fn new(keys: Keys) -> Self {
        let (places, handoffs, nonces, findings) = Default::default();
        Self { keys, places, handoffs, nonces, findings }
    }

    pub(crate) fn push(&mut self, record: u64, claim: Claim) -> Result<(), Error> {
        let flaw = self.authorship(record, &claim)?;
        let first_use = claim.nonce.map(|nonce| *self.nonces.entry(nonce).or_insert(record));
        let reuse = first_use.filter(|&first| first != record).map(|first| {
            let message = format!("the {} has the nonce of record {first}", claim.kind.name());
            Finding::fail("duplicate_nonce", record, message)
        });
        let (flawed, reuses_nonce) = (flaw.is_some(), reuse.is_some());
        let found = flaw.into_iter().chain(reuse);
        let Some(id) = claim.interaction_id else {
            self.findings.extend(found);
            return Ok(());
        };
        self.findings.extend(found.map(|finding| in_handoff(finding, &id)));
        let place = *self.places.entry(id).or_insert_with(|| {
            let steps = Vec::with_capacity(3);
            self.handoffs.push(Handoff { steps, flawed: false, reuses_nonce: false });
            self.handoffs.len() - 1
        });
        let handoff = &mut self.handoffs[place];
        handoff.steps.push(Step { record, kind: claim.kind, terms: claim.terms });
        handoff.flawed |= flawed;
        handoff.reuses_nonce |= reuses_nonce;
        Ok(())
    }

    /// The result, and how many handoffs air-trust would call complete: it overlooks nonces there.
    pub(crate) fn finish(self) -> (HandoffsPass, u64) {
        let mut pass = HandoffsPass { issues: self.findings, ..HandoffsPass::default() };
        let mut complete = 0;
        for (id, place) in self.places {
            let handoff = &self.handoffs[place];
            let found = handoff.findings();
            let sound = found.is_empty() && !handoff.flawed;
            let waits = |found: &Finding| matches!(found.issue, "missing_ack" | "missing_result");
            complete += u64::from(sound);
            pass.handoffs_checked += 1;
            pass.handoffs_valid += u64::from(sound && !handoff.reuses_nonce);
            pass.handoffs_open += u64::from(found.iter().any(waits));
            pass.issues.extend(found.into_iter().map(|finding| in_handoff(finding, &id)));
        }
        pass.issues.sort_by_key(|finding| finding.record);
        (pass, complete)
    }

    fn authorship(&mut self, record: u64, claim: &Claim) -> Result<Option<Finding>, Error> {
        let about = |what: &str| format!("the {} {what}", claim.kind.name());
        let fail = |issue, what: &str| Finding::fail(issue, record, about(what));
        let (author, key) = match claim.signer {
            Ok(signer) => signer,
            Err(ref flaw) => {
                return Ok(Some(match flaw {
                    Flaw::Unsigned => fail("missing_signature", "is not signed"),
                    Flaw::Lacks(name) => {
                        fail("malformed_record", &format!("has no text in `{name}`"))
                    }
                    Flaw::BadSignature => {
                        fail("signature_invalid", "has a signature that does not verify")
                    }
                    Flaw::WrongFingerprint => fail(
                        "fingerprint_mismatch",
                        "has a fingerprint that is not that of its agent's name, owner and version",
                    ),
                }));
            }
        };
        let file = || base16ct::lower::encode_string(&author) + ".pub";
        Ok(match self.keys.of(author)? {
            Registered::Key(registered) if registered == key => None,
            Registered::Key(_) => Some(fail(
                "key_mismatch",
                &format!("is not signed by its author's key, {}", file()),
            )),
            Registered::NotAKey => Some(fail(
                "key_mismatch",
                &format!("names an author whose {} holds no key", file()),
            )),
            Registered::Nothing => {
                let message = about(&format!("may be by anyone: there is no {}", file()));
                Some(Finding::warn("unknown_key", record, message))
            }
        })
    }
}

impl Handoff {
    fn findings(&self) -> Vec<Finding> {
        let first = |kind| self.steps.iter().find(|step| step.kind == kind);
        let firsts = [Kind::Request, Kind::Ack, Kind::Result].map(first);
        let [request, ack, result] = firsts;
        let mut found = Vec::new();
        let mut fail = |issue, step: &Step, what, other: &Step| {
            let (kind, other_kind) = (step.kind.name(), other.kind.name());
            let message = format!("the {kind} {what} the {other_kind} in record {}", other.record);
            found.push(Finding::fail(issue, step.record, message));
        };
        for step in &self.steps {
            if let Some(first) = firsts[step.kind as usize].filter(|it| it.terms != step.terms) {
                fail("conflicting_records", step, "contradicts", first);
            }
            let Some(request) = request.filter(|_| step.kind != Kind::Request) else { continue };
            let (asked, answered) = (&request.terms, &step.terms);
            if step.kind == Kind::Ack && answered.payload != asked.payload {
                fail("payload_mismatch", step, "is for another payload than", request);
            }
            if answered.author != asked.counterparty || answered.counterparty != asked.author {
                fail("counterparty_mismatch", step, "is not between the agents of", request);
            }
        }
        let present: Vec<_> = firsts.into_iter().flatten().collect();
        if let Some(pair) = present.windows(2).find(|pair| pair[1].record < pair[0].record) {
            fail("out_of_order", pair[1], "comes before", pair[0]);
        }
        let missing = match (request, ack, result) {
            (None, ..) => self.steps.first().map(|step| ("orphaned_response", step, "request")),
            (Some(request), None, _) => Some(("missing_ack", request, "ack")),
            (Some(_), Some(ack), None) => Some(("missing_result", ack, "result")),
            _ => None,
        };
        found.extend(missing.map(|(issue, step, what)| {
            Finding::warn(issue, step.record, format!("the {} has no {what}", step.kind.name()))
        }));
        found
    }
}

fn in_handoff(finding: Finding, id: &str) -> Finding {
    finding.in_handoff(text::clip(id, 200))
}
