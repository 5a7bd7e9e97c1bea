//! Times as a person types and reads them: in the system's time zone, unless they say otherwise.
//!
//! Stored and signed times never depend on a zone. [`Timestamp`]'s own `FromStr` reads those.

use handseal_core::{Clock, SystemClock, Timestamp, parse_duration, text::clip};
use handseal_handoff::Deadline;
use jiff::{
    ZonedDateTime, civil,
    fmt::temporal::DateTimeParser,
    tz::{AmbiguousOffset, TimeZone},
};

use crate::Error;

/// Reads a time that has passed: a span such as `1h`, `6mo` or `2 days ago` counts back from now.
///
/// A day is a date, `today`, `yesterday` or `tomorrow`. A time of day may follow, and then `UTC`, an
/// offset or a zone such as `Asia/Tokyo`; without one it is local. A local time that a change of the
/// clocks skips or repeats is an error.
pub fn parse(typed: &str) -> Result<Timestamp, Error> {
    let span = typed.trim().to_ascii_lowercase();
    let span = span.trim_start_matches('-').trim_end_matches(" ago");
    let past = parse_duration(span).map(|span| SystemClock.now().before(span));
    past.or_else(|| by_calendar(span)).map_or_else(|| moment(typed), Ok)
}

/// So many months or years ago, which have no fixed length.
fn by_calendar(span: &str) -> Option<Timestamp> {
    let now = jiff::Timestamp::now().to_zoned_datetime(TimeZone::UTC);
    let then = now.checked_sub(span.parse::<jiff::Span>().ok()?).ok()?;
    then.timestamp().as_millisecond().try_into().ok().map(Timestamp)
}

/// Reads a span from now such as `10m`, or a time as [`parse`] does.
pub fn parse_deadline(typed: &str) -> Result<Deadline, Error> {
    parse_duration(typed)
        .map_or_else(|| moment(typed).map(Deadline::At), |span| Ok(Deadline::In(span)))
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

fn moment(typed: &str) -> Result<Timestamp, Error> {
    let time = read(typed.trim())?.and_then(|time| time.as_millisecond().try_into().ok());
    time.map(Timestamp).ok_or_else(|| {
        let forms =
            "2026-09-21, 2026-09-21 16:20, 2026-09-21 16:20 UTC, today or a span such as 10m";
        Error::Time(format!("{:?} is not a time: write it as {forms}", clip(typed, 40)))
    })
}

/// `None` if it is no time at all.
fn read(typed: &str) -> Result<Option<jiff::Timestamp>, Error> {
    if typed.eq_ignore_ascii_case("now") {
        return Ok(Some(jiff::Timestamp::now()));
    } else if let Ok(time) = typed.parse() {
        return Ok(Some(time));
    } else if typed.contains('[') {
        // The civil parser would pass over a zone's name in brackets.
        return in_named_zone(typed);
    }
    let mut words: Vec<_> = typed.split_whitespace().map(String::from).collect();
    let named = words.last().filter(|_| words.len() > 1).and_then(|last| zone(last));
    words.truncate(words.len() - usize::from(named.is_some()));
    let zone = named.map_or_else(system_zone, Ok)?;
    if let Some(day) = words.first_mut() {
        let today = jiff::Timestamp::now().to_zoned_datetime(zone.clone()).date();
        let days = [
            ("yesterday", today.yesterday()),
            ("today", Ok(today)),
            ("tomorrow", today.tomorrow()),
        ];
        if let Some((_, Ok(date))) = days.iter().find(|(name, _)| name.eq_ignore_ascii_case(day)) {
            *day = date.to_string();
        }
    }
    if let Some(time) = words.get_mut(1).filter(|time| time.find(':') == Some(1)) {
        time.insert(0, '0');
    }
    let local = words.join(" ");
    local.parse().map_or(Ok(None), |time| in_zone(time, &zone, &local))
}

/// An abbreviation such as `CST` or `IST` means several zones, and so names none.
fn zone(word: &str) -> Option<TimeZone> {
    if ["UTC", "GMT", "Z"].iter().any(|name| name.eq_ignore_ascii_case(word)) {
        return Some(TimeZone::UTC);
    }
    let is_one = word.starts_with(['+', '-']) || word.contains('/');
    is_one.then(|| DateTimeParser::new().parse_time_zone(word).ok())?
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
