//! One-shot `check` after a million later messages from the same sender, all within the window.

use std::{fs, io::Write, process::Stdio, thread, time::Duration};

use anyhow::{Context, Result, ensure};
use rayon::prelude::*;

use super::one_shot::{check, timed};
use crate::{
    measure::{Latency, compare_in},
    site::Site,
    table::Row,
};

const MANY: usize = 1_000_000;
/// As many as are held in memory.
const FEW: usize = 20_000;
const BATCH: usize = 1_000;
const ROUNDS: usize = 15;

pub(super) fn run() -> Result<Vec<Row>> {
    let (few, many) = (Site::new()?, Site::new()?);
    let early = many.requests(ROUNDS, 1024)?;
    thread::sleep(Duration::from_millis(2));
    flood(&few, FEW)?;
    flood(&many, MANY - 2 * ROUNDS)?;
    let mut early = early.lines();
    let overtaken = || -> Result<Latency> {
        let file = many.path().join("request.json");
        fs::write(&file, early.next().context("each round has its message")?)?;
        timed(&many, &["check", &file.to_string_lossy()], "deliver")
    };
    let base = "after 20,000";
    let fresh = compare_in(ROUNDS, || check(&few), || check(&many))?;
    let overtaken = compare_in(ROUNDS, || check(&few), overtaken)?;
    Ok(vec![
        Row::new("`check`, a new message after a million", base, &fresh),
        Row::new("`check`, a message that those overtook", base, &overtaken),
    ])
}

fn flood(site: &Site, count: usize) -> Result<()> {
    let mut checker =
        site.command(&["check", "--json"]).stdin(Stdio::piped()).stdout(Stdio::null()).spawn()?;
    let mut input = checker.stdin.take().context("it has no input")?;
    for done in (0..count).step_by(BATCH) {
        let left = BATCH.min(count - done);
        let halves = [left / 2, left - left / 2].into_par_iter().map(|it| site.requests(it, 16));
        input.write_all(halves.collect::<Result<String>>()?.as_bytes())?;
    }
    drop(input);
    ensure!(checker.wait()?.success(), "a message was not delivered");
    Ok(())
}
