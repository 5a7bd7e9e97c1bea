//! Commands that do one thing, as whole processes, on long logs against a short one.

use std::{fs, process::Stdio, time::Instant};

use anyhow::{Result, ensure};

use crate::{
    logs::{self, Contents, RARE_ACTION},
    measure::{Comparison, Latency, compare},
    site::Site,
    table::Row,
};

const SHORT: usize = 1_000;
const LONG: [(usize, &str); 2] = [(50_000, "50,000"), (1_000_000, "a million")];

type Work = (&'static str, fn(&Site) -> Result<Latency>);

const ON_HANDOFFS: &[Work] = &[
    ("`handoff ack`", ack),
    ("`handoff show`", |site| timed(site, &["handoff", "show", "task-7"], "accepted")),
    ("`audit tail`", |site| timed(site, &["audit", "tail"], "handoff.")),
    ("`audit tail`, a rare action", rare),
];
const ON_MESSAGES: &[Work] = &[("`check`, one message", check)];

pub(super) fn run() -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for (contents, works) in [(Contents::Handoffs, ON_HANDOFFS), (Contents::Messages, ON_MESSAGES)]
    {
        let short = logs::site(contents, SHORT)?;
        let report = short.home.verify()?;
        ensure!(report.is_clean(), "the log does not verify: {report:?}");
        for (records, size) in LONG {
            let long = logs::site(contents, records)?;
            if let Contents::Handoffs = contents {
                let baseline = timed(&long, &["handoff", "list", "--open", "--json"], "[]")?;
                let once = Comparison { baseline, subject: rare(&long)? };
                let work = format!("First index build, {size} records");
                rows.push(Row::new(&work, "`handoff list`", &once));
            }
            // The first round fills the caches, and is never the best.
            for (work, measure) in works {
                let best = compare(|| measure(&short), || measure(&long))?;
                rows.push(Row::new(&format!("{work}, {size} records"), "1,000 records", &best));
            }
        }
    }
    Ok(rows)
}

fn ack(site: &Site) -> Result<Latency> {
    let request = ["handoff", "request", "--from", "researcher", "--to", "writer"];
    let token = site.command(&request).stdin(Stdio::null()).output()?.stdout;
    timed(site, &["handoff", "ack", "--as", "writer", str::from_utf8(&token)?], "hs1.")
}

fn rare(site: &Site) -> Result<Latency> {
    timed(site, &["audit", "tail", "--action", RARE_ACTION], RARE_ACTION)
}

fn check(site: &Site) -> Result<Latency> {
    let file = site.path().join("request.json");
    fs::write(&file, site.requests(1, 1024)?)?;
    timed(site, &["check", &file.to_string_lossy()], "deliver")
}

fn timed(site: &Site, args: &[&str], prints: &str) -> Result<Latency> {
    let start = Instant::now();
    let output = site.command(args).stdin(Stdio::null()).stderr(Stdio::inherit()).output()?;
    let latency = Latency(start.elapsed());
    let printed = String::from_utf8(output.stdout)?;
    ensure!(output.status.success() && printed.contains(prints), "{args:?} printed {printed:?}");
    Ok(latency)
}
