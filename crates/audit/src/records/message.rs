//! A decision on a message as the log holds it, and how it is checked again later.

use std::{fmt, str::FromStr, time::Duration};

use handseal_core::{AgentId, Digest, Sessions, Timestamp, json, text};
use handseal_identity::{Envelope, Fault, Keyring, Nonce, sha256};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;

use super::action::{AGENT_MESSAGE, SIBLING_MESSAGE};
use crate::{Outcome, Record};

/// How the recipient of peer chat starts, in an envelope and in the log.
pub const SIBLING_PREFIX: &str = "sibling:";

/// Room for the canonical form of the longest recipient that an envelope can name.
pub const MAX_SCOPE_CHARS: usize = 600;

/// The widest window that can be configured: one day.
pub const MAX_AGE_SECONDS: u64 = 86_400;

/// What happens to a message that fails a check.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    /// No message is signed, checked or logged.
    Off,
    /// It is delivered, marked and flagged in the log.
    Warn,
    /// It is rejected.
    #[default]
    Enforce,
}

impl FromStr for Mode {
    type Err = &'static str;

    fn from_str(typed: &str) -> Result<Self, Self::Err> {
        let named = |mode: &Self| typed.trim().eq_ignore_ascii_case(mode.name());
        [Self::Off, Self::Warn, Self::Enforce]
            .into_iter()
            .find(named)
            .ok_or("expected off, warn or enforce")
    }
}

impl Mode {
    fn name(self) -> &'static str {
        match self {
            Self::Off => "off",
            Self::Warn => "warn",
            Self::Enforce => "enforce",
        }
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl<'de> Deserialize<'de> for Mode {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        json::parsed(deserializer)
    }
}

/// What a run is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Step {
    /// A message that opens an exchange.
    Message,
    /// A turn of the ping-pong.
    Reply,
    /// The last step of an exchange, a sub-agent's result, or the gateway's word on one.
    Announce,
    /// A sub-agent's task.
    Spawn,
    /// Peer chat.
    Sibling,
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// The detail of a decision: hashes and reasons, never the text.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Detail<Signed> {
    /// The mode that it was judged in.
    pub mode: Mode,
    /// Whether the envelope passed every check.
    pub verified: bool,
    /// For peer chat, whom the request named as its sender.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub claimed_from: Option<Option<AgentId>>,
    /// Each as `code: detail`.
    pub reasons: Vec<String>,
    /// The code of each, for those who read the lines themselves.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub codes: Vec<String>,
    /// Its part in a conversation, if a gateway carried it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub step: Option<Step>,
    /// For a reply, the nonce of the message that it answers, if that is in the log.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub question: Option<Nonce>,
    /// For a response outside a gateway, the recipient's own message that it answers.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub asked: Option<Signed>,
    /// For a message that a gateway accepted, what stands for its idempotency key and content.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ticket: Option<Digest>,
    /// The same for one that it rejected, whose key is not spent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rejected_ticket: Option<Digest>,
    /// The number of the gateway's last write to its own state.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub round: Option<u64>,
    /// The key that the envelope names.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key_id: Option<Digest>,
    /// The envelope's nonce.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nonce: Option<Nonce>,
    /// How the signed recipient became the scope, where the two differ.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sessions: Option<Sessions>,
    /// The envelope, if it verified.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub envelope: Option<Signed>,
}

/// What stands for a sender's idempotency key, which is its run's id. A ticket has the first half.
pub fn run_hash(sender: Option<&str>, idempotency_key: &str) -> Digest {
    sha256([sender.unwrap_or_default(), idempotency_key].join(":").as_bytes())
}

/// A decision read back from the log, which agrees with its own envelope.
#[derive(Debug)]
pub struct LoggedMessage {
    /// How it ended.
    pub outcome: Outcome,
    /// The mode that it says it was judged in.
    pub mode: Mode,
    /// Its reasons, each as `code: detail`.
    pub reasons: Vec<String>,
    /// The signer or, if there is no envelope, whoever the message claimed to be from.
    pub sender: Option<String>,
    /// The session that it was for, or `sibling:<to>`.
    pub recipient: Option<String>,
    /// Its part in a conversation, if a gateway carried it.
    pub step: Option<Step>,
    /// Whether it is a reply to a message that the gateway had logged.
    pub has_question: bool,
    /// For a response outside a gateway, what it claims to answer.
    pub asked: Option<Envelope>,
    envelope: Option<Envelope>,
}

impl LoggedMessage {
    /// Reads a record. `None` if it is not a decision on a message.
    pub fn read(record: &Record<'_>) -> Option<Result<Self, Contradiction>> {
        [AGENT_MESSAGE, SIBLING_MESSAGE]
            .contains(&&*record.action)
            .then(|| Self::read_decision(record))
    }

    fn read_decision(record: &Record<'_>) -> Result<Self, Contradiction> {
        let detail: Detail<&RawValue> =
            record.detail().map_err(|error| Contradiction::Malformed(error.to_string()))?;
        let read = |json: Option<&RawValue>, sender: Option<&str>| {
            let envelope = json.map(|json| Envelope::from_json(json.get())).transpose();
            let mut envelope =
                envelope.map_err(|fault| Contradiction::Malformed(fault.to_string()))?;
            envelope.iter_mut().for_each(|it| it.see_as_logged(sender));
            Ok(envelope)
        };
        let (envelope, asked) =
            (read(detail.envelope, record.identity.as_deref())?, read(detail.asked, None)?);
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
                mode: detail.mode,
                reasons: detail.reasons,
                sender: record.identity.clone(),
                recipient: record.scope.clone(),
                step: detail.step,
                has_question: detail.question.is_some(),
                asked,
                envelope,
            })
            .ok_or(Contradiction::Outcome)
    }

    /// The envelope, which is logged only if it verified.
    pub fn envelope(&self) -> Option<&Envelope> {
        self.envelope.as_ref()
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
    let sessions = detail.sessions.as_ref().filter(|_| record.action == AGENT_MESSAGE);
    let resolved = sessions.map(|sessions| match sessions.resolve(&claims.recipient) {
        Ok(session) if envelope.is_between_orgs() => session.into(),
        _ => sessions.logged_as(&claims.recipient),
    });
    let scope = text::clip(resolved.as_ref().unwrap_or(&claims.recipient), MAX_SCOPE_CHARS);
    let members = [
        ("identity", record.identity.as_deref() == Some(claims.sender.as_str())),
        ("scope", record.scope == Some(scope)),
        (
            "action",
            (record.action == SIBLING_MESSAGE) == claims.recipient.starts_with(SIBLING_PREFIX),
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
