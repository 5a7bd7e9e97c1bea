//! The work on one line that needs no other line, and so can run in parallel.

use handseal_audit::{
    ChainKey, ChainLink, LogLine, Malformed, Outcome, Phase, Record,
    records::{
        action,
        event::LoggedEvent,
        keys::KeyEvent,
        message::{Contradiction, LoggedMessage},
        partner::PartnerRecord,
        policy::PolicyRecord,
        prune::{Cut, Prune},
        recovery::Recovery,
        rejections::Rejections,
        undelivered::Undelivered,
        unsupported,
        witness::{WitnessEvent, WitnessRecord},
    },
};
use handseal_core::Timestamp;
use handseal_handoff::Logged;
use handseal_identity::{Batch, Keyring};
use serde::Deserialize;

/// All that can be learnt from one line without the lines before it.
pub(crate) struct ParsedLine {
    pub(crate) link: ChainLink,
    pub(crate) time: Timestamp,
    pub(crate) content: Content,
    pub(crate) event: Option<Box<LoggedEvent>>,
}

pub(crate) enum Content {
    Message(Box<Result<LoggedMessage, Contradiction>>),
    Handoff(Logged),
    Keys(Result<KeyEvent, Malformed>),
    Partner(Result<PartnerRecord, Malformed>),
    Policy(Result<PolicyRecord, Malformed>),
    Session(String, Phase, Option<u64>),
    Recovery(Result<Recovery, Malformed>),
    Prune(Prune),
    Cut(Box<Cut>),
    Repair,
    Unsupported(String),
    Rejections(Result<Rejections, Malformed>),
    Undelivered(Result<Undelivered, Malformed>),
    Witness(Result<Box<WitnessEvent>, Malformed>),
    Alert(Box<Alert>),
    Other,
}

/// A refusal or a loss that is no decision on a message.
pub(crate) struct Alert {
    pub(crate) action: String,
    pub(crate) agent: Option<String>,
    pub(crate) message: String,
}

impl ParsedLine {
    /// Does the signatures' arithmetic too, in one batch. The passes then find it remembered.
    pub(crate) fn all(
        lines: &[LogLine],
        key: Option<&ChainKey>,
        likely_keys: &Keyring,
    ) -> Vec<Self> {
        let parsed = Vec::from_iter(lines.iter().map(|line| Self::new(line, key)));
        let mut batch = Batch::default();
        parsed.iter().for_each(|line| line.queue(likely_keys, &mut batch));
        batch.verify();
        parsed
    }

    fn queue<'a>(&'a self, likely_keys: &Keyring, batch: &mut Batch<'a>) {
        match (&self.content, self.event.as_deref()) {
            (Content::Message(message), _) => {
                let envelope = message.iter().filter_map(LoggedMessage::envelope);
                envelope.for_each(|envelope| envelope.queue(likely_keys, batch));
            }
            (Content::Handoff(Logged::Record(record, _)), _) => record.queue(batch),
            (_, Some(LoggedEvent { signed: Some(Ok(signed)), .. })) => signed.queue(batch),
            _ => {}
        }
    }

    pub(crate) fn new(line: &LogLine, key: Option<&ChainKey>) -> Self {
        let (link, record) = ChainLink::read(&line.bytes, key);
        let time = record.as_ref().map(|record| record.time).unwrap_or_default();
        Self {
            link,
            time,
            event: record.as_ref().and_then(LoggedEvent::read).map(Box::new),
            content: record.map_or(Content::Other, Content::new),
        }
    }
}

impl Content {
    fn new(record: Record<'_>) -> Self {
        #[derive(Default, Deserialize)]
        struct Said {
            message: String,
        }
        if let Some(message) = LoggedMessage::read(&record) {
            Self::Message(message.into())
        } else if let Some(logged) = Logged::read(&record) {
            Self::Handoff(logged)
        } else if let Some(what) = unsupported(&record) {
            Self::Unsupported(what)
        } else if let Some(event) = KeyEvent::read(&record) {
            Self::Keys(event)
        } else if let Some(partner) = PartnerRecord::read(&record) {
            Self::Partner(partner)
        } else if let Some(policy) = PolicyRecord::read(&record) {
            Self::Policy(policy)
        } else if let Some(recovery) = Recovery::read(&record) {
            Self::Recovery(recovery)
        } else if let Some(prune) = Prune::read(&record) {
            Self::Prune(prune)
        } else if let Some(cut) = Cut::read(&record) {
            Self::Cut(cut.into())
        } else if let Some(event) = WitnessRecord::read(&record) {
            Self::Witness(event.map(Box::new))
        } else if record.action == action::REPAIR {
            Self::Repair
        } else if record.action == action::REJECTIONS {
            Self::Rejections(Rejections::read(&record))
        } else if record.action == action::UNDELIVERED {
            Self::Undelivered(record.detail())
        } else if record.outcome != Outcome::Ok {
            let Said { message } = record.detail().unwrap_or_default();
            Self::Alert(Box::new(Alert {
                action: record.action.into(),
                agent: record.identity,
                message,
            }))
        } else if let Some(session) = record.session_id {
            Self::Session(session, Phase::of(&record.action), record.session_seq)
        } else {
            Self::Other
        }
    }
}
