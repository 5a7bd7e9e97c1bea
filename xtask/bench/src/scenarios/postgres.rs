//! The stream of `check`, through a PostgreSQL on this machine and through files.

use std::{fs::File, io::Write, process::Stdio, time::Instant};

use anyhow::{Result, ensure};
use serde_json::Value;

use crate::{
    measure::{Rate, compare},
    postgres::Server,
    site::{Site, built},
    table::Row,
};

const MESSAGES: usize = 50_000;
const MESSAGE_BYTES: usize = 1024;

pub(super) fn run() -> Result<Vec<Row>> {
    // On the same disk as the files, and with PostgreSQL's default settings.
    let (server, mut round) = (Server::start(&built()?)?, 0);
    let in_database = || {
        round += 1;
        check(&server.create_database(&format!("round{round}"))?)
    };
    let best = compare(|| check("store"), in_database)?;
    Ok(vec![Row::new("`check`, 1 KB messages into PostgreSQL", "the file store", &best)])
}

fn check(store: &str) -> Result<Rate> {
    let site = Site::new()?;
    let handseal = |args: &[&str]| {
        let mut command = site.command(args);
        command.current_dir(site.path()).env("HANDSEAL_STORE", store).stderr(Stdio::inherit());
        let output = command.output()?;
        ensure!(output.status.success(), "{args:?} failed ({})", output.status);
        Ok(output.stdout)
    };
    let mut file = File::create(site.path().join("requests.jsonl"))?;
    file.write_all(site.requests(MESSAGES, MESSAGE_BYTES)?.as_bytes())?;
    // Or the first sync of the log might pay for this file too.
    file.sync_all()?;

    let start = Instant::now();
    let verdicts = handseal(&["check", "--json", "requests.jsonl"])?;
    let rate = Rate::since(start, MESSAGES);

    let delivered = serde_json::Deserializer::from_slice(&verdicts)
        .into_iter::<Value>()
        .filter(|verdict| verdict.as_ref().is_ok_and(|verdict| verdict["decision"] == "deliver"))
        .count();
    ensure!(delivered == MESSAGES, "{delivered} of {MESSAGES} messages were delivered");
    let report: Value = serde_json::from_slice(&handseal(&["verify", "--json"])?)?;
    ensure!(report["messages"]["messages_valid"] == MESSAGES, "the log lacks messages: {report}");
    Ok(rate)
}
