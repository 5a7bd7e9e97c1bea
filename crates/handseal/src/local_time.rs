//! Times as a person types and reads them: in the system's time zone, unless they say otherwise.
//!
//! Stored and signed times never depend on a zone. [`Timestamp`]'s own `FromStr` reads those.

use handseal_core::{Timestamp, text::clip};
use handseal_handoff::Deadline;
use jiff::{
    ZonedDateTime, civil,
    tz::{AmbiguousOffset, TimeZone},
};

use crate::Error;

/// Reads a date, or a date and time, such as `2026-09-21 16:20`. Without an offset it is local.
///
/// A local time that a change of the clocks skips or repeats is an error.
pub fn parse(typed: &str) -> Result<Timestamp, Error> {
    read(typed.trim())?.ok_or_else(|| {
        let forms = "2026-09-21, 2026-09-21 16:20 or 2026-09-21T16:20:54Z, from 1970 on";
        Error::Time(format!("{:?} is not a time: write it as {forms}", clip(typed, 40)))
    })
}

/// Reads a span such as `10m`, or a time as [`parse`] does.
pub fn parse_deadline(typed: &str) -> Result<Deadline, Error> {
    match read(typed.trim())? {
        Some(time) => Ok(Deadline::At(time)),
        None => Ok(typed.parse()?),
    }
}

/// `time` in the system's zone, as `2026-09-21 16:20:54 +09:00`.
pub fn display(time: Timestamp) -> String {
    match i64::try_from(time.0).map(jiff::Timestamp::from_millisecond) {
        Ok(Ok(time)) => {
            time.to_zoned_datetime(TimeZone::system()).strftime("%F %T %:z").to_string()
        }
        _ => time.to_string(),
    }
}

/// `None` if it is no time at all.
fn read(typed: &str) -> Result<Option<Timestamp>, Error> {
    let time = match (typed.parse::<jiff::Timestamp>(), typed.parse::<civil::DateTime>()) {
        (Ok(time), _) => Some(time),
        // The civil parser would pass over a zone's name in brackets.
        (_, Ok(_)) if typed.contains('[') => in_named_zone(typed)?,
        (_, Ok(local)) => in_zone(local, &system_zone()?, typed)?,
        _ => None,
    };
    Ok(time.and_then(|time| time.as_millisecond().try_into().ok()).map(Timestamp))
}

fn in_named_zone(typed: &str) -> Result<Option<jiff::Timestamp>, Error> {
    let (Ok(zoned), Ok(local)) = (typed.parse::<ZonedDateTime>(), typed.parse()) else {
        return Ok(None);
    };
    in_zone(local, zoned.time_zone(), typed)
}

fn in_zone(
    local: civil::DateTime,
    zone: &TimeZone,
    typed: &str,
) -> Result<Option<jiff::Timestamp>, Error> {
    let candidates = zone.to_ambiguous_timestamp(local);
    // A date alone means the start of that day, even where the clocks change at midnight.
    let is_date = !typed.contains([' ', 'T', 't', ':']);
    let (cause, before, after) = match candidates.offset() {
        AmbiguousOffset::Gap { before, after } if !is_date => {
            ("does not exist, since the clocks go forward over it", before, after)
        }
        AmbiguousOffset::Fold { before, after } if !is_date => {
            ("is ambiguous, since the clocks go back and it comes twice", before, after)
        }
        _ => return Ok(candidates.compatible().ok()),
    };
    Err(Error::Time(format!(
        "the local time {local} {cause}: give its offset, as in {local}{before} or {local}{after}"
    )))
}

/// A system with no zone set keeps UTC. A zone that is set and unknown is not taken for that.
fn system_zone() -> Result<TimeZone, Error> {
    match (TimeZone::try_system(), std::env::var_os("TZ")) {
        (Ok(zone), _) if !zone.is_unknown() => Ok(zone),
        (_, Some(name)) if !name.is_empty() => Err(Error::Time(format!(
            "the time zone TZ={} is not known here: correct it, or give the time an offset such as Z or +09:00",
            name.display()
        ))),
        _ => Ok(TimeZone::UTC),
    }
}
