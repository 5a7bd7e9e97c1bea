//! Hands each record to the pass that judges it, and gathers their results in a report.

use std::{collections::HashSet, time::Duration};

use handseal_audit::{
    Checkpoint, Completeness, Finding, RecordSet, Report,
    records::{
        action::{HANDOFF_ALERT, REJECTIONS, UNDELIVERED, WITNESS, reserved_prefix},
        recovery::Recovery,
        rejections::Rejections,
        witness::WitnessEvent,
    },
};
use handseal_core::{Digest, Timestamp};
use handseal_handoff::{Kind, Logged};

use crate::{
    Observer, Seen, SeenLine,
    causes::{Causes, is_revocation, revoked_by},
    checkpoints::Checkpoints,
    cuts::Cuts,
    events::Events,
    integrity::Chain,
    keys::KeysPass,
    messages::Messages,
    observer::show_to,
    options::VerifyOptions,
    parsed_line::{Content, ParsedLine},
    partners::{PartnersPass, Signed, warn_of_silent_partners},
    parts::Parts,
    rules::RulesPass,
    witnesses::WitnessPass,
};

/// Machines that share a log may differ by this much, which is the default replay window.
const CLOCK_TOLERANCE: Duration = Duration::from_secs(300);

/// All the passes, which take the log's records in order.
pub(crate) struct Passes {
    chain: Chain,
    checkpoints: Checkpoints,
    cuts: Cuts,
    pub(crate) keys: KeysPass,
    pub(crate) partners: PartnersPass,
    sessions: Completeness,
    handoffs: handseal_handoff::Pass,
    messages: Messages,
    events: Events,
    rules: RulesPass,
    witnesses: WitnessPass,
    /// The keys revoked so far, with those that the verifier was told of.
    revoked: HashSet<Digest>,
    causes: Causes,
    /// From this record on, nothing vouches for the log, and only its links are checked.
    vouched_until: u64,
    /// The records that are judged, and of which none counts as valid.
    unvouched: RecordSet,
    alerts: u64,
    /// Events that an application flagged, as an adapter does in warn mode.
    flagged_events: u64,
    /// The time in the last record, and whether a clock has been named as wrong.
    clock: (Timestamp, bool),
    counted: Rejections,
    notes: Vec<String>,
}

impl Passes {
    pub(crate) fn new(options: &VerifyOptions, parts: &Parts<'_>) -> Self {
        let checkpoints =
            Checkpoints::new(parts.end().checkpoint(), &options.kept, parts.records());
        let mut keys = KeysPass::new(options);
        Self {
            vouched_until: checkpoints
                .reach()
                .filter(|_| options.chain_key.is_none())
                .unwrap_or(u64::MAX),
            chain: Chain::default(),
            checkpoints,
            cuts: Cuts::new(parts),
            partners: PartnersPass::new(options, &mut keys.trusted),
            keys,
            sessions: Completeness::default(),
            handoffs: handseal_handoff::Pass::default(),
            messages: Messages::after_gap(parts.records().start > 0),
            events: Events::default(),
            rules: RulesPass::default(),
            witnesses: WitnessPass::new(
                options,
                Some(parts.records().end).filter(|end| *end != u64::MAX),
            ),
            revoked: revoked_by(options.known_statements.iter()),
            causes: Causes::new(options.new_since.unwrap_or(0)),
            unvouched: options.unvouched.clone(),
            alerts: 0,
            flagged_events: 0,
            clock: Default::default(),
            counted: Rejections::default(),
            notes: parts.notes(),
        }
    }

    pub(crate) fn records(&self) -> u64 {
        self.chain.records()
    }

    pub(crate) fn judge(
        &mut self,
        ParsedLine { link, time, content, event }: ParsedLine,
        observers: &mut [&mut dyn Observer],
    ) {
        let at = self.chain.records();
        if let Some(gap) = link.gap().filter(|gap| gap.records().start == at) {
            self.chain.push(&link, gap.records().end);
            self.checkpoints.push_gap(gap);
            return self.cuts.push_gap(&gap.records());
        }
        // A copy comes without the records around it, with which it was judged in its archive.
        let is_copy = !self.cuts.own.contains(&at);
        let mut no_rules = RulesPass::default();
        if at > 0 && at == self.cuts.own.start {
            self.rules.begin_here();
        }
        if at < self.vouched_until {
            self.witnesses.take(&content, self.checkpoints.tree());
        }
        self.chain.push(&link, at + 1);
        self.checkpoints.push(link.hash());
        if at == 0 {
            self.keys.enter_log(link.hash());
            self.witnesses.origin = Checkpoint::origin_of(link.hash());
            self.causes.first_leaf = Some(link.hash());
        }
        let is_vouched = !self.unvouched.contains(at);
        let is_judged = at < self.vouched_until;
        let line =
            SeenLine { at, leaf: link.hash(), is_vouched: is_vouched && is_judged, text: None };
        observers.iter_mut().for_each(|observer| observer.see_line(line));
        if is_vouched && time != Timestamp::default() {
            self.follow_clock(at, time);
        }
        self.causes.pass_time(at, time);
        let mut show = |seen: Seen<'_>| {
            if let Seen::Statement(said) = seen
                && is_revocation(said)
            {
                self.revoked.insert(said.key().id());
            }
            self.causes.see(at, time, seen);
            show_to(observers, (at, time), seen, is_vouched);
        };
        if let Some(event) = event.filter(|_| at < self.vouched_until) {
            self.keys.pass_signed(event.signed.is_some(), time);
            let keys = self.keys.trusted.current();
            let vouch = |agent: &_, key| {
                self.partners.vouch(
                    Signed { at, time, handoff: None },
                    agent,
                    key,
                    &self.keys.trusted,
                )
            };
            let valid = self.events.judge(at, &event, keys, vouch);
            self.events.counts.valid += u64::from(valid && is_vouched);
            show(Seen::Event { event: &event, valid });
        }
        match content {
            _ if at >= self.vouched_until => {}
            Content::Message(message) => {
                self.keys.pass_signed(message.iter().any(|it| it.envelope().is_some()), time);
                let keys = self.keys.trusted.current();
                let rules = if is_copy { &mut no_rules } else { &mut self.rules };
                let valid = self.messages.judge(at, time, &message, keys, rules)
                    && self.partners.vouch_for_message(
                        (at, time),
                        &message,
                        &self.keys.trusted,
                        &mut self.messages,
                    );
                if let Ok(message) = &*message {
                    if is_vouched {
                        self.messages.count(message, valid);
                    }
                    show(Seen::Message { message, valid });
                }
            }
            Content::Handoff(logged) => {
                let mut valid = self.handoffs.push(at, &logged, self.keys.at(time));
                if let Logged::Record(record, _) = &logged {
                    if record.body().step.kind() == Kind::Request
                        && !is_copy
                        && let Some(cause) = self.rules.request(record.body())
                    {
                        self.handoffs.fail(at, record.id(), "not_allowed", &cause);
                        valid = false;
                    }
                    valid = valid
                        && self.partners.vouch_for_step(
                            (at, time),
                            record,
                            &self.keys.trusted,
                            &mut self.handoffs,
                        );
                    if !is_vouched {
                        self.handoffs.doubt(record.id());
                    }
                    show(Seen::Handoff { record, valid });
                }
            }
            Content::Keys(event) => {
                self.chain.findings.extend(self.keys.judge(at, time, event, show).err())
            }
            Content::Partner(record) => {
                let is_owner = |key| self.keys.trusted.lineage.may_sign_at(key, time);
                self.chain.findings.extend(self.partners.take((at, time), record, is_owner).err())
            }
            Content::Policy(Ok(record)) => {
                self.chain.findings.extend(self.rules.take((at, time), record, show).err())
            }
            Content::Session(id, phase, seq) if is_copy => {
                self.sessions.resume(at, &id, phase, seq.map(i128::from))
            }
            Content::Prune(prune) => {
                self.sessions.prune(prune.records);
                self.handoffs.prune(prune);
            }
            Content::Cut(cut) => self.cuts.push(&cut),
            Content::Recovery(_) if is_copy => {}
            Content::Session(id, phase, seq) => {
                self.sessions.push(at, &id, phase, seq.map(i128::from));
                if !is_vouched {
                    self.sessions.doubt(&id);
                }
            }
            Content::Recovery(Ok(was)) => {
                self.messages.has_gap = true;
                self.chain.findings.push(recovered(at, time, &was));
            }
            Content::Unsupported(what) => {
                let advice = "verify the log with a newer one";
                let message = format!("it {what}, which this handseal does not know: {advice}");
                self.chain.findings.push(Finding::fail("unsupported_record", at, message));
            }
            Content::Repair => self
                .notes
                .push(format!("Record {at} sets aside a write that a crash left unfinished.")),
            Content::Rejections(Ok(rejections)) => {
                rejections.counts.iter().for_each(|(code, count)| self.counted.add(code, *count));
                show(Seen::Rejections(&rejections));
            }
            Content::Undelivered(Ok(lost)) => {
                let message = lost.to_string();
                self.notes.push(format!("Record {at} names {message}."));
                show(Seen::Alert { action: UNDELIVERED, agent: None, message: &message });
            }
            Content::Witness(Ok(event)) => {
                if let WitnessEvent::Fork { message, .. } = &*event {
                    show(Seen::Alert { action: WITNESS, agent: None, message });
                }
            }
            Content::Recovery(Err(malformed))
            | Content::Witness(Err(malformed))
            | Content::Policy(Err(malformed))
            | Content::Rejections(Err(malformed))
            | Content::Undelivered(Err(malformed)) => {
                self.chain.findings.push(Finding::fail("malformed_record", at, malformed))
            }
            Content::Alert(alert) => {
                self.flagged_events += u64::from(reserved_prefix(&alert.action).is_none());
                self.alerts += u64::from(alert.action == HANDOFF_ALERT);
                show(Seen::Alert {
                    action: &alert.action,
                    agent: alert.agent.as_deref(),
                    message: &alert.message,
                });
            }
            Content::Other => {}
        }
    }

    fn follow_clock(&mut self, at: u64, time: Timestamp) {
        let (last, is_named) = &mut self.clock;
        if *last > time.after(CLOCK_TOLERANCE) && !std::mem::replace(is_named, true) {
            self.notes.push(format!(
                "Record {at} is dated {time}, and the one before it {last}: a clock was wrong."
            ));
        }
        *last = time;
    }

    /// Takes the cosignatures on the checkpoints, once the whole log has been read.
    pub(crate) fn end(&mut self) {
        self.checkpoints.extended().for_each(|checkpoint| self.witnesses.count(checkpoint));
    }

    /// The records that nothing vouches for, which only the end of the log can tell.
    fn unvouched(&self, options: &VerifyOptions) -> RecordSet {
        // The checkpoint still holds over such a gap, and a revocation of any key may be in it.
        if self.cuts.hide_records() {
            return std::iter::once(0..self.chain.records()).collect();
        }
        let damaged = options.chain_key.is_some().then(|| self.chain.broken().collect());
        let found = self.checkpoints.unvouched(&self.keys.log_keys(options), damaged);
        let unwitnessed = self.witnesses.unvouched(options, self.chain.records());
        found.ranges().chain(self.unvouched.ranges()).chain([unwitnessed]).collect()
    }

    /// Those records, if any was judged as though it were sound, and the log has to be read again.
    pub(crate) fn late_doubts(&self, options: &VerifyOptions) -> Option<RecordSet> {
        let unvouched = self.unvouched(options);
        let were_judged = unvouched.ranges().any(|run| run.start < self.vouched_until);
        (were_judged && unvouched != self.unvouched).then_some(unvouched)
    }

    pub(crate) fn finish(mut self, options: &VerifyOptions, torn_bytes: u64) -> Report {
        let unvouched = self.unvouched(options);
        if self.alerts > 0 {
            self.notes.push(format!("Handoff steps refused over their content: {}. `handseal audit tail --action {HANDOFF_ALERT}` lists them.", self.alerts));
        }
        if self.flagged_events > 0 {
            self.notes.push(format!("Events that an application flagged, such as steps that an adapter in warn mode let through unguarded: {}. `handseal audit tail --outcome flagged` lists them.", self.flagged_events));
        }
        if self.counted.total() > 0 {
            self.notes.push(format!("Rejections that were only counted: {}. `handseal audit tail --action {REJECTIONS}` lists the counts.", self.counted));
        }
        if self.messages.unbound > 0 {
            self.notes.push(format!(
                "Replies that are unbound, so that nothing shows which message they answer: {}.",
                self.messages.unbound
            ));
        }
        let others = [self.rules.finish(&mut self.notes), self.events.issues].concat();
        let (mut evidence, findings) =
            self.checkpoints.finish(options, &self.keys.log_keys(options), &mut self.notes);
        evidence.unvouched = unvouched;
        let is_archive = evidence.end.is_some();
        if is_archive {
            self.handoffs.goes_on();
        }
        self.chain.findings.extend([findings, self.cuts.finish()].concat());
        let (witnesses, findings) =
            self.witnesses.finish(options, self.chain.records(), &mut self.notes);
        self.chain.findings.extend(findings);
        self.chain
            .findings
            .extend(self.partners.take_given_bundles(&self.keys.trusted, options.now));
        self.revoked.extend(self.partners.revoked(None));
        self.causes.earlier.revoked.extend(self.partners.revoked(options.new_since));
        let earlier = options.new_since.map(|_| &self.causes.earlier);
        let mut report = Report {
            integrity: self.chain.finish(torn_bytes),
            completeness: self.sessions.finish(),
            handoffs: self.handoffs.finish(options.now, &self.revoked, earlier),
            messages: self.messages.finish(others),
            events: self.events.counts,
            evidence: Some(evidence),
            witnesses,
            new_since: options.new_since,
            notes: self.notes,
            signers: Vec::new(),
        };
        report.completeness.issues.retain(|it| !(is_archive && it.issue == "missing_session_end"));
        self.causes.mark_old(&mut report);
        self.partners.finish(&self.keys.trusted, &mut report);
        warn_of_silent_partners(options, &mut report);
        report
    }
}

fn recovered(at: u64, time: Timestamp, Recovery { cause, kept_in, .. }: &Recovery) -> Finding {
    match kept_in {
        Some(kept_in) => Finding::warn(
            "log_recovered",
            at,
            format_args!(
                "on {time} this log replaced a broken one ({cause}), which is kept as {kept_in}"
            ),
        ),
        None => Finding::warn(
            "log_restored",
            at,
            format_args!("records before this one may be missing, as was noted on {time}: {cause}"),
        ),
    }
}
