//! An application's event in an agent's name, and that agent's signature on it.
//!
//! The signature stands in the record's member `signed`, as `{v,numbered?,nonce,time,publicKey,signature}`.
//! It covers `handseal-event-v1`, a line feed, and this array as compact JSON:
//!
//! ```text
//! [agent,action,outcome,session or null,number or null,SHA-256 of detail,nonce,time,publicKey]
//! ```

use std::sync::OnceLock;

use handseal_core::{AgentId, Timestamp};
use handseal_identity::{
    Batch, Fault, Keyring, Nonce, PublicKey, Remembered, Rule, SignError, Signature, Signer, sha256,
};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::action::reserved_prefix;
use crate::{Malformed, Outcome, Record};

const VERSION: u32 = 1;

/// What an agent says has happened.
#[derive(Clone, Copy, Debug)]
pub struct EventBody<'a> {
    /// Who says it.
    pub agent: &'a str,
    /// What happened.
    pub action: &'a str,
    /// How it ended.
    pub outcome: Outcome,
    /// The event session that it belongs to.
    pub session: Option<&'a str>,
    /// Its number there, if the agent counts. One that the log gives it is not signed.
    pub seq: Option<u64>,
    /// The rest, byte for byte as it is logged.
    pub detail: &'a RawValue,
}

/// An agent's signature on an event.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct EventSignature {
    v: u32,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    numbered: bool,
    /// Makes the event unique.
    pub nonce: Nonce,
    /// When it was signed, by the agent's clock.
    pub time: Timestamp,
    /// The key that it names. That proves nothing until the registry says whose key it is.
    pub public_key: PublicKey,
    signature: Signature,
    /// The bytes that it has to be over, once it has been given its event. `None` if it does not fit that.
    #[serde(skip)]
    input: OnceLock<Option<Vec<u8>>>,
    #[serde(skip)]
    remembered: Remembered,
}

impl EventBody<'_> {
    /// Signs as the agent.
    pub fn sign(
        &self,
        key: &dyn Signer,
        nonce: Nonce,
        time: Timestamp,
    ) -> Result<EventSignature, SignError> {
        let (public_key, numbered) = (key.public(), self.seq.is_some());
        let signature = key.sign(&self.signing_input(&nonce, time, public_key))?;
        Ok(EventSignature {
            v: VERSION,
            numbered,
            nonce,
            time,
            public_key,
            signature,
            input: OnceLock::new(),
            remembered: Remembered::default(),
        })
    }

    fn signing_input(&self, nonce: &Nonce, time: Timestamp, key: PublicKey) -> Vec<u8> {
        let (Self { agent, action, outcome, session, seq, detail }, mut input) =
            (self, b"handseal-event-v1\n".to_vec());
        let fields = (
            agent,
            action,
            outcome,
            session,
            seq,
            sha256(detail.get().as_bytes()),
            nonce,
            time,
            key,
        );
        serde_json::to_writer(&mut input, &fields).expect("a list of plain values is JSON");
        input
    }
}

impl EventSignature {
    /// Checks that its own key signed `body`. Alone this shows only that somebody did.
    pub fn check(&self, body: &EventBody<'_>) -> Result<(), Fault> {
        if self.attach(body) { self.check_by(Rule::Admission) } else { Err(Fault::BadSignature) }
    }

    /// Returns false if it has been given another event before.
    fn attach(&self, body: &EventBody<'_>) -> bool {
        let fits = self.v == VERSION && self.numbered == body.seq.is_some();
        let input = fits.then(|| body.signing_input(&self.nonce, self.time, self.public_key));
        self.input.set(input).map_or_else(|other| self.input.get() == Some(&other), |()| true)
    }

    fn signed(&self) -> Option<(&[u8], Signature)> {
        Some((self.input.get()?.as_deref()?, self.signature))
    }

    fn check_by(&self, rule: Rule) -> Result<(), Fault> {
        let holds = |signed| self.remembered.holds(rule, self.public_key, || Some(signed));
        self.signed().is_some_and(holds).then_some(()).ok_or(Fault::BadSignature)
    }

    /// Adds it to `batch`, if it was read from a log.
    #[doc(hidden)]
    pub fn queue<'a>(&'a self, batch: &mut Batch<'a>) {
        if let Some((input, signature)) = self.signed() {
            batch.push(self.public_key, input, &signature, &self.remembered);
        }
    }

    /// Checks that `agent`'s key signed the event with which it was read, or [checked](Self::check).
    pub fn verify(&self, agent: &AgentId, keys: &Keyring) -> Result<(), Fault> {
        self.check_by(keys.rule())?;
        keys.key(agent, self.public_key.id(), self.time).map(drop)
    }
}

/// An application's event that names an agent, as a log has it.
#[derive(Debug)]
pub struct LoggedEvent {
    /// The name in it. Without a valid signature, that is only the word of whoever logged it.
    pub agent: String,
    /// What happened.
    pub action: String,
    /// The signature, not yet checked.
    pub signed: Option<Result<EventSignature, Malformed>>,
}

impl LoggedEvent {
    /// Whether it is its agent's word, by these keys.
    pub fn is_valid(&self, keys: &Keyring) -> bool {
        match (&self.signed, AgentId::exact(&self.agent)) {
            (Some(Ok(signed)), Ok(agent)) => signed.verify(&agent, keys).is_ok(),
            _ => false,
        }
    }

    /// `None` for any other record.
    pub fn read(record: &Record<'_>) -> Option<Self> {
        let is_about_agent = record.identity.is_some() || record.signed.is_some();
        if !is_about_agent || reserved_prefix(&record.action).is_some() {
            return None;
        }
        let (agent, action) =
            (record.identity.clone().unwrap_or_default(), record.action.to_string());
        let signed = record.signed.map(|json| {
            let signed: EventSignature = serde_json::from_str(json.get())?;
            if record.scope.is_some() {
                let cause = "it names a recipient, which an event's signature does not cover";
                return Err(<serde_json::Error as serde::de::Error>::custom(cause).into());
            }
            let (session, seq) =
                (record.session_id.as_deref(), record.session_seq.filter(|_| signed.numbered));
            let body = EventBody {
                agent: &agent,
                action: &action,
                outcome: record.outcome,
                session,
                seq,
                detail: record.detail,
            };
            signed.attach(&body);
            Ok(signed)
        });
        Some(Self { agent, action, signed })
    }
}

#[cfg(test)]
mod tests {
    use handseal_identity::SigningKey;

    use super::*;

    #[test]
    fn a_verdict_is_remembered_only_for_the_event_that_it_was_reached_on() {
        let detail = RawValue::NULL;
        let body = EventBody {
            agent: "ops",
            action: "deploy",
            outcome: Outcome::Ok,
            session: None,
            seq: None,
            detail,
        };
        let signed = body
            .sign(&SigningKey::from_seed(&[1; 32]), Nonce::random().unwrap(), Timestamp(0))
            .unwrap();
        assert_eq!(signed.check_by(Rule::Admission), Err(Fault::BadSignature));
        assert_eq!(signed.check(&body), Ok(()));
        assert_eq!(signed.check(&EventBody { action: "delete", ..body }), Err(Fault::BadSignature));
    }
}
