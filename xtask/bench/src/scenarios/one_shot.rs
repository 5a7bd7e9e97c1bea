//! Commands that do one thing, as whole processes, on long logs against a short one.

use std::{fs, process::Stdio, time::Instant};

use anyhow::{Result, ensure};

use crate::{
    logs::{self, Contents, RARE_ACTION},
    measure::{Latency, compare_in},
    site::Site,
    table::Row,
};

/// Each long log is compared with this one.
const BASE: usize = 50_000;
const ROUNDS: usize = 15;
const LONG: usize = 1_000_000;
const SHORT: usize = 1_000;
/// Enough to fill the nonce store, as traffic that has only just stopped would.
const LIVE_NONCES: usize = 20_000;

pub(super) type Work = (&'static str, fn(&Site) -> Result<Latency>);

const ON_HANDOFFS: &[Work] = &[
    ("`handoff ack`", ack),
    ("`handoff show`", |site| timed(site, &["handoff", "show", "task-7"], "accepted")),
    ("`audit tail`", |site| timed(site, &["audit", "tail"], "handoff.")),
    ("`audit tail`, a rare action", rare),
    ("`checkpoint`", |site| timed(site, &["checkpoint"], "handseal/")),
    ("`prove`", |site| timed(site, &["prove", "task-7"], "handseal-proof")),
];
const ON_MESSAGES: &[Work] = &[("`check`, one message", check)];

pub(super) fn run() -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for (contents, works) in [(Contents::Handoffs, ON_HANDOFFS), (Contents::Messages, ON_MESSAGES)]
    {
        let [short, base, long] = [SHORT, BASE, LONG].map(|records| logs::site(contents, records));
        let (short, base, long) = (short?, base?, long?);
        ensure!(short.home.verify()?.is_clean(), "the log does not verify");
        if let Contents::Handoffs = contents {
            rows.push(Row::alone("First index build, a million records", rare(&long)?));
        }
        // The first round fills the caches, and is never the best.
        let mut add =
            |work: &str, measure: fn(&Site) -> Result<Latency>, (other, size): (&Site, &str)| {
                let best = compare_in(ROUNDS, || measure(other), || measure(&long))?;
                rows.push(Row::new(&format!("{work}, a million records"), size, &best));
                anyhow::Ok(())
            };
        for (work, measure) in works {
            add(work, *measure, (&base, "50,000 records"))?;
            add(work, *measure, (&short, "1,000 records"))?;
        }
        if let Contents::Messages = contents {
            [&base, &long].into_iter().try_for_each(fill_nonces)?;
            add("`check`, one message, 20,000 live nonces", check, (&base, "50,000 records"))?;
        }
    }
    Ok(rows)
}

fn fill_nonces(site: &Site) -> Result<()> {
    let file = site.path().join("requests.jsonl");
    fs::write(&file, site.requests(LIVE_NONCES, 16)?)?;
    timed(site, &["check", "--json", &file.to_string_lossy()], "deliver").map(drop)
}

pub(super) fn ack(site: &Site) -> Result<Latency> {
    let request = ["handoff", "request", "--from", "researcher", "--to", "writer"];
    let token = site.command(&request).stdin(Stdio::null()).output()?.stdout;
    timed(site, &["handoff", "ack", "--as", "writer", str::from_utf8(&token)?], "hs1.")
}

fn rare(site: &Site) -> Result<Latency> {
    timed(site, &["audit", "tail", "--action", RARE_ACTION], RARE_ACTION)
}

pub(super) fn check(site: &Site) -> Result<Latency> {
    let file = site.path().join("request.json");
    fs::write(&file, site.requests(1, 1024)?)?;
    timed(site, &["check", &file.to_string_lossy()], "deliver")
}

pub(super) fn timed(site: &Site, args: &[&str], prints: &str) -> Result<Latency> {
    let start = Instant::now();
    let output = site.command(args).stdin(Stdio::null()).stderr(Stdio::inherit()).output()?;
    let latency = Latency(start.elapsed());
    let printed = String::from_utf8(output.stdout)?;
    ensure!(output.status.success() && printed.contains(prints), "{args:?} printed {printed:?}");
    Ok(latency)
}
