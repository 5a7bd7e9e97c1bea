//! What the command prints, and how it exits. All text for people is escaped here.

use std::{
    fmt::{self, Display},
    io::{self, Write},
};

use handseal::{Code, Error, Severity};
use handseal_core::text::Printable;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::{
    fmt::{FmtContext, FormatEvent, FormatFields, format::Writer},
    registry::LookupSpan,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Exit {
    Done,
    Failed,
    Warned,
    CouldNotRun,
    /// That of the program which the command stood in for.
    Of(u8),
}

impl Exit {
    pub(crate) fn status(self) -> u8 {
        match self {
            Self::Done => 0,
            Self::Failed => 1,
            Self::Warned => 2,
            Self::CouldNotRun => 3,
            Self::Of(status) => status,
        }
    }
}

impl From<Option<Severity>> for Exit {
    fn from(worst: Option<Severity>) -> Self {
        match worst {
            None => Self::Done,
            Some(Severity::Warn) => Self::Warned,
            Some(Severity::Fail) => Self::Failed,
        }
    }
}

/// Prints one line of results, with a stranger's control characters escaped.
macro_rules! say {
    () => { $crate::output::say!("") };
    ($($format:tt)+) => { $crate::output::line(&mut std::io::stdout(), format_args!($($format)+)) };
}
pub(crate) use say;

pub(crate) fn line(out: &mut impl Write, text: impl Display) -> io::Result<()> {
    writeln!(out, "{}", Printable(text))
}

/// Prints one line that is not a result.
pub(crate) fn remark(text: impl Display) {
    let _ = line(&mut io::stderr(), text);
}

pub(crate) fn json(value: &impl Serialize) -> io::Result<()> {
    let mut out = io::BufWriter::new(io::stdout().lock());
    json_line(&mut out, value)?;
    out.flush()
}

pub(crate) fn json_line(out: &mut impl Write, value: &impl Serialize) -> io::Result<()> {
    serde_json::to_writer(&mut *out, value)?;
    out.write_all(b"\n")
}

/// Reports an error, and says how to exit.
pub(crate) fn fail(error: &anyhow::Error) -> Exit {
    let reader_left = error
        .downcast_ref()
        .is_some_and(|error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe);
    if !reader_left {
        remark(format_args!("error: {error:#}"));
    }
    match error.chain().find_map(Error::code_of) {
        Some(Code::Refused(code)) => {
            hint(code);
            Exit::Failed
        }
        _ => Exit::CouldNotRun,
    }
}

/// Names the option that gets round a refusal, if one does.
pub(crate) fn hint(code: &str) {
    if code == "control-chars" {
        remark("If those are a terminal's colours, give --clean.");
    }
}

/// Sends the library's warnings to standard error.
pub(crate) fn show_warnings() {
    let subscriber = tracing_subscriber::fmt()
        .with_writer(io::stderr)
        .with_max_level(Level::WARN)
        .event_format(Warning);
    let _ = subscriber.try_init();
}

/// Sends a server's log to standard error, one JSON object on a line.
pub(crate) fn show_log() {
    let subscriber = tracing_subscriber::fmt().json().flatten_event(true).with_target(false);
    let _ = subscriber.with_writer(io::stderr).log_internal_errors(false).try_init();
}

struct Warning;

impl<S, N> FormatEvent<S, N> for Warning
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(
        &self,
        context: &FmtContext<'_, S, N>,
        mut out: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        let mut text = String::new();
        context.format_fields(Writer::new(&mut text), event)?;
        writeln!(out, "warning: {}", Printable(text))
    }
}

/// Counts records on standard error, if that is a terminal, until it is dropped.
pub(crate) fn progress() -> impl FnMut(u64) + Send {
    let style = ProgressStyle::with_template("{spinner} {human_pos} records verified")
        .expect("the template is valid");
    let bar = ProgressBar::new_spinner().with_style(style).with_finish(ProgressFinish::AndClear);
    move |records| bar.set_position(records)
}
