//! How a handoff begins: the request, its terms and what it inherits from a parent.

use std::{str::FromStr, time::Duration};

use handseal_core::{AgentId, Timestamp, parse_duration};
use handseal_identity::Nonce;

use crate::{Body, Error, Handoff, HandoffId, Next, Payload, Step, Terms, ToolName};

/// A request that is yet to be signed.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Opening {
    /// Who is asked.
    pub to: AgentId,
    /// What is asked.
    pub task: Payload,
    /// With an id of your own, a retry finds the first request. Without, one is drawn.
    pub id: Option<HandoffId>,
    /// The handoff that this one is a part of.
    pub parent: Option<HandoffId>,
    /// When the result is due. A child inherits its parent's.
    pub deadline: Option<Deadline>,
    /// How many more times the task may be handed on. A child inherits one fewer.
    pub hops: Option<u32>,
    /// The tool that is called. An access rule with `tools` can then admit the request.
    pub tool: Option<ToolName>,
}

/// When a result is due.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Deadline {
    /// This long after the request.
    In(Duration),
    /// At this time.
    At(Timestamp),
}

impl Opening {
    /// A request with no terms.
    pub fn new(to: AgentId, task: impl Into<Payload>) -> Self {
        Self {
            to,
            task: task.into(),
            id: None,
            parent: None,
            deadline: None,
            hops: None,
            tool: None,
        }
    }

    /// Works out the request. `existing` and `parent` are the handoffs that `id` and `parent`
    /// name, if they are known here.
    pub fn prepare(
        &self,
        author: &AgentId,
        existing: Option<&Handoff>,
        parent: Option<&Handoff>,
        now: Timestamp,
    ) -> Result<Next, Error> {
        if let Some(first) = existing.map(Handoff::request) {
            let Body { author: first_author, counterparty, step, time, .. } = first.body();
            // The parent may have been recorded only since the first attempt.
            let same_step =
                [parent, None].into_iter().any(|parent| self.step(parent, *time) == *step);
            if (first_author, counterparty) == (author, &self.to) && same_step {
                return Ok(Next::Repeat(first.clone()));
            }
        }
        if let Some(Deadline::At(deadline)) = self.deadline
            && deadline < now
        {
            return Err(Error::Malformed(format!(
                "the deadline {deadline} is in the past: it is now {now}, and a date alone means the start of that day"
            )));
        }
        let step = self.step(parent, now);
        if step
            .terms()
            .and_then(|terms| terms.deadline)
            .is_some_and(|deadline| deadline > Timestamp::LATEST)
        {
            return Err(Error::Malformed(format!("the deadline is after {}", Timestamp::LATEST)));
        }
        let id = self.id.clone().map_or_else(HandoffId::random, Ok)?;
        let body = Body {
            id,
            author: author.clone(),
            counterparty: self.to.clone(),
            step,
            nonce: Nonce::random()?,
            time: now,
        };
        Handoff::admits(&body, existing, parent)?;
        Ok(Next::New(body))
    }

    fn step(&self, parent: Option<&Handoff>, time: Timestamp) -> Step {
        let parent = parent.map(|parent| &parent.progress);
        let deadline = self.deadline.map(|deadline| match deadline {
            Deadline::In(span) => time.after(span),
            Deadline::At(time) => time,
        });
        let terms = Terms {
            parent: self.parent.clone(),
            deadline: deadline.or_else(|| parent?.deadline),
            hops: self.hops.or_else(|| Some(parent?.hops?.saturating_sub(1))),
            tool: self.tool.clone(),
        };
        Step::Request { task: self.task.0, terms }
    }
}

/// Takes a span such as `10m` or `1h 30m`, or a time with an offset. This crate knows no time zone.
impl FromStr for Deadline {
    type Err = Error;

    fn from_str(typed: &str) -> Result<Self, Error> {
        let has_offset = typed.trim().parse::<jiff::Timestamp>().is_ok();
        let time = || typed.parse().ok().filter(|_| has_offset).map(Self::At);
        parse_duration(typed).map(Self::In).or_else(time).ok_or_else(|| Error::Malformed("a deadline is a span such as 90s, 10m or 2d, or a time such as 2026-09-21T16:00:00Z".into()))
    }
}
