//! What a check gives back: the decision, its reasons and what to deliver.

use std::fmt;

use handseal_audit::Outcome;
use handseal_core::{AgentId, SessionKey};
use serde::{Serialize, Serializer, ser::SerializeMap};

use crate::{
    Delivery, Reason,
    passed::{Origin, Passed},
};

/// The answer to one request. It serialises as `handseal check --json` prints it.
#[derive(Clone, Debug)]
#[must_use = "only a verdict's delivery may reach the recipient"]
pub struct Verdict {
    pub(crate) disposition: Disposition,
    pub(crate) verified: bool,
    pub(crate) sender: Option<AgentId>,
    pub(crate) reasons: Vec<Reason>,
    pub(crate) audit: Option<Outcome>,
    pub(crate) counted: bool,
    pub(crate) delivery: Option<Delivery>,
    /// In place of the delivery, for a gateway, which puts it into words when its turn comes.
    pub(crate) passed: Option<Box<Passed>>,
}

/// What happens to a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Disposition {
    /// It was checked, and reaches the recipient.
    Deliver,
    /// It does not reach the recipient.
    Reject,
    /// It reaches the recipient unchecked: the mode is off, or it is the operator's own.
    Pass,
}

impl fmt::Display for Disposition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Deliver => "deliver",
            Self::Reject => "reject",
            Self::Pass => "pass",
        })
    }
}

impl Verdict {
    /// The rejection of input that never became a request. It is not logged.
    pub fn refused(reason: impl Into<Reason>) -> Self {
        let reasons = vec![reason.into()];
        Self {
            disposition: Disposition::Reject,
            verified: false,
            sender: None,
            reasons,
            audit: None,
            counted: false,
            delivery: None,
            passed: None,
        }
    }

    /// The verdict on a message that has `passed`, before it is put into words.
    pub(crate) fn passing(passed: Passed, reasons: Vec<Reason>, audit: Option<Outcome>) -> Self {
        let is_checked = passed.origin != Origin::Unchecked;
        Self {
            disposition: if is_checked { Disposition::Deliver } else { Disposition::Pass },
            verified: passed.origin == Origin::Verified,
            sender: passed.sender.clone(),
            reasons,
            audit,
            counted: false,
            delivery: None,
            passed: Some(passed.into()),
        }
    }

    /// Puts what has passed into words for `session`.
    pub(crate) fn delivered_to(mut self, session: SessionKey) -> Self {
        self.delivery = self.passed.take().map(|passed| passed.deliver(session, None, None));
        self
    }

    /// What the recipient's run gets. `None` if the request was rejected.
    pub fn delivery(&self) -> Option<&Delivery> {
        self.delivery.as_ref()
    }

    /// What happens to the request.
    pub fn decision(&self) -> Disposition {
        self.disposition
    }

    /// Whether the envelope passed every check. A verified request can still be rejected.
    pub fn is_verified(&self) -> bool {
        self.verified
    }

    /// The agent that provably sent the request.
    pub fn signer(&self) -> Option<&AgentId> {
        self.sender.as_ref().filter(|_| self.verified)
    }

    /// The [`signer`](Self::signer) or, failing that, whoever the request claims to be from.
    pub fn claimed_sender(&self) -> Option<&AgentId> {
        self.sender.as_ref()
    }

    /// Everything that is wrong: payload faults, the first envelope fault, the access rule.
    pub fn reasons(&self) -> &[Reason] {
        &self.reasons
    }

    /// The outcome in the log. `None` if there is no record.
    pub fn audit(&self) -> Option<Outcome> {
        self.audit
    }

    /// Whether it is one of a flood of rejections, which the log only counts.
    pub fn is_counted(&self) -> bool {
        self.counted
    }
}

impl Serialize for Verdict {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let delivery = self.delivery();
        let mut verdict = serializer.serialize_map(None)?;
        verdict.serialize_entry("decision", &self.disposition)?;
        verdict.serialize_entry("verified", &self.verified)?;
        verdict.serialize_entry("sender", &self.sender)?;
        verdict.serialize_entry("wrapped", &delivery.is_some_and(Delivery::is_wrapped))?;
        verdict.serialize_entry("reasons", &self.reasons)?;
        verdict.serialize_entry("audit", &self.audit)?;
        if self.counted {
            verdict.serialize_entry("counted", &true)?;
        }
        verdict.serialize_entry("message", &delivery.map(Delivery::message))?;
        verdict.serialize_entry("extraSystemPrompt", &delivery.and_then(Delivery::context))?;
        verdict.serialize_entry("sessionKey", &delivery.map(Delivery::session))?;
        if let Some(attachments) = delivery.map(Delivery::attachments).filter(|all| !all.is_empty())
        {
            verdict.serialize_entry("attachments", attachments)?;
        }
        verdict.end()
    }
}
