//! A record is a JSON object with these members, in this order; those that do not apply are left
//! out.
//!
//! ```text
//! version type interaction_id author counterparty_id answers payload_hash result_hash
//! text_hashes status reason parent deadline hops tool nonce time public_key signature
//! ```
//!
//! The signature covers `handseal-handoff-v1`, a line feed, and the object without `signature` as
//! compact JSON. The record's hash is SHA-256 of the same bytes. A token is `hs1.` and the whole
//! object in unpadded base64url.
//!
//! Between organisations the version is 2, the first line is `handseal-partner-handoff-v1`, and each
//! name is [written in full](Body::in_full). Only that version has `text_hashes`.
//!
//! A request with a `tool` has version 3 in place of 1, and 4 in place of 2.

use std::{fmt, time::Duration};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use handseal_core::{AgentId, Digest, OrgName, Timestamp, json::Object, text};
use handseal_identity::{
    Batch, Keyring, Nonce, PublicKey, Remembered, Rule, SignError, Signature, Signer, SigningKey,
    sha256,
};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{
    Body, Error, HandoffId, Kind, Payload, Remark, RevokedStep, Status, Step, Terms, ToolName,
    id::TOKEN_PREFIX,
};

const MAX_TOKEN_BYTES: usize = 1 << 20;
const VERSION: u32 = 1;
const PARTNER_VERSION: u32 = 2;
const TOOL_VERSION: u32 = 3;
const PARTNER_TOOL_VERSION: u32 = 4;
const MAX_TEXTS: usize = 16;
/// How long a request may be on its way after its key has retired. Its own date is no bound,
/// since whoever finds the old key can choose that.
const RETIRED_KEY_GRACE: Duration = Duration::from_secs(24 * 60 * 60);

/// A well-formed record with a signature, which [`verify`](Self::verify) checks.
#[derive(Clone, Debug)]
pub struct Record {
    body: Body,
    /// Between organisations, the one that `body` is written for, and the body as it was signed.
    seen_from: Option<Box<(OrgName, Body)>>,
    texts: Vec<Digest>,
    public_key: PublicKey,
    signature: Signature,
    hash: Digest,
    remembered: Remembered,
}

#[derive(PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Wire {
    version: u32,
    r#type: Kind,
    interaction_id: HandoffId,
    author: AgentId,
    counterparty_id: AgentId,
    #[serde(skip_serializing_if = "Option::is_none")]
    answers: Option<Digest>,
    #[serde(skip_serializing_if = "Option::is_none")]
    payload_hash: Option<Digest>,
    #[serde(skip_serializing_if = "Option::is_none")]
    result_hash: Option<Digest>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    text_hashes: Vec<Digest>,
    #[serde(skip_serializing_if = "Option::is_none")]
    status: Option<Status>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<Remark>,
    #[serde(skip_serializing_if = "Option::is_none")]
    parent: Option<HandoffId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    deadline: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    hops: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tool: Option<ToolName>,
    nonce: Nonce,
    time: Timestamp,
    public_key: PublicKey,
    #[serde(skip_serializing_if = "Option::is_none")]
    signature: Option<Signature>,
}

impl Body {
    /// Signs as the author.
    pub fn sign(self, key: &SigningKey) -> Record {
        self.try_sign(key).expect("a key in memory always signs")
    }

    /// The same with any signer. [`Record::verify`] checks what that gave.
    pub fn try_sign(self, key: &dyn Signer) -> Result<Record, SignError> {
        self.try_sign_with_texts(&[], key)
    }

    /// The same, and between organisations it also signs that the first 16 of these plain `texts` are
    /// in its task or its output. A third party can then find one without the rest.
    pub fn try_sign_with_texts(
        self,
        texts: &[Payload],
        key: &dyn Signer,
    ) -> Result<Record, SignError> {
        // What a key in this process signs needs no check.
        let (key, remembered) = match key.in_memory() {
            Some(key) => (key as &dyn Signer, Remembered::valid()),
            None => (key, Remembered::default()),
        };
        let public_key = key.public();
        let texts = Vec::from_iter(texts.iter().take(self.room_for_texts()).map(|text| text.0));
        let input = Wire::new(&self, &texts, public_key, None).signing_input();
        let (signature, hash) = (key.sign(&input)?, sha256(&input));
        Ok(Record { body: self, seen_from: None, texts, public_key, signature, hash, remembered })
    }

    fn room_for_texts(&self) -> usize {
        if self.is_between_orgs() && self.step.content().is_some() { MAX_TEXTS } else { 0 }
    }
}

impl Record {
    /// Reads a token. White space around it does not count.
    pub fn from_token(token: &str) -> Result<Self, Error> {
        let damaged = |cause: &dyn fmt::Display| {
            Error::Malformed(text::clip(
                &format!("the token was altered or cut short: {cause}"),
                240,
            ))
        };
        let token = text::trim(token);
        if token.len() > MAX_TOKEN_BYTES {
            return Err(Error::Malformed("the token is over the limit of 1 MiB".into()));
        }
        // E-mail and terminals wrap a line this long.
        let token = token.replace(|c: char| c.is_ascii_whitespace(), "");
        let encoded = token
            .strip_prefix(TOKEN_PREFIX)
            .ok_or_else(|| damaged(&"it does not start with hs1."))?;
        let json = URL_SAFE_NO_PAD.decode(encoded).map_err(|error| damaged(&error))?;
        let record: Self = serde_json::from_slice(&json).map_err(|error| damaged(&error))?;
        // One record has one token, so that no change to a token goes unnoticed.
        if record.token() == token {
            Ok(record)
        } else {
            Err(damaged(&"it is not spelt as it was signed"))
        }
    }

    /// Whether `text` is meant as a token rather than an id.
    pub fn is_token(text: &str) -> bool {
        text::trim(text).starts_with(TOKEN_PREFIX)
    }

    /// The record as one line of URL-safe text. It holds hashes, and no payload.
    pub fn token(&self) -> String {
        let json = serde_json::to_vec(self).expect("a record has string keys only");
        TOKEN_PREFIX.to_owned() + &URL_SAFE_NO_PAD.encode(json)
    }

    /// The handoff that it belongs to.
    pub fn id(&self) -> &HandoffId {
        &self.body.id
    }

    /// For a request, the handoff that it is a part of.
    pub fn parent(&self) -> Option<&HandoffId> {
        self.body.step.terms()?.parent.as_ref()
    }

    /// What it says.
    pub fn body(&self) -> &Body {
        &self.body
    }

    /// What it says, as that was signed: between organisations, with each name in full.
    pub fn signed_body(&self) -> &Body {
        self.seen_from.as_ref().map_or(&self.body, |seen| &seen.1)
    }

    /// The same record, whose [`body`](Self::body) names `org`'s agents and handoffs as `org` does,
    /// if it is one of the two. What is signed, and its token, stay as they are.
    pub fn seen_from(self, org: Option<&OrgName>) -> Self {
        let signed @ Body { author, counterparty, .. } = self.signed_body();
        let is_party =
            |org: &&OrgName| [author.org(), counterparty.org()].contains(&Some(org.as_str()));
        let Some(org) = org.filter(is_party) else { return self };
        let (body, seen_from) =
            (signed.clone().seen_from(org), Some((org.clone(), signed.clone()).into()));
        Self { body, seen_from, ..self }
    }

    /// The hashes of plain texts that its author says are in the task or the output.
    pub fn texts(&self) -> &[Digest] {
        &self.texts
    }

    /// The key that it names. That proves nothing until the registry says whose key it is.
    pub fn public_key(&self) -> PublicKey {
        self.public_key
    }

    /// What a later record gives as `answers`.
    pub fn hash(&self) -> Digest {
        self.hash
    }

    /// Checks that the author's registered key signed the record.
    pub fn verify(&self, keys: &Keyring) -> Result<(), Error> {
        self.check_by(keys.rule())?;
        if self.body.is_between_orgs() {
            keys.check_org(self.seen_from.as_ref().map(|seen| &seen.0))?;
            // No token has such a record, but a program can make one.
            if !self.signed_body().is_in_full() {
                return Err(Error::Malformed(
                    "between organisations, each name and id is signed in full".into(),
                ));
            }
        }
        keys.key(&self.body.author, self.public_key.id(), self.body.time)?;
        Ok(())
    }

    /// This step, if its key is revoked.
    pub fn revoked(&self, keys: &Keyring) -> Option<RevokedStep> {
        keys.is_revoked_for(&self.body.author, self.public_key).then(|| RevokedStep {
            interaction_id: self.id().clone(),
            agent: self.body.author.clone(),
            key_id: self.public_key.id(),
        })
    }

    /// Fails if this is a request that comes too long after its key retired. A retirement more
    /// than `window` ahead of `now` was dated by a wrong clock, and counts as long past.
    ///
    /// Only a writer asks this: a record that was logged keeps its verdict.
    pub fn check_retirement(
        &self,
        keys: &Keyring,
        now: Timestamp,
        window: Duration,
    ) -> Result<(), Error> {
        let Body { author, step, .. } = &self.body;
        match keys.retired_at(author, self.public_key.id()) {
            Some(at)
                if step.kind() == Kind::Request
                    && (now >= at.after(RETIRED_KEY_GRACE) || at > now.after(window)) =>
            {
                Err(Error::KeyRetired { author: author.clone(), at, now })
            }
            _ => Ok(()),
        }
    }

    /// The costly half of [`verify`](Self::verify), which is remembered. Alone it shows only that
    /// somebody signed.
    pub fn check_signature(&self) -> Result<(), Error> {
        self.check_by(Rule::Admission)
    }

    /// Adds its signature to `batch`.
    #[doc(hidden)]
    pub fn queue<'a>(&'a self, batch: &mut Batch<'a>) {
        batch.push(self.public_key, &self.signing_input(), &self.signature, &self.remembered);
    }

    fn signing_input(&self) -> Vec<u8> {
        Wire::new(self.signed_body(), &self.texts, self.public_key, None).signing_input()
    }

    fn check_by(&self, rule: Rule) -> Result<(), Error> {
        let signed = || Some((self.signing_input(), self.signature));
        let holds = self.remembered.holds(rule, self.public_key, signed);
        holds.then_some(()).ok_or(Error::BadSignature)
    }
}

impl Wire {
    fn new(
        body: &Body,
        texts: &[Digest],
        public_key: PublicKey,
        signature: Option<Signature>,
    ) -> Self {
        let (step, kind) = (&body.step, body.step.kind());
        let Terms { parent, deadline, hops, tool } = step.terms().cloned().unwrap_or_default();
        let is_task = matches!(kind, Kind::Request | Kind::Ack);
        Self {
            version: match (body.is_between_orgs(), &tool) {
                (false, None) => VERSION,
                (true, None) => PARTNER_VERSION,
                (false, Some(_)) => TOOL_VERSION,
                (true, Some(_)) => PARTNER_TOOL_VERSION,
            },
            r#type: kind,
            interaction_id: body.id.clone(),
            author: body.author.clone(),
            counterparty_id: body.counterparty.clone(),
            answers: step.answers(),
            payload_hash: step.content().filter(|_| is_task),
            result_hash: step.content().filter(|_| !is_task),
            text_hashes: texts.into(),
            status: step.status(),
            reason: step.reason().cloned(),
            parent,
            deadline,
            hops,
            tool,
            nonce: body.nonce.clone(),
            time: body.time,
            public_key,
            signature,
        }
    }

    fn body(&self) -> Option<Body> {
        let (answers, task, output, reason) =
            (self.answers, self.payload_hash, self.result_hash, self.reason.clone());
        let step = match self.r#type {
            Kind::Request => Step::Request {
                task: task?,
                terms: Terms {
                    parent: self.parent.clone(),
                    deadline: self.deadline,
                    hops: self.hops,
                    tool: self.tool.clone(),
                },
            },
            Kind::Ack => Step::Ack { answers: answers?, task: task? },
            Kind::Decline => Step::Decline { answers: answers?, reason },
            Kind::Result => {
                Step::Result { answers: answers?, output: output?, status: self.status? }
            }
            Kind::Accept => Step::Accept { answers: answers?, output: output? },
            Kind::Cancel => Step::Cancel { answers: answers?, reason },
        };
        let (author, counterparty) = (self.author.clone(), self.counterparty_id.clone());
        Some(Body {
            id: self.interaction_id.clone(),
            author,
            counterparty,
            step,
            nonce: self.nonce.clone(),
            time: self.time,
        })
    }

    fn signing_input(&self) -> Vec<u8> {
        let mut input = Vec::with_capacity(512);
        input.extend_from_slice(match self.version {
            VERSION | TOOL_VERSION => b"handseal-handoff-v1\n",
            _ => b"handseal-partner-handoff-v1\n",
        });
        serde_json::to_writer(&mut input, self).expect("a record has string keys only");
        input
    }
}

impl Serialize for Record {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Wire::new(self.signed_body(), &self.texts, self.public_key, Some(self.signature))
            .serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Record {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        use serde::de::Error;
        let Object(mut wire) = Object::<Wire>::deserialize(deserializer)?;
        if !(VERSION..=PARTNER_TOOL_VERSION).contains(&wire.version) {
            return Err(Error::custom(format_args!(
                "it has version {}, and this handseal reads versions 1 to 4",
                wire.version
            )));
        }
        let signature = wire.signature.take().ok_or_else(|| Error::missing_field("signature"))?;
        let body = wire.body().filter(|body| {
            Wire::new(body, &wire.text_hashes, wire.public_key, None) == wire
                && wire.text_hashes.len() <= body.room_for_texts()
                && (!body.is_between_orgs() || body.is_in_full())
        });
        let body = body.ok_or_else(|| {
            Error::custom(format_args!("its members are not those of a handoff {}", wire.r#type))
        })?;
        let hash = sha256(&wire.signing_input());
        Ok(Self {
            body,
            seen_from: None,
            texts: wire.text_hashes,
            public_key: wire.public_key,
            signature,
            hash,
            remembered: Remembered::default(),
        })
    }
}
