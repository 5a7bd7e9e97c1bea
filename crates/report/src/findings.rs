//! Findings by kind, so that each kind is explained once.

use std::cmp::Reverse;

use handseal_audit::{Finding, Report, Severity};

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
}

/// What counts comes first, failures before warnings, and then in the order of the passes.
pub(crate) fn grouped(report: &Report) -> Vec<Group<'_>> {
    let mut groups: Vec<Group<'_>> = Vec::new();
    for finding in report.findings() {
        let Finding { issue, severity, old: is_old, .. } = *finding;
        let kind = (issue, severity, is_old);
        match groups.iter_mut().find(|group| (group.issue, group.severity, group.is_old) == kind) {
            Some(group) => {
                group.total += 1;
                group.listed.extend((group.listed.len() < MAX_LISTED).then_some(finding));
            }
            None => {
                let (explanation, listed) = (glossary::issue(issue), vec![finding]);
                groups.push(Group { issue, severity, is_old, explanation, listed, total: 1 });
            }
        }
    }
    groups.sort_by_key(|group| (group.is_old, Reverse(group.severity)));
    groups
}

/// The class and the word that sum up some findings.
pub(crate) fn outcome(findings: &[Finding]) -> (&'static str, &'static str) {
    match findings.iter().filter(|finding| !finding.old).map(|finding| finding.severity).max() {
        None if findings.is_empty() => ("ok", "Passed"),
        None => ("", "Nothing new"),
        Some(Severity::Warn) => ("warn", "Warning"),
        Some(Severity::Fail) => ("fail", "Failed"),
    }
}
