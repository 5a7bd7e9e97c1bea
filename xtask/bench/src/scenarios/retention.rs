//! A year of daily traffic with a prune each month, against two months of the same.

use std::{fs, path::Path, sync::Arc, time::Duration};

use anyhow::{Result, ensure};
use handseal::{Clock, ManualClock, SystemClock};

use super::one_shot::{check, timed};
use crate::{
    measure::{Comparison, Latency, Memory, compare},
    site::Site,
    table::Row,
};

const DAY: Duration = Duration::from_secs(86_400);
const MONTH: u32 = 30;
const MESSAGES_A_DAY: usize = 500;
const HANDOFFS_A_DAY: u32 = 10;
const BASELINE: &str = "After two months";

pub(super) fn run() -> Result<Vec<Row>> {
    let (early, late) = (aged(2)?, aged(12)?);
    let disk = |site: &Site| {
        Ok(Memory(["chain", "cache"].iter().map(|it| kibibytes(&site.path().join(it))).sum()))
    };
    let memory = |site: &Site| Ok(site.measured(&site.command(&["verify", "--json"]))?.2);
    let row = |work: &str, measure: fn(&Site) -> Result<Latency>| {
        anyhow::Ok(Row::new(work, BASELINE, &compare(|| measure(&early), || measure(&late))?))
    };
    let size = |work: &str, measure: fn(&Site) -> Result<Memory>| {
        anyhow::Ok(Row::new(
            work,
            BASELINE,
            &Comparison { baseline: measure(&early)?, subject: measure(&late)? },
        ))
    };
    Ok(vec![
        size("The log and its caches on disk, after a year", disk)?,
        size("Peak memory of `verify`", memory)?,
        row("`check`, one message", check)?,
        row("The same with no cache", cold_check)?,
        row("`verify`", |site| timed(site, &["verify"], "The log verifies."))?,
    ])
}

/// A home that has run for so many months, and keeps the last of them.
fn aged(months: u32) -> Result<Site> {
    let clock = Arc::new(ManualClock::new(SystemClock.now().before(DAY * MONTH * months)));
    let site = Site::made_by(|_, home| {
        Ok(home.clock(clock.clone()).init(["researcher", "writer"], None)?)
    })?;
    let (checker, mut archives) = (site.home.checker()?, Vec::new());
    let (researcher, writer) = (site.home.agent("researcher")?, site.home.agent("writer")?);
    for day in 1..=MONTH * months {
        let verdicts =
            checker.check_all(&Vec::from_iter(site.requests(MESSAGES_A_DAY, 64)?.lines()));
        ensure!(verdicts.iter().all(|it| it.is_verified()), "a message was rejected");
        for _ in 0..HANDOFFS_A_DAY {
            writer.ack(researcher.request("writer", "task")?.id(), "task")?.result("done")?;
        }
        clock.advance(DAY);
        if day % MONTH == 0 && day > MONTH {
            let archive = site.path().join(format!("archives/{day}"));
            site.home.prune(clock.now().before(DAY * MONTH), Some(&archive))?;
            archives.push(archive);
        }
    }
    let whole = site.home.verify_with_archives(site.home.verifier()?, &archives)?;
    let messages = u64::from(MONTH * months) * MESSAGES_A_DAY as u64;
    ensure!(
        whole.is_clean() && whole.messages.messages_valid == messages,
        "the parts do not verify as one"
    );
    // From here on the commands are timed, on the real clock.
    clock.set(SystemClock.now());
    Ok(site)
}

fn cold_check(site: &Site) -> Result<Latency> {
    fs::remove_dir_all(site.path().join("cache"))?;
    fs::remove_file(site.path().join("identity/agent-message-nonces.jsonl"))?;
    check(site)
}

fn kibibytes(folder: &Path) -> u64 {
    let files = fs::read_dir(folder).into_iter().flatten().flatten();
    files.filter_map(|file| file.metadata().ok()).map(|file| file.len()).sum::<u64>() / 1024
}
