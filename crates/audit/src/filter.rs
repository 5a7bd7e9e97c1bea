//! Picks records out of a log.

use std::collections::HashSet;

use handseal_core::{AgentId, Digest, SessionKey, Timestamp};
use serde::Deserialize;

use crate::{
    LogLine, Outcome, Record, StoreError,
    records::{
        action::{self, reserved_prefix},
        message::{SIBLING_PREFIX, Step, run_hash},
        rejections::Rejections,
    },
};

/// Which records to show. The default shows all, damaged lines included.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Filter {
    /// The sender or author, or the recipient.
    pub agent: Option<AgentId>,
    /// The sender or author.
    pub from: Option<AgentId>,
    /// The recipient.
    pub to: Option<AgentId>,
    /// The action, in any letter case.
    pub action: Option<String>,
    /// The outcome.
    pub outcome: Option<Outcome>,
    /// One of its [reason codes](Record::codes).
    pub reason: Option<String>,
    /// The earliest time.
    pub since: Option<Timestamp>,
    /// The time that it must be before.
    pub until: Option<Timestamp>,
    /// The `runId` that a gateway gave a message or a task. Its replies, its sub-agent's result and
    /// its losses match too.
    pub run: Option<String>,
}

/// Applies a filter to lines. To follow a [run](Filter::run), it has to see them all, in order.
#[derive(Clone, Debug, Default)]
pub struct Matcher {
    filter: Filter,
    /// Those of the run's messages so far.
    nonces: HashSet<String>,
    /// The sessions of the sub-agents that it spawned.
    children: HashSet<String>,
}

impl Matcher {
    /// A matcher that has seen nothing.
    pub fn new(filter: Filter) -> Self {
        Self { filter, ..Self::default() }
    }

    /// What it looks for.
    pub fn filter(&self) -> &Filter {
        &self.filter
    }

    /// Whether this line, given without its line feed, is to be shown.
    pub fn admits(&mut self, line: &[u8]) -> bool {
        self.filter == Filter::default()
            || Record::parse(line).is_ok_and(|it| self.follows(&it) && self.filter.matches(&it))
    }

    fn follows(&mut self, record: &Record<'_>) -> bool {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Links {
            ticket: Option<Digest>,
            rejected_ticket: Option<Digest>,
            step: Option<Step>,
            nonce: Option<String>,
            question: Option<String>,
            envelope: Option<Sender>,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Sender {
            sender_session_key: Option<String>,
        }
        let Some(run) = &self.filter.run else { return true };
        // An application's event can hold anything.
        let links = reserved_prefix(&record.action).and_then(|_| record.detail::<Links>().ok());
        let Some(links) = links else { return false };
        let opens = links.ticket.or(links.rejected_ticket).is_some_and(|ticket| {
            let is_from = |sender| ticket.0[..16] == run_hash(sender, run).0[..16];
            is_from(record.identity.as_deref()) || is_from(None)
        });
        let session = links.envelope.and_then(|it| it.sender_session_key);
        let is_result = links.step == Some(Step::Announce)
            && session.is_some_and(|session| self.children.contains(&session));
        let mut named = links.question.iter().chain(&links.nonce);
        let belongs = opens || is_result || named.any(|nonce| self.nonces.contains(nonce));
        // What a rejected message names is only its claim.
        if belongs && record.outcome != Outcome::Denied {
            self.nonces.extend(links.nonce);
            self.children.extend(record.scope.clone().filter(|_| links.step == Some(Step::Spawn)));
        }
        belongs
    }
}

impl Filter {
    fn matches(&self, record: &Record<'_>) -> bool {
        let is_from = |agent: &AgentId| record.sender().as_ref() == Some(agent);
        let is_to = |agent: &AgentId| record.recipient().as_ref() == Some(agent);
        self.outcome.is_none_or(|outcome| outcome == record.outcome)
            && self.since.is_none_or(|since| record.time >= since)
            && self.until.is_none_or(|until| record.time < until)
            && self.action.as_ref().is_none_or(|action| action.eq_ignore_ascii_case(&record.action))
            && self.agent.as_ref().is_none_or(|agent| is_from(agent) || is_to(agent))
            && self.from.as_ref().is_none_or(is_from)
            && self.to.as_ref().is_none_or(is_to)
            && self.reason.as_ref().is_none_or(|code| record.codes().contains(code))
    }
}

impl Record<'_> {
    /// The agent that `identity` names.
    pub fn sender(&self) -> Option<AgentId> {
        named_agent(self.identity.as_deref()?)
    }

    /// The agent that `scope` names.
    pub fn recipient(&self) -> Option<AgentId> {
        named_agent(self.scope.as_deref()?)
    }

    /// The codes of the reasons for which something was flagged or refused, such as `replay`.
    /// They are read from the text, since older records have no member `codes`.
    pub fn codes(&self) -> Vec<String> {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Said {
            reasons: Vec<String>,
            message: String,
            issue: Option<String>,
        }
        let said = || self.detail::<Said>().unwrap_or_default();
        match &*self.action {
            action::AGENT_MESSAGE | action::SIBLING_MESSAGE => {
                let code = |reason: String| reason.split(':').next().map(str::to_owned);
                said().reasons.into_iter().filter_map(code).collect()
            }
            // As in `refused at the sender: not-allowed, too-large, for the tool search`.
            action::GATEWAY_REFUSAL => {
                let message = said().message;
                let list = message.split_once(": ").map_or("", |(_, list)| list).split(", ");
                let codes = list.take_while(|code| !code.is_empty() && !code.contains(' '));
                codes.map(str::to_owned).collect()
            }
            action::HANDOFF_ALERT => Vec::from_iter(said().issue),
            action::REJECTIONS => {
                Rejections::read(self).unwrap_or_default().counts.into_keys().collect()
            }
            _ => Vec::new(),
        }
    }
}

fn named_agent(name: &str) -> Option<AgentId> {
    SessionKey::named_agent(name).or_else(|| {
        AgentId::exact_in_any_org(name.strip_prefix(SIBLING_PREFIX).unwrap_or(name)).ok()
    })
}

/// The first of these lines that is the record with this number.
pub fn find_record(
    mut lines: impl Iterator<Item = Result<LogLine, StoreError>>,
    seq: u64,
) -> Result<Option<LogLine>, StoreError> {
    let is_it = |line: &LogLine| Record::parse(&line.bytes).is_ok_and(|record| record.seq == seq);
    lines.find(|line| line.as_ref().map_or(true, is_it)).transpose()
}
