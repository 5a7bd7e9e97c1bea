//! Findings by kind, so that each kind is explained once.

use std::cmp::Reverse;

use handseal_audit::{Finding, RecordSet, Report, Severity, Standing};

use crate::glossary::{self, Explanation};

/// The most findings that are listed of one kind.
const MAX_LISTED: usize = 25;

pub(crate) struct Group<'a> {
    pub(crate) issue: &'static str,
    pub(crate) severity: Severity,
    /// Whether `--new-since` keeps these out of the verdict.
    pub(crate) is_old: bool,
    pub(crate) explanation: Explanation,
    pub(crate) listed: Vec<&'a Finding>,
    pub(crate) total: u64,
    /// The records of those that are not listed.
    pub(crate) unlisted: RecordSet,
}

/// What counts comes first, failures before warnings, and then in the order of the passes.
pub(crate) fn grouped<'a>(
    report: &'a Report,
    advice: fn(&str) -> Option<&'static str>,
) -> Vec<Group<'a>> {
    let mut kinds: Vec<(_, Vec<&Finding>)> = Vec::new();
    for finding in report.findings() {
        let kind = (finding.issue, finding.severity, finding.old);
        match kinds.iter_mut().find(|(known, _)| *known == kind) {
            Some((_, findings)) => findings.push(finding),
            None => kinds.push((kind, vec![finding])),
        }
    }
    let group = |((issue, severity, is_old), mut listed): (_, Vec<&'a Finding>)| {
        listed.sort_by_key(|finding| finding.record);
        let (mut explanation, total) = (glossary::issue(issue), listed.len() as u64);
        explanation.action = advice(issue).unwrap_or(explanation.action);
        let unlisted = listed.split_off(listed.len().min(MAX_LISTED));
        let unlisted = unlisted.into_iter().map(|finding| finding.record).collect();
        Group { issue, severity, is_old, explanation, listed, total, unlisted }
    };
    let mut groups = Vec::from_iter(kinds.into_iter().map(group));
    groups.sort_by_key(|group| (group.is_old, Reverse(group.severity)));
    groups
}

/// The class and the word that sum up a pass.
pub(crate) fn outcome(standing: Standing) -> (&'static str, &'static str) {
    match standing {
        Standing::Passed => ("ok", "Passed"),
        Standing::Old => ("", "Nothing new"),
        Standing::Warned => ("warn", "Warning"),
        Standing::Unvouched => ("doubt", "Not verified"),
        Standing::Failed => ("fail", "Failed"),
    }
}
