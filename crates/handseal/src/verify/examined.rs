use handseal_audit::{ChainKey, Link, Malformed, Outcome, Phase, Record};
use handseal_core::Timestamp;
use handseal_gateway::{Contradiction, LoggedMessage};
use handseal_handoff::Logged;
use handseal_identity::Keyring;
use serde::Deserialize;

use crate::{
    events,
    ledger::{KeyEvent, RECOVER_ACTION, REPAIR_ACTION, Recovery},
    store::Line,
};

/// All that can be learnt from one line without the lines before it.
pub(super) struct Examined {
    pub(super) link: Link,
    pub(super) time: Timestamp,
    pub(super) content: Content,
}

pub(super) enum Content {
    Message(Box<Result<LoggedMessage, Contradiction>>),
    Handoff(Logged),
    Keys(Result<KeyEvent, Malformed>),
    Session(String, Phase, Option<u64>),
    Recovery(Result<Recovery, Malformed>),
    Repair,
    Alert(Box<Alert>),
    Other,
}

/// A refusal or a loss that is no decision on a message.
pub(super) struct Alert {
    pub(super) action: String,
    pub(super) agent: Option<String>,
    pub(super) message: String,
}

impl Examined {
    /// Does the signature's arithmetic too, which the passes then find remembered.
    pub(super) fn new(line: &Line, key: Option<&ChainKey>, likely_keys: &Keyring) -> Self {
        let (link, record) = Link::read(&line.bytes, key);
        let time = record.as_ref().map(|record| record.time).unwrap_or_default();
        Self {
            link,
            time,
            content: record.map_or(Content::Other, |record| Content::new(record, likely_keys)),
        }
    }
}

impl Content {
    fn new(record: Record<'_>, likely_keys: &Keyring) -> Self {
        #[derive(Default, Deserialize)]
        struct Said {
            message: String,
        }
        if let Some(message) = LoggedMessage::read(&record) {
            let _remembered =
                message.as_ref().map(|message| message.verify(likely_keys, record.time));
            Self::Message(message.into())
        } else if let Some(logged) = Logged::read(&record) {
            if let Logged::Record(record, _) = &logged {
                let _remembered = record.check_signature();
            }
            Self::Handoff(logged)
        } else if let Some(event) = KeyEvent::read(&record) {
            Self::Keys(event)
        } else if record.action == RECOVER_ACTION {
            Self::Recovery(record.detail())
        } else if record.action == REPAIR_ACTION {
            Self::Repair
        } else if record.outcome != Outcome::Ok {
            let Said { message } = record.detail().unwrap_or_default();
            Self::Alert(Box::new(Alert {
                action: record.action.into(),
                agent: record.identity,
                message,
            }))
        } else if let Some(session) = record.session_id {
            Self::Session(session, events::phase(&record.action), record.session_seq)
        } else {
            Self::Other
        }
    }
}
