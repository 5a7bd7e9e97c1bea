//! What people really type, save, paste and pipe works, or the message names the cause.

use std::{
    fs::{self, Permissions},
    os::unix::{
        fs::{MetadataExt, PermissionsExt, chown},
        process::CommandExt,
    },
    path::Path,
    process::Command,
};

use crate::support::*;

const COLOURED: &str = "\x1b[1;32m5 passed\x1b[0m in 0.2s";
const EXPORTED: &str = "out/0000000000000000.jsonl";
const NOBODY: u32 = 65534;

fn with(site: &Site, args: &str, more: &[&str]) -> Ran {
    let mut command = site.command(args);
    command.args(more);
    run(command, "task")
}

fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// As a user whom modes bind, from a copy of the command that this user can reach.
fn unprivileged(site: &Site, args: &str, input: &str) -> Ran {
    let program = site.path("handseal");
    if !program.exists() {
        // By another process, since a fork beside an open copy would make it busy.
        let mut copy = Command::new("cp");
        copy.arg(env!("CARGO_BIN_EXE_handseal")).arg(&program);
        run(copy, "").exits(0);
        fs::set_permissions(site.path(""), Permissions::from_mode(0o755)).unwrap();
    }
    let mut command = Command::new(program);
    command.env_clear().current_dir(site.path("")).args(args.split(' '));
    if is_root() {
        command.uid(NOBODY).gid(NOBODY);
    }
    run(command, input)
}

fn give_away(path: &Path) {
    fs::create_dir_all(path).unwrap();
    chown(path, is_root().then_some(NOBODY), None).unwrap();
}

#[test]
fn colours_are_removed_by_the_author_and_still_refused_by_the_receiver() {
    let site = Site::new();
    site.pipe(SIGN, COLOURED).exits(1).warns("control character").warns("give --clean");
    let request =
        site.pipe(&format!("{SIGN} --clean --context {COLOURED:.8}"), COLOURED).exits(0).out;
    site.pipe("check", &request).exits(0).prints("5 passed in 0.2s");

    let (_server, url) = site.serve(ANY_PORT);
    // The escapes alone are over the limit on a reply.
    let script = r"cat >> heard; printf '\033[32m%.0s' $(seq 60000); printf 'ok\n\033[0m'";
    let _writer = site.agent("writer", &url, script);
    let send = format!("send --gateway {url} --from researcher --to writer");
    site.pipe(&send, COLOURED).exits(1).warns("give --clean");
    let answer = site.pipe(&format!("{send} --clean --json"), COLOURED).exits(0).json();
    assert!(answer["reply"].as_str().unwrap().contains("---\nok\n<<<END"), "{answer}");
    assert!(site.read("heard").contains("\n5 passed in 0.2s\n"));

    let cut_short = "\x1b[0m".repeat(600_000) + "the end";
    site.pipe(&format!("{send} --clean"), &format!("the start{cut_short}"))
        .exits(1)
        .warns("too-large");
}

#[test]
fn what_root_writes_in_a_users_home_stays_the_users() {
    let site = Site::empty();
    give_away(&site.path("home"));
    unprivileged(&site, "--home home init --agents researcher,writer", "").exits(0);
    let request = "handoff request --from writer --to researcher";
    for change in [
        "keys revoke researcher",
        "keys rotate researcher",
        "keys add editor",
        "owners rotate",
        request,
        "handoff list",
        "checkpoint",
    ] {
        site.pipe(change, "task").exits(0);
    }
    let user = site.path("home").metadata().unwrap().uid();
    for file in site.files("home").keys().flat_map(|file| [file, file.parent().unwrap()]) {
        assert_eq!(file.metadata().unwrap().uid(), user, "{file:?}");
    }
    let signed = unprivileged(&site, &format!("--home home {SIGN}"), "hello").exits(0).out;
    unprivileged(&site, "--home home check", &signed).exits(0);

    // A new home is its maker's, wherever it lies.
    site.run("--home home/other init --agents a").exits(0);
    let maker = site.path("home/other/secrets/policy-owner.json").metadata().unwrap().uid();
    assert_eq!(maker, rustix::process::geteuid().as_raw());
}

#[test]
fn a_replaced_file_keeps_its_readers() {
    let site = Site::new();
    let registry = site.path("home/identity/agent-keys.json");
    fs::set_permissions(&registry, Permissions::from_mode(0o642)).unwrap();
    site.run("keys add editor").exits(0);
    assert_eq!(registry.metadata().unwrap().mode() & 0o777, 0o640);
}

#[test]
fn init_works_in_an_empty_folder_whose_parent_cannot_be_listed() {
    let site = Site::empty();
    give_away(&site.path("parent/home"));
    fs::set_permissions(site.path("parent"), Permissions::from_mode(0o111)).unwrap();
    let made = unprivileged(&site, "--home parent/home init --agents a,b", "");
    fs::set_permissions(site.path("parent"), Permissions::from_mode(0o700)).unwrap();
    made.exits(0);
}

#[test]
fn doctor_advises_no_chmod_on_a_read_only_mount() {
    let site = Site::new();
    fs::set_permissions(site.path("home/secrets/log-key.json"), Permissions::from_mode(0o644))
        .unwrap();
    site.run("doctor").exits(2).prints("chmod 600 ");

    let mount = "mount --bind -o ro home home && exec \"$0\" --home home doctor";
    let mut mounted = Command::new("unshare");
    mounted.current_dir(site.path("")).args([
        "-rm",
        "sh",
        "-c",
        mount,
        env!("CARGO_BIN_EXE_handseal"),
    ]);
    // Not every system lets a process have mounts of its own.
    if let Ok(ran) = mounted.output()
        && ran.stderr.is_empty()
    {
        let advice = String::from_utf8(ran.stdout).unwrap();
        assert!(
            advice.contains("where the mount comes from, to mode 600") && !advice.contains("chmod"),
            "{advice}"
        );
    }
}

/// With one finished handoff, exported to `out` and proved in `proof`. Returns how to verify them.
fn with_evidence() -> (Site, String) {
    let site = Site::new();
    for step in [
        "request --from researcher --to writer --id job",
        "ack --as writer job",
        "result --as writer job",
    ] {
        site.pipe(&format!("handoff {step}"), "task").exits(0);
    }
    site.run("export out").exits(0);
    site.write("proof", &site.run("prove job").exits(0).out);
    let owner = site.run("keys public --owner").exits(0).out;
    (site, format!("verify --owner {}", owner.trim()))
}

#[test]
fn only_the_logs_own_files_are_read() {
    let (site, verify) = with_evidence();
    for folder in ["out", "home/chain"] {
        site.write(&format!("{folder}/._0000000000000000.jsonl"), "\0\x05\x16\x07Mac OS X");
        site.write(&format!("{folder}/0000000000000000 copy.jsonl"), &site.read(EXPORTED));
    }
    site.write("home/secrets/agent-keys/._writer.json", "\0\x05\x16\x07Mac OS X");
    site.run(&format!("{verify} out")).exits(0).prints("copy.jsonl is no part of the log");
    site.pipe("check", &site.hello()).exits(0);
    site.run("doctor").exits(0);
    site.remove(EXPORTED);
    site.run(&format!("{verify} out")).exits(3).warns("copy.jsonl was probably renamed");
}

#[test]
fn evidence_that_was_spoilt_on_its_way_is_not_a_failed_log() {
    let (site, verify) = with_evidence();
    let wrapped = |text: &str| {
        let lines = text.lines().map(|line| line.chars().collect::<Vec<_>>());
        let rows =
            lines.map(|line| line.chunks(72).map(String::from_iter).collect::<Vec<_>>().join("\n"));
        rows.collect::<Vec<_>>().join("\n")
    };
    let token = site.pipe("handoff request --from writer --to researcher", "task").exits(0).out;
    with(&site, "handoff ack --as researcher", &[&wrapped(&token)]).exits(0);
    site.write("mailed", &wrapped(&site.read("proof")));
    site.run(&format!("{verify} mailed")).exits(3).warns("wrapped or cut short");
    site.write("mailed", &wrapped(&site.read("out/checkpoint")));
    site.run(&format!("{verify} out --checkpoint mailed")).exits(3).warns("wrap long lines");

    let log = site.read(EXPORTED);
    let utf16 = format!("\u{feff}{log}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (saved, cause) in [
        (utf16, "UTF-16"),
        (log.replace('\n', "\r\n").into_bytes(), "CRLF"),
        (format!("\u{feff}{log}").into_bytes(), "byte order mark"),
        (format!("{log}\n").into_bytes(), "blank"),
    ] {
        fs::write(site.path(EXPORTED), saved).unwrap();
        let printed =
            site.run(&format!("{verify} out")).exits(3).warns(cause).warns("nothing was verified");
        assert_eq!(printed.out, "");
    }
    // An edit does not hide behind a blank line.
    site.write(EXPORTED, &format!("{}\n", log.replacen("\"job\"", "\"jab\"", 1)));
    site.run(&format!("{verify} out")).exits(1).prints("FAILS");

    site.write(EXPORTED, &log);
    site.write("out/checkpoint", &site.read("mailed"));
    site.run(&format!("{verify} out")).exits(3).warns("wrap long lines");
}

#[test]
fn a_value_may_start_with_a_dash_and_a_misspelt_option_is_still_an_error() {
    let site = Site::new();
    for text in ["- buy paper", "-5 degrees", "-h is for help", "--- a/file", "-1"] {
        let request = with(&site, SIGN, &[text, "--sibling"]).exits(0).json();
        assert_eq!(request["params"]["text"], text, "{request}");
    }
    with(&site, SIGN, &["--", "--help"]).exits(0).prints("\"--help\"");
    with(&site, "audit append --action", &["- note", "--detail", "-1"]).exits(0);
    with(&site, SIGN, &["--no_such"]).exits(3).warns("--no_such");
    with(&site, SIGN, &["--siblng"]).exits(3).warns("--sibling");
    with(&site, SIGN, &["--context", "- a", "--siblng"]).exits(3).warns("--sibling");
}

#[test]
fn tail_leaves_nothing_out_in_silence() {
    let site = Site::new();
    let requests = site.pipe(&format!("{SIGN} --lines"), &"hello\n".repeat(600)).exits(0).out;
    site.pipe("check", &requests).exits(0);
    let shown = |args: &str| site.run(&format!("audit tail --json {args}")).exits(0);
    assert_eq!(shown("--since yesterday").out, site.read(LOG));
    assert_eq!(shown("--since 1h --agent writer").json_lines().len(), 600);
    assert_eq!(shown("--since 1h -n 30").json_lines().len(), 30);
    assert_eq!(shown("--agent writer").warns("the last 20").json_lines().len(), 20);
    assert_eq!(shown("--action registry.update").err, "");
}

#[test]
fn tail_follows_the_log_through_a_recovery_and_a_restore() {
    let site = Site::new();
    let event = |name: &str| drop(site.run(&format!("audit append --action note.{name}")).exits(0));
    event("first");
    let tail = site.start("audit tail -f -n 1");
    let reaches = |action: &str| while !tail.line().contains(action) {};
    reaches("note.first");
    site.write(LOG, &site.read(LOG).replacen("note.first", "note.false", 1));
    site.run("recover").exits(0);
    reaches("log.recover");
    site.run("audit tail --since 1h").exits(0).warns("Earlier records are kept as");

    event("second");
    let backup = site.files("home/chain");
    event("lost");
    reaches("note.lost");
    backup.iter().for_each(|(file, bytes)| fs::write(file, bytes).unwrap());
    site.run("recover").exits(0);
    reaches("log.restore");
    event("third");
    reaches("note.third");
}

#[test]
fn times_are_read_as_people_write_them_or_not_at_all() {
    let site = Site::new();
    let since = |typed: &str| {
        let mut command = site.command("keys revoke writer --since");
        command.env("TZ", "JST-9").arg(typed);
        run(command, "")
    };
    for typed in [
        "2026-01-01 09:00 UTC",
        "2026-01-01  09:00:00 gmt",
        "2026-01-01 9:00 UTC",
        "2026-01-01 18:00:00 +09:00",
        "2026-01-01 04:00 -0500",
    ] {
        since(typed).exits(0).prints("as of 2026-01-01T09:00:00.000Z");
    }
    since("Yesterday").exits(0).prints("T15:00:00.000Z");
    since("yesterday 14:30 UTC").exits(0).prints("T14:30:00.000Z");
    for typed in ["2d", "2 days ago", "-48h"] {
        let printed = since(typed).exits(0).out;
        let time: handseal::Timestamp =
            printed.split_once("as of ").unwrap().1[..24].parse().unwrap();
        let hours = handseal::Clock::now(&handseal::SystemClock).distance(time).as_secs() / 3600;
        assert_eq!(hours, 48, "{typed}");
    }
    for ambiguous in ["01/02/2026", "2026-01-01 09:00 CST", "today 9:00 pm", "5", ""] {
        since(ambiguous).exits(3).warns("is not a time: write it as");
    }
}

#[test]
fn a_deadline_in_the_past_is_refused() {
    let site = Site::new();
    let request = "handoff request --from researcher --to writer --deadline";
    let today = handseal::Clock::now(&handseal::SystemClock).to_string()[..10].to_owned() + " UTC";
    with(&site, request, &[&today]).exits(1).warns("is in the past").warns("the start of that day");
    assert_eq!(site.run("audit tail --action handoff.request").exits(0).out, "");
    with(&site, request, &["tomorrow 23:00"]).exits(0);
}

#[test]
fn a_near_miss_is_named() {
    let site = Site::new();
    for args in [
        "sign --from writr --to researcher",
        "sign --from researcher --to writr",
        "handoff request --from researcher --to writr",
        "handoff ack --as writr job",
        "keys revoke writr",
        "keys rotate writr",
        "send --gateway ws://127.0.0.1:1 --from researcher --to writr",
    ] {
        site.pipe(args, "hello").exits(1).warns("write \"writer\" if you meant that");
    }
    let config = site.read(CONFIG);
    for (right, slip, meant) in [
        ("\"tools\"", "tols", "tools"),
        ("\"agentToAgent\"", "agenttoagent", "agentToAgent"),
        ("\"messaging\"", "messageing", "messaging"),
        ("\"writer\"]", "\"wirter\"]", "writer"),
    ] {
        site.write(CONFIG, &config.replace(right, slip));
        let advice = format!("write \"{meant}\" if you meant that");
        site.run("doctor").exits(2).prints("config.near-miss").prints(&advice);
        site.run("sign --from writer --to writer note").exits(0).warns(&advice);
    }
    site.write(CONFIG, &config.replacen('{', "{ hooks: {}, tool: 1, models: { mod: 1 },", 1));
    site.run("doctor").exits(0);
}
