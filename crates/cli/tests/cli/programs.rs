//! What the command of `agent` is given, and how long it lives.

use std::{fs, net::TcpListener, process::Command};

use rustix::process::Signal;

use crate::support::*;

const SEND: &str = "send --from researcher --to writer";

fn agent(site: &Site, args: &str, script: &str) -> Command {
    let mut command = site.command(&format!("agent writer {args} -- sh -c"));
    command.args([script, env!("CARGO_BIN_EXE_handseal")]);
    command
}

fn ready(command: Command) -> Running {
    let agent = Running::start(command);
    assert_eq!(agent.line(), "ready");
    agent
}

#[test]
fn a_command_gets_the_database_only_if_it_asks_and_can_send_without_it() {
    // The agent has no need of its database, so this stands in for one.
    let database = TcpListener::bind("127.0.0.1:0").unwrap();
    let store = format!("postgres://me:hunter2@{}/log", database.local_addr().unwrap());
    let script = r#"test $HANDSEAL_STEP = message || exit 0; env > env
        "$0" send --to researcher --timeout 0 on && "$0" spawn --agent writer task"#;
    for option in ["", " --pass-store"] {
        let site = Site::new();
        let (_server, url) = site.serve(ANY_PORT);
        let _researcher = site.agent("researcher", &url, "true");
        let mut writer = agent(&site, &format!("--gateway {url}{option}"), script);
        writer.envs([("HANDSEAL_STORE", &store), ("DATABASE_URL", &store)]);
        writer.envs([("PGPASSWORD", "hunter2"), ("PGPASSFILE", "hunter2"), ("PGP_KEY", "kept")]);
        let _writer = ready(writer);

        site.run(&format!("{SEND} --gateway {url} hello"))
            .exits(0)
            .prints("agent:writer:subagent:");
        let env = site.read("env");
        assert_eq!(env.matches("hunter2").count(), if option.is_empty() { 0 } else { 4 });
        assert!(env.contains("PGP_KEY=kept"));
    }
}

#[test]
fn a_run_ends_when_its_command_does_and_takes_its_helpers_along() {
    let site = Site::new();
    let (_server, url) = site.serve(ANY_PORT);
    let _writer = site.agent("writer", &url, ". ./script");
    for helper in ["sleep 600", "sleep 600 > /dev/null"] {
        site.write("script", &format!("{helper} & echo $! > helper; echo Done."));
        site.run(&format!("{SEND} --gateway {url} hello")).exits(0).prints("Done.");
        until(|| has_ended(&site.read("helper")));
    }
}

#[test]
fn a_killed_agent_leaves_no_process_and_no_file() {
    let site = Site::new();
    let (_server, url) = site.serve(ANY_PORT);
    fs::create_dir(site.path("temporary files")).unwrap();
    let script = "trap '' TERM HUP; cat > /dev/null; sleep 600 & echo $$ $! > pids; wait";
    let mut writer = agent(&site, &format!("--gateway {url}"), script);
    writer.env("TMPDIR", site.path("temporary files"));
    let writer = ready(writer);
    site.run(&format!("{SEND} --gateway {url} --timeout 0 hello")).exits(0);
    let pids = written(&site, "pids");
    let files = || site.path("temporary files").read_dir().unwrap().count();
    assert!(files() > 0 && !pids.split(' ').any(has_ended));

    writer.signal(Signal::KILL);
    until(|| files() == 0 && pids.split(' ').all(has_ended));
}

#[test]
fn no_writable_temporary_folder_is_an_error_at_the_start() {
    let site = Site::new();
    let (_server, url) = site.serve(ANY_PORT);
    let mut writer = agent(&site, &format!("--gateway {url}"), "true");
    writer.env("TMPDIR", site.path("missing")).stderr(fs::File::create(site.path("err")).unwrap());
    let writer = Running::start(writer);
    until(|| has_ended(&writer.id().to_string()));
    assert!(site.read("err").contains("set TMPDIR"));
    assert_eq!(writer.signal(Signal::TERM), Some(3));
}
