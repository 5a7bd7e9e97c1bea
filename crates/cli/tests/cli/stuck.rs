//! A process that is stuck while it holds a lock stops no reader, and every writer is told who it is.

use std::{
    fs,
    io::Write,
    process::{Child, Stdio},
    thread,
};

use handseal::{
    Home,
    flow::{Client, Gateway, Run, Status},
};
use handseal_fs::Lock;
use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};

use crate::support::*;

/// A `check` that was suspended while it held the log's lock.
struct Suspended(Child);

impl Suspended {
    fn new(site: &Site) -> Self {
        let (mut check, request) = (site.command("check"), site.hello());
        let mut check = Self(check.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap());
        let (pid, mut input) = (Pid::from_child(&check.0), check.0.stdin.take().unwrap());
        thread::spawn(move || while input.write_all(request.as_bytes()).is_ok() {});
        until(|| {
            kill_process(pid, Signal::STOP).unwrap();
            waitpid(Some(pid), WaitOptions::UNTRACED).unwrap();
            let locks = fs::read_to_string("/proc/locks").unwrap();
            let holds = locks.contains(&format!("WRITE {} ", check.0.id()));
            if !holds {
                kill_process(pid, Signal::CONT).unwrap();
            }
            holds
        });
        check
    }
}

impl Drop for Suspended {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn own_process() -> String {
    format!("process {} (", std::process::id())
}

#[test]
fn writers_name_a_suspended_holder_and_readers_do_not_wait_for_it() {
    let site = Site::new();
    site.pipe("handoff request --from researcher --to writer --id job", "work").exits(0);
    let (server, url) = site.serve(ANY_PORT);
    let _writer = site.agent("writer", &url, "echo Noted.");
    let send = format!("send --gateway {url} --from researcher --to writer hello");
    let health = || get(&url, "/healthz");

    let check = Suspended::new(&site);
    let holder = format!("unavailable while process {} (handseal check)", check.0.id());
    thread::scope(|scope| {
        let (site, holder) = (&site, &holder);
        for (args, code) in
            [(&*send, 1), ("check", 1), ("keys add a", 3), ("keys add b", 3), ("checkpoint", 3)]
        {
            scope.spawn(move || {
                let Printed { out, err } = site.pipe(args, &site.hello()).exits(code);
                assert!(out.contains(holder) || err.contains(holder), "{args}: {out}{err}");
            });
        }
        for args in
            ["verify", "audit tail", "keys list", "handoff list", "handoff show job", "doctor"]
        {
            let ran = site.run(args);
            assert!(matches!(ran.code, Some(0 | 2)), "{args}: {ran:?}");
        }
    });
    until(|| health().starts_with("HTTP/1.1 503") && health().contains(&holder));

    drop(check);
    until(|| health().starts_with("HTTP/1.1 200"));
    site.run(&send).exits(0).prints("Noted.");

    let _check = Suspended::new(&site);
    assert_eq!(server.signal(Signal::TERM), Some(0));
}

#[test]
fn threads_that_queue_behind_a_waiting_one_are_all_told() {
    let site = Site::new();
    let home = Home::open(site.path("home")).unwrap();
    let _held = Lock::exclusive(&site.path("home/chain/lock")).unwrap();
    let checkpoint =
        || assert!(home.checkpoint().unwrap_err().to_string().contains(&own_process()));
    let check = || {
        let verdict = home.check(home.agent("researcher").unwrap().sign("writer", "hi").unwrap());
        assert_eq!(verdict.reasons()[0].code(), "unavailable");
    };
    thread::scope(|scope| {
        // In turn, they would take far longer than `until` allows.
        let threads = [(); 30].map(|()| [scope.spawn(checkpoint), scope.spawn(check)]);
        until(|| threads.as_flattened().iter().all(|thread| thread.is_finished()));
    });
}

#[test]
fn a_stuck_holder_of_the_keys_is_named_and_one_of_a_cache_stops_no_message() {
    let site = Site::new();
    site.pipe("check", &site.hello()).exits(0);
    let _held = ["lock", "watermark.lock", "agent-message-nonces.jsonl.lock"]
        .map(|name| Lock::exclusive(&site.path(&format!("home/identity/{name}"))).unwrap());
    site.run("keys add editor").exits(3).warns(&own_process());
    site.pipe("check", &site.hello())
        .exits(0)
        .warns("watermark was not saved")
        .warns(&own_process());
}

#[test]
fn a_write_that_is_under_way_is_not_taken_for_a_torn_one() {
    let site = Site::new();
    site.pipe("check", &site.hello()).exits(0);
    let held = Lock::exclusive(&site.path("home/chain/lock")).unwrap();
    site.write(LOG, &(site.read(LOG) + "{\"v\":2,"));
    site.run("verify").exits(0);
    drop(held);
    site.run("verify").exits(2);
}

#[test]
fn a_gateway_that_is_held_up_by_anything_is_unhealthy_and_can_be_stopped() {
    let site = Site::new();
    let home = Home::open(site.path("home")).unwrap();
    let gateway = Gateway::start(&home).unwrap();
    let client = |name| Client::new(home.agent(name).unwrap(), gateway.clone());
    let _writer = client("writer").serve(|_: &Run| Ok(None)).unwrap();
    // A thread of its own process, which no file lock's time-out reaches.
    let checker = home.checker().unwrap();
    let held = checker.ledger().begin().unwrap();
    until(|| gateway.health().is_err_and(|cause| cause.contains("held up")));
    drop(held);
    until(|| gateway.health().is_ok());
    assert_eq!(client("researcher").send("writer", "hello").unwrap().status, Status::Ok);

    let _held = checker.ledger().begin().unwrap();
    until(|| gateway.health().is_err());
    gateway.stop(std::time::Duration::ZERO);
}
