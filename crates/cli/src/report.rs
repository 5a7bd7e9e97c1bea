//! A verification as one HTML page, whose size does not grow with the log.

mod findings;
mod glossary;
mod handoffs;
mod keys;
mod picture;
mod survey;
mod tally;
mod text;

use askama::Template;
use base64::{Engine, engine::general_purpose::STANDARD};
use findings::Group;
use handoffs::Timeline;
use handseal::{Report, Severity, Timestamp, identity::sha256};
use keys::KeyHistory;
use picture::Picture;
pub(crate) use survey::Survey;
use survey::{Alert, Refusal, Route};
use tally::Ranked;
pub(crate) use text::AsText;
use text::{Count, Time, counted};

/// How every report begins, by which a later one knows that it may replace it.
pub(crate) const OPENING: &str = "<!doctype html>\n<!-- handseal report -->";

const STYLE: &str = include_str!("../templates/report/style.css");
const SCRIPT: &str = include_str!("../templates/report/filter.js");
/// The most rows in a table, and the most timelines.
const MAX_ROWS: usize = 200;
const MAX_NOTES: usize = 20;

/// What was verified.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Source {
    Home,
    Export,
    Proof,
    AirTrust,
}

#[derive(Template)]
#[template(path = "report/page.html")]
pub(crate) struct Page<'a> {
    report: &'a Report,
    source: Source,
    made: Timestamp,
    severity: Option<Severity>,
    period: Option<(Timestamp, Timestamp)>,
    findings: Vec<Group<'a>>,
    picture: Picture,
    routes: Ranked<Route>,
    handoffs: Vec<Timeline>,
    refusals: Ranked<Refusal>,
    alerts: Ranked<Alert>,
    keys: KeyHistory,
}

impl<'a> Page<'a> {
    pub(crate) fn new(report: &'a Report, source: Source, survey: Survey, made: Timestamp) -> Self {
        let Survey { period, proven, unproven, refusals, alerts, handoffs, keys } = survey;
        let routes = proven.merged(unproven).ranked();
        Self {
            report,
            source,
            made,
            severity: report.severity(),
            period,
            findings: findings::grouped(report),
            picture: Picture::new(&routes),
            routes: routes.top(MAX_ROWS),
            handoffs: handoffs.foremost(MAX_ROWS, report),
            refusals: refusals.ranked().top(MAX_ROWS),
            alerts: alerts.ranked().top(MAX_ROWS),
            keys,
        }
    }

    /// The verdict, in a few words.
    pub(crate) fn headline(&self) -> String {
        let subject = if self.source == Source::Proof { "proof" } else { "log" };
        let verdict = match self.severity {
            Some(Severity::Fail) => "fails verification",
            _ if self.report.is_unpinned() => "is consistent, but not shown to be authentic",
            Some(Severity::Warn) => "passes, with warnings",
            None if !self.findings.is_empty() => "has no new findings",
            None if self.report.integrity.records == 0 => "is empty",
            None => "passes every check",
        };
        format!("This {subject} {verdict}")
    }

    /// Whether the records can be traced to an owner, with no failure on the way.
    fn is_authentic(&self) -> bool {
        self.report.evidence.is_some()
            && !self.report.is_unpinned()
            && self.report.findings().all(|finding| finding.severity != Severity::Fail)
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
