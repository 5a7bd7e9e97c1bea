//! Servers that are set up well and badly, and the steps in the page on deployment.

use crate::{
    command::{self, ANY_PORT, Site, until},
    fleet::{Database, Machine, outcome},
    server,
};

const DEPLOYMENT: &str = include_str!("../../../../docs/deployment.md");

#[test]
fn a_newer_schema_is_refused() {
    let database = Database::new();
    let [a] = database.machines();
    let mut running = a.start("check --json");
    assert_eq!(outcome(&running.ask(&a.hello())), "deliver");
    database.sql("UPDATE handseal_head SET version = 3");
    let log = database.log();

    assert!(running.ask(&a.hello()).contains("schema version 3"));
    for args in ["check", "verify", "recover", "keys rotate writer", &format!("serve {ANY_PORT}")] {
        a.run(args).exits(3).warns("schema version 3");
    }
    assert_eq!(database.log(), log);
}

#[test]
fn commits_that_are_not_durable_are_refused() {
    let (database, server) = Database::with_server();
    let [a] = database.machines();
    let mut running = a.start("check --json");
    assert_eq!(outcome(&running.ask(&a.hello())), "deliver");
    let reload = |setting: &str| {
        server.configure(setting).and_then(|()| server.control("reload")).unwrap();
    };
    let alter = |how: &str| drop(database.sql(&format!("ALTER TABLE handseal_log SET {how}")));
    let cases = [
        (&reload as &dyn Fn(&str), "fsync = off", "fsync = on", "fsync is off"),
        (
            &reload,
            "synchronous_commit = off",
            "synchronous_commit = on",
            "synchronous_commit is off",
        ),
        (&alter, "UNLOGGED", "LOGGED", "unlogged"),
    ];
    for (set, bad, good, cause) in cases {
        set(bad);
        until(|| running.ask(&a.hello()).contains(cause));
        a.run("check").exits(3).warns(cause);
        a.run(&format!("serve {ANY_PORT}")).exits(3).warns(cause);
        a.run("doctor").exits(2).prints(cause);
        set(good);
        until(|| outcome(&running.ask(&a.hello())) == "deliver");
    }
}

#[test]
fn any_host_but_this_machine_must_show_a_trusted_certificate_for_its_name() {
    let (database, server) = Database::with_server();
    let [mut a] = database.machines();
    let [own, other] =
        [(); 2].map(|()| rcgen::generate_simple_self_signed(["db.test".to_owned()]).unwrap());
    a.write("own.pem", &own.cert.pem());
    a.write("other.pem", &other.cert.pem());
    // The name is not looked up: `hostaddr` leads to the test's own server.
    let mut check = |name: &str, query: &str| {
        a.url = format!("{}?hostaddr=127.0.0.1{query}", database.url.replace("127.0.0.1", name));
        a.pipe("check", &a.hello())
    };
    check("db.test", "").exits(3).warns("does not support TLS");
    check("db.test", "&sslmode=prefer").exits(3).warns("does not support TLS");
    check("db.test", "&sslmode=disable").exits(0);

    server.write("data/server.crt", &own.cert.pem()).unwrap();
    server.write("data/server.key", &own.signing_key.serialize_pem()).unwrap();
    server.configure("ssl = on").and_then(|()| server.control("restart")).unwrap();
    for untrusted in ["", "&sslmode=require", "&sslrootcert=other.pem"] {
        check("db.test", untrusted).exits(3).warns("invalid peer certificate");
    }
    check("wrong.test", "&sslrootcert=own.pem").exits(3).warns("not valid for name");
    check("db.test", "&sslrootcert=missing.pem").exits(3).warns("sslrootcert");
    check("db.test", "&sslrootcert=own.pem").exits(0);
}

#[test]
fn no_error_or_help_shows_a_password() {
    let (database, site) = (Database::new(), Site::new());
    let (url, password, address) = (&database.url, database.password(), database.address());
    let wrong = url.replace(password, "hunter2");
    for (store, cause) in [
        (wrong.clone(), "authentication failed"),
        (format!("{url}_missing"), "does not exist"),
        (format!("{url}?sslmode=hunter2"), "sslmode"),
        (format!("postgres://{address}/db?user=admin&password=hunter2"), "authentication failed"),
        (format!("postgres://admin:hunter2@{address}x/db"), "not valid"),
        (wrong.replace("postgres://", "postgress://"), "postgres:// URL"),
        (wrong.replace("://", ":/"), "postgres:// URL"),
        ("dbname=db password=hunter2".into(), "postgres:// URL"),
    ] {
        for args in
            ["check", "verify", "doctor", "store import", "--help", &format!("serve {ANY_PORT}")]
        {
            let mut command = site.command(args);
            command.env("HANDSEAL_STORE", &store);
            let ran = command::run(command, "");
            let all = ran.out + &ran.err;
            assert!(!all.contains("hunter2") && !all.contains(password), "{all}");
            assert!(args == "--help" || all.contains(cause), "{args} on {store}: {all}");
        }
    }

    let mut command =
        site.command(&format!("--store {} verify", url.replace(&format!(":{password}"), "")));
    command.env("PGPASSWORD", password);
    command::run(command, "").exits(3).warns("there is no log");
}

#[test]
fn the_documented_roles_can_run_gateways_and_cannot_change_the_log() {
    let (admin, _server) = Database::with_server();
    let mut blocks =
        DEPLOYMENT.split("```sql\n").skip(1).map(|block| block.split("```").next().unwrap());
    let as_role = |role: &str| Database {
        url: format!("postgres://{role}:...@{}/handseal", admin.address()),
    };
    let [owner, gateway, reader] =
        ["handseal_owner", "handseal_gateway", "handseal_reader"].map(as_role);
    blocks.next().unwrap().split_terminator(";\n").for_each(|statement| drop(admin.sql(statement)));
    let [first] = owner.machines();
    first.run("checkpoint").exits(0);
    owner.sql(blocks.next().unwrap());

    let [a, b] = [(); 2].map(|()| gateway.machine_like(&first));
    let ((_leader, at_a), (_follower, at_b)) = (a.serve(), b.serve());
    let _writer = b.agent("writer", &at_b, "echo Yes.");
    a.run(&format!("send --gateway {at_a} --from researcher --to writer hello"))
        .exits(0)
        .prints("Yes.");
    for _ in 0..2 {
        a.delivers(&a.hellos(300));
    }
    assert_eq!(owner.sql("SELECT count(*) FROM handseal_caches"), "3");
    a.run("keys rotate researcher").exits(0);
    for change in [
        "DELETE FROM handseal_log",
        "UPDATE handseal_log SET line = ''",
        "UPDATE handseal_head SET version = 2",
    ] {
        assert!(
            server::sql(&gateway.url, change)
                .unwrap_err()
                .to_string()
                .contains("permission denied")
        );
    }

    let auditor = reader.machine_like(&first);
    assert_eq!(auditor.verified(), 602);
    auditor.run("report --out report.html").exits(0);
    auditor.run("audit tail").exits(0).prints("registry.update");
    auditor.run("check").exits(3).warns("permission denied");
}

#[test]
fn a_restored_dump_verifies_and_a_later_checkpoint_shows_what_it_lacks() {
    let (database, restored) = (Database::new(), Database::new());
    let [a] = database.machines();
    let [before, after] = [(); 2].map(|()| a.hello());
    a.delivers(&before);
    let dump = a.path("handseal.dump");
    server::output(
        server::program("pg_dump")
            .args(["--format=custom", "--file"])
            .arg(&dump)
            .arg(&database.url),
    )
    .unwrap();
    a.delivers(&after);
    a.write("kept", &a.run("checkpoint").exits(0).out);

    server::output(server::program("pg_restore").args(["--dbname", &restored.url]).arg(&dump))
        .unwrap();
    let a = Machine { url: restored.url, ..a };
    a.run("verify --checkpoint kept").exits(1).prints("log_truncated").prints("1 of 1 valid");
    a.run("recover --restored").exits(0);
    a.rejects(&before, "replay");
    a.rejects(&after, "stale");
}

#[test]
fn a_process_that_saw_records_which_a_failover_lost_refuses_to_go_on() {
    let database = Database::new();
    let [a] = database.machines();
    let (mut running, request) = (a.start("check --json"), a.hello());
    a.delivers(&a.hello());
    database.sql("CREATE TABLE replica AS SELECT checkpoint, (SELECT max(seq) FROM handseal_log) AS last FROM handseal_head");
    assert_eq!(outcome(&running.ask(&request)), "deliver");
    database.sql("DELETE FROM handseal_log WHERE seq > (SELECT last FROM replica); UPDATE handseal_head SET checkpoint = (SELECT checkpoint FROM replica)");

    assert!(running.ask(&request).contains("has been cut"));
    assert_eq!(outcome(&running.ask(&a.hello())), "unavailable");
}
