//! A chunk of an A2A stream through each real SDK on loopback, sealed beside bare.
//!
//! The client and the server share a process and a home, so a figure has the cost of both.

use std::{ffi::OsString, fmt, time::Duration};

use anyhow::{Context, Result, ensure};

use crate::{
    measure::{Comparison, Figure},
    script::{self, Language},
    site::{PROSE, Site},
    table::Row,
};

const STREAMS: usize = 10;

/// A chunk's bytes, the chunks in an artifact, and the artifacts in a stream.
const SHAPES: [(usize, usize, usize); 3] = [(20, 200, 1), (20, 1000, 1), (16 << 10, 8, 4)];

pub(super) fn run() -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for language in [Language::Python, Language::Node] {
        for shape in SHAPES {
            rows.extend(measure(language, shape)?);
        }
    }
    Ok(rows)
}

fn measure(
    language: Language,
    (bytes, each, artifacts): (usize, usize, usize),
) -> Result<[Row; 2]> {
    let (site, chunks) = (Site::new()?, each * artifacts);
    let text = String::from_iter(PROSE.chars().cycle().take(bytes));
    let counts = [each, artifacts, STREAMS].map(|count| count.to_string());
    let args = Vec::from_iter([text].into_iter().chain(counts).map(OsString::from));
    let printed = script::run(language, "a2a_stream", &site, &args)?;
    let per_chunk =
        |seconds: &str| Ok(Micros(Duration::from_secs_f64(seconds.parse()?) / chunks as u32));
    let times = printed.split_whitespace().map(per_chunk).collect::<Result<Vec<_>>>()?;
    let best = |side| {
        times
            .iter()
            .skip(side)
            .step_by(2)
            .copied()
            .reduce(Figure::best)
            .context("nothing was timed")
    };
    let best = Comparison { baseline: best(0)?, subject: best(1)? };

    let report = site.home.verify()?;
    let is_whole = report.is_clean() && report.handoffs.handoffs_valid == STREAMS as u64;
    ensure!(is_whole, "the log does not prove each stream: {report:?}");
    let mut log = LogUse::default();
    for line in site.home.store().snapshot()?.read(0) {
        log = LogUse { records: log.records + 1, bytes: log.bytes + line?.bytes.len() + 1 };
    }
    let stream = format!("{language:?} A2A, {chunks} chunks of {bytes} bytes");
    Ok([
        Row::new(&format!("{stream}: each chunk"), "the bare SDK", &best),
        Row::alone(&format!("{stream}: both sides' log"), log),
    ])
}

#[derive(Clone, Copy)]
struct Micros(Duration);

impl Figure for Micros {
    fn best(self, other: Self) -> Self {
        Self(self.0.min(other.0))
    }

    fn ratio(self, baseline: Self) -> f64 {
        self.0.div_duration_f64(baseline.0)
    }
}

impl fmt::Display for Micros {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} us", self.0.as_micros())
    }
}

/// The whole log, with the few records that any home begins with. It is shown for each stream.
#[derive(Default)]
struct LogUse {
    records: usize,
    bytes: usize,
}

impl fmt::Display for LogUse {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} records, {} bytes", self.records / STREAMS, self.bytes / STREAMS)
    }
}
