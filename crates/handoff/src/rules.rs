//! Which record may follow which. Writer and verifier both decide by [`admit`].

use std::fmt;

use handseal_core::{AgentId, Digest, Timestamp};
use serde::Serialize;

use crate::{Body, Kind, Record, Status, Step, Terms};

/// Where a handoff stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum State {
    /// It waits for an ack.
    Requested,
    /// It waits for a result.
    Acknowledged,
    /// It was turned down.
    Declined,
    /// It was withdrawn.
    Cancelled,
    /// It has a result.
    Done,
    /// It has a result that reports a failure.
    Failed,
    /// The requester has confirmed the result that it received.
    Accepted,
}

impl State {
    /// Whether something more is owed.
    pub fn is_open(self) -> bool {
        matches!(self, Self::Requested | Self::Acknowledged)
    }

    pub(crate) fn is_overdue(self, deadline: Option<Timestamp>, now: Timestamp) -> bool {
        self.is_open() && deadline.is_some_and(|deadline| now >= deadline)
    }

    /// Where a handoff stands once the rules have admitted this step.
    pub fn after(step: &Step) -> Self {
        match step {
            Step::Request { .. } => Self::Requested,
            Step::Ack { .. } => Self::Acknowledged,
            Step::Decline { .. } => Self::Declined,
            Step::Result { status: Status::Done, .. } => Self::Done,
            Step::Result { status: Status::Failed, .. } => Self::Failed,
            Step::Accept { .. } => Self::Accepted,
            Step::Cancel { .. } => Self::Cancelled,
        }
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// All that the rules need to know of a handoff. It is small, as a verifier holds one for each.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Progress {
    pub(crate) requester: AgentId,
    pub(crate) worker: AgentId,
    pub(crate) deadline: Option<Timestamp>,
    pub(crate) hops: Option<u32>,
    pub(crate) state: State,
    taken: [bool; Kind::ALL.len()],
    request: Digest,
    latest: Digest,
    /// The task, and later the output.
    content: Option<Digest>,
}

/// Decides whether `body` may follow in its handoff. `parent` is the one that a request names, if
/// that is known here.
pub(crate) fn admit(
    body: &Body,
    so_far: Option<&Progress>,
    parent: Option<&Progress>,
) -> Result<(), Violation> {
    match (so_far, body.step.terms()) {
        (Some(progress), _) => progress.admit(body),
        (None, None) => Err(Violation::NoRequest),
        (None, Some(terms)) if terms.parent.as_ref() == Some(&body.id) => Err(Violation::OwnParent),
        (None, Some(terms)) => {
            parent.map_or(Ok(()), |parent| parent.admit_child(&body.author, terms))
        }
    }
}

impl Progress {
    /// `None` if the record is no request.
    pub(crate) fn open(request: &Record) -> Option<Self> {
        let Body { author, counterparty, step, .. } = request.body();
        let terms = step.terms()?;
        Some(Self {
            requester: author.clone(),
            worker: counterparty.clone(),
            deadline: terms.deadline,
            hops: terms.hops,
            state: State::Requested,
            taken: Kind::ALL.map(|kind| kind == Kind::Request),
            request: request.hash(),
            latest: request.hash(),
            content: step.content(),
        })
    }

    /// Moves past a record that was admitted.
    pub(crate) fn advance(&mut self, record: &Record) {
        let step = &record.body().step;
        self.state = State::after(step);
        self.taken[step.kind() as usize] = true;
        (self.latest, self.content) = (record.hash(), step.content());
    }

    /// The author and the counterparty of such a step.
    pub(crate) fn parties(&self, kind: Kind) -> (&AgentId, &AgentId) {
        if kind.is_requesters() {
            (&self.requester, &self.worker)
        } else {
            (&self.worker, &self.requester)
        }
    }

    /// The hash that such a step has to answer, if it is the next.
    pub(crate) fn answered_by(&self, kind: Kind) -> Digest {
        // A cancel may cross an ack on the wire, so it cannot be asked to name one.
        if kind == Kind::Cancel { self.request } else { self.latest }
    }

    pub(crate) fn has(&self, kind: Kind) -> bool {
        self.taken[kind as usize]
    }

    fn admit(&self, body: &Body) -> Result<(), Violation> {
        let (kind, state) = (body.step.kind(), self.state);
        let (author, counterparty) = self.parties(kind);
        let in_turn = match kind {
            Kind::Request => return Err(Violation::Conflict(kind)),
            Kind::Ack | Kind::Decline => state == State::Requested,
            Kind::Result => state == State::Acknowledged,
            Kind::Accept => matches!(state, State::Done | State::Failed),
            Kind::Cancel => state.is_open(),
        };
        let confirms = matches!(kind, Kind::Ack | Kind::Accept);
        match (self.content, body.step.content()) {
            _ if (&body.author, &body.counterparty) != (author, counterparty) => {
                Err(Violation::Parties {
                    kind,
                    author: author.clone(),
                    counterparty: counterparty.clone(),
                })
            }
            _ if self.has(kind) => Err(Violation::Conflict(kind)),
            _ if !in_turn => Err(Violation::OutOfOrder { kind, state }),
            (Some(signed), Some(received)) if confirms && signed != received => {
                Err(Violation::Payload { kind, signed, received })
            }
            _ if body.step.answers() != Some(self.answered_by(kind)) => Err(Violation::Link(kind)),
            _ => Ok(()),
        }
    }

    fn admit_child(&self, author: &AgentId, terms: &Terms) -> Result<(), Violation> {
        match (self.hops, self.deadline) {
            _ if *author != self.worker || !self.has(Kind::Ack) => {
                Err(Violation::ParentNotTaken(self.worker.clone()))
            }
            (Some(hops), _) if terms.hops.is_none_or(|child| child >= hops) => {
                Err(Violation::Hops(hops))
            }
            (_, Some(deadline)) if terms.deadline.is_none_or(|child| child > deadline) => {
                Err(Violation::Deadline(deadline))
            }
            _ => Ok(()),
        }
    }
}

/// Why a record does not fit its handoff.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each message says what its variant and fields mean")]
pub enum Violation {
    #[error(
        "there is no request with this id before it; if the request came from another home, record its token first"
    )]
    NoRequest,
    #[error(
        "wrong agent: the {kind} is for \"{author}\" to sign, with \"{counterparty}\" as counterparty"
    )]
    Parties { kind: Kind, author: AgentId, counterparty: AgentId },
    #[error("conflict: the handoff already has a different {0}")]
    Conflict(Kind),
    #[error("out of order: no {kind} can follow while the handoff is {state}")]
    OutOfOrder { kind: Kind, state: State },
    #[error(
        "payload mismatch: the {kind} is for content with SHA-256 {received}, but {signed} was signed"
    )]
    Payload { kind: Kind, signed: Digest, received: Digest },
    #[error("the {0} answers another record than the one before it")]
    Link(Kind),
    #[error("its nonce was used by an earlier record")]
    Nonce,
    #[error("a handoff cannot be its own parent")]
    OwnParent,
    #[error("only \"{0}\" may hand on the parent's task, once its ack is recorded")]
    ParentNotTaken(AgentId),
    #[error("the parent has {0} hops left, and a child must have fewer")]
    Hops(u32),
    #[error("the parent's deadline is {0}, and a child's cannot be later")]
    Deadline(Timestamp),
}

impl Violation {
    /// The name under which a verifier reports it.
    pub fn issue(&self) -> &'static str {
        match self {
            Self::NoRequest => "orphaned_response",
            Self::Parties { .. } => "counterparty_mismatch",
            Self::Conflict(_) => "conflicting_records",
            Self::OutOfOrder { .. } => "out_of_order",
            Self::Payload { .. } => "payload_mismatch",
            Self::Link(_) => "broken_link",
            Self::Nonce => "duplicate_nonce",
            Self::OwnParent | Self::ParentNotTaken(_) | Self::Hops(_) | Self::Deadline(_) => {
                "parent_violation"
            }
        }
    }

    /// Whether the two agents disagree about content, which belongs in the log even though
    /// nothing is signed.
    pub fn is_alarming(&self) -> bool {
        matches!(self, Self::Payload { .. } | Self::Conflict(_))
    }
}
