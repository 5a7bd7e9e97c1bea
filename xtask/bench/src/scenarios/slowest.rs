//! The slowest of many sends through a gateway, one at a time, against their median.

use std::{
    process::Stdio,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use handseal::{
    Home,
    flow::{Client, Message, Run, Status},
};
use handseal_server::WebSocket;

use crate::{
    gateway::Gateway,
    logs::{self, Contents},
    measure::{Comparison, Latency},
    site::{PROSE, Site},
    table::Row,
};

const SENDS: usize = 7_000;
const REPLY_BYTES: usize = 10 << 10;
const RECORDS: usize = 200_000;

pub(super) fn run() -> Result<Vec<Row>> {
    Ok(vec![
        Row::new("The slowest of 7,000 sends with 10 KB replies", "the median", &round(false)?),
        Row::new("The same while others catch up their index", "the median", &round(true)?),
    ])
}

/// With `with_index`, a new process builds the index of a long log, and one that has been idle
/// since then takes a step near the end.
fn round(with_index: bool) -> Result<Comparison<Latency>> {
    let site = if with_index { logs::site(Contents::Handoffs, RECORDS) } else { Site::new() }?;
    let gateway = Gateway::start(&site)?;
    let socket = WebSocket::new(format!("ws://{}", gateway.address))?;
    let reply = PROSE.repeat(REPLY_BYTES / PROSE.len());
    let writer = Client::new(site.home.agent("writer")?, socket.clone());
    let _serving =
        writer.serve(move |run: &Run| Ok(run.message.contains("hello").then(|| reply.clone())))?;
    let sender = Client::new(site.home.agent("researcher")?, socket);
    let send = || {
        let start = Instant::now();
        let answer = sender.send_with(Message { once: true, ..Message::new("writer", "hello") })?;
        ensure!(answer.status == Status::Ok && answer.verified == Some(true), "got {answer:?}");
        Ok(start.elapsed())
    };
    // It connects, and reads the log.
    send()?;
    let other = Home::at(site.path()).secrets(site.path().join("secrets")).open()?;
    let step = || anyhow::Ok(other.agent("researcher")?.request("writer", "a task").map(drop)?);
    let build = || {
        let mut request =
            site.command(&["handoff", "request", "--from", "researcher", "--to", "writer"]);
        ensure!(request.stdin(Stdio::null()).output()?.status.success(), "the request failed");
        step()
    };
    let mut times = thread::scope(|scope| {
        let (mut times, mut others) = (Vec::<Duration>::new(), Vec::new());
        for number in 0..SENDS {
            match number {
                0 if with_index => others.push(scope.spawn(build)),
                6_500 if with_index => others.push(scope.spawn(step)),
                _ => {}
            }
            times.push(send()?);
        }
        others.into_iter().try_for_each(|it| it.join().ok().context("a thread panicked")?)?;
        anyhow::Ok(times)
    })?;
    times.sort();
    Ok(Comparison { baseline: Latency(times[SENDS / 2]), subject: Latency(times[SENDS - 1]) })
}
