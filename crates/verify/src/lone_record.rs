//! Judges the record of a proof that is not of a handoff.

use handseal_audit::{
    Finding, Record, Report,
    records::{event::LoggedEvent, message::LoggedMessage, unsupported},
};
use handseal_core::text::clip;
use handseal_identity::TrustedKeys;

use crate::{
    Seen,
    events::Events,
    messages::Messages,
    partners::{PartnersPass, Signed},
    rules::RulesPass,
};

/// Longer than any name that handseal gives.
const MAX_NAME_CHARS: usize = 200;

#[derive(Default)]
pub(crate) struct LoneRecord {
    messages: Messages,
    events: Events,
}

impl LoneRecord {
    /// Returns a note on what is proved, if anything is.
    pub(crate) fn judge(
        &mut self,
        record: &Record<'_>,
        is_vouched: bool,
        keys: &mut TrustedKeys,
        partners: &mut PartnersPass,
        mut show: impl FnMut(Seen<'_>),
    ) -> Option<String> {
        let (at, time) = (record.seq, record.time);
        keys.at(time);
        let mut is_signed = false;
        if let Some(message) = LoggedMessage::read(record) {
            // A reply's question is not in the proof.
            self.messages.has_gap = true;
            let rules = &mut RulesPass::default();
            is_signed = self.messages.judge(at, time, &message, keys.current(), rules)
                && partners.vouch_for_message((at, time), &message, keys, &mut self.messages);
            if let Ok(message) = &message {
                if is_vouched {
                    self.messages.count(message, is_signed);
                }
                show(Seen::Message { message, valid: is_signed });
            }
        } else if let Some(event) = LoggedEvent::read(record) {
            let signed = Signed { at, time, handoff: None };
            let vouch = |agent: &_, key| partners.vouch(signed, agent, key, keys);
            is_signed = self.events.judge(at, &event, keys.current(), vouch);
            self.events.counts.valid += u64::from(is_signed && is_vouched);
            show(Seen::Event { event: &event, valid: is_signed });
        } else if let Some(what) = unsupported(record) {
            let what = format_args!("it {what}, which this handseal does not know");
            self.events.issues.push(Finding::fail("unsupported_record", at, what));
        }
        let name = |name: &str| clip(name, MAX_NAME_CHARS);
        let to = record.scope.as_deref().map(|to| format!(" to {}", name(to))).unwrap_or_default();
        let word = match record.identity.as_deref().filter(|_| is_signed) {
            Some(agent) => format!("signed by {agent}{to}"),
            None => "which no agent's valid signature covers, so it is the keeper's word".into(),
        };
        let (action, outcome) = (name(&record.action), record.outcome);
        is_vouched.then(|| format!("Record {at}, {time}: {action}, logged as {outcome}, {word}."))
    }

    /// A report with the passes of messages and events filled in.
    pub(crate) fn finish(self) -> Report {
        Report {
            messages: self.messages.finish(self.events.issues),
            events: self.events.counts,
            ..Report::default()
        }
    }
}
