//! Points and spans of time, and their text forms.

use std::{
    fmt,
    str::FromStr,
    sync::{
        LazyLock,
        atomic::{AtomicU64, Ordering},
    },
    time::{Duration, Instant, SystemTime},
};

use jiff::{civil, tz::TimeZone};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::text;

/// Milliseconds since the Unix epoch, written as `2026-09-21T16:20:54.000Z`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Timestamp(pub u64);

impl Timestamp {
    /// The last time that can be written as a date: 9999-01-01.
    pub const LATEST: Self = Self(253_370_764_800_000);

    /// This time plus `span`.
    pub fn after(self, span: Duration) -> Self {
        Self(self.0.saturating_add(millis(span)))
    }

    /// This time less `span`, and no earlier than the epoch.
    pub fn before(self, span: Duration) -> Self {
        Self(self.0.saturating_sub(millis(span)))
    }

    /// How far apart two times are, in either direction.
    pub fn distance(self, other: Self) -> Duration {
        Duration::from_millis(self.0.abs_diff(other.0))
    }
}

/// Reads a span such as `90s`, `10m`, `1h 30m` or `2d`, in any letter case. A day is 24 hours.
pub fn parse_duration(typed: &str) -> Option<Duration> {
    let span: jiff::Span = typed.trim().to_ascii_lowercase().parse().ok()?;
    span.to_duration(jiff::SpanRelativeTo::days_are_24_hours()).ok()?.try_into().ok()
}

fn millis(span: Duration) -> u64 {
    u64::try_from(span.as_millis()).unwrap_or(u64::MAX)
}

/// Takes RFC 3339, or a date or a date and time without an offset, which are read as UTC.
impl FromStr for Timestamp {
    type Err = InvalidTime;

    fn from_str(typed: &str) -> Result<Self, InvalidTime> {
        let in_utc = |time: civil::DateTime| TimeZone::UTC.to_timestamp(time);
        (typed.trim().parse().or_else(|_| typed.trim().parse().and_then(in_utc)).ok())
            .and_then(|time: jiff::Timestamp| u64::try_from(time.as_millisecond()).ok())
            .map(Self)
            .ok_or_else(|| InvalidTime(text::clip(typed, 40)))
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match i64::try_from(self.0).map(jiff::Timestamp::from_millisecond) {
            Ok(Ok(time)) => write!(f, "{time:.3}"),
            _ => write!(f, "{} ms after 1970", self.0),
        }
    }
}

impl Serialize for Timestamp {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Timestamp {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        crate::json::parsed(deserializer)
    }
}

/// Text that is not a time.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a time: write it as 2026-09-21 or 2026-09-21T16:20:54Z, from 1970 on")]
pub struct InvalidTime(String);

/// Where the time comes from.
pub trait Clock: Send + Sync {
    /// The time now. It jumps when somebody sets the clock, so it is for dates and not for spans.
    fn now(&self) -> Timestamp;

    /// The time since some fixed moment, which setting the clock does not change. Only the
    /// difference between two readings means anything.
    fn monotonic(&self) -> Duration {
        static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);
        ORIGIN.elapsed()
    }
}

/// The operating system's clock.
#[derive(Clone, Copy, Debug)]
pub struct SystemClock;

impl Clock for SystemClock {
    fn now(&self) -> Timestamp {
        Timestamp(millis(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()))
    }
}

/// A clock that moves only when told to, for tests.
#[doc(hidden)]
#[derive(Debug)]
pub struct ManualClock {
    now: AtomicU64,
    monotonic: AtomicU64,
}

impl ManualClock {
    /// A clock that stands at `now`.
    pub fn new(now: Timestamp) -> Self {
        Self { now: now.0.into(), monotonic: 0.into() }
    }

    /// Sets the clock, in either direction. No time passes.
    pub fn set(&self, now: Timestamp) {
        self.now.store(now.0, Ordering::SeqCst);
    }

    /// Lets time pass.
    pub fn advance(&self, span: Duration) {
        self.now.fetch_add(millis(span), Ordering::SeqCst);
        self.monotonic.fetch_add(millis(span), Ordering::SeqCst);
    }
}

impl Clock for ManualClock {
    fn now(&self) -> Timestamp {
        Timestamp(self.now.load(Ordering::SeqCst))
    }

    fn monotonic(&self) -> Duration {
        Duration::from_millis(self.monotonic.load(Ordering::SeqCst))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_time_agree() {
        for typed in [
            "2026-09-21",
            " 2026-09-21 00:00 ",
            "2026-09-21t00:00:00z",
            "2026-09-21T02:00:00+02:00",
        ] {
            assert_eq!(typed.parse::<Timestamp>().unwrap().to_string(), "2026-09-21T00:00:00.000Z");
        }
    }

    #[test]
    fn spans_need_a_unit_and_run_forwards() {
        for (typed, seconds) in [
            ("10M", Some(600)),
            ("1h 30m", Some(5400)),
            ("2d", Some(172_800)),
            ("PT5S", Some(5)),
            ("10", None),
            ("-1s", None),
        ] {
            assert_eq!(parse_duration(typed).map(|span| span.as_secs()), seconds, "{typed}");
        }
    }

    #[test]
    fn an_ambiguous_date_is_refused() {
        assert_eq!("01/02/2026".parse::<Timestamp>(), Err(InvalidTime("01/02/2026".into())));
    }

    #[test]
    fn a_time_beyond_the_calendar_still_prints() {
        assert_eq!(Timestamp(1 << 52).to_string(), "4503599627370496 ms after 1970");
    }
}
