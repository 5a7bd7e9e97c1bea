//! How values are written on the page.

use std::fmt::{self, Display, Write};

use askama::filters::{Escaper, Html};
use handseal_audit::RecordSet;
use handseal_core::{
    Timestamp,
    text::{Printable, clip},
};

/// The most rows in a table, and the most timelines.
pub(crate) const MAX_ROWS: usize = 200;
/// Room for any honest name, reason or finding.
const MAX_CHARS: usize = 600;

/// Keeps a value text: it makes no markup, and its control and bidi characters are spelt out.
#[derive(Clone, Copy)]
pub(crate) struct AsText;

impl Escaper for AsText {
    fn write_escaped_str<W: Write>(&self, page: W, text: &str) -> fmt::Result {
        Html.write_escaped_str(page, &Printable(text).to_string())
    }
}

/// As much of a stranger's text as is kept.
pub(crate) fn bounded(text: &str) -> String {
    clip(text, MAX_CHARS)
}

/// A number with its thousands set apart.
pub(crate) struct Count(u64);

impl Count {
    pub(crate) fn of(number: &u64) -> Self {
        Self(*number)
    }
}

impl Display for Count {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            ..1000 => self.0.fmt(f),
            more => write!(f, "{},{:03}", Self(more / 1000), more % 1000),
        }
    }
}

/// "1 record", "2 records".
pub(crate) fn counted(number: &u64, noun: &str) -> String {
    let count = Count::of(number);
    format!("{count} {noun}{}", if count.0 == 1 { "" } else { "s" })
}

/// As many ranges of records as a page has room for.
pub(crate) struct Records {
    pub(crate) shown: RecordSet,
    pub(crate) left_out: u64,
}

impl Records {
    pub(crate) fn of(records: &RecordSet) -> Self {
        let shown = RecordSet::from_iter(records.ranges().take(MAX_ROWS));
        Self { left_out: records.count() - shown.count(), shown }
    }
}

/// "record 4", "records 4-6, 9 and 20 more".
impl Display for Records {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "record{} {}", if self.shown.count() == 1 { "" } else { "s" }, self.shown)?;
        match self.left_out {
            0 => Ok(()),
            more => write!(f, " and {} more", Count(more)),
        }
    }
}

/// A time in UTC, to the second.
pub(crate) struct Time(Timestamp);

impl Time {
    pub(crate) fn of(time: &Timestamp) -> Self {
        Self(*time)
    }
}

impl Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let exact = self.0.to_string();
        f.write_str(&exact.split_once('.').map_or(&*exact, |(whole, _)| whole).replace('T', " "))
    }
}
