//! A request as it arrives, and what can be told from its content alone.

mod attachment;
mod file_content;
pub(crate) mod wire;

use std::time::Duration;

pub use attachment::Attachment;
use handseal_audit::records::message::SIBLING_PREFIX;
use handseal_core::{AgentId, Digest, OrgName, SessionKey, SessionName, Sessions, Timestamp, text};
use handseal_identity::{Envelope, Fault, Verified, payload_hash, sha256};
use handseal_payload::{Fault as PayloadFault, Field, validate, validate_verbatim};
use handseal_policy::Party;
use serde_json::value::RawValue;

use crate::{
    Reason, Settings,
    reason::{MAX_ATTACHMENT_BYTES, MAX_ATTACHMENTS, MAX_SIBLING_BYTES},
};

const AGENT_HEADERS: [&str; 3] = [
    "Agent-to-agent message context:",
    "Agent-to-agent reply step:",
    "Agent-to-agent announce step:",
];

/// An `agent` or `sibling.send` request. Nothing in it has been checked.
///
/// It travels as JSON: see [`from_json`](Self::from_json) and [`to_json`](Self::to_json).
#[derive(Clone, Debug)]
pub struct Request {
    pub(crate) text: String,
    pub(crate) method: Method,
    pub(crate) envelope: Enclosed,
    /// Parameters that handseal does not read, as they came.
    pub(crate) others: Vec<(String, Box<RawValue>)>,
}

#[derive(Clone, Debug)]
pub(crate) enum Method {
    Agent { session_key: SessionName, context: Option<String> },
    Sibling { to: AgentId, from: Option<AgentId>, attachments: Vec<Attachment> },
}

#[derive(Clone, Debug)]
pub(crate) enum Enclosed {
    Nothing,
    Malformed(Box<RawValue>, Fault),
    Envelope(Envelope),
}

impl Request {
    /// An unsigned request with nothing but a text.
    pub(crate) fn plain(to: SessionKey, text: String) -> Self {
        let method = Method::Agent { session_key: to.into(), context: None };
        Self { text, method, envelope: Enclosed::Nothing, others: Vec::new() }
    }

    /// The envelope, if there is a well-formed one.
    pub fn envelope(&self) -> Result<&Envelope, Fault> {
        match &self.envelope {
            Enclosed::Nothing => Err(Fault::Unsigned),
            Enclosed::Malformed(_, fault) => Err(fault.clone()),
            Enclosed::Envelope(envelope) => Ok(envelope),
        }
    }

    /// Has it name `org`'s agents as `org` does, if it came from another organisation.
    pub(crate) fn see_from(&mut self, org: &OrgName) {
        match &mut self.method {
            Method::Agent { session_key, .. }
                if session_key.agent().is_some_and(|to| to.org().is_some()) =>
            {
                *session_key = session_key.seen_from(org)
            }
            Method::Agent { .. } => {}
            Method::Sibling { to, .. } => *to = to.seen_from(org),
        }
        if let Enclosed::Envelope(envelope) = &mut self.envelope {
            envelope.see_from(org);
        }
    }

    /// Whether its envelope is from one organisation to another.
    pub fn is_between_orgs(&self) -> bool {
        matches!(&self.envelope, Enclosed::Envelope(envelope) if envelope.is_between_orgs())
    }

    /// The envelope of an agent or of the operator.
    pub(crate) fn any_envelope(&self) -> Option<Envelope> {
        self.envelope().ok().cloned().or_else(|| self.operator_envelope())
    }

    /// Checks that `verified` is for this content and `session`, and dated within `window` of `now`.
    pub(crate) fn check_delivery(
        &self,
        verified: Verified<'_>,
        payload: Digest,
        session: &SessionKey,
        now: Timestamp,
        window: Duration,
    ) -> Result<(), Fault> {
        let scope = self.scope(session);
        if session.agent().org().is_some() && !verified.envelope().is_between_orgs() {
            let rule = "version 1 cannot be addressed to another organisation";
            return Err(Fault::Schema(rule.into()));
        }
        verified.check_delivery(payload, &[self.alias().unwrap_or(&scope), &scope], now, window)
    }

    /// About how much memory it takes.
    pub(crate) fn bytes(&self) -> usize {
        let content = match &self.method {
            Method::Agent { context, .. } => context.as_ref().map_or(0, String::len),
            Method::Sibling { attachments, .. } => attachments.iter().map(Attachment::bytes).sum(),
        };
        let unread =
            if let Enclosed::Malformed(json, _) = &self.envelope { json.get().len() } else { 0 };
        let others = self.others.iter().map(|(_, value)| value.get().len());
        self.text.len() + content + unread + others.sum::<usize>()
    }

    /// The session that the request is going to. For a sibling, its main one.
    pub fn session(&self, sessions: &Sessions) -> SessionKey {
        match &self.method {
            Method::Agent { session_key, .. } => sessions.expand(session_key),
            Method::Sibling { to, .. } => sessions.main_of(to.clone()),
        }
    }

    /// Whether this is peer chat.
    pub fn is_sibling(&self) -> bool {
        matches!(self.method, Method::Sibling { .. })
    }

    /// The hash of the content, as an envelope must give it.
    pub fn payload_hash(&self) -> Digest {
        match &self.method {
            Method::Sibling { attachments, .. } if !attachments.is_empty() => {
                let json = serde_json::to_vec(attachments).expect("attachments are strings");
                payload_hash(
                    &self.text,
                    Some(&format!("sibling-attachments-sha256:{}", sha256(&json))),
                )
            }
            _ => payload_hash(&self.text, self.context()),
        }
    }

    pub(crate) fn context(&self) -> Option<&str> {
        match &self.method {
            Method::Agent { context, .. } => context.as_deref(),
            Method::Sibling { .. } => None,
        }
    }

    /// The recipient as an envelope and the log name it.
    pub(crate) fn scope(&self, session: &SessionKey) -> String {
        match &self.method {
            Method::Agent { .. } => session.as_str().to_owned(),
            Method::Sibling { to, .. } => format!("{SIBLING_PREFIX}{to}"),
        }
    }

    /// The other name that an envelope may give the recipient: the key as the request spells it.
    fn alias(&self) -> Option<&str> {
        let Method::Agent { session_key, .. } = &self.method else { return None };
        // Or an envelope for peer chat would verify here too.
        Some(text::trim(session_key.as_str())).filter(|raw| !raw.starts_with(SIBLING_PREFIX))
    }

    /// Who the request says it is from.
    pub(crate) fn claimed_sender(&self) -> Option<AgentId> {
        match (&self.method, &self.envelope) {
            (Method::Sibling { from, .. }, _) => from.clone(),
            (_, Enclosed::Nothing) => None,
            (_, Enclosed::Malformed(json, _)) => Envelope::claimed_sender(json.get()),
            (_, Enclosed::Envelope(envelope)) => Some(envelope.claims().sender.clone()),
        }
    }

    /// Kurahi's guess at whether an agent sent this. Only the operator's requests are put to it.
    pub(crate) fn looks_inter_agent(&self) -> bool {
        let has_header =
            |line: &str| AGENT_HEADERS.iter().any(|header| text::trim(line).starts_with(header));
        self.is_sibling()
            || !matches!(self.envelope, Enclosed::Nothing)
            || self
                .string_param("lane")
                .is_some_and(|lane| text::trim(&lane).eq_ignore_ascii_case("nested"))
            || self.context().is_some_and(has_header)
    }

    /// The SHA-256 of the message alone, by which a handoff names it as a task or a result.
    pub fn text_hash(&self) -> Digest {
        handseal_identity::sha256(self.text.as_bytes())
    }

    /// A string parameter that handseal does not read itself, such as `idempotencyKey`.
    /// No signature covers it.
    fn string_param(&self, name: &str) -> Option<String> {
        let (_, value) = self.others.iter().find(|(other, _)| other == name)?;
        serde_json::from_str(value.get()).ok()
    }

    /// What is wrong with the content, whoever sent it. `from` is the sending session.
    pub(crate) fn payload_reasons(&self, from: Option<&str>, settings: &Settings) -> Vec<Reason> {
        let (too_large, mut faults) = (self.sibling_too_large(), Vec::new());
        match &self.method {
            Method::Agent { session_key, context } => {
                faults = validate(&self.text, context.as_deref(), settings.max_payload_bytes);
                let to = validate_verbatim(Field::Other("sessionKey"), session_key.as_str());
                faults.extend(to.err());
            }
            Method::Sibling { .. } if too_large.is_some() => {}
            Method::Sibling { attachments, .. } => {
                faults = validate(&self.text, None, MAX_SIBLING_BYTES);
                faults.retain(|fault| *fault != PayloadFault::Empty || attachments.is_empty());
                faults.extend(attachments.iter().find_map(Attachment::fault));
            }
        }
        let from = from.map(|key| validate_verbatim(Field::Other("senderSessionKey"), key));
        faults.extend(from.and_then(Result::err));
        let unsigned =
            self.unsigned_content().map(|name| Reason::UnknownField(text::clip(name, 40)));
        too_large.into_iter().chain(faults.into_iter().map(Reason::from)).chain(unsigned).collect()
    }

    pub(crate) fn sibling_too_large(&self) -> Option<Reason> {
        let Method::Sibling { attachments, .. } = &self.method else { return None };
        let (count, bytes) = (attachments.len(), attachments.iter().map(Attachment::bytes).sum());
        if self.text.len() > MAX_SIBLING_BYTES {
            Some(Reason::SiblingTooLarge(self.text.len()))
        } else if count > MAX_ATTACHMENTS || bytes > MAX_ATTACHMENT_BYTES {
            Some(Reason::AttachmentsTooLarge { count, bytes })
        } else {
            None
        }
    }

    /// Applies the access rules. `session` counts only if it is signed.
    pub(crate) fn access_reason(
        &self,
        (agent, session): (&AgentId, Option<&str>),
        to: &SessionKey,
        settings: &Settings,
    ) -> Option<Reason> {
        let (from, to) = match self.method {
            Method::Agent { .. } => (
                Party { agent, subagent: session.is_some_and(SessionKey::names_subagent) },
                Party::session(to),
            ),
            Method::Sibling { .. } => (Party::agent(agent), Party::agent(to.agent())),
        };
        settings.policy.check(from, to).err().map(Reason::from)
    }
}
