//! What a nonce can say. It is signed, so it ties a message to its place in a conversation without
//! a change to the envelope's format.
//!
//! ```text
//! "hs1" kind "-" link [label] [random]      link and label are 16 bytes, random is 12
//! ```

use std::fmt;

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use handseal_core::{AgentId, Digest, SessionKey};
use serde::Serialize;

use crate::{Envelope, Keyring, NoRandomness, Nonce, crypto::sha256_json, random};

const LINK_CHARS: usize = 22;
const RANDOM_CHARS: usize = 16;

/// The start of a hash of what a message belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Link([u8; 16]);

/// What a message is, and what it belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Binding {
    /// It opens an exchange, or is peer chat. Each retry has the same link.
    Message(Link),
    /// It opens an exchange that ends with the first reply.
    Question(Link),
    /// The same, and it is the task of the handoff that the link names.
    Handoff(Link),
    /// It is a task for a sub-agent, with the link of its label.
    Task(Link, Link),
    /// It replies to the linked message.
    Reply(Link),
    /// It is one of any number of replies to the linked message, outside a gateway.
    Response(Link),
    /// It tells how the linked task ended.
    Announce(Link),
    /// It repeats the linked announces, which had to wait.
    Repeat(Link),
    /// It asks for a summary of the exchange that the linked message opened.
    AnnounceStep(Link),
    /// It is what an agent has to tell the operator about the linked message.
    Announcement(Link),
}

impl Link {
    /// For a message that its sender names by this idempotency key.
    pub fn opening(idempotency_key: &str, from: Option<&str>, to: &str, payload: Digest) -> Self {
        Self::of(&("handseal-opening-v1", idempotency_key, from, to, payload))
    }

    /// For what answers `question`.
    pub fn answering(question: &Envelope) -> Self {
        Self::of(&("handseal-reply-v1", question.signature()))
    }

    /// For what repeats these announces.
    pub fn repeating<'a>(announces: impl IntoIterator<Item = &'a Envelope>) -> Self {
        Self::of(&(
            "handseal-repeat-v1",
            Vec::from_iter(announces.into_iter().map(Envelope::signature)),
        ))
    }

    /// For a task's label, or for its having none.
    pub fn label(label: Option<&str>) -> Self {
        Self::of(&("handseal-label-v1", label))
    }

    /// Its 16 bytes.
    pub fn bytes(self) -> [u8; 16] {
        self.0
    }

    fn of(values: &impl Serialize) -> Self {
        let hash = sha256_json(values);
        Self(std::array::from_fn(|at| hash.0[at]))
    }

    fn at(text: &str, start: usize) -> Option<Self> {
        let bytes = URL_SAFE_NO_PAD.decode(text.get(start..start + LINK_CHARS)?).ok()?;
        bytes.try_into().ok().map(Self)
    }
}

impl fmt::Display for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&URL_SAFE_NO_PAD.encode(self.0))
    }
}

impl Binding {
    /// What `nonce` says. `None` for an ordinary random one.
    pub fn of(nonce: &Nonce) -> Option<Self> {
        let (kind, rest) = nonce.as_str().strip_prefix("hs1")?.split_at_checked(2)?;
        let link = Link::at(rest, 0)?;
        let binding = match kind {
            "m-" => Self::Message(link),
            "q-" => Self::Question(link),
            "h-" => Self::Handoff(link),
            "t-" => Self::Task(link, Link::at(rest, LINK_CHARS)?),
            "r-" => Self::Reply(link),
            "s-" => Self::Response(link),
            "a-" => Self::Announce(link),
            "g-" => Self::Repeat(link),
            "e-" => Self::AnnounceStep(link),
            "o-" => Self::Announcement(link),
            _ => return None,
        };
        let length = match binding {
            Self::Reply(_) => LINK_CHARS,
            Self::Task(..) => 2 * LINK_CHARS + RANDOM_CHARS,
            _ => LINK_CHARS + RANDOM_CHARS,
        };
        (rest.len() == length).then_some(binding)
    }

    /// Its link, if it opens an exchange.
    pub fn opening(self) -> Option<Link> {
        match self {
            Self::Message(link) | Self::Question(link) | Self::Handoff(link) => Some(link),
            _ => None,
        }
    }

    /// Whether its sender wants one reply, and no turn or announce step after that.
    pub fn is_once(self) -> bool {
        matches!(self, Self::Question(_) | Self::Handoff(_))
    }

    /// A nonce that says this. A reply has just one, so a second reply is a replay.
    pub fn nonce(self) -> Result<Nonce, NoRandomness> {
        let tail = match self {
            Self::Reply(_) => String::new(),
            Self::Task(_, label) => format!("{label}{}", URL_SAFE_NO_PAD.encode(random::<12>()?)),
            _ => URL_SAFE_NO_PAD.encode(random::<12>()?),
        };
        Ok(Nonce(self.stem() + &tail))
    }

    /// The start that all its nonces share.
    pub fn stem(self) -> String {
        let (kind, link) = match self {
            Self::Message(link) => ('m', link),
            Self::Question(link) => ('q', link),
            Self::Handoff(link) => ('h', link),
            Self::Task(link, _) => ('t', link),
            Self::Reply(link) => ('r', link),
            Self::Response(link) => ('s', link),
            Self::Announce(link) => ('a', link),
            Self::Repeat(link) => ('g', link),
            Self::AnnounceStep(link) => ('e', link),
            Self::Announcement(link) => ('o', link),
        };
        format!("hs1{kind}-{link}")
    }
}

impl Envelope {
    /// What its nonce says, if anything.
    pub fn binding(&self) -> Option<Binding> {
        Binding::of(&self.claims().nonce)
    }

    /// Whether this is a [response](Binding::Response) to `question`, which `asker` signed for this
    /// one's sender. Its own signature is not looked at.
    pub fn responds_to(&self, question: &Self, asker: &AgentId, keys: &Keyring) -> bool {
        let asked = question.claims();
        self.binding() == Some(Binding::Response(Link::answering(question)))
            && asked.sender == *asker
            && SessionKey::named_agent(&asked.recipient).as_ref() == Some(&self.claims().sender)
            && question.verify(keys).is_ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_binding_is_read_back_from_a_valid_nonce_and_from_no_other() {
        use Binding::*;
        let (link, label) = (Link::label(None), Link::label(Some("x")));
        let kinds = [Message, Reply, Announce, Repeat, AnnounceStep, Announcement];
        for binding in kinds.map(|kind| kind(link)).into_iter().chain([Task(link, label)]) {
            let read = |text: String| Binding::of(&text.try_into().unwrap());
            let nonce = binding.nonce().unwrap().to_string();
            assert_eq!((read(nonce.clone()), read(nonce + "A")), (Some(binding), None));
        }
        assert_eq!(Binding::of(&Nonce::random().unwrap()), None);
    }
}
