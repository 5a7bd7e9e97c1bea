//! The access rules and the mode over time.

use std::{
    collections::{HashSet, VecDeque},
    sync::Arc,
};

use handseal_audit::records::message::Mode;
use handseal_core::{Timestamp, text::clip};
use handseal_policy::Policy;

use crate::text::MAX_ROWS;

/// A longer policy is shown by how it differs from the one before, or a change could go unseen.
const MAX_LINES: usize = 20;
const MAX_LINE_CHARS: usize = 200;

#[derive(Default)]
pub(crate) struct RulesHistory {
    pub(crate) periods: VecDeque<Period>,
    pub(crate) left_out: u64,
    /// The last policy, and the first record that has it.
    last: Option<(u64, Arc<Policy>)>,
}

pub(crate) struct Period {
    pub(crate) at: u64,
    pub(crate) from: Timestamp,
    /// `None` if it lasts to the end of the log.
    pub(crate) until: Option<Timestamp>,
    pub(crate) mode: Mode,
    /// The first record that has its policy.
    pub(crate) given_at: u64,
    /// The same for the policy before it.
    follows: Option<u64>,
    pub(crate) shown: Shown,
}

/// What the page says of a policy.
#[derive(Clone)]
pub(crate) struct Shown {
    pub(crate) is_change: bool,
    pub(crate) lines: Vec<String>,
    pub(crate) more_lines: u64,
}

impl Shown {
    fn new(policy: &Policy, before: Option<&Policy>) -> Self {
        let mut lines = Vec::from_iter(policy.lines());
        let before =
            before.filter(|_| lines.len() > MAX_LINES).map(|it| Vec::from_iter(it.lines()));
        if let Some(before) = &before {
            lines = [lacking(&lines, before, "Added"), lacking(before, &lines, "Removed")].concat();
        }
        Self {
            is_change: before.is_some(),
            more_lines: lines.len().saturating_sub(MAX_LINES) as u64,
            lines: lines.iter().take(MAX_LINES).map(|line| clip(line, MAX_LINE_CHARS)).collect(),
        }
    }
}

/// Those of `lines` that `others` lacks, each under `label`.
fn lacking(lines: &[String], others: &[String], label: &str) -> Vec<String> {
    let others = HashSet::<_>::from_iter(others);
    lines
        .iter()
        .filter(|line| !others.contains(line))
        .map(|line| format!("{label}: {line}"))
        .collect()
}

impl RulesHistory {
    pub(crate) fn begin(
        &mut self,
        at: u64,
        from: Timestamp,
        mode: Mode,
        policy: &Arc<Policy>,
        given_at: u64,
    ) {
        if let Some(last) = self.periods.back_mut() {
            last.until = Some(from);
        }
        let (follows, before) = self.last.replace((given_at, policy.clone())).unzip();
        let same = self.periods.iter().rfind(|it| (it.follows, it.given_at) == (follows, given_at));
        let shown =
            same.map_or_else(|| Shown::new(policy, before.as_deref()), |it| it.shown.clone());
        self.periods.push_back(Period { at, from, until: None, mode, given_at, follows, shown });
        if self.periods.len() > MAX_ROWS {
            // Gateways with different configs take turns, and must not crowd out a real change.
            let comes_again = |at: usize| {
                let kind = |it: &Period| (it.given_at, it.mode);
                self.periods.range(at + 1..).any(|later| kind(later) == kind(&self.periods[at]))
            };
            self.periods.remove((0..MAX_ROWS).find(|at| comes_again(*at)).unwrap_or(0));
            self.left_out += 1;
        }
    }
}

impl Period {
    pub(crate) fn effect(&self) -> &'static str {
        match self.mode {
            Mode::Enforce => "Enforced",
            Mode::Warn => "Warn: what failed was delivered, flagged",
            Mode::Off => "Off: messages passed unchecked, and are not in the log",
        }
    }

    pub(crate) fn is_weak(&self) -> bool {
        self.mode != Mode::Enforce
    }
}
