//! Figures, and how a subject is run against its baseline.

use std::{
    fmt,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};

pub(crate) const ROUNDS: usize = 5;

/// A kind of result that rounds can be compared by.
pub(crate) trait Figure: Copy + fmt::Display {
    /// The better of two results.
    fn best(self, other: Self) -> Self;
    /// This result as a multiple of `baseline`.
    fn ratio(self, baseline: Self) -> f64;
}

/// Operations a second.
#[derive(Clone, Copy)]
pub(crate) struct Rate(pub(crate) f64);

impl Rate {
    pub(crate) fn since(start: Instant, operations: usize) -> Self {
        Self(operations as f64 / start.elapsed().as_secs_f64())
    }
}

impl Figure for Rate {
    fn best(self, other: Self) -> Self {
        Self(self.0.max(other.0))
    }

    fn ratio(self, baseline: Self) -> f64 {
        self.0 / baseline.0
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.0}/s", self.0)
    }
}

/// Resident memory or disk space, in KiB.
#[derive(Clone, Copy)]
pub(crate) struct Memory(pub(crate) u64);

impl Figure for Memory {
    fn best(self, other: Self) -> Self {
        Self(self.0.min(other.0))
    }

    fn ratio(self, baseline: Self) -> f64 {
        self.0 as f64 / baseline.0 as f64
    }
}

impl fmt::Display for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} MiB", self.0.div_ceil(1024))
    }
}

/// How long one operation took.
#[derive(Clone, Copy)]
pub(crate) struct Latency(pub(crate) Duration);

impl Figure for Latency {
    fn best(self, other: Self) -> Self {
        Self(self.0.min(other.0))
    }

    fn ratio(self, baseline: Self) -> f64 {
        self.0.div_duration_f64(baseline.0)
    }
}

impl fmt::Display for Latency {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.1} ms", self.0.as_secs_f64() * 1e3)
    }
}

/// How long each of many operations took. It is compared by its median.
#[derive(Clone, Copy)]
pub(crate) struct Spread {
    median: Duration,
    p99: Duration,
}

impl Spread {
    pub(crate) fn of(times: impl Iterator<Item = Result<Duration>>) -> Result<Self> {
        let mut times = times.collect::<Result<Vec<_>>>()?;
        times.sort();
        let percentile = |percent: usize| {
            times.get(times.len() * percent / 100).copied().context("nothing was timed")
        };
        Ok(Self { median: percentile(50)?, p99: percentile(99)? })
    }
}

impl Figure for Spread {
    fn best(self, other: Self) -> Self {
        if other.median < self.median { other } else { self }
    }

    fn ratio(self, baseline: Self) -> f64 {
        self.median.div_duration_f64(baseline.median)
    }
}

impl fmt::Display for Spread {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{:.2} ms (p99 {:.2})",
            self.median.as_secs_f64() * 1e3,
            self.p99.as_secs_f64() * 1e3
        )
    }
}

/// The best result of each side.
pub(crate) struct Comparison<F> {
    pub(crate) baseline: F,
    pub(crate) subject: F,
}

/// Runs the two in turn, so that other load on the machine falls on both alike.
pub(crate) fn compare<F: Figure>(
    baseline: impl FnMut() -> Result<F>,
    subject: impl FnMut() -> Result<F>,
) -> Result<Comparison<F>> {
    compare_in(ROUNDS, baseline, subject)
}

/// The same in fewer rounds, for work that takes long.
pub(crate) fn compare_in<F: Figure>(
    rounds: usize,
    mut baseline: impl FnMut() -> Result<F>,
    mut subject: impl FnMut() -> Result<F>,
) -> Result<Comparison<F>> {
    let mut best = Comparison { baseline: baseline()?, subject: subject()? };
    for _ in 1..rounds {
        best.baseline = best.baseline.best(baseline()?);
        best.subject = best.subject.best(subject()?);
    }
    Ok(best)
}
