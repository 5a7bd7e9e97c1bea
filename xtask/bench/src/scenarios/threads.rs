//! Handoff steps from many threads, against messages from as many. Each is signed, verified and synced.

use std::{thread, time::Instant};

use anyhow::{Result, anyhow, ensure};
use handseal::{Agent, Home};

use crate::{
    measure::{Rate, compare},
    site::{PROSE, Site},
    table::Row,
};

const THREADS: usize = 16;
/// A multiple of a handoff's four steps.
const RECORDS_EACH: usize = 400;

pub(super) fn run() -> Result<Vec<Row>> {
    let best = compare(|| rate(messages), || rate(steps))?;
    Ok(vec![Row::new("Handoff steps from 16 threads", "`sign` and `check`", &best)])
}

fn rate(work: fn(&Home, &[Agent; 2]) -> Result<()>) -> Result<Rate> {
    let site = Site::new()?;
    let agents = [site.home.agent("researcher")?, site.home.agent("writer")?];
    let start = Instant::now();
    thread::scope(|scope| {
        let threads = [(); THREADS].map(|()| scope.spawn(|| work(&site.home, &agents)));
        threads
            .into_iter()
            .try_for_each(|it| it.join().map_err(|_| anyhow!("a thread panicked"))?)
    })?;
    let rate = Rate::since(start, THREADS * RECORDS_EACH);
    site.home.flush();
    let report = site.home.verify()?;
    let is_whole = report.integrity.records > (THREADS * RECORDS_EACH) as u64;
    ensure!(report.is_clean() && is_whole, "the log does not verify: {report:?}");
    Ok(rate)
}

fn messages(home: &Home, [sender, _]: &[Agent; 2]) -> Result<()> {
    for _ in 0..RECORDS_EACH {
        let verdict = home.check(sender.sign("writer", PROSE)?);
        ensure!(verdict.delivery().is_some(), "got {verdict:?}");
    }
    Ok(())
}

fn steps(_: &Home, [requester, worker]: &[Agent; 2]) -> Result<()> {
    for _ in 0..RECORDS_EACH / 4 {
        let request = requester.request("writer", PROSE)?;
        worker.ack(request.id(), PROSE)?.result("done")?;
        requester.accept(request.id(), "done")?;
    }
    Ok(())
}
