//! `handseal check --json` on a stream of 1 KB messages, from the start of the process to its exit.

use std::{
    fs::File,
    io::{self, Write},
    path::PathBuf,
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
pub(super) const MESSAGES: usize = 50_000;
const MESSAGE_BYTES: usize = 1024;

pub(super) fn run() -> Result<Vec<Row>> {
    let (limit, from_file) = (|| baseline::limit(MESSAGES), || from_file(None));
    Ok(vec![
        Row::new("`check`, 1 KB messages from a file", "the limit", &compare(limit, from_file)?),
        Row::new("`check`, 1 KB messages from a pipe", "the limit", &compare(limit, from_pipe)?),
    ])
}

/// The log is in the home, unless there is a `database`.
pub(super) fn from_file(database: Option<&str>) -> Result<Rate> {
    let site = Site::new()?;
    check(&site, database, File::open(write_requests(&site)?)?.into())
}

pub(super) fn write_requests(site: &Site) -> Result<PathBuf> {
    let path = site.path().join("requests.jsonl");
    let mut file = File::create(&path)?;
    file.write_all(site.requests(MESSAGES, MESSAGE_BYTES)?.as_bytes())?;
    // Or the first sync of the log might pay for this file too.
    file.sync_all()?;
    Ok(path)
}

fn from_pipe() -> Result<Rate> {
    let site = Site::new()?;
    let requests = site.requests(MESSAGES, MESSAGE_BYTES)?;
    let (reader, mut writer) = io::pipe()?;
    thread::scope(|scope| {
        // A failed write shows as missing verdicts.
        scope.spawn(move || writer.write_all(requests.as_bytes()));
        check(&site, None, reader.into())
    })
}

fn check(site: &Site, database: Option<&str>, requests: Stdio) -> Result<Rate> {
    let start = Instant::now();
    let verdicts = handseal(site, database, "check", requests)?;
    let rate = Rate::since(start, MESSAGES);

    let mut delivered = 0;
    for verdict in serde_json::Deserializer::from_slice(&verdicts).into_iter::<Value>() {
        let verdict = verdict?;
        ensure!(verdict["decision"] == "deliver" && verdict["audit"] == "ok", "got {verdict}");
        delivered += 1;
    }
    ensure!(delivered == MESSAGES, "{delivered} of {MESSAGES} messages were delivered");
    verify(site, database)?;
    Ok(rate)
}

/// Fails unless the log has every message, and `verify` finds nothing, not even a warning.
pub(super) fn verify(site: &Site, database: Option<&str>) -> Result<()> {
    let report = handseal(site, database, "verify", Stdio::null())?;
    let report: Value = serde_json::from_slice(&report)?;
    ensure!(report["messages"]["messages_valid"] == MESSAGES, "the log lacks messages: {report}");
    Ok(())
}

fn handseal(site: &Site, database: Option<&str>, name: &str, input: Stdio) -> Result<Vec<u8>> {
    let mut command = site.command(&[name, "--json"]);
    command.envs(database.map(|url| ("HANDSEAL_STORE", url)));
    let output = command.stdin(input).stderr(Stdio::inherit()).output()?;
    ensure!(output.status.success(), "{name} failed ({})", output.status);
    Ok(output.stdout)
}
