//! Holds each delivery and each handoff request to the access rules that were in force there.

use std::{collections::HashMap, sync::Arc};

use handseal_audit::{
    Finding, Outcome,
    records::{
        action::GATEWAY_POLICY,
        message::{LoggedMessage, Mode, SIBLING_PREFIX},
        policy::{PolicyRecord, Rules},
    },
};
use handseal_core::{AgentId, Digest, SessionKey, Sessions, Timestamp, text};
use handseal_handoff::{Body, ToolName};
use handseal_identity::{Envelope, sha256};
use handseal_policy::{Party, Policy};

use crate::Seen;

/// Gateways that share a log and differ in their mode begin a period each second.
const MAX_PERIODS: usize = 100;

/// The rules pass.
#[derive(Default)]
pub(crate) struct RulesPass {
    in_force: Option<InForce>,
    /// By id, with the position of the record that gave each.
    policies: HashMap<Digest, (u64, Arc<Policy>)>,
    /// The policy whose pieces are coming in: its id, their number and their text.
    pieces: Option<(Digest, usize, String)>,
    /// Each period in mode off that has ended, and the number of those that made room for them.
    unchecked: (Vec<Finding>, u64),
    changes: u64,
    /// Deliveries and requests from before any rules were logged.
    unjudged: u64,
}

struct InForce {
    at: u64,
    /// Where the mode became what it is.
    mode_since: (u64, Timestamp),
    mode: Mode,
    sessions: Sessions,
    policy: Arc<Policy>,
}

/// What a message answers, by its own signed link.
#[derive(Clone, Copy)]
pub(crate) enum Question {
    None,
    /// A delivered message to its sender, from the agent whose name has this hash.
    From([u8; 12]),
    /// The same, but the record shows it, and no rule has been applied to it.
    Shown([u8; 12]),
    /// Something that is not in the log, from which records may be missing.
    Lost,
}

impl RulesPass {
    /// Takes a `gateway.policy` record.
    pub(crate) fn take(
        &mut self,
        (at, time): (u64, Timestamp),
        record: PolicyRecord,
        mut show: impl FnMut(Seen<'_>),
    ) -> Result<(), Finding> {
        let (Rules { id, mode, default_agent }, json) = match (record, self.pieces.take()) {
            (PolicyRecord::Part(id, number, text), earlier) => {
                // A crash can leave the first pieces, and the next writer begins again.
                let earlier = earlier.filter(|(of, count, _)| (*of, *count) == (id, number));
                let so_far = earlier.map(|(.., text)| text).or((number == 0).then(String::new));
                self.pieces = so_far.map(|so_far| (id, number + 1, so_far + &text));
                return Ok(());
            }
            (PolicyRecord::InForce(rules, json), pieces) => {
                let pieces = pieces.filter(|(id, ..)| *id == rules.id).map(|(.., text)| text);
                (rules, json.map(|json| json.get().to_owned()).or(pieces))
            }
        };
        let malformed =
            |cause: String| Finding::fail("malformed_record", at, text::clip(&cause, 200));
        if let Some(json) = json {
            let policy: Policy =
                serde_json::from_str(&json).map_err(|cause| malformed(cause.to_string()))?;
            // Or the rules could be widened under an id that never changes.
            if Rules::id_of(&policy) != id {
                return Err(malformed("its id is not the hash of its rules".into()));
            }
            self.policies.entry(id).or_insert_with(|| (at, policy.into()));
        }
        let unknown = || malformed("it names rules that no earlier record has".into());
        let (given_at, policy) = self.policies.get(&id).cloned().ok_or_else(unknown)?;
        show(Seen::Rules { mode, policy: &policy, given_at });

        let mode_since = match &self.in_force {
            Some(last) if last.mode == mode => last.mode_since,
            _ => {
                self.end_period(format_args!("record {at}, on {time}"));
                (at, time)
            }
        };
        let sessions = Sessions { default_agent, ..Sessions::default() };
        self.in_force = Some(InForce { at, mode_since, mode, sessions, policy });
        self.changes += 1;
        Ok(())
    }

    /// Judges a decision, given what is known of the `question` that it answers.
    pub(crate) fn message(
        &mut self,
        at: u64,
        message: &LoggedMessage,
        question: Question,
    ) -> Option<Finding> {
        if message.outcome == Outcome::Denied {
            return None;
        }
        let rules = self.judging()?;
        rules.breach(at, message, question).or_else(|| {
            let (said, mode, given) = (message.mode, rules.mode, rules.at);
            let what = format_args!(
                "it was delivered in mode {said}, but record {given} set the mode {mode}"
            );
            (said != mode).then(|| Finding::fail("record_mismatch", at, what))
        })
    }

    /// Why a handoff request should not have been logged. No mode admits one that the rules forbid.
    pub(crate) fn request(
        &mut self,
        Body { author, counterparty, step, .. }: &Body,
    ) -> Option<String> {
        let rules = self.judging()?;
        let tool = step.tool().map(ToolName::as_str);
        rules.policy.check_request(author, counterparty, tool).err()?;
        let what = tool
            .map(|tool| format!(" for the tool {}", handseal_core::text::quoted(tool)))
            .unwrap_or_default();
        Some(format!(
            "the rules of record {} do not let \"{author}\" ask \"{counterparty}\"{what}",
            rules.at
        ))
    }

    /// Forgets the changes so far, of which a prune has carried over only some.
    pub(crate) fn begin_here(&mut self) {
        (self.unchecked, self.changes) = (Default::default(), self.changes.min(1));
    }

    fn judging(&mut self) -> Option<&InForce> {
        self.unjudged += u64::from(self.in_force.is_none());
        self.in_force.as_ref()
    }

    fn end_period(&mut self, end: impl std::fmt::Display) {
        let Some(InForce { mode: Mode::Off, mode_since: (at, since), .. }) = self.in_force else {
            return;
        };
        let (periods, left_out) = &mut self.unchecked;
        if periods.len() == MAX_PERIODS {
            // The latest stays, so that `--new-since` sees it.
            periods.pop();
            *left_out += 1;
        }
        let what = format_args!(
            "the mode was off from {since} until {end}: messages passed unchecked, and are not in the log"
        );
        periods.push(Finding::warn("unchecked_period", at, what));
    }

    /// The warnings about periods in mode off.
    pub(crate) fn finish(mut self, notes: &mut Vec<String>) -> Vec<Finding> {
        self.end_period("the end of the log");
        let (periods, left_out) = self.unchecked;
        if left_out > 0 {
            notes.push(format!(
                "Further periods in mode off, which have no finding of their own: {left_out}."
            ));
        }
        if self.changes > 1 {
            notes.push(format!("Changes of the rules or the mode: {}. They are the records `{GATEWAY_POLICY}`, and `handseal report` shows them.", self.changes - 1));
        }
        if self.unjudged > 0 {
            notes.push(format!("Deliveries and handoff requests from before any rules were logged, which were not judged by rules: {}.", self.unjudged));
        }
        periods
    }
}

impl InForce {
    fn breach(&self, at: u64, message: &LoggedMessage, question: Question) -> Option<Finding> {
        // With no sender it is unsigned, and was flagged for that.
        let Ok(sender) = AgentId::exact_in_any_org(message.sender.as_deref()?) else {
            return Some(Finding::fail("malformed_record", at, "its sender is no agent"));
        };
        let claims = message.envelope().map(Envelope::claims);
        let is_subagent = claims.and_then(|it| it.sender_session.as_deref());
        let is_subagent = is_subagent.is_some_and(SessionKey::names_subagent);
        let forbidden = |scope: &str| {
            let (agent, is_session) = match scope.strip_prefix(SIBLING_PREFIX) {
                Some(agent) => (AgentId::exact_in_any_org(agent).ok(), false),
                None => (SessionKey::named_agent(scope), true),
            };
            let agent = agent.unwrap_or_else(|| self.sessions.default_agent.clone());
            let from = Party { agent: &sender, subagent: is_session && is_subagent };
            let to =
                Party { agent: &agent, subagent: is_session && SessionKey::names_subagent(scope) };
            let is_admitted = match question {
                Question::From(asker) if asker == short_hash(agent.as_str()) => true,
                Question::Shown(asker) if asker == short_hash(agent.as_str()) => {
                    self.policy.check(Party::agent(&agent), Party::agent(&sender)).is_ok()
                }
                _ => self.policy.check(from, to).is_ok(),
            };
            (!is_admitted).then_some(agent)
        };
        // Where the two differ, the keeper has said how the signed name became the scope.
        let scope = message.recipient.as_deref().unwrap_or_default();
        let signed = claims.map(|it| &it.recipient).filter(|signed| *signed != scope);
        let is_between_orgs = message.envelope().is_some_and(Envelope::is_between_orgs);
        let signed =
            signed.map(|it| if is_between_orgs { it.clone() } else { self.sessions.logged_as(it) });
        let recipient = forbidden(scope).or_else(|| forbidden(&signed?))?;
        let what = format!(
            "the rules of record {} do not let \"{sender}\" message \"{recipient}\"",
            self.at
        );
        Some(match (message.outcome, question) {
            (Outcome::Flagged, _) if self.mode == Mode::Warn => {
                Finding::warn("not_allowed", at, what + ", and it was delivered flagged")
            }
            (_, Question::Lost) => {
                Finding::warn("not_allowed", at, what + ", and what it answers may have been lost")
            }
            _ => Finding::fail("not_allowed", at, what + ", but it was delivered"),
        })
    }
}

pub(crate) fn short_hash(text: &str) -> [u8; 12] {
    let hash = sha256(text.as_bytes());
    std::array::from_fn(|at| hash.0[at])
}
