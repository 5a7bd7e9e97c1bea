//! The page itself: what its templates are given.

use askama::Template;
use base64::{Engine, engine::general_purpose::STANDARD};
use handseal_audit::{MessagesPass, Report, Severity, Standing, Vouched};
use handseal_core::Timestamp;
use handseal_identity::{PublicKey, sha256};

use crate::{
    ReportData, advice,
    data::{Alert, Event, Refusal, Route},
    dating,
    findings::{self, Group},
    glossary,
    handoffs::Timeline,
    keys::KeyHistory,
    picture::Picture,
    rules::RulesHistory,
    tally::Ranked,
    text::{self, Count, MAX_ROWS, Records, Time, counted},
};

/// How every report begins, by which a later one knows that it may replace it.
pub const OPENING: &str = "<!doctype html>\n<!-- handseal report -->";

const STYLE: &str =
    concat!(include_str!("../templates/theme.css"), include_str!("../templates/style.css"));
const SCRIPT: &str = include_str!("../templates/filter.js");
const MAX_NOTES: usize = 20;

/// What was verified.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Source {
    /// A home's own log.
    Home,
    /// An export.
    Export,
    /// The proof of one handoff, or of one other record.
    Proof,
    /// A store of air-trust.
    AirTrust,
}

/// The page. It displays as its HTML.
#[derive(Template)]
#[template(path = "page.html")]
pub struct Page<'a> {
    report: &'a Report,
    source: Source,
    made: Timestamp,
    is_readers_own: bool,
    severity: Option<Severity>,
    period: Option<(Timestamp, Timestamp)>,
    findings: Vec<Group<'a>>,
    picture: Picture,
    routes: Ranked<Route>,
    handoffs: Vec<Timeline>,
    refusals: Ranked<Refusal>,
    flagged: Ranked<Refusal>,
    alerts: Ranked<Alert>,
    events: Ranked<Event>,
    keys: KeyHistory,
    rules: RulesHistory,
}

impl<'a> Page<'a> {
    /// The page for `report`, with what `data` saw while it was made.
    pub fn new(report: &'a Report, source: Source, data: ReportData, made: Timestamp) -> Self {
        let ReportData {
            period,
            proven,
            unproven,
            refusals,
            flagged,
            alerts,
            events: [signed, named],
            handoffs,
            keys,
            rules,
        } = data;
        let routes = proven.merged(unproven).ranked();
        let advice = match &report.evidence {
            Some(evidence) if evidence.chain_key => advice::for_keeper,
            _ if source == Source::AirTrust => advice::for_air_trust,
            _ => |_: &str| None,
        };
        Self {
            report,
            source,
            made,
            is_readers_own: false,
            severity: report.severity(),
            period,
            findings: findings::grouped(report, advice),
            picture: Picture::new(&routes),
            routes: routes.top(MAX_ROWS),
            handoffs: handoffs.foremost(MAX_ROWS, report),
            refusals: refusals.ranked().top(MAX_ROWS),
            flagged: flagged.ranked().top(MAX_ROWS),
            alerts: alerts.ranked().top(MAX_ROWS),
            events: signed.merged(named).ranked().top(MAX_ROWS),
            keys,
            rules,
        }
    }

    /// Says that the page was worked out in its reader's own browser. It then does not warn that it
    /// is unsigned, or send the reader to `verify.html`.
    pub fn in_readers_browser(self) -> Self {
        Self { is_readers_own: true, ..self }
    }

    /// The verdict, in a few words.
    pub fn headline(&self) -> String {
        let subject = match self.source {
            Source::Proof => "proof",
            _ if self.is_archive() => "archive",
            _ => "log",
        };
        let verdict = match self.severity {
            Some(Severity::Fail) => "fails verification",
            _ if self.report.is_unpinned() => "is consistent, but not shown to be authentic",
            Some(Severity::Warn) if self.report.has_old_failures() => {
                "has new warnings, and older failures"
            }
            Some(Severity::Warn) => "passes, with warnings",
            None if !self.findings.is_empty() => "has no new findings",
            None if self.report.integrity.records == 0 => "is empty",
            None if self.report.messages.delivered_unverified > 0 => {
                "is intact, but shows unverified deliveries"
            }
            None => "passes every check",
        };
        format!("This {subject} {verdict}")
    }

    /// The class of the verdict.
    fn tone(&self) -> &'static str {
        match self.severity {
            Some(Severity::Fail) => "fail",
            None if !self.report.is_unpinned()
                && self.report.messages.delivered_unverified == 0 =>
            {
                "ok"
            }
            _ => "warn",
        }
    }

    fn messages_standing(&self) -> Standing {
        let MessagesPass { issues, delivered_unverified, .. } = &self.report.messages;
        let least = if *delivered_unverified > 0 { Standing::Warned } else { Standing::Passed };
        self.report.standing(issues).max(least)
    }

    fn messages_counts(&self) -> String {
        let messages = &self.report.messages;
        let [valid, checked] =
            [&messages.messages_valid, &messages.messages_checked].map(Count::of);
        // The signature of a record that nothing vouches for may well be genuine.
        let sound = if self.report.vouches_for_all() { "signatures valid" } else { "verified" };
        match &messages.delivered_unverified {
            0 => format!("{valid} of {checked} {sound}"),
            more => {
                format!("{valid} of {checked} {sound}, {} delivered unverified", Count::of(more))
            }
        }
    }

    /// By when the witnesses had seen a record.
    fn witnessed_by(&self, record: &u64) -> Option<Timestamp> {
        self.report.witnesses.as_ref()?.times.existed_by(*record)
    }

    /// Whether witnesses have cosigned the very log that the reader expects.
    fn is_witnessed(&self) -> bool {
        self.report.witnesses.as_ref().is_some_and(|it| it.origin_checked && it.records > 0)
    }

    /// Whether this is the proof of one record that is no step of a handoff.
    fn is_lone_record(&self) -> bool {
        let Report { handoffs, evidence, .. } = self.report;
        self.source == Source::Proof && evidence.is_some() && handoffs.handoffs_checked == 0
    }

    fn has_handoffs(&self) -> bool {
        !self.handoffs.is_empty() || self.has_summaries() && !self.is_lone_record()
    }

    /// A proof says nothing of the log's rejections, unless its record is one.
    fn has_refusals(&self) -> bool {
        self.source != Source::Proof || self.refusals.total + self.flagged.total > 0
    }

    fn is_archive(&self) -> bool {
        self.report.evidence.as_ref().is_some_and(|evidence| evidence.end.is_some())
    }

    /// How many records were read, leaving out those that were pruned or only carried over.
    fn extent(&self) -> String {
        let records = self.report.integrity.records;
        match self.report.own_records() {
            all if all == records => counted(&all, "record"),
            own => format!("{} of the log's {}", Count::of(&own), counted(&records, "record")),
        }
    }

    fn unvouched(&self) -> Option<Records> {
        let unvouched = &self.report.evidence.as_ref()?.unvouched;
        (!unvouched.is_empty()).then(|| Records::of(unvouched))
    }

    /// Whether any record is vouched for, so that there can be something to sum up.
    fn has_summaries(&self) -> bool {
        let Report { evidence, integrity, .. } = self.report;
        evidence.as_ref().is_some_and(|it| it.unvouched.count() < integrity.records.max(1))
    }

    /// Where the reader finds a record that the page does not list.
    fn look_up(&self) -> &'static str {
        match self.source {
            _ if self.is_readers_own => "The look-up beside this report finds any record.",
            Source::Home => "“handseal audit tail” finds any record.",
            Source::Export => "verify.html and “handseal audit tail --log” find any record.",
            Source::Proof | Source::AirTrust => "“handseal verify” prints every finding.",
        }
    }

    /// Whether the records can be traced to an owner, with no failure on the way.
    fn is_authentic(&self) -> bool {
        self.report.evidence.is_some()
            && !self.report.is_unpinned()
            && self.report.findings().all(|finding| finding.severity != Severity::Fail)
    }

    /// Whether the top of the page already names `key`, and no other, as the owner's.
    fn is_only_owner(&self, key: &PublicKey) -> bool {
        self.report.evidence.as_ref().is_some_and(|evidence| evidence.owners == [*key])
    }

    /// Whether the keeper could have made up a partner's key, and all that it signed.
    fn takes_keepers_word(&self) -> bool {
        self.report.signers.iter().any(|signer| !signer.given)
    }

    fn signers(&self) -> Vec<&Vouched> {
        let mut signers = Vec::from_iter(&self.report.signers);
        signers.sort_by_key(|signer| signer.given);
        signers.truncate(MAX_ROWS);
        signers
    }

    /// The most records that a valid checkpoint covers.
    fn covered(&self) -> Option<u64> {
        self.report.evidence.as_ref()?.checkpoints.iter().copied().max()
    }

    /// The last of the notes, which are those on the log as a whole.
    fn notes(&self) -> &[String] {
        &self.report.notes[self.report.notes.len().saturating_sub(MAX_NOTES)..]
    }

    /// Lets the page's own style and script run, and nothing else run or load.
    fn policy() -> String {
        let [style, script] = [STYLE, SCRIPT].map(|own| STANDARD.encode(sha256(own.as_bytes()).0));
        format!(
            "default-src 'none'; style-src 'sha256-{style}'; script-src 'sha256-{script}'; \
             base-uri 'none'; form-action 'none'"
        )
    }
}
