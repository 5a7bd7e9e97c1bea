//! What the index holds: the terms under which records are posted, and the tree's upper nodes.

use std::{
    collections::{BTreeSet, HashSet},
    fmt,
    ops::Range,
};

use handseal_audit::{
    Outcome, Record,
    records::{action, event::EventSignature, partner::Part},
    tree::Subtree,
};
use handseal_core::{AgentId, Timestamp};
use handseal_handoff::{Kind, Logged};
use handseal_identity::Nonce;
use serde::Deserialize;

/// A term that many records share is posted once in each block of this many.
pub(crate) const BLOCK_RECORDS: u64 = 256;

/// Subtrees from this height up are kept. Lower ones are worked out from one block of the log.
pub(super) const BLOCK_LEVEL: u32 = BLOCK_RECORDS.ilog2();

/// A time is posted by its second and by its period of this many, so a long span has few terms.
const PERIOD_SECONDS: u64 = 1024;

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

    /// The number of its block, for a term that is posted once in each.
    pub(super) fn block(&self) -> u64 {
        self.value().try_into().map_or(0, u64::from_be_bytes)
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
    Registry,
    Org,
    Partner(&'a str),
    // Not posted: the handoffs with this id at any partner.
    PartnersHandoff(&'a str),
    // Of the records with one of these, only the first in each block is posted, with the block's
    // number as the value.
    Block(u64),
    Action(&'a str),
    // `None` stands for any. Names that often occur, but seldom together, then cost no reading.
    Kind {
        from: Option<&'a AgentId>,
        to: Option<&'a AgentId>,
        action: Option<&'a str>,
        outcome: Outcome,
    },
    // From the first to the last.
    Seconds(u64, u64),
    Periods(u64, u64),
    // Posted at its last line, with its hash as the value.
    Subtree(Subtree),
}

impl Term<'_> {
    /// The terms of which each record between these times has one.
    pub(crate) fn between(first: Timestamp, last: Timestamp) -> Vec<Self> {
        let (first, last) = (first.0 / 1000, last.0 / 1000);
        let (early, late) = (first / PERIOD_SECONDS + 1, last / PERIOD_SECONDS);
        if early >= late {
            return vec![Self::Seconds(first.min(last), last)];
        }
        vec![
            Self::Seconds(first, early * PERIOD_SECONDS - 1),
            Self::Periods(early, late - 1),
            Self::Seconds(late * PERIOD_SECONDS, last),
        ]
    }

    /// The postings that match. Those of its last term end at the cursor `newest`.
    pub(super) fn range(self, newest: u64) -> Range<Posting> {
        let last = match self {
            Self::Seconds(_, last) => Self::Seconds(last, last).to_string(),
            Self::Periods(_, last) => Self::Periods(last, last).to_string(),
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
            Self::Registry => write!(f, "r"),
            Self::Org => write!(f, "o"),
            Self::Partner(org) => write!(f, "g{org}"),
            // Every organisation's name sorts between `-` and `~`.
            Self::PartnersHandoff(id) => write!(f, "h{id}@-"),
            Self::Block(number) => write!(f, "b{number:017}"),
            Self::Action(action) => write!(f, "x{}", action.to_ascii_lowercase()),
            Self::Kind { from, to, action, outcome } => {
                let [from, to] = [from, to].map(|agent| agent.map_or("", AgentId::as_str));
                write!(f, "a{from} {to} {outcome}")?;
                action.map_or(Ok(()), |action| write!(f, " {}", action.to_ascii_lowercase()))
            }
            Self::Seconds(first, _) => write!(f, "t{first:017}"),
            Self::Periods(first, _) => write!(f, "u{first:017}"),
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
        (record.action == action::REGISTRY).then_some(Term::Registry),
        names_org(record).then_some(Term::Org),
    ];
    terms.map(|term| term.map(|term| term.to_string())).into_iter().flatten()
}

fn names_org(record: &Record<'_>) -> bool {
    #[derive(Deserialize)]
    struct Stated<'a> {
        r#type: &'a str,
    }
    record.action == action::STATEMENT
        && record.detail().is_ok_and(|it: Stated<'_>| it.r#type == "org")
}

/// The nonce of an agent's event, apart from all others: no nonce has a space.
pub(crate) fn event_nonce(agent: &str, nonce: &Nonce) -> String {
    format!("{agent} {nonce}")
}

/// A record's postings, less the shared terms that its block has `posted` already.
pub(super) fn postings(
    record: &Record<'_>,
    cursor: u64,
    posted: &mut HashSet<String>,
) -> Vec<Posting> {
    let (block, second) = (record.seq / BLOCK_RECORDS, record.time.0 / 1000);
    if !posted.contains(&Term::Block(block).to_string()) {
        posted.clear();
    }
    let mut postings = Vec::from_iter(own(record).map(|term| Posting::new(&term, cursor, &[])));
    let mut share = |term: Term<'_>| {
        let term = term.to_string();
        let is_new = !posted.contains(&term);
        if is_new {
            postings.push(Posting::new(&term, cursor, &block.to_be_bytes()));
            posted.insert(term);
        }
        is_new
    };
    share(Term::Block(block));
    if share(Term::Seconds(second, second)) {
        share(Term::Periods(second / PERIOD_SECONDS, second / PERIOD_SECONDS));
    }
    let (from, to) = (record.sender(), record.recipient());
    let (from, to, action) = (from.as_ref(), to.as_ref(), &*record.action);
    let kind = |from, to, action| Term::Kind { from, to, action, outcome: record.outcome };
    // A term that the block has came with all that are wider.
    if share(kind(from, to, Some(action))) {
        share(Term::Action(action));
        for (from, to) in [(from, to), (from, None), (None, to), (None, None)] {
            share(kind(from, to, Some(action)));
            share(kind(from, to, None));
        }
    }
    postings
}
