//! What the page keeps of each record that the verifier shows it.

use handseal_audit::{
    Outcome,
    records::{
        message::{LoggedMessage, SIBLING_PREFIX},
        rejections::Rejections,
    },
};
use handseal_core::{SessionKey, Timestamp, text::clip};
use handseal_handoff::Kind;
use handseal_verify::{Observer, Seen};

use crate::{
    handoffs::Handoffs, keys::KeyHistory, rules::RulesHistory, tally::Tally, text::bounded,
};

/// Longer than any agent's id.
const MAX_NAME_CHARS: usize = 140;
/// More than the checker gives for one message.
const MAX_CODES: usize = 10;

/// What a page shows beyond the report. Give it to the verifier as an observer.
#[derive(Default)]
pub struct ReportData {
    pub(crate) period: Option<(Timestamp, Timestamp)>,
    pub(crate) proven: Tally<Route>,
    /// Kept apart, so that made-up names cannot crowd out real ones.
    pub(crate) unproven: Tally<Route>,
    pub(crate) refusals: Tally<Refusal>,
    /// Messages that failed a check, and that warn mode delivered.
    pub(crate) flagged: Tally<Refusal>,
    pub(crate) alerts: Tally<Alert>,
    /// Those that are their agents' word, and apart from them the others.
    pub(crate) events: [Tally<Event>; 2],
    pub(crate) handoffs: Handoffs,
    pub(crate) keys: KeyHistory,
    pub(crate) rules: RulesHistory,
}

/// One kind of traffic from one agent to another.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Route {
    /// `None` unless a signature proves it.
    pub(crate) from: Option<String>,
    pub(crate) to: String,
    pub(crate) traffic: Traffic,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Traffic {
    Message,
    Handoff,
    Rejected,
    /// A message or a request that was let in, and has no valid signature.
    Unproven,
}

impl Traffic {
    pub(crate) const ALL: [Self; 4] =
        [Self::Message, Self::Handoff, Self::Rejected, Self::Unproven];

    pub(crate) fn class(self) -> &'static str {
        match self {
            Self::Message => "message",
            Self::Handoff => "handoff",
            Self::Rejected => "rejected",
            Self::Unproven => "unproven",
        }
    }

    pub(crate) fn label(self) -> &'static str {
        match self {
            Self::Message => "Messages delivered",
            Self::Handoff => "Tasks handed over",
            Self::Rejected => "Messages rejected",
            Self::Unproven => "Let in, not verified",
        }
    }

    pub(crate) fn needs_attention(self) -> bool {
        matches!(self, Self::Rejected | Self::Unproven)
    }
}

/// Messages that were rejected, or delivered in spite of a fault.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Refusal {
    pub(crate) sender: Option<String>,
    pub(crate) is_proven: bool,
    pub(crate) codes: Vec<String>,
    /// Whether the log has only their number, and so no sender.
    pub(crate) is_counted: bool,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Alert {
    pub(crate) agent: Option<String>,
    pub(crate) action: String,
    pub(crate) message: String,
}

/// An application's events of one kind, in one agent's name.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Event {
    pub(crate) agent: String,
    pub(crate) action: String,
    pub(crate) is_proven: bool,
}

impl Observer for ReportData {
    fn see(&mut self, at: u64, time: Timestamp, seen: Seen<'_>) {
        match seen {
            Seen::Message { message, valid } => self.message(at, time, message, valid),
            Seen::Rejections(rejections) => self.rejections(at, time, rejections),
            Seen::Handoff { record, valid } => {
                let body = record.body();
                self.handoffs.see(at, Some(time), body, valid);
                self.extend_period(time);
                if body.step.kind() == Kind::Request {
                    let from = valid.then(|| body.author.to_string());
                    let traffic = if valid { Traffic::Handoff } else { Traffic::Unproven };
                    self.route(
                        at,
                        time,
                        Route { from, to: body.counterparty.to_string(), traffic },
                    );
                }
            }
            Seen::Event { event, valid } => {
                self.extend_period(time);
                let row = Event {
                    agent: name(&event.agent),
                    action: name(&event.action),
                    is_proven: valid,
                };
                self.events[usize::from(!valid)].add(row, at, time);
            }
            Seen::Registry(registry) => self.keys.registry(time, registry),
            Seen::Statement(statement) => self.keys.statement(time, statement),
            Seen::Rules { mode, policy, given_at } => {
                self.rules.begin(at, time, mode, policy, given_at)
            }
            Seen::Alert { action, agent, message } => {
                let alert = Alert {
                    agent: agent.map(name),
                    action: name(action),
                    message: bounded(message),
                };
                self.alerts.add(alert, at, time);
            }
            _ => {}
        }
    }

    /// Only a handoff shows such a record, since it would otherwise seem to lack a step.
    fn see_unvouched(&mut self, at: u64, _: Timestamp, seen: Seen<'_>) {
        if let Seen::Handoff { record, .. } = seen {
            self.handoffs.see(at, None, record.body(), false);
        }
    }

    fn restart(&mut self) {
        *self = Self::default();
    }
}

impl ReportData {
    fn message(&mut self, at: u64, time: Timestamp, message: &LoggedMessage, valid: bool) {
        self.extend_period(time);
        let sender = message.sender.as_deref().map(name);
        let was_delivered = message.outcome != Outcome::Denied;
        let traffic = match (was_delivered, valid) {
            (true, true) => Traffic::Message,
            (true, false) => Traffic::Unproven,
            (false, _) => Traffic::Rejected,
        };
        let to = agent_of(message.recipient.as_deref().unwrap_or("(nobody)"));
        self.route(at, time, Route { from: sender.clone().filter(|_| valid), to, traffic });
        if message.outcome != Outcome::Ok {
            let code = |reason: &String| name(reason.split(':').next().unwrap_or_default());
            let codes = message.reasons.iter().take(MAX_CODES).map(code).collect();
            let tally = if was_delivered { &mut self.flagged } else { &mut self.refusals };
            tally.add(Refusal { sender, is_proven: valid, codes, is_counted: false }, at, time);
        }
    }

    fn rejections(&mut self, at: u64, time: Timestamp, rejections: &Rejections) {
        self.extend_period(time);
        let route = Route { from: None, to: "(not logged)".into(), traffic: Traffic::Rejected };
        self.unproven.add_many(route, rejections.total(), at, time);
        for (code, count) in &rejections.counts {
            let refusal = Refusal {
                sender: None,
                is_proven: false,
                codes: vec![name(code)],
                is_counted: true,
            };
            self.refusals.add_many(refusal, *count, at, time);
        }
    }

    fn route(&mut self, at: u64, time: Timestamp, route: Route) {
        let tally = if route.from.is_some() { &mut self.proven } else { &mut self.unproven };
        tally.add(route, at, time);
    }

    fn extend_period(&mut self, time: Timestamp) {
        let (first, last) = self.period.unwrap_or((time, time));
        self.period = Some((first.min(time), last.max(time)));
    }
}

fn name(text: &str) -> String {
    clip(text, MAX_NAME_CHARS)
}

/// The agent that a recipient belongs to, or the recipient itself if it names none.
fn agent_of(recipient: &str) -> String {
    let recipient = recipient.strip_prefix(SIBLING_PREFIX).unwrap_or(recipient);
    SessionKey::named_agent(recipient).map_or_else(|| name(recipient), |agent| agent.to_string())
}
