//! A record in the log: how it is written, and how it is read back.

use handseal_audit::{Event, LogLine, Outcome};
use handseal_core::OrgName;
use serde::Deserialize;

use crate::{Body, Kind, Record};

impl Record {
    /// The event under which the log holds this record.
    pub fn event(&self) -> Event<'_, Self> {
        let body = self.body();
        Event {
            identity: Some(body.author.as_str()),
            scope: Some(body.counterparty.as_str()),
            ..Event::new(body.step.kind().action(), self)
        }
    }
}

/// A line of the log that claims to be a handoff record.
#[derive(Debug)]
pub enum Logged {
    /// It is one, though this member of the line may contradict it.
    Record(Box<Record>, Option<&'static str>),
    /// It has no signature, or no key.
    Unsigned,
    /// It cannot be read, for this reason.
    Malformed(String),
}

impl Logged {
    /// `None` if the line is about something else.
    pub fn read(line: &handseal_audit::Record<'_>) -> Option<Self> {
        Kind::of_action(&line.action)?;
        Some(match line.detail::<Record>() {
            Ok(record) => {
                let record = as_logged(record, line);
                let event = record.event();
                let members = [
                    ("action", line.action == event.action),
                    ("outcome", line.outcome == Outcome::Ok),
                    ("identity", line.identity.as_deref() == event.identity),
                    ("scope", line.scope.as_deref() == event.scope),
                ];
                let contradiction =
                    members.into_iter().find(|(_, agrees)| !agrees).map(|(member, _)| member);
                Self::Record(record.into(), contradiction)
            }
            Err(_) if is_unsigned(line) => Self::Unsigned,
            Err(error) => Self::Malformed(error.to_string()),
        })
    }

    /// The step that a stored line holds, if it holds one.
    pub fn step_in(line: &LogLine) -> Option<Record> {
        Self::read(&handseal_audit::Record::parse(&line.bytes).ok()?)?.into_record()
    }

    /// The record, if there is one.
    pub fn into_record(self) -> Option<Record> {
        if let Self::Record(record, _) = self { Some(*record) } else { None }
    }
}

/// Between organisations, the keeper's own agent is the one that the line names with no `@`.
fn as_logged(record: Record, line: &handseal_audit::Record<'_>) -> Record {
    let Body { author, counterparty, .. } = record.body();
    let is_partners = line.identity.as_ref().is_some_and(|name| name.contains('@'));
    let own = if is_partners { counterparty } else { author };
    let org = own.org().and_then(|org| OrgName::exact(org).ok());
    record.seen_from(org.as_ref())
}

fn is_unsigned(line: &handseal_audit::Record<'_>) -> bool {
    #[derive(Deserialize)]
    struct Seal {
        signature: Option<String>,
        public_key: Option<String>,
    }
    let is_absent = |member: &Option<String>| member.as_ref().is_none_or(String::is_empty);
    line.detail().is_ok_and(|seal: Seal| is_absent(&seal.signature) || is_absent(&seal.public_key))
}
