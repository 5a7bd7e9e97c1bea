//! What the index holds: the terms under which records are posted, and the tree's upper nodes.

use std::{collections::BTreeSet, fmt, ops::Range};

use handseal_audit::{
    Outcome, Record,
    records::{event::EventSignature, keys::KeyEvent, message::SIBLING_PREFIX, partner::Part},
    tree::Subtree,
};
use handseal_core::{AgentId, SessionKey, Timestamp};
use handseal_handoff::{Kind, Logged};
use handseal_identity::Nonce;
use serde::Deserialize;

/// A term that many records share is posted once in each block of this many.
pub(crate) const BLOCK_RECORDS: u64 = 256;

/// Subtrees from this height up are kept. Lower ones are worked out from one block of the log.
pub(super) const BLOCK_LEVEL: u32 = BLOCK_RECORDS.ilog2();

/// Ends a term. UTF-8 has no such byte, so no term's postings fall among another's.
const TERM_END: u8 = 0xff;

pub(super) type Postings = BTreeSet<Posting>;

/// A term, the cursor of a line that has it, and any value, as bytes that sort in that order.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Posting(pub(super) Vec<u8>);

impl Posting {
    pub(super) fn new(term: &str, cursor: u64, value: &[u8]) -> Self {
        Self([term.as_bytes(), &[TERM_END], &cursor.to_be_bytes(), value].concat())
    }

    /// From the first posting of the term `first` to that of `last` at the cursor `newest`.
    pub(super) fn range(first: &str, last: &str, newest: u64) -> Range<Self> {
        Self::new(first, 0, &[])..Self::new(last, newest.saturating_add(1), &[])
    }

    pub(super) fn cursor(&self) -> u64 {
        self.after_term().map_or(0, |(cursor, _)| u64::from_be_bytes(*cursor))
    }

    pub(super) fn value(&self) -> &[u8] {
        self.after_term().map_or(&[], |(_, value)| value)
    }

    fn after_term(&self) -> Option<(&[u8; 8], &[u8])> {
        self.0[memchr::memchr(TERM_END, &self.0)? + 1..].split_first_chunk()
    }
}

/// Something to find records by.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Term<'a> {
    // Each record with one of these is posted.
    Handoff(&'a str),
    ChildOf(&'a str),
    Nonce(&'a str),
    Session(&'a str),
    Keys,
    Partner(&'a str),
    // Not posted: the handoffs with this id at any partner.
    PartnersHandoff(&'a str),
    // Of the records with one of these, only the first in each block is posted.
    Agent(&'a AgentId),
    Action(&'a str),
    Outcome(Outcome),
    Since(Timestamp),
    // Posted at its last line, with its hash as the value.
    Subtree(Subtree),
}

impl Term<'_> {
    /// The postings that match. Those of its last term end at the cursor `newest`.
    pub(super) fn range(self, newest: u64) -> Range<Posting> {
        let last = match self {
            Self::Since(_) => Self::Since(Timestamp(u64::MAX)).to_string(),
            Self::PartnersHandoff(id) => format!("h{id}@~"),
            _ => self.to_string(),
        };
        Posting::range(&self.to_string(), &last, newest)
    }
}

impl fmt::Display for Term<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Handoff(id) => write!(f, "h{id}"),
            Self::ChildOf(id) => write!(f, "p{id}"),
            Self::Nonce(nonce) => write!(f, "n{nonce}"),
            Self::Session(id) => write!(f, "s{id}"),
            Self::Keys => write!(f, "k"),
            Self::Partner(org) => write!(f, "g{org}"),
            // Every organisation's name sorts between `-` and `~`.
            Self::PartnersHandoff(id) => write!(f, "h{id}@-"),
            Self::Agent(agent) => write!(f, "a{agent}"),
            Self::Action(action) => write!(f, "x{}", action.to_ascii_lowercase()),
            Self::Outcome(outcome) => write!(f, "o{outcome}"),
            Self::Since(time) => write!(f, "t{:017}", time.0 / 1000),
            Self::Subtree(Subtree { level, index }) => write!(f, "m{level}.{index}"),
        }
    }
}

/// The keys under which this very record is posted.
pub(super) fn own(record: &Record<'_>) -> impl Iterator<Item = String> + use<> {
    #[derive(Deserialize)]
    struct Names {
        interaction_id: String,
        parent: Option<String>,
        nonce: String,
    }
    let mut names = Kind::of_action(&record.action).and_then(|_| record.detail::<Names>().ok());
    // Between organisations the detail has them in full, and not as this log knows them.
    let is_between_orgs =
        [&record.identity, &record.scope].into_iter().flatten().any(|it| it.contains('@'));
    if let Some(step) = is_between_orgs.then(|| Logged::read(record)?.into_record()).flatten() {
        let (interaction_id, parent) =
            (step.id().to_string(), step.parent().map(ToString::to_string));
        names = Some(Names { interaction_id, parent, nonce: step.body().nonce_key() });
    }
    let (names, partner) =
        (names.as_ref(), Part::read(record).filter(|(_, part)| !matches!(part, Part::Renewal(_))));
    let signed =
        record.signed.and_then(|json| serde_json::from_str::<EventSignature>(json.get()).ok());
    let event =
        signed.zip(record.identity.as_ref()).map(|(it, agent)| event_nonce(agent, &it.nonce));
    let terms = [
        event.as_deref().map(Term::Nonce),
        names.map(|names| Term::Handoff(&names.interaction_id)),
        names.and_then(|names| names.parent.as_deref().map(Term::ChildOf)),
        names.map(|names| Term::Nonce(&names.nonce)),
        partner.as_ref().map(|(org, _)| Term::Partner(org.as_str())),
        record.session_id.as_deref().map(Term::Session),
        KeyEvent::is_action(&record.action).then_some(Term::Keys),
    ];
    terms.map(|term| term.map(|term| term.to_string())).into_iter().flatten()
}

/// The nonce of an agent's event, apart from all others: no nonce has a space.
pub(crate) fn event_nonce(agent: &str, nonce: &Nonce) -> String {
    format!("{agent} {nonce}")
}

/// The keys under which its block is posted.
pub(super) fn shared(record: &Record<'_>) -> impl Iterator<Item = String> {
    let terms =
        [Term::Action(&record.action), Term::Outcome(record.outcome), Term::Since(record.time)];
    terms
        .map(|term| term.to_string())
        .into_iter()
        .chain(parties(record).map(|agent| Term::Agent(&agent).to_string()))
}

/// The agents that a record's `identity` and `scope` name.
pub(crate) fn parties(record: &Record<'_>) -> impl Iterator<Item = AgentId> + use<> {
    let named = |name: &str| {
        SessionKey::named_agent(name).or_else(|| {
            AgentId::exact_in_any_org(name.strip_prefix(SIBLING_PREFIX).unwrap_or(name)).ok()
        })
    };
    [&record.identity, &record.scope]
        .map(|name| name.as_deref().and_then(named))
        .into_iter()
        .flatten()
}
