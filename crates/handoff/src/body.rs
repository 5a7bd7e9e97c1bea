//! The content of a record, apart from its signature.

use std::{fmt, str::FromStr};

use handseal_core::{AgentId, Digest, OrgName, Timestamp};
use handseal_identity::Nonce;
use serde::{Deserialize, Serialize};

use crate::{Error, HandoffId, Kind, ToolName};

const MAX_REMARK_CHARS: usize = 500;

/// What a record says.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Body {
    /// The handoff that it belongs to.
    pub id: HandoffId,
    /// Who says it.
    pub author: AgentId,
    /// The other agent.
    pub counterparty: AgentId,
    /// What is said.
    pub step: Step,
    /// Makes the record unique.
    pub nonce: Nonce,
    /// When, by the author's clock.
    pub time: Timestamp,
}

impl Body {
    /// Whether it is between two organisations.
    pub fn is_between_orgs(&self) -> bool {
        self.author.org().or(self.counterparty.org()).is_some()
    }

    /// The agent that asked.
    pub fn requester(&self) -> &AgentId {
        if self.step.kind().is_requesters() { &self.author } else { &self.counterparty }
    }

    /// What `org` signs for this: between organisations, the same with each name and id in full.
    pub fn in_full(mut self, org: &OrgName) -> Result<Self, Error> {
        if !self.is_between_orgs() {
            return Ok(self);
        }
        if self.requester().org().is_none() {
            self.id = self.id.in_full(org)?;
        }
        if let Some(parent) = self.parent_mut().filter(|id| id.org().is_none_or(|of| of == *org)) {
            *parent = parent.in_full(org)?;
        }
        (self.author, self.counterparty) =
            (self.author.in_full(org), self.counterparty.in_full(org));
        Ok(self)
    }

    /// The reverse of that.
    pub(crate) fn seen_from(mut self, org: &OrgName) -> Self {
        (self.author, self.counterparty) =
            (self.author.seen_from(org), self.counterparty.seen_from(org));
        self.id = self.id.seen_from(org);
        if let Some(parent) = self.parent_mut() {
            *parent = parent.seen_from(org);
        }
        self
    }

    /// Whether it names two organisations, and only ids that no other could take for its own.
    pub(crate) fn is_in_full(&self) -> bool {
        let parent = self.step.terms().and_then(|terms| terms.parent.as_ref());
        self.author.org().zip(self.counterparty.org()).is_some_and(|(one, other)| one != other)
            && self.id.org().is_some_and(|org| {
                self.requester().org() == Some(org.as_str()) && self.id.seen_from(&org) != self.id
            })
            && parent.is_none_or(|id| id.org().is_some())
    }

    /// What must not come twice in a log. Each partner has nonces of its own.
    pub fn nonce_key(&self) -> String {
        self.author
            .org()
            .map_or_else(|| self.nonce.to_string(), |org| format!("{}@{org}", self.nonce))
    }

    fn parent_mut(&mut self) -> Option<&mut HandoffId> {
        if let Step::Request { terms, .. } = &mut self.step { terms.parent.as_mut() } else { None }
    }
}

/// One step of a handoff. `answers` is the [hash](crate::Record::hash) of the record before it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the fields are described with their variants")]
#[non_exhaustive]
pub enum Step {
    /// "Please do `task`."
    Request { task: Digest, terms: Terms },
    /// "I received `task`, and take it on." Answers the request.
    Ack { answers: Digest, task: Digest },
    /// "I will not do it." Answers the request.
    Decline { answers: Digest, reason: Option<Remark> },
    /// "This `output` is my result." Answers the ack.
    Result { answers: Digest, output: Digest, status: Status },
    /// "I received this `output`." Answers the result.
    Accept { answers: Digest, output: Digest },
    /// "I withdraw the request." Answers the request.
    Cancel { answers: Digest, reason: Option<Remark> },
}

impl Step {
    /// Which step this is.
    pub fn kind(&self) -> Kind {
        match self {
            Self::Request { .. } => Kind::Request,
            Self::Ack { .. } => Kind::Ack,
            Self::Decline { .. } => Kind::Decline,
            Self::Result { .. } => Kind::Result,
            Self::Accept { .. } => Kind::Accept,
            Self::Cancel { .. } => Kind::Cancel,
        }
    }

    /// The hash of the record that it answers.
    pub fn answers(&self) -> Option<Digest> {
        match *self {
            Self::Request { .. } => None,
            Self::Ack { answers, .. }
            | Self::Decline { answers, .. }
            | Self::Result { answers, .. }
            | Self::Accept { answers, .. }
            | Self::Cancel { answers, .. } => Some(answers),
        }
    }

    /// The hash of the task or the output that it is about.
    pub fn content(&self) -> Option<Digest> {
        match *self {
            Self::Request { task, .. } | Self::Ack { task, .. } => Some(task),
            Self::Result { output, .. } | Self::Accept { output, .. } => Some(output),
            Self::Decline { .. } | Self::Cancel { .. } => None,
        }
    }

    /// The reason given for a decline or a cancel.
    pub fn reason(&self) -> Option<&Remark> {
        match self {
            Self::Decline { reason, .. } | Self::Cancel { reason, .. } => reason.as_ref(),
            _ => None,
        }
    }

    /// How a result ended.
    pub fn status(&self) -> Option<Status> {
        if let Self::Result { status, .. } = self { Some(*status) } else { None }
    }

    /// A request's terms.
    pub fn terms(&self) -> Option<&Terms> {
        if let Self::Request { terms, .. } = self { Some(terms) } else { None }
    }

    /// The tool that a request calls.
    pub fn tool(&self) -> Option<&ToolName> {
        self.terms()?.tool.as_ref()
    }
}

/// The limits that a request sets.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Terms {
    /// The handoff that this one is a part of.
    pub parent: Option<HandoffId>,
    /// When the result is due.
    pub deadline: Option<Timestamp>,
    /// How many more times the task may be handed on.
    pub hops: Option<u32>,
    /// The worker's tool that is called. The task is then the call's arguments.
    pub tool: Option<ToolName>,
}

/// How the work ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    /// The output is the result.
    Done,
    /// The output says what went wrong.
    Failed,
}

/// A reason of at most 500 characters. Unlike a payload, it stands in the log as text.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Remark(String);

impl TryFrom<String> for Remark {
    type Error = Error;

    fn try_from(text: String) -> Result<Self, Error> {
        match text.chars().count() {
            ..=MAX_REMARK_CHARS => Ok(Self(text)),
            chars => Err(Error::Malformed(format!(
                "the reason is {chars} characters, and the limit is {MAX_REMARK_CHARS}"
            ))),
        }
    }
}

impl FromStr for Remark {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        text.to_owned().try_into()
    }
}

impl fmt::Display for Remark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}
