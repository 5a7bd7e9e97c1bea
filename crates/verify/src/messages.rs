//! Verifies the logged messages again.

use std::collections::{HashMap, HashSet};

use handseal_audit::{
    Finding, MessagesPass, Outcome,
    records::message::{Contradiction, LoggedMessage, Step},
};
use handseal_core::Timestamp;
use handseal_identity::{Binding, Envelope, Fault, Keyring, Link};

use crate::rules::{Question, RulesPass, short_hash};

/// The messages pass: each logged envelope is genuine, agrees with its record, and came once.
#[derive(Default)]
pub(crate) struct Messages {
    report: MessagesPass,
    seen: HashSet<[u8; 12]>,
    /// What a gateway has delivered and nobody has replied to, each with the hash of its sender.
    questions: HashMap<[u8; 12], [u8; 12]>,
    /// Whether earlier records are gone, so that a question may be too.
    pub(crate) has_gap: bool,
    /// Replies that nothing in the log ties to a question.
    pub(crate) unbound: u64,
}

impl Messages {
    pub(crate) fn after_gap(has_gap: bool) -> Self {
        Self { has_gap, ..Self::default() }
    }

    /// Returns whether there is an envelope, and it verifies.
    pub(crate) fn judge(
        &mut self,
        at: u64,
        time: Timestamp,
        message: &Result<LoggedMessage, Contradiction>,
        keys: &Keyring,
        rules: &mut RulesPass,
    ) -> bool {
        let judged = match message {
            Ok(message) => {
                let question = self.pair(at, message, keys);
                let answered = *question.as_ref().unwrap_or(&Question::None);
                self.report.issues.extend(rules.message(at, message, answered));
                let Some(envelope) = message.envelope() else { return false };
                message
                    .verify(keys, time)
                    .map_err(|fault| finding(at, &fault))
                    .and_then(|()| self.once(at, envelope))
                    .and(question.map(drop))
            }
            Err(cause @ Contradiction::Malformed(_)) => {
                Err(Finding::fail("malformed_record", at, cause))
            }
            Err(cause @ Contradiction::NoEnvelope) => {
                Err(Finding::fail("missing_signature", at, cause))
            }
            Err(cause) => Err(Finding::fail("record_mismatch", at, cause)),
        };
        self.report.messages_checked += 1;
        if let Err(finding) = judged {
            self.report.issues.push(finding);
            return false;
        }
        true
    }

    /// Counts a message that has been judged, and that the evidence vouches for.
    pub(crate) fn count(&mut self, message: &LoggedMessage, valid: bool) {
        self.report.messages_valid += u64::from(valid);
        self.report.delivered_unverified +=
            u64::from(message.outcome == Outcome::Flagged && message.envelope().is_none());
    }

    /// Fails the message that has just been judged valid.
    pub(crate) fn fail_last(&mut self, finding: Finding) {
        self.report.issues.push(finding);
    }

    fn once(&mut self, at: u64, envelope: &Envelope) -> Result<(), Finding> {
        // With the timestamp, because a nonce is free again once its window has passed.
        let claims = envelope.claims();
        let id = short_hash(&format!("{}:{}:{}", claims.sender, claims.nonce, claims.timestamp.0));
        let fresh = self.seen.insert(id);
        fresh.then_some(()).ok_or_else(|| {
            Finding::fail(
                "duplicate_nonce",
                at,
                "this envelope was already accepted earlier in the log",
            )
        })
    }

    /// A bound reply must follow a message to its own session, whose signature its nonce names.
    fn pair(
        &mut self,
        at: u64,
        message: &LoggedMessage,
        keys: &Keyring,
    ) -> Result<Question, Finding> {
        if let (Some(question), Some(envelope)) = (&message.asked, message.envelope()) {
            let asker = &question.claims().sender;
            if envelope.responds_to(question, asker, keys) {
                return Ok(Question::Shown(short_hash(asker.as_str())));
            }
        }
        let is_turn = message.outcome != Outcome::Denied
            && matches!(message.step, Some(Step::Message | Step::Reply));
        let Some(envelope) = message.envelope().filter(|_| is_turn) else {
            return Ok(Question::None);
        };
        let (claims, to) = (envelope.claims(), message.recipient.as_deref().unwrap_or_default());
        // A partner signs for a main session as `main`, whatever it is called here.
        let to = if envelope.is_between_orgs() { &claims.recipient } else { to };
        let id = |link: Link, session: &str| short_hash(&format!("{link}{session}"));
        self.questions
            .insert(id(Link::answering(envelope), to), short_hash(claims.sender.as_str()));
        let from = claims.sender_session.as_deref().unwrap_or_default();
        let mut question = Question::None;
        if let Some(Binding::Reply(link)) = envelope.binding() {
            match (self.questions.remove(&id(link, from)), message.has_question) {
                (Some(asker), _) => return Ok(Question::From(asker)),
                (None, true) if self.has_gap => question = Question::Lost,
                (None, true) => {
                    let cause =
                        "this reply was signed for a message that does not precede it in the log";
                    return Err(Finding::fail("reply_mismatch", at, cause));
                }
                (None, false) => {}
            }
        }
        self.unbound += u64::from(message.step == Some(Step::Reply) && from != to);
        Ok(question)
    }

    /// The result, with the findings of `more` among its own.
    pub(crate) fn finish(mut self, more: Vec<Finding>) -> MessagesPass {
        self.report.issues.extend(more);
        self.report.issues.sort_by_key(|finding| finding.record);
        self.report
    }
}

pub(crate) fn finding(at: u64, fault: &Fault) -> Finding {
    // The advice that a sender gets is of no use to an auditor.
    let message = match fault {
        Fault::UnknownSender(agent) => {
            format!("no trusted owner had registered a key for \"{agent}\"")
        }
        Fault::UnknownKey { agent, key_id } => {
            format!("key {} was not the one registered for \"{agent}\"", key_id.short())
        }
        Fault::Partner(_) => "no bundle that the log had accepted gives its sender that key".into(),
        Fault::Stale { timestamp, now, .. } => {
            format!("it was signed at {timestamp}, too far from {now} to be accepted then")
        }
        _ => fault.to_string(),
    };
    Finding::fail(fault.issue(), at, message)
}
