use handseal_core::{AgentId, Timestamp};
use handseal_identity::Nonce;

use crate::{
    Body, Error, HandoffId, Kind, Payload, Record, Remark, State, Status, Step, Violation,
    rules::{Progress, admit},
};

/// One handoff's records, each of which the rules admitted.
#[derive(Clone, Debug)]
pub struct Handoff {
    records: Vec<Record>,
    pub(crate) progress: Progress,
}

/// What an agent wants to say in a handoff that is under way.
#[derive(Clone, Debug)]
pub enum Reply {
    /// Take on the task, as it was received.
    Ack(Payload),
    /// Turn it down.
    Decline(Option<Remark>),
    /// Give the output.
    Result(Payload, Status),
    /// Confirm the output, as it was received.
    Accept(Payload),
    /// Withdraw the request.
    Cancel(Option<Remark>),
}

impl Reply {
    /// The step that it makes.
    pub fn kind(&self) -> Kind {
        match self {
            Self::Ack(_) => Kind::Ack,
            Self::Decline(_) => Kind::Decline,
            Self::Result(..) => Kind::Result,
            Self::Accept(_) => Kind::Accept,
            Self::Cancel(_) => Kind::Cancel,
        }
    }
}

/// What a step comes to.
#[derive(Debug)]
pub enum Next {
    /// It is new, and admissible: sign it.
    New(Body),
    /// It was taken before with the same content, in this record.
    Repeat(Record),
}

impl Handoff {
    /// A handoff of one request, whose parent is not looked at.
    pub fn open(request: Record) -> Result<Self, Violation> {
        let progress = Progress::open(&request).ok_or(Violation::NoRequest)?;
        Ok(Self { records: vec![request], progress })
    }

    /// Decides whether a record may be added to its handoff, which may not exist yet. `parent` is
    /// the handoff that a request names, if that is known here. Signatures are not looked at.
    pub fn admits(
        body: &Body,
        so_far: Option<&Self>,
        parent: Option<&Self>,
    ) -> Result<(), Violation> {
        admit(
            body,
            so_far.map(|handoff| &handoff.progress),
            parent.map(|handoff| &handoff.progress),
        )
    }

    /// Adds the next record.
    pub fn push(&mut self, record: Record) -> Result<(), Violation> {
        Self::admits(record.body(), Some(self), None)?;
        self.progress.advance(&record);
        self.records.push(record);
        Ok(())
    }

    /// Works out the record in which `author` would make this reply.
    pub fn prepare(&self, author: &AgentId, reply: Reply, now: Timestamp) -> Result<Next, Error> {
        let (kind, earlier) = (reply.kind(), self.record(reply.kind()));
        let answers = earlier
            .and_then(|record| record.body().step.answers())
            .unwrap_or(self.progress.answered_by(kind));
        let step = match reply {
            Reply::Ack(Payload(task)) => Step::Ack { answers, task },
            Reply::Decline(reason) => Step::Decline { answers, reason },
            Reply::Result(Payload(output), status) => Step::Result { answers, output, status },
            Reply::Accept(Payload(output)) => Step::Accept { answers, output },
            Reply::Cancel(reason) => Step::Cancel { answers, reason },
        };
        if let Some(first) =
            earlier.filter(|first| first.body().author == *author && first.body().step == step)
        {
            return Ok(Next::Repeat(first.clone()));
        }
        let counterparty = self.progress.parties(kind).1.clone();
        let body = Body {
            id: self.id().clone(),
            author: author.clone(),
            counterparty,
            step,
            nonce: Nonce::random()?,
            time: now,
        };
        Self::admits(&body, Some(self), None)?;
        Ok(Next::New(body))
    }

    /// Its id.
    pub fn id(&self) -> &HandoffId {
        self.request().id()
    }

    /// Where it stands.
    pub fn state(&self) -> State {
        self.progress.state
    }

    /// Its first record.
    pub fn request(&self) -> &Record {
        &self.records[0]
    }

    /// Its record of this kind.
    pub fn record(&self, kind: Kind) -> Option<&Record> {
        self.records.iter().find(|record| record.body().step.kind() == kind)
    }

    /// Its records, in order.
    pub fn records(&self) -> &[Record] {
        &self.records
    }
}
