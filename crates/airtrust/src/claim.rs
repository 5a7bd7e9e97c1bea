//! One handoff record, and whether its signature holds.
//!
//! Ed25519 signs `interaction_id|counterparty_id|payload_hash|nonce|type|timestamp`. The author is
//! not among these, so only the keys folder ties a signature to an agent.

use ring::{
    digest::{SHA256, digest},
    signature::{ED25519, UnparsedPublicKey},
};

use crate::{
    json::{Document, Node},
    keys::{self, Fingerprint, PublicKey},
};

const SIGNED: [&str; 6] =
    ["interaction_id", "counterparty_id", "payload_hash", "nonce", "type", "timestamp"];

/// What a handoff record says.
pub struct Claim {
    pub(crate) interaction_id: Option<String>,
    pub(crate) kind: Kind,
    pub(crate) terms: Terms,
    pub(crate) nonce: Option<Value>,
    /// The author that the record names, and the key that signed it.
    pub(crate) signer: Result<(Fingerprint, PublicKey), Flaw>,
}

/// In the order of the protocol.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    Request,
    Ack,
    Result,
}

/// Who tells whom about what.
#[derive(PartialEq, Eq)]
pub(crate) struct Terms {
    pub(crate) author: Value,
    pub(crate) counterparty: Value,
    pub(crate) payload: Value,
}

/// The SHA-256 of a member, which is all that comparing needs, whatever its length.
type Value = [u8; 32];

pub(crate) enum Flaw {
    Unsigned,
    Lacks(&'static str),
    BadSignature,
    WrongFingerprint,
}

impl Claim {
    /// `None` for a record that is no part of a handoff.
    pub fn of(record: &Document<'_>) -> Option<Self> {
        let kind = match record.member("type").string()? {
            b"handoff_request" => Kind::Request,
            b"handoff_ack" => Kind::Ack,
            b"handoff_result" => Kind::Result,
            _ => return None,
        };
        let author = record.member_of(record.member("identity"), "fingerprint");
        let value = |node: &Node<'_>| sha256(node.string().unwrap_or_default());
        let id = record.member("interaction_id");
        Some(Self {
            interaction_id: (!is_blank(id)).then(|| record.label(id)),
            kind,
            terms: Terms {
                author: value(author),
                counterparty: value(record.member("counterparty_id")),
                payload: value(record.member("payload_hash")),
            },
            nonce: filled(record.member("nonce")).map(sha256),
            signer: signer(record, author),
        })
    }
}

impl Kind {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Request => "request",
            Self::Ack => "ack",
            Self::Result => "result",
        }
    }
}

fn signer(record: &Document<'_>, author: &Node<'_>) -> Result<(Fingerprint, PublicKey), Flaw> {
    let (signature, key) = (record.member("signature"), record.member("public_key"));
    if is_blank(signature) || is_blank(key) {
        return Err(Flaw::Unsigned);
    }
    let signed = SIGNED.iter().map(|&name| filled(record.member(name)).ok_or(Flaw::Lacks(name)));
    let signed = signed.collect::<Result<Vec<_>, _>>()?.join(&b'|');
    let author = filled(author).ok_or(Flaw::Lacks("identity.fingerprint"))?;
    let key = verified(key, signature, &signed).ok_or(Flaw::BadSignature)?;
    let computed = fingerprint(record)
        .filter(|ours| base16ct::lower::encode_string(ours).as_bytes() == author);
    Ok((computed.ok_or(Flaw::WrongFingerprint)?, key))
}

fn verified(key: &Node<'_>, signature: &Node<'_>, signed: &[u8]) -> Option<PublicKey> {
    let key = keys::decode(key.string()?)?;
    let signature: [u8; 64] = keys::decode(signature.string()?)?;
    // Text with a lone surrogate has no UTF-8 that could have been signed.
    let signed = str::from_utf8(signed).ok()?;
    UnparsedPublicKey::new(&ED25519, key).verify(signed.as_bytes(), &signature).ok()?;
    Some(key)
}

fn fingerprint(record: &Document<'_>) -> Option<Fingerprint> {
    let part = |name| match record.member_of(record.member("identity"), name) {
        // air-trust lets an agent of an organisation go without an owner, and hashes Python's word.
        Node::Null if name == "owner" => Some("None"),
        node => str::from_utf8(node.string()?).ok(),
    };
    let text = [part("agent_name")?, part("owner")?, part("agent_version")?].join(":");
    sha256(text.as_bytes()).first_chunk().copied()
}

fn is_blank(node: &Node<'_>) -> bool {
    matches!(node, Node::Null) || node.string() == Some(b"")
}

fn filled<'a>(node: &'a Node<'_>) -> Option<&'a [u8]> {
    node.string().filter(|text| !text.is_empty())
}

fn sha256(bytes: &[u8]) -> Value {
    digest(&SHA256, bytes).as_ref().try_into().expect("SHA-256 is 32 bytes")
}
