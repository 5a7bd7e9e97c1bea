//! A log in a database never goes back, splits or vanishes unnoticed.

use std::fs;

use crate::{
    command::{LOG, until},
    fleet::{Database, Machine, outcome},
    server,
};

const FROM_WRITER: &str = "sign --from writer --to researcher";

impl Database {
    /// Takes a back-up, and returns what restores it. Both are the documented commands.
    fn back_up(&self) -> impl Fn() {
        let file = tempfile::NamedTempFile::new().unwrap();
        server::output(
            server::program("pg_dump")
                .args(["--format=custom", &self.url, "--file"])
                .arg(file.path()),
        )
        .unwrap();
        move || {
            let args = ["--clean", "--if-exists", "--single-transaction", "--dbname", &self.url];
            server::output(server::program("pg_restore").args(args).arg(file.path())).unwrap();
        }
    }
}

/// As on a read-only mount, which a test that runs as root cannot otherwise be held to.
fn keep_no_watermark(machine: &Machine) {
    for file in ["watermark.json", "watermark-latest", "watermark.lock"] {
        let _ = fs::remove_file(machine.path("home/identity").join(file));
    }
    fs::create_dir(machine.path("home/identity/watermark.lock")).unwrap();
}

fn works(machine: &Machine) {
    until(|| machine.pipe("check", &machine.hello()).code == Some(0));
}

#[test]
fn a_forgotten_url_starts_no_second_log() {
    let database = Database::new();
    let [a] = database.machines();
    let request = a.hello();
    a.delivers(&request);
    let own_log = fs::read(a.path(LOG)).ok();

    let name = format!("this home's log is in postgres://{}/test_", database.address());
    let said = [
        a.site.pipe("check", &request).exits(1).prints(&name).out,
        a.site.run("keys revoke writer").exits(3).warns(&name).err,
        a.site.run("recover").exits(3).warns(&name).err,
        a.site.run("verify").exits(3).warns(&name).err,
    ];
    assert!(!said.concat().contains(database.password()));
    assert_eq!(fs::read(a.path(LOG)).ok(), own_log);
    a.rejects(&request, "replay");

    let other = Machine { url: Database::new().url, site: a.site };
    other.rejects(&request, "unavailable").prints("recover --restored");
    other.run("recover --restored").exits(0);
    other.rejects(&request, "stale");
    works(&other);
}

#[test]
fn a_restored_database_delivers_no_replay_and_brings_no_key_back() {
    let database = Database::new();
    let [a, b, thief] = database.machines();
    b.delivers(&b.hello());
    let restore = database.back_up();
    let (request, mut running) = (a.hello(), b.start("check --json"));
    let stolen = || thief.site.pipe(FROM_WRITER, "hello").exits(0).out;
    a.run("keys revoke writer").exits(0);
    assert_eq!(outcome(&running.ask(&request)), "deliver");
    restore();

    assert!(running.ask(&request).contains("unavailable"));
    for machine in [&a, &b] {
        machine.rejects(&request, "unavailable").prints("run `handseal recover --restored`");
        machine.run("verify").exits(1).prints("log_truncated");
        machine.run("doctor").exits(2).prints("fail log.findings");
    }
    // Where the key files know nothing of the revocation.
    b.run("recover --restored").exits(0).prints("put back");
    b.site.pipe(FROM_WRITER, "hello").exits(1).warns("revoked");
    assert!(["stale", "replay"].contains(&&*outcome(&running.ask(&request))));
    for machine in [&b, &a] {
        machine.rejects(&request, "stale");
        works(machine);
        machine.rejects(&stolen(), "revoked");
        machine.run("verify").exits(2).prints("log_restored");
    }
}

#[test]
fn a_read_only_home_notices_a_restore_and_goes_on() {
    let database = Database::new();
    let [a] = database.machines();
    keep_no_watermark(&a);
    a.delivers(&a.hello());
    let (restore, request) = (database.back_up(), a.hello());
    a.delivers(&request);
    restore();

    a.rejects(&request, "stale").warns("restored, copied or failed over");
    works(&a);
    a.run("verify").exits(2).prints("log_restored");
}

#[test]
fn a_promoted_standby_bars_replays_and_stops_nobody() {
    let (database, server) = Database::with_server();
    let [a] = database.machines();
    let (mut running, request) = (a.start("check --json"), a.hello());
    assert_eq!(outcome(&running.ask(&request)), "deliver");
    server.control("restart").unwrap();
    works(&a);
    a.run("verify").exits(0);

    server.write("data/standby.signal", "").unwrap();
    server.control("restart").unwrap();
    let unsent = a.hello();
    server.control("promote").unwrap();
    a.rejects(&unsent, "stale").warns("failed over");
    until(|| outcome(&running.ask(&a.hello())) == "deliver");
    // The timeline moves to another field at a checkpoint, which is no second failover.
    database.sql("CHECKPOINT");
    works(&a);
    assert_eq!(database.log().matches("log.restore").count(), 1);
}

#[test]
fn a_role_with_a_schema_of_its_own_starts_no_second_log() {
    let (database, _server) = Database::with_server();
    let [a, b, c] = database.machines();
    let as_role = |machine: Machine, role: &str, options: &str| {
        let url = database.url.replace("admin", role) + options;
        Machine { url, site: machine.site }
    };
    for role in ["one", "two"] {
        let password = database.password();
        database.sql(&format!(
            "CREATE ROLE {role} LOGIN PASSWORD '{password}'; CREATE SCHEMA AUTHORIZATION {role}"
        ));
    }
    let (a, b) = (as_role(a, "one", ""), as_role(b, "two", ""));
    let request = a.hello();
    a.delivers(&request);
    b.pipe("check", &request).exits(3).warns("options=-csearch_path%3Done");
    b.run("verify").exits(3).warns("in the schema one");

    database.sql("GRANT one TO two");
    as_role(b, "two", "?options=-csearch_path%3Done").rejects(&request, "replay");
    let c = as_role(c, "two", "?options=-csearch_path%3Dtwo");
    c.delivers(&c.hello());
}

#[test]
fn a_database_with_no_tables_does_not_verify() {
    let [a] = Database::new().machines();
    a.run("verify").exits(3).warns("there is no log in postgres://");
}

#[test]
fn what_a_newer_handseal_logged_stops_writers_and_verifiers() {
    crate::library::unsupported::it_stops_writers_and_verifiers(|| {
        let database = Database::new();
        Box::new(move |site| site.options().store(database.store()).open().unwrap())
    });
}
