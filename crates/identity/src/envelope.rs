//! The envelope. Its signature covers `kolo-agent-msg-v1`, a line feed, and this array as compact
//! JSON:
//!
//! ```text
//! [1,"ed25519",senderAgentId,senderSessionKey or null,recipientSessionKey,nonce,timestamp,payloadSha256,keyId]
//! ```
//!
//! Between organisations the version is 2, the first line is `handseal-partner-msg-v1`, and each name
//! is [written in full](Claims::in_full).

use std::{fmt, sync::OnceLock, time::Duration};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use garde::Validate;
use handseal_core::{AgentId, Digest, OrgName, SessionKey, Timestamp, json, text};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_json::value::RawValue;

use crate::{
    Batch, Fault, Keyring, NoRandomness, Owners, PublicKey, Remembered, Rule, SignError, Signer,
    crypto::sha256_json, random,
};

const VERSION: u64 = 1;
const PARTNER_VERSION: u64 = 2;
const ALG: &str = "ed25519";
const MAX_TIMESTAMP: u64 = (1 << 53) - 1;

/// `payloadSha256`: the hash of `{"message":M,"extraSystemPrompt":C}`, with `null` for no context.
pub fn payload_hash(message: &str, context: Option<&str>) -> Digest {
    #[derive(Serialize)]
    #[serde(rename_all = "camelCase")]
    struct Payload<'a> {
        message: &'a str,
        extra_system_prompt: Option<&'a str>,
    }
    sha256_json(&Payload { message, extra_system_prompt: context })
}

/// What an envelope says. Until it is [`Verified`], anybody may have said it.
#[derive(Clone, Debug, PartialEq, Eq, Validate)]
#[garde(allow_unvalidated)]
pub struct Claims {
    /// The sending agent.
    pub sender: AgentId,
    /// The sending session.
    #[garde(length(utf16, min = 1, max = 512))]
    pub sender_session: Option<String>,
    /// The session that the message is for, or `sibling:<to>`.
    #[garde(length(utf16, min = 1, max = 512))]
    pub recipient: String,
    /// Makes the message unique.
    pub nonce: Nonce,
    /// When it was signed.
    #[garde(custom(fits_a_double))]
    pub timestamp: Timestamp,
    /// See [`payload_hash`].
    pub payload: Digest,
}

impl Claims {
    /// These claims, as `org` writes them, with each name as other organisations know it.
    pub fn in_full(&self, org: &OrgName) -> Self {
        self.renamed(|agent| agent.in_full(org))
    }

    fn renamed(&self, rename: impl Fn(&AgentId) -> AgentId) -> Self {
        let session = |key: &String| match named(key) {
            Some((before, agent, after)) => format!("{before}{}{after}", rename(&agent)),
            None => key.clone(),
        };
        Self {
            sender: rename(&self.sender),
            sender_session: self.sender_session.as_ref().map(session),
            recipient: session(&self.recipient),
            ..self.clone()
        }
    }

    fn version(&self) -> u64 {
        if self.sender.org().is_some() { PARTNER_VERSION } else { VERSION }
    }

    /// Whether the sender speaks in its own session, to an agent of another organisation.
    fn cross_organisations(&self) -> bool {
        let agent = |key: &str| named(key).map(|(_, agent, _)| agent);
        agent(&self.recipient).is_some_and(|to| to.org().is_some() && to.org() != self.sender.org())
            && self.sender_session.iter().all(|key| {
                SessionKey::named_agent(key).as_ref() == Some(&self.sender) && agent(key).is_some()
            })
    }
}

/// The agent in `agent:<id>:<rest>` or `sibling:<id>`, if it is spelt exactly, and the text around it.
fn named(key: &str) -> Option<(&'static str, AgentId, &str)> {
    if let Some(id) = key.strip_prefix("sibling:") {
        return Some(("sibling:", AgentId::exact_in_any_org(id).ok()?, ""));
    }
    let agent = SessionKey::named_agent(key)?;
    let after = key.strip_prefix("agent:")?.strip_prefix(agent.as_str())?;
    after.starts_with(':').then_some(("agent:", agent, after))
}

fn fits_a_double(timestamp: &Timestamp, (): &()) -> garde::Result {
    (timestamp.0 <= MAX_TIMESTAMP).then_some(()).ok_or_else(|| garde::Error::new("over 2^53-1"))
}

/// 22 to 128 characters of base64url that a sender uses once.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Nonce(pub(crate) String);

impl Nonce {
    /// 18 random bytes.
    pub fn random() -> Result<Self, NoRandomness> {
        Ok(Self(URL_SAFE_NO_PAD.encode(random::<18>()?)))
    }

    /// The nonce as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for Nonce {
    type Error = &'static str;

    fn try_from(nonce: String) -> Result<Self, Self::Error> {
        let base64url = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-');
        let valid = (22..=128).contains(&nonce.len()) && nonce.bytes().all(base64url);
        valid.then_some(Self(nonce)).ok_or("a nonce is 22 to 128 characters of base64url")
    }
}

impl fmt::Display for Nonce {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// A well-formed envelope, not yet verified.
#[derive(Clone, Debug, Validate)]
#[garde(allow_unvalidated)]
pub struct Envelope {
    #[garde(dive)]
    claims: Claims,
    /// Between organisations, the one that `claims` is written for, and the claims as they were signed.
    seen_from: Option<Box<(OrgName, Claims)>>,
    key_id: Digest,
    #[garde(length(utf16, min = 1, max = 512))]
    signature: String,
    /// The first key that the signature was tried under, and whether it held.
    tried: OnceLock<(PublicKey, Remembered)>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Wire<Text, Agent, Once> {
    #[serde(deserialize_with = "json::integer")]
    version: u64,
    alg: Text,
    sender_agent_id: Agent,
    #[serde(default = "Option::default", skip_serializing_if = "Option::is_none")]
    #[serde(deserialize_with = "json::present")]
    sender_session_key: Option<Text>,
    recipient_session_key: Text,
    nonce: Once,
    #[serde(deserialize_with = "json::integer")]
    timestamp: u64,
    payload_sha256: Digest,
    key_id: Digest,
    signature: Text,
}

impl Envelope {
    /// Signs `claims`.
    pub fn sign(claims: Claims, key: &dyn Signer) -> Result<Self, Unsigned> {
        let key_id = key.public().id();
        let signature = key.sign(&signing_input(&claims, key_id))?.to_string();
        Ok(Self::new(claims, key_id, signature)?)
    }

    /// Reads an envelope. Every failure is a [`Fault::Schema`].
    pub fn from_json(json: &str) -> Result<Self, Fault> {
        let json::Object(wire): json::Object<Wire<String, AgentId, Nonce>> =
            serde_json::from_str(json).map_err(|_| explain(json))?;

        let claims = Claims {
            sender: wire.sender_agent_id,
            sender_session: wire.sender_session_key,
            recipient: wire.recipient_session_key,
            nonce: wire.nonce,
            timestamp: Timestamp(wire.timestamp),
            payload: wire.payload_sha256,
        };
        if wire.version != claims.version() || wire.alg != ALG {
            return Err(Fault::Schema(format!(
                "alg must be {ALG:?}, and version {VERSION} or, for a sender with an `@`, {PARTNER_VERSION}"
            )));
        }
        Self::new(claims, wire.key_id, wire.signature)
    }

    fn new(claims: Claims, key_id: Digest, signature: String) -> Result<Self, Fault> {
        if claims.sender.org().is_some() && !claims.cross_organisations() {
            let rule = "between organisations, the recipient is agent:NAME@ORG:SESSION in another than the sender's, and the sending session is the sender's";
            return Err(Fault::Schema(rule.into()));
        }
        let envelope = Self { claims, seen_from: None, key_id, signature, tried: OnceLock::new() };
        match envelope.validate() {
            Ok(()) => Ok(envelope),
            Err(report) => Err(Fault::Schema(
                (report.to_string().trim().replace('\n', "; "))
                    .replace("claims.sender_session", "senderSessionKey")
                    .replace("claims.recipient", "recipientSessionKey"),
            )),
        }
    }

    /// The well-formed sender that some JSON claims, even if it is no envelope otherwise.
    pub fn claimed_sender(json: &str) -> Option<AgentId> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Claim {
            sender_agent_id: AgentId,
        }
        serde_json::from_str(json)
            .ok()
            .map(|json::Object(claim): json::Object<Claim>| claim.sender_agent_id)
    }

    /// What the envelope claims.
    pub fn claims(&self) -> &Claims {
        &self.claims
    }

    /// Whether it is signed from one organisation to another.
    pub fn is_between_orgs(&self) -> bool {
        self.signed().sender.org().is_some()
    }

    /// Has [`claims`](Self::claims) name `org`'s agents as `org` does, if it is one of the two. What
    /// is signed, and written as JSON, stays as it is.
    pub fn see_from(&mut self, org: &OrgName) {
        if self.is_between_orgs() && self.seen_from.as_ref().is_none_or(|last| last.0 != *org) {
            let signed = self.signed().clone();
            self.claims = signed.renamed(|agent| agent.seen_from(org));
            self.seen_from = (self.claims != signed).then(|| (org.clone(), signed).into());
        }
    }

    /// The same for whichever organisation `sender`, the name by which a log knows its sender, implies.
    pub fn see_as_logged(&mut self, sender: Option<&str>) {
        let signed = self.signed();
        let Some(from) = signed.sender.org() else { return };
        let to = named(&signed.recipient).map(|(_, agent, _)| agent);
        let is_partners = sender.is_some_and(|name| name.contains('@'));
        let own = if is_partners { to.as_ref().and_then(AgentId::org) } else { Some(from) };
        if let Some(org) = own.and_then(|own| OrgName::exact(own).ok()) {
            self.see_from(&org);
        }
    }

    fn signed(&self) -> &Claims {
        self.seen_from.as_ref().map_or(&self.claims, |seen| &seen.1)
    }

    /// The id of the key that it claims to be signed with.
    pub fn key_id(&self) -> Digest {
        self.key_id
    }

    pub(crate) fn signature(&self) -> &str {
        &self.signature
    }

    /// The bytes under the signature.
    pub fn signing_input(&self) -> Vec<u8> {
        signing_input(self.signed(), self.key_id)
    }

    /// Checks that the sender's registered key signed the envelope, for a session of its own.
    ///
    /// The arithmetic is remembered. So call this in parallel ahead of time, and again, cheaply,
    /// under the lock that settles which keys are in force.
    pub fn verify(&self, keys: &Keyring) -> Result<Verified<'_>, Fault> {
        let Claims { sender, sender_session, .. } = &self.claims;
        if self.is_between_orgs() {
            keys.check_org(self.seen_from.as_ref().map(|seen| &seen.0))?;
        }
        let key = keys.key(sender, self.key_id, self.claims.timestamp)?;
        let verified = self.verify_under(keys.rule(), key)?;
        match sender_session.as_deref().and_then(SessionKey::named_agent) {
            // An old log may hold a session with an `@`, which no request can have.
            Some(owner) if owner != *sender && owner.org().is_none() => {
                Err(Fault::SenderSession { signer: sender.clone(), owner })
            }
            _ => Ok(verified),
        }
    }

    /// Checks that one of `owners` signed the envelope, as the operator does.
    pub fn verify_as_owners(&self, owners: &Owners) -> Result<Verified<'_>, Fault> {
        let is_its = |key: &PublicKey| key.id() == self.key_id && !self.is_between_orgs();
        let key = owners.keys().into_iter().find(is_its);
        let (agent, key_id) = (self.claims.sender.clone(), self.key_id);
        self.verify_under(Rule::Admission, key.ok_or(Fault::UnknownKey { agent, key_id })?)
    }

    /// Adds its signature to `batch`, if `keys` have the key that it names.
    #[doc(hidden)]
    pub fn queue<'a>(&'a self, keys: &Keyring, batch: &mut Batch<'a>) {
        if let Ok(key) = keys.key(&self.claims.sender, self.key_id, self.claims.timestamp)
            && let Ok(signature) = self.signature.parse()
            && let Some(remembered) = self.remembered(key)
        {
            batch.push(key, &self.signing_input(), &signature, remembered);
        }
    }

    fn remembered(&self, key: PublicKey) -> Option<&Remembered> {
        let (first, remembered) = self.tried.get_or_init(|| (key, Remembered::default()));
        (*first == key).then_some(remembered)
    }

    fn verify_under(&self, rule: Rule, key: PublicKey) -> Result<Verified<'_>, Fault> {
        let signed = || Some((self.signing_input(), self.signature.parse().ok()?));
        let is_valid =
            self.remembered(key).unwrap_or(&Remembered::default()).holds(rule, key, signed);
        is_valid.then_some(Verified(self)).ok_or(Fault::BadSignature)
    }
}

/// Why claims were not signed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unsigned {
    /// A receiver could not read them.
    #[error(transparent)]
    Claims(#[from] Fault),
    /// The signer failed.
    #[error(transparent)]
    Signer(#[from] SignError),
}

/// Reads a malformed envelope again, more slowly, to name the field at fault.
fn explain(json: &str) -> Fault {
    let reader = &mut serde_json::Deserializer::from_str(json);
    let read: Result<json::Object<Wire<String, AgentId, Nonce>>, _> =
        serde_path_to_error::deserialize(reader);
    let cause = read.map_or_else(|error| error.to_string(), |_| "text follows it".into());
    Fault::Schema(text::clip(&cause, 200))
}

impl Serialize for Envelope {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let claims = self.signed();
        let wire = Wire {
            version: claims.version(),
            alg: ALG,
            sender_agent_id: &claims.sender,
            sender_session_key: claims.sender_session.as_deref(),
            recipient_session_key: &claims.recipient,
            nonce: &claims.nonce,
            timestamp: claims.timestamp.0,
            payload_sha256: claims.payload,
            key_id: self.key_id,
            signature: &self.signature,
        };
        wire.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Envelope {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::from_json(Box::<RawValue>::deserialize(deserializer)?.get())
            .map_err(de::Error::custom)
    }
}

fn signing_input(claims: &Claims, key_id: Digest) -> Vec<u8> {
    let Claims { sender, sender_session, recipient, nonce, timestamp, payload } = claims;
    let fields = (
        claims.version(),
        ALG,
        sender,
        sender_session,
        recipient,
        nonce,
        timestamp.0,
        payload,
        key_id,
    );
    let mut input = Vec::with_capacity(384);
    input.extend_from_slice(match claims.version() {
        VERSION => b"kolo-agent-msg-v1\n",
        _ => b"handseal-partner-msg-v1\n",
    });
    serde_json::to_writer(&mut input, &fields).expect("an array of strings and numbers is JSON");
    input
}

/// An envelope that its sender's registered key signed. Only [`Envelope::verify`] makes one.
#[derive(Clone, Copy, Debug)]
pub struct Verified<'a>(&'a Envelope);

impl<'a> Verified<'a> {
    /// What the sender said.
    pub fn claims(&self) -> &'a Claims {
        &self.0.claims
    }

    /// The envelope itself.
    pub fn envelope(&self) -> &'a Envelope {
        self.0
    }

    /// Fails if the key's retirement is dated more than `window` after `now`. It has happened, so
    /// the date is wrong, and would otherwise keep the key in use until then.
    pub fn check_retirement(
        &self,
        keys: &Keyring,
        now: Timestamp,
        window: Duration,
    ) -> Result<(), Fault> {
        let (agent, key_id) = (&self.claims().sender, self.0.key_id);
        match keys.retired_at(agent, key_id) {
            Some(at) if at > now.after(window) => {
                Err(Fault::RetiredAhead { agent: agent.clone(), key_id, at })
            }
            _ => Ok(()),
        }
    }

    /// Checks that the envelope is for this content, for one of these names of the recipient, and
    /// dated within `window` of `now`. The nonce is then still to be checked.
    pub fn check_delivery(
        &self,
        payload: Digest,
        recipient: &[&str],
        now: Timestamp,
        window: Duration,
    ) -> Result<(), Fault> {
        let claims = self.claims();
        if claims.payload != payload {
            Err(Fault::Payload)
        } else if !recipient.contains(&claims.recipient.as_str()) {
            let actual = text::clip(recipient.last().unwrap_or(&""), 100);
            Err(Fault::Recipient { signed: text::clip(&claims.recipient, 100), actual })
        } else if claims.timestamp.distance(now) > window {
            Err(Fault::Stale { timestamp: claims.timestamp, now, window })
        } else {
            Ok(())
        }
    }
}
