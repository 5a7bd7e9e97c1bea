//! `handseal check --json` on a stream of 1 KB messages, from the start of the process to its exit.

use std::{
    fs::File,
    io::{self, Write},
    process::Stdio,
    thread,
    time::Instant,
};

use anyhow::{Result, ensure};
use serde_json::Value;

use crate::{
    baseline,
    measure::{Rate, compare},
    site::Site,
    table::Row,
};

/// Enough to fill the nonce store, and to have its file rewritten.
const MESSAGES: usize = 50_000;
const MESSAGE_BYTES: usize = 1024;

pub(super) fn run() -> Result<Vec<Row>> {
    let limit = || baseline::limit(MESSAGES);
    Ok(vec![
        Row::new("`check`, 1 KB messages from a file", "the limit", &compare(limit, from_file)?),
        Row::new("`check`, 1 KB messages from a pipe", "the limit", &compare(limit, from_pipe)?),
    ])
}

fn from_file() -> Result<Rate> {
    let site = Site::new()?;
    let path = site.path().join("requests.jsonl");
    let mut file = File::create(&path)?;
    file.write_all(site.requests(MESSAGES, MESSAGE_BYTES)?.as_bytes())?;
    // Or the first sync of the log might pay for this file too.
    file.sync_all()?;
    check(&site, File::open(path)?.into())
}

fn from_pipe() -> Result<Rate> {
    let site = Site::new()?;
    let requests = site.requests(MESSAGES, MESSAGE_BYTES)?;
    let (reader, mut writer) = io::pipe()?;
    thread::scope(|scope| {
        // A failed write shows as missing verdicts.
        scope.spawn(move || writer.write_all(requests.as_bytes()));
        check(&site, reader.into())
    })
}

fn check(site: &Site, requests: Stdio) -> Result<Rate> {
    let start = Instant::now();
    let output =
        site.command(&["check", "--json"]).stdin(requests).stderr(Stdio::inherit()).output()?;
    let rate = Rate::since(start, MESSAGES);

    ensure!(output.status.success(), "check failed ({})", output.status);
    let mut delivered = 0;
    for verdict in serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Value>() {
        let verdict = verdict?;
        ensure!(verdict["decision"] == "deliver" && verdict["audit"] == "ok", "got {verdict}");
        delivered += 1;
    }
    ensure!(delivered == MESSAGES, "{delivered} of {MESSAGES} messages were delivered");
    let report = site.home.verify()?;
    let logged = report.messages.messages_valid;
    ensure!(report.is_clean() && logged == MESSAGES as u64, "the log does not verify: {report:?}");
    Ok(rate)
}
