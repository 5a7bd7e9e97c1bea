//! A handoff under way, and how its next record is worked out.

use handseal_core::{AgentId, Timestamp};
use handseal_identity::{Keyring, Nonce};

use crate::{
    Body, Error, HandoffId, Kind, Payload, Record, Remark, RevokedStep, State, Status, Step,
    ToolName, Violation,
    rules::{Progress, admit},
};

/// One handoff's records, each of which the rules admitted.
#[derive(Clone, Debug)]
pub struct Handoff {
    records: Vec<Record>,
    pub(crate) progress: Progress,
    key_revoked: Option<RevokedStep>,
}

/// What an agent wants to say in a handoff that is under way.
#[derive(Clone, Debug)]
pub enum Reply {
    /// Take on the task, as it was received.
    Ack(Payload),
    /// Take on a call of this tool, with the arguments as they were received. Unlike other replies
    /// it cannot be repeated, since a tool runs once for each.
    AckCall(ToolName, Payload),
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
            Self::Ack(_) | Self::AckCall(..) => Kind::Ack,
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
        Ok(Self { records: vec![request], progress, key_revoked: None })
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

    /// Notes its first step under a key that `keys` has revoked or, if it has none, `inherited`,
    /// which is such a step of an ancestor.
    pub fn apply_revocations(&mut self, keys: &Keyring, inherited: Option<RevokedStep>) {
        self.key_revoked =
            self.records.iter().find_map(|record| record.revoked(keys)).or(inherited);
    }

    /// The step under a revoked key that it rests on, if any. It can then only be declined or
    /// cancelled.
    pub fn key_revoked(&self) -> Option<&RevokedStep> {
        self.key_revoked.as_ref()
    }

    /// Fails if a revoked key bars such a step, whether it is new or a repeat. Ask a parent about
    /// its child's request.
    pub fn check_keys(&self, kind: Kind) -> Result<(), Error> {
        match &self.key_revoked {
            Some(step) if !kind.is_withdrawal() => Err(step.clone().into()),
            _ => Ok(()),
        }
    }

    /// Fails unless a result could follow.
    pub fn check_open(&self) -> Result<(), Error> {
        let (kind, state) = (Kind::Result, self.state());
        self.check_keys(kind)?;
        (state == State::Acknowledged)
            .then_some(())
            .ok_or(Violation::OutOfOrder { kind, state }.into())
    }

    /// Works out the record in which `author` would make this reply.
    pub fn prepare(&self, author: &AgentId, reply: Reply, now: Timestamp) -> Result<Next, Error> {
        let (kind, earlier) = (reply.kind(), self.record(reply.kind()));
        let answers = earlier
            .and_then(|record| record.body().step.answers())
            .unwrap_or(self.progress.answered_by(kind));
        let tool = self.request().body().step.tool();
        let step = match reply {
            // Or a rule for one tool would admit any task.
            Reply::Ack(_) if tool.is_some() => {
                return Err(Error::Tool(tool.map(ToolName::to_string)));
            }
            Reply::AckCall(called, _) if tool != Some(&called) => {
                return Err(Error::Tool(tool.map(ToolName::to_string)));
            }
            Reply::AckCall(..) if earlier.is_some() => return Err(Error::Replay),
            Reply::Ack(Payload(task)) | Reply::AckCall(_, Payload(task)) => {
                Step::Ack { answers, task }
            }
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

    /// Fails unless such a step is `agent`'s to take.
    pub fn check_author(&self, agent: &AgentId, kind: Kind) -> Result<(), Violation> {
        let (author, counterparty) = self.progress.parties(kind);
        if agent == author {
            return Ok(());
        }
        Err(Violation::Parties { kind, author: author.clone(), counterparty: counterparty.clone() })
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

    /// Whether this is one of its records.
    pub fn has(&self, record: &Record) -> bool {
        self.records.iter().any(|it| it.hash() == record.hash())
    }

    /// Its records, in order.
    pub fn records(&self) -> &[Record] {
        &self.records
    }
}

#[cfg(test)]
mod tests {
    use handseal_identity::SigningKey;

    use super::{
        Kind::{Accept, Ack, Cancel, Decline, Result},
        *,
    };
    use crate::Terms;

    /// Takes the step as its proper author. Returns whether it was admitted as a new record.
    fn take(handoff: &mut Handoff, kind: Kind) -> bool {
        let reply = match kind {
            Ack => Reply::Ack("task".into()),
            Decline => Reply::Decline(None),
            Result => Reply::Result("output".into(), Status::Done),
            Accept => Reply::Accept("output".into()),
            _ => Reply::Cancel(None),
        };
        let author = handoff.progress.parties(kind).0;
        let Ok(Next::New(body)) = handoff.prepare(author, reply, Timestamp(0)) else {
            return false;
        };
        handoff.push(body.sign(&SigningKey::from_seed(&[1; 32]))).is_ok()
    }

    #[test]
    fn each_state_admits_only_its_own_next_steps() {
        let request = Body {
            id: "id".parse().unwrap(),
            author: "a".parse().unwrap(),
            counterparty: "b".parse().unwrap(),
            step: Step::Request { task: Payload::from("task").0, terms: Terms::default() },
            nonce: Nonce::random().unwrap(),
            time: Timestamp(0),
        };
        let opened = Handoff::open(request.sign(&SigningKey::from_seed(&[1; 32]))).unwrap();
        for (taken, allowed) in [
            (&[][..], &[Ack, Decline, Cancel][..]),
            (&[Ack], &[Result, Cancel]),
            (&[Ack, Result], &[Accept]),
            (&[Ack, Result, Accept], &[]),
            (&[Ack, Cancel], &[]),
            (&[Decline], &[]),
            (&[Cancel], &[]),
        ] {
            let mut handoff = opened.clone();
            assert!(taken.iter().all(|kind| take(&mut handoff, *kind)));
            let admitted = Kind::ALL[1..].iter().filter(|kind| take(&mut handoff.clone(), **kind));
            assert_eq!(admitted.copied().collect::<Vec<_>>(), allowed, "after {taken:?}");
        }
    }
}
