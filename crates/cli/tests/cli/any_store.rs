//! A damaged index, a flood and a reader that dies. The `postgres` tests include this file.

use std::{
    fs,
    io::{BufRead, BufReader, Read, Write},
    process::{Child, Command, Stdio},
};

use serde_json::Value;

use crate::command::{Ran, SIGN, Site, run, until};

const UNSIGNED: &str =
    "{\"method\":\"agent\",\"params\":{\"sessionKey\":\"agent:writer:main\",\"message\":\"hi\"}}\n";

/// A home, and the URL of its database if it has one.
struct Keeper(Site, Option<String>);

impl Keeper {
    fn new() -> Self {
        let (site, url) = crate::tested_store::site_and_database();
        Self(site, url)
    }

    fn command(&self, args: &str) -> Command {
        let mut command = self.0.command(args);
        command.envs(self.1.iter().map(|url| ("HANDSEAL_STORE", url)));
        command
    }

    fn pipe(&self, args: &str, input: &str) -> Ran {
        run(self.command(args), input)
    }

    fn hellos(&self, count: usize) -> String {
        self.pipe(&format!("{SIGN} --lines"), &"hello\n".repeat(count)).exits(0).out
    }

    fn records(&self, action: &str) -> Vec<Value> {
        self.pipe(&format!("audit tail --json -n 99999 --action {action}"), "")
            .exits(0)
            .json_lines()
    }

    fn report(&self) -> String {
        self.pipe("report --out r.html", "").exits(0);
        self.0.read("r.html")
    }

    fn start_check(&self, args: &str) -> Child {
        let mut command = self.command(args);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    }

    /// Asserts that the log names just the decisions after the first `taken`. Returns their number.
    #[track_caller]
    fn assert_lost_after(&self, taken: usize) -> usize {
        let [lost] = &self.records("log.undelivered")[..] else { unreachable!("not one record") };
        let runs: Vec<(u64, u64)> =
            serde_json::from_value(lost["detail"]["records"].clone()).unwrap();
        let named: Vec<_> = runs.into_iter().flat_map(|(first, last)| first..=last).collect();
        let decisions = self.records("agent.message.verify").split_off(taken);
        let positions: Vec<_> = decisions.iter().map(|one| one["seq"].as_u64().unwrap()).collect();
        assert_eq!(named, positions);
        let deliveries = decisions.iter().filter(|one| one["outcome"] == "ok").count();
        assert_eq!(lost["detail"]["deliveries"], deliveries);
        named.len()
    }
}

/// Takes `lines` verdicts and a part of the next, and not a byte more.
fn take_verdicts(check: &mut Child, lines: usize) {
    let mut out = BufReader::with_capacity(1, check.stdout.as_mut().unwrap());
    assert_eq!((&mut out).lines().take(lines).count(), lines);
    out.read_exact(&mut [0; 10]).unwrap();
}

#[test]
fn a_step_hidden_from_the_index_is_not_taken_twice() {
    let keeper = Keeper::new();
    keeper.pipe("handoff request --from researcher --to writer --id job", "task").exits(0);
    keeper.pipe("handoff ack --as writer job", "task").exits(0);
    keeper.pipe("handoff result --as writer job", "done").exits(0);
    keeper.pipe("check", &keeper.hellos(300)).exits(0);
    keeper.pipe("handoff show job", "").exits(0);

    let mut caches = keeper.0.files("home/cache").into_iter();
    let (path, mut index) = caches.find(|(_, bytes)| bytes.starts_with(b"SQLite")).unwrap();
    let last = index.windows(4).rposition(|bytes| bytes == b"hjob").unwrap();
    index[last + 3] = b'c';
    fs::write(path, index).unwrap();
    keeper.pipe("handoff result --as writer job", "something else").exits(1);
    assert_eq!(keeper.records("handoff.result").len(), 1);
    keeper.pipe("verify", "").exits(0);
}

#[test]
fn a_flood_that_needs_no_key_is_counted_in_place_of_filling_the_log() {
    let keeper = Keeper::new();
    let [captured, honest] = [(); 2].map(|()| keeper.hellos(1));
    let flood = [captured.clone(), UNSIGNED.repeat(50_000), captured.repeat(500), honest].concat();
    let verdicts = keeper.pipe("check --json", &flood).exits(1).json_lines();
    let (single, counted): (Vec<_>, Vec<_>) =
        verdicts.iter().partition(|verdict| verdict["counted"].is_null());
    assert_eq!((single.len(), counted.len()), (1002, 49_500));
    assert!(counted.iter().all(|verdict| verdict["audit"].is_null()));
    assert_eq!(single[1001]["audit"], "ok");
    assert_eq!(keeper.records("agent.message.verify").len(), 1002);

    let counts = "49500 (replay 500, unsigned 49000)";
    keeper.pipe("audit tail --outcome denied", "").exits(0).prints(counts);
    keeper.pipe("verify", "").exits(0).prints(counts);
    assert!(keeper.report().contains("50,500 messages rejected"));
}

#[test]
fn a_pause_logs_the_count_and_allows_no_more_single_records() {
    let keeper = Keeper::new();
    let mut command = keeper.command("check");
    let mut check = command.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
    for (requests, records) in [(1007, 1), (2, 2)] {
        check.stdin.as_ref().unwrap().write_all(UNSIGNED.repeat(requests).as_bytes()).unwrap();
        until(|| keeper.records("log.rejections").len() == records);
    }
    drop(check.stdin.take());
    check.wait().unwrap();
    keeper.pipe("verify", "").exits(0).prints("only counted: 9 (unsigned 9)");
}

#[test]
#[cfg(target_os = "linux")]
fn the_log_names_the_verdicts_that_a_dead_reader_never_got() {
    let keeper = Keeper::new();
    let requests = keeper.hellos(3000);
    // What is not a request has a verdict and no record, and must not shift the positions.
    keeper.0.write("requests", &format!("{{}}\n{requests}"));
    let mut check = keeper.start_check("check --json requests");
    take_verdicts(&mut check, 1 + 700);
    drop(check.stdout.take());
    let ended = check.wait_with_output().unwrap();
    assert_eq!(ended.status.code(), Some(3));
    let lost = keeper.assert_lost_after(700);
    assert!((1..=512 + 200).contains(&lost), "{lost}");

    let words = format!("not handed over, {lost} of them deliveries");
    keeper.pipe("verify", "").exits(0).prints(&words);
    keeper.pipe("audit tail", "").exits(0).prints(&words);
    assert!(keeper.report().contains(&words));

    assert!(String::from_utf8(ended.stderr).unwrap().contains("sign those messages again"));
    keeper.pipe("check", &keeper.hellos(1)).exits(0);
    keeper.pipe("check", requests.lines().nth(700 + lost).unwrap()).exits(0);
}

#[test]
#[cfg(target_os = "linux")]
fn verdicts_that_fit_the_pipe_are_named_too_whether_the_input_pauses_or_ends() {
    for ends in [false, true] {
        let keeper = Keeper::new();
        let (requests, mut check) = (keeper.hellos(4), keeper.start_check("check --json"));
        check.stdin.as_ref().unwrap().write_all((requests + UNSIGNED).as_bytes()).unwrap();
        check.stdin.take_if(|_| ends);
        take_verdicts(&mut check, 2);
        drop(check.stdout.take());
        until(|| !keeper.records("log.undelivered").is_empty());
        assert_eq!(keeper.assert_lost_after(2), 3);
        assert_eq!(check.wait().unwrap().code(), Some(3));
    }
}

#[test]
fn a_parent_that_reads_only_after_the_exit_gets_its_verdict_and_causes_no_alert() {
    let keeper = Keeper::new();
    keeper.0.write("requests", &keeper.hellos(1));
    let mut check = keeper.start_check("check requests");
    assert_eq!(check.wait().unwrap().code(), Some(0));
    assert!(check.wait_with_output().unwrap().stdout.starts_with(b"deliver"));
    assert!(keeper.records("log.undelivered").is_empty());
}
