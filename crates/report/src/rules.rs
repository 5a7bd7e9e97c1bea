//! The access rules and the mode over time.

use std::collections::VecDeque;

use handseal_audit::records::message::Mode;
use handseal_core::{Timestamp, text::clip};
use handseal_policy::Policy;

use crate::text::MAX_ROWS;

/// Of each policy, the page shows so many lines, of so many characters.
const MAX_LINES: usize = 20;
const MAX_LINE_CHARS: usize = 200;

#[derive(Default)]
pub(crate) struct RulesHistory {
    pub(crate) periods: VecDeque<Period>,
    pub(crate) left_out: u64,
}

pub(crate) struct Period {
    pub(crate) at: u64,
    pub(crate) from: Timestamp,
    /// `None` if it lasts to the end of the log.
    pub(crate) until: Option<Timestamp>,
    pub(crate) mode: Mode,
    /// The first record that has its policy.
    pub(crate) given_at: u64,
    pub(crate) lines: Vec<String>,
    pub(crate) more_lines: u64,
}

impl RulesHistory {
    pub(crate) fn begin(
        &mut self,
        at: u64,
        from: Timestamp,
        mode: Mode,
        policy: &Policy,
        given_at: u64,
    ) {
        if let Some(last) = self.periods.back_mut() {
            last.until = Some(from);
        }
        let (lines, more_lines) = match self.periods.iter().rfind(|it| it.given_at == given_at) {
            Some(same) => (same.lines.clone(), same.more_lines),
            None => {
                let mut all = policy.lines();
                let first = all.by_ref().take(MAX_LINES).map(|line| clip(&line, MAX_LINE_CHARS));
                (first.collect(), all.count() as u64)
            }
        };
        self.periods.push_back(Period { at, from, until: None, mode, given_at, lines, more_lines });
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
