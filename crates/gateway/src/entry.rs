//! A decision in the log: how it is written, and how it is checked again later.

use std::time::Duration;

use handseal_audit::{Event, Outcome, Record};
use handseal_core::{AgentId, Digest, Sessions, Timestamp, text};
use handseal_identity::{Envelope, Fault, Keyring, Nonce};
use handseal_replay::{FirstCopy, Use};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::{Decision, MAX_AGE_SECONDS, Mode, flow::frame::Step, request::SIBLING_PREFIX};

/// The action of a decision on an `agent` request.
pub const AGENT_ACTION: &str = "agent.message.verify";
/// The action of a decision on a `sibling.send` request.
pub const SIBLING_ACTION: &str = "sibling.message.verify";

/// Room for the canonical form of the longest recipient that an envelope can name.
pub(crate) const MAX_SCOPE_CHARS: usize = 600;
const MAX_REASON_CHARS: usize = 400;

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Detail<Signed> {
    mode: Mode,
    verified: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    claimed_from: Option<Option<AgentId>>,
    reasons: Vec<String>,
    /// Its part in a conversation, if a gateway carried it.
    #[serde(skip_serializing_if = "Option::is_none")]
    step: Option<Step>,
    #[serde(skip_serializing_if = "Option::is_none")]
    key_id: Option<Digest>,
    #[serde(skip_serializing_if = "Option::is_none")]
    nonce: Option<Nonce>,
    /// How the signed recipient became the scope, where the two differ.
    #[serde(skip_serializing_if = "Option::is_none")]
    sessions: Option<Sessions>,
    #[serde(skip_serializing_if = "Option::is_none")]
    envelope: Option<Signed>,
}

/// A decision as the log holds it: hashes and reasons, never the text.
#[derive(Debug)]
pub struct Entry<'a> {
    action: &'static str,
    outcome: Outcome,
    identity: Option<&'a str>,
    scope: String,
    detail: Detail<&'a Envelope>,
}

impl<'a> Entry<'a> {
    pub(crate) fn new(decision: &'a Decision, outcome: Outcome) -> Self {
        let Decision { inspection, sender, verified } = decision;
        let (request, sibling) = (&inspection.request, inspection.request.is_sibling());
        let claimed = request.envelope().ok();
        let signed = claimed.filter(|_| *verified);
        let aliased =
            signed.is_some_and(|envelope| envelope.claims().recipient != inspection.scope);
        let reasons =
            inspection.reasons.iter().map(|reason| format!("{}: {reason}", reason.code()));
        Self {
            action: if sibling { SIBLING_ACTION } else { AGENT_ACTION },
            outcome,
            identity: sender.as_ref().map(AgentId::as_str),
            scope: text::clip(&inspection.scope, MAX_SCOPE_CHARS),
            detail: Detail {
                mode: inspection.settings.mode,
                verified: *verified,
                claimed_from: sibling.then(|| inspection.claimed_sender()),
                reasons: reasons.map(|reason| text::clip(&reason, MAX_REASON_CHARS)).collect(),
                step: inspection.route.step,
                key_id: claimed.map(Envelope::key_id),
                nonce: claimed.map(|envelope| envelope.claims().nonce.clone()),
                sessions: aliased.then(|| inspection.settings.sessions.clone()),
                envelope: signed,
            },
        }
    }

    /// The event to append to the chain.
    pub fn event(&self) -> Event<'_, impl Serialize> {
        let Self { action, outcome, identity, scope, detail } = self;
        Event {
            outcome: *outcome,
            identity: *identity,
            scope: Some(scope),
            ..Event::new(action, detail)
        }
    }
}

/// A decision read back from the log, which agrees with its own envelope.
#[derive(Debug)]
pub struct LoggedMessage {
    /// How it ended.
    pub outcome: Outcome,
    /// Its reasons, each as `code: detail`.
    pub reasons: Vec<String>,
    /// The signer or, if there is no envelope, whoever the message claimed to be from.
    pub sender: Option<String>,
    /// The session that it was for, or `sibling:<to>`.
    pub recipient: Option<String>,
    envelope: Option<Envelope>,
}

impl LoggedMessage {
    /// Reads a record. `None` if it is not a decision on a message.
    pub fn read(record: &Record<'_>) -> Option<Result<Self, Contradiction>> {
        [AGENT_ACTION, SIBLING_ACTION]
            .contains(&&*record.action)
            .then(|| Self::read_decision(record))
    }

    fn read_decision(record: &Record<'_>) -> Result<Self, Contradiction> {
        let detail: Detail<&RawValue> =
            record.detail().map_err(|error| Contradiction::Malformed(error.to_string()))?;
        let envelope = detail.envelope.map(|json| Envelope::from_json(json.get())).transpose();
        let envelope = envelope.map_err(|fault| Contradiction::Malformed(fault.to_string()))?;
        let must_be_signed = record.outcome == Outcome::Ok || detail.verified;
        match &envelope {
            None if must_be_signed => return Err(Contradiction::NoEnvelope),
            None => {}
            Some(envelope) => agree(record, &detail, envelope).map_err(Contradiction::Member)?,
        }
        let possible = match record.outcome {
            Outcome::Ok => detail.reasons.is_empty(),
            Outcome::Flagged => !detail.reasons.is_empty() && detail.mode == Mode::Warn,
            Outcome::Denied => !detail.reasons.is_empty(),
        };
        possible
            .then_some(Self {
                outcome: record.outcome,
                reasons: detail.reasons,
                sender: record.identity.clone(),
                recipient: record.scope.clone(),
                envelope,
            })
            .ok_or(Contradiction::Outcome)
    }

    /// The envelope, which is logged only if it verified.
    pub fn envelope(&self) -> Option<&Envelope> {
        self.envelope.as_ref()
    }

    /// The nonce that this decision spent, and what became of its message.
    pub fn spent(&self) -> Option<(Use<'_>, FirstCopy)> {
        let first = if self.outcome == Outcome::Denied {
            FirstCopy::Rejected
        } else {
            FirstCopy::Delivered
        };
        self.envelope().map(|envelope| (crate::inspection::nonce_use(envelope), first))
    }

    /// Checks the envelope again, under the keys in force when it was `logged`.
    pub fn verify(&self, keys: &Keyring, logged: Timestamp) -> Result<(), Fault> {
        let Some(envelope) = self.envelope() else { return Ok(()) };
        let verified = envelope.verify(keys)?;
        let claims = verified.claims();
        // The window of the day is not on record, so the widest possible one is applied.
        verified.check_delivery(
            claims.payload,
            &[&claims.recipient],
            logged,
            Duration::from_secs(MAX_AGE_SECONDS),
        )
    }
}

/// Finds the first member that says something other than the envelope does.
fn agree(
    record: &Record<'_>,
    detail: &Detail<&RawValue>,
    envelope: &Envelope,
) -> Result<(), &'static str> {
    let claims = envelope.claims();
    // Peer chat has no aliases, so there `sessions` could only serve to rename the recipient.
    let sessions = detail.sessions.as_ref().filter(|_| record.action == AGENT_ACTION);
    let resolved = sessions.map(|sessions| sessions.resolve(&claims.recipient));
    let scope = text::clip(
        resolved.as_ref().map_or(&claims.recipient, |key| key.as_str()),
        MAX_SCOPE_CHARS,
    );
    let members = [
        ("identity", record.identity.as_deref() == Some(claims.sender.as_str())),
        ("scope", record.scope == Some(scope)),
        (
            "action",
            (record.action == SIBLING_ACTION) == claims.recipient.starts_with(SIBLING_PREFIX),
        ),
        ("verified", detail.verified),
        ("keyId", detail.key_id == Some(envelope.key_id())),
        ("nonce", detail.nonce.as_ref() == Some(&claims.nonce)),
    ];
    members.into_iter().find(|(_, agrees)| !agrees).map_or(Ok(()), |(member, _)| Err(member))
}

/// A logged decision that no checker could have written.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Contradiction {
    /// Its detail has the wrong shape.
    #[error("{0}")]
    Malformed(String),
    /// It says that the message verified, and shows no envelope.
    #[error("it says that the message verified, but holds no envelope")]
    NoEnvelope,
    /// This member is not what was signed.
    #[error("its {0} contradicts the signed envelope")]
    Member(&'static str),
    /// Its outcome does not follow from its mode and reasons.
    #[error("its outcome does not follow from its mode and reasons")]
    Outcome,
}
