//! Answers a reader's questions about verified evidence, as cards for the page to draw.

use std::{fmt::Display, io};

use handseal_audit::{Finding, Outcome, Record, Severity, records::message::LoggedMessage};
use handseal_core::text::{self, Printable};
use handseal_handoff::HandoffId;
use handseal_verify::PayloadSearch;
use serde::Serialize;

use crate::{
    host::Picked,
    index::{Entry, Signer},
    problem::Problem,
    verified::Verified,
};

/// The most records in one answer, and the most findings on one card.
const MAX_SHOWN: usize = 50;
/// Room for any honest name, reason or finding.
const MAX_CHARS: usize = 600;
const MAX_LINE_CHARS: usize = 20_000;

/// From the best to the worst. Each is a class of the report's style.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
enum Tone {
    Ok,
    Doubt,
    Warn,
    Fail,
}

#[derive(Serialize)]
pub(crate) struct Card {
    tone: Tone,
    title: String,
    badge: String,
    remarks: Vec<String>,
    facts: Vec<(&'static str, String)>,
    line: Option<String>,
}

impl Card {
    fn new(tone: Tone, title: impl Display, badge: impl Display) -> Self {
        let (title, badge) = (shown(title), shown(badge));
        Self { tone, title, badge, remarks: Vec::new(), facts: Vec::new(), line: None }
    }

    fn remark(&mut self, remark: impl Display) {
        self.remarks.push(shown(remark));
    }

    fn fact(&mut self, name: &'static str, value: Option<impl Display>) {
        self.facts.extend(value.map(|value| (name, shown(value))));
    }
}

/// A stranger's text, cut short, and with its control and bidi characters spelt out.
fn shown(value: impl Display) -> String {
    Printable(text::clip(&value.to_string(), MAX_CHARS)).to_string()
}

impl Verified {
    /// The record with this number, and the handoff with this id. An id can be a number too.
    pub(crate) fn look_up(&self, typed: &str) -> Vec<Card> {
        let typed = text::trim(typed);
        let number = typed.trim_start_matches('#').replace(',', "").parse::<u64>().ok();
        let entries = &self.index.entries;
        let records = entries.iter().filter(|entry| Some(entry.at) == number);
        let mut cards = Vec::from_iter(records.map(|entry| self.record(entry)));
        // Between organisations, one handoff is `job` in its requester's log and `job@acme` elsewhere.
        let is_it = |id: &&HandoffId| {
            id.as_str()
                .strip_prefix(typed)
                .is_some_and(|org| org.is_empty() || org.starts_with('@'))
        };
        let mut ids =
            Vec::from_iter(entries.iter().filter_map(|it| it.handoff.as_ref()).filter(is_it));
        ids.sort_unstable_by_key(|id| id.as_str());
        ids.dedup();
        cards.extend(ids.into_iter().take(MAX_SHOWN).flat_map(|id| self.handoff(id)));
        if cards.is_empty() {
            let mut card = Card::new(Tone::Doubt, typed, "Not found");
            card.remark("This evidence has no record of that number, and no handoff with that id.");
            self.add_scope(&mut card);
            cards.push(card);
        }
        cards
    }

    /// What `verify --payload` says of `content`, and each record that it names.
    pub(crate) fn who_signed(
        &self,
        content: &Picked,
        context: Option<&Picked>,
    ) -> Result<Vec<Card>, Problem> {
        let unreadable = |file: &Picked, cause: io::Error| {
            Problem::new("content", format_args!("{} cannot be read: {cause}", file.path))
        };
        let read = |it: &Picked| {
            it.file.whole().and_then(io::read_to_string).map_err(|cause| unreadable(it, cause))
        };
        let background = context.map(read).transpose()?;
        let mut search = PayloadSearch::new(content.file.reader(), background.as_deref())
            .map_err(|cause| unreadable(content, cause))?;
        self.index.contents.iter().for_each(|signed| search.consider(signed));
        let found = search.finish();

        let is_named = |entry: &&Entry| {
            matches!(entry.signer, Signer::Agent(_))
                && found.matches.iter().take(MAX_SHOWN).any(|it| it.record == entry.at)
        };
        let records =
            Vec::from_iter(self.index.entries.iter().filter(is_named).map(|it| self.record(it)));
        let mut card = match records.iter().map(|record| record.tone).max() {
            None => Card::new(Tone::Doubt, &content.path, "No signature found"),
            Some(Tone::Ok) => Card::new(Tone::Ok, &content.path, "Signed"),
            Some(tone) => Card::new(tone, &content.path, "Signed, with findings: see below"),
        };
        card.remark(found.summary("its context, too"));
        found.matches.iter().take(MAX_SHOWN).for_each(|found| card.remark(found));
        if found.matches.len() > MAX_SHOWN {
            card.remark(format_args!("And in {} more records.", found.matches.len() - MAX_SHOWN));
        }
        card.fact("With the context", context.map(|context| &context.path));
        self.add_scope(&mut card);
        Ok([card].into_iter().chain(records).collect())
    }

    fn handoff(&self, id: &HandoffId) -> Vec<Card> {
        let steps = self.index.entries.iter().filter(|entry| entry.handoff.as_ref() == Some(id));
        let records = Vec::from_iter(steps.clone().take(MAX_SHOWN).map(|step| self.record(step)));
        let findings = self.findings(None, Some(id));
        let is_revoked = self.report.handoffs.key_revoked.contains(id.as_str());
        let (tone, badge) = match findings.iter().map(|finding| finding.severity).max() {
            Some(Severity::Fail) => (Tone::Fail, "Cannot be relied on"),
            // Any record that is in doubt may have been one of its steps.
            _ if !self.report.vouches_for_all() || !self.report.integrity.valid => {
                (Tone::Fail, "Not shown to be complete and unchanged")
            }
            _ if is_revoked => (Tone::Warn, "Rests on a revoked key"),
            Some(Severity::Warn) => (Tone::Warn, "Has warnings"),
            None => match records.iter().map(|step| step.tone).max() {
                Some(Tone::Fail) => (Tone::Fail, "Cannot be relied on"),
                Some(Tone::Ok) => (Tone::Ok, "Every step is genuine"),
                _ => (Tone::Warn, "Has warnings"),
            },
        };
        let mut card = Card::new(tone, format_args!("Handoff {id}"), badge);
        add_findings(&mut card, &findings);
        card.remark(match steps.count() {
            1 => "Its one step follows.".into(),
            count @ ..=MAX_SHOWN => format!("Its {count} steps follow."),
            count => format!("The first {MAX_SHOWN} of its {count} steps follow."),
        });
        self.add_scope(&mut card);
        [card].into_iter().chain(records).collect()
    }

    fn record(&self, entry: &Entry) -> Card {
        let title = format!("Record {}", entry.at);
        let in_log = || self.folders.iter().find_map(|folder| folder.line(entry.leaf));
        let Some(line) = entry.line.as_deref().map(Vec::from).or_else(in_log) else {
            let mut card = Card::new(Tone::Fail, title, "Cannot be read again");
            card.remark("Its file was changed or moved after it was verified. Choose it again.");
            return card;
        };
        let record = Record::parse(&line);
        let is_vouched = entry.is_vouched && self.report.vouches_for(entry.at);
        let findings = self.findings(Some(entry.at), entry.handoff.as_ref().filter(|_| is_vouched));
        let (tone, badge) = match (&entry.signer, findings.iter().map(|it| it.severity).max()) {
            _ if !is_vouched => (Tone::Fail, "Nothing vouches for it".into()),
            (_, Some(Severity::Fail)) => (Tone::Fail, "Cannot be relied on".into()),
            _ if !self.report.integrity.valid => (Tone::Fail, "In evidence that fails".into()),
            (Signer::Unproven, _) => (Tone::Warn, "Logged, with no valid signature".into()),
            (Signer::Keeper, None) => (Tone::Doubt, "Unchanged, and signed by no agent".into()),
            (Signer::Keeper, Some(_)) => (Tone::Warn, "Unchanged, with a warning".into()),
            (Signer::Agent(name), Some(_)) => {
                (Tone::Warn, format!("Signed by {name}, with a warning"))
            }
            (Signer::Agent(name), None) => match record.as_ref().map(|record| record.outcome) {
                Ok(Outcome::Ok) => (Tone::Ok, format!("Signed by {name}")),
                Ok(Outcome::Flagged) => (Tone::Warn, format!("Signed by {name}, and flagged")),
                _ => (Tone::Warn, format!("Signed by {name}, and refused")),
            },
        };
        let mut card = Card::new(tone, title, badge);
        if !is_vouched {
            card.remark(
                "Anybody could have written or changed this. It is only what the line claims.",
            );
        }
        add_findings(&mut card, &findings);
        if let Signer::Agent(name) = &entry.signer
            && self.report.signers.iter().any(|it| !it.given && it.agent.as_str() == &**name)
        {
            card.tone = card.tone.max(Tone::Warn);
            card.remark("Only the log's keeper says that this key is that organisation's. Give the partner's key to check it.");
        }
        if let Some(id) = &entry.handoff
            && self.report.handoffs.key_revoked.contains(id.as_str())
        {
            card.tone = card.tone.max(Tone::Warn);
            card.remark("Its handoff rests on a key that was later revoked.");
        }
        match &record {
            Ok(record) => add_facts(&mut card, record, entry),
            Err(damage) => card.fact("Damage", Some(damage)),
        }
        let witnessed = self.report.witnesses.as_ref().filter(|_| card.tone != Tone::Fail);
        let existed_by = witnessed.and_then(|witnessed| witnessed.times.existed_by(entry.at));
        card.fact("Existed by", existed_by.map(|by| format!("{by}, as witnesses say")));
        let line = text::clip(&String::from_utf8_lossy(&line), MAX_LINE_CHARS);
        card.line = Some(Printable(line).to_string());
        card
    }

    /// Those about a record, and about any step of a handoff.
    fn findings(&self, record: Option<u64>, handoff: Option<&HandoffId>) -> Vec<&Finding> {
        let is_about = |finding: &&Finding| {
            Some(finding.record) == record
                || handoff.is_some_and(|id| finding.interaction_id.as_deref() == Some(id.as_str()))
        };
        self.report.findings().filter(is_about).collect()
    }

    /// Says what a search did not cover, so that finding nothing does not pass for an all-clear.
    fn add_scope(&self, card: &mut Card) {
        if self.folders.is_empty() {
            card.remark(
                "A proof holds only a few of the log's records. An export holds the others.",
            );
        }
        let Some(evidence) = &self.report.evidence else { return };
        if evidence.start > 0 {
            card.remark(format_args!(
                "Records before number {} were pruned, and only some were carried over. Their archives hold the others.",
                evidence.start
            ));
        }
        if let Some(end) = evidence.end {
            card.remark(format_args!(
                "This archive ends before record {end}. The log goes on in its next part."
            ));
        }
        if !evidence.unvouched.is_empty() {
            card.remark(format_args!(
                "Nothing vouches for these records, so what they held is unknown: {}.",
                evidence.unvouched
            ));
        }
    }
}

fn add_findings(card: &mut Card, findings: &[&Finding]) {
    for Finding { severity, issue, record, message, .. } in findings.iter().take(MAX_SHOWN) {
        let word = if *severity == Severity::Fail { "Failure" } else { "Warning" };
        card.remark(format_args!("{word} at record {record}: {message} ({issue})"));
    }
}

fn add_facts(card: &mut Card, record: &Record<'_>, entry: &Entry) {
    let from = if matches!(entry.signer, Signer::Agent(_)) { "From" } else { "In the name of" };
    card.fact("Action", Some(&record.action));
    card.fact(from, record.identity.as_ref());
    card.fact("To", record.scope.as_ref());
    card.fact("Handoff", entry.handoff.as_ref());
    card.fact("Session", record.session_id.as_ref());
    card.fact("Logged", Some(record.time));
    card.fact("Outcome", Some(record.outcome));
    for reason in
        LoggedMessage::read(record).into_iter().flatten().flat_map(|it| it.reasons).take(MAX_SHOWN)
    {
        card.fact("Reason", Some(reason));
    }
}
