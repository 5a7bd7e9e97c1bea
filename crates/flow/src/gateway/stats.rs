//! A gateway's counters.

use std::collections::BTreeMap;

use handseal_gateway::{Disposition, Verdict, flow::Gauges};

/// What a gateway holds now, and what it has decided since it started.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Stats {
    /// What it holds now.
    pub gauges: Gauges,
    /// Messages that were checked and delivered.
    pub delivered: u64,
    /// Messages that were rejected.
    pub rejected: u64,
    /// Messages that passed unchecked.
    pub passed: u64,
    /// How often each reason code was given.
    pub reasons: BTreeMap<&'static str, u64>,
}

impl Stats {
    pub(super) fn count(&mut self, verdict: &Verdict) {
        *match verdict.decision() {
            Disposition::Deliver => &mut self.delivered,
            Disposition::Reject => &mut self.rejected,
            Disposition::Pass => &mut self.passed,
        } += 1;
        verdict
            .reasons()
            .iter()
            .for_each(|reason| *self.reasons.entry(reason.code()).or_default() += 1);
    }
}
