//! Which record may follow which. Writer and verifier both decide by [`admit`].

use handseal_core::{AgentId, Digest, Timestamp};

use crate::{Body, Kind, Record, State, Status, Step, Terms, Violation};

impl State {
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

/// All that the rules need to know of a handoff. It is small, as a verifier holds one for each.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Progress {
    pub(crate) requester: AgentId,
    pub(crate) worker: AgentId,
    pub(crate) deadline: Option<Timestamp>,
    pub(crate) hops: Option<u32>,
    is_call: bool,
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
            is_call: terms.tool.is_some(),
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
        // A call with no hops hands nothing on, as it can have no child, not even another call.
        let is_last_call = terms.tool.is_some() && terms.hops == Some(0) && !self.is_call;
        match (self.hops, self.deadline) {
            _ if *author != self.worker || !self.has(Kind::Ack) => {
                Err(Violation::ParentNotTaken(self.worker.clone()))
            }
            (Some(hops), _) if !is_last_call && terms.hops.is_none_or(|child| child >= hops) => {
                Err(Violation::Hops(hops))
            }
            (_, Some(deadline)) if terms.deadline.is_none_or(|child| child > deadline) => {
                Err(Violation::Deadline(deadline))
            }
            _ => Ok(()),
        }
    }
}
