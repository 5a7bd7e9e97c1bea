//! Gateways behind a real pgbouncer.

use std::{
    net::{TcpListener, TcpStream},
    os::unix::{
        fs::{MetadataExt, chown},
        process::CommandExt,
    },
    path::Path,
    process::Command,
};

use crate::{
    command::{ANY_PORT, Running, Site, until},
    fleet::Database,
    server::NOBODY,
};

/// The same database, behind a pooler that runs until the rest is dropped.
fn pooled(database: &Database, settings: &str) -> (Database, impl Sized + use<>) {
    let (site, (host, port)) = (Site::empty(), database.address().split_once(':').unwrap());
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    site.write("users", &format!("\"admin\" \"{}\"\n", database.password()));
    let config = format!(
        "[databases]\n* = host={host} port={port}\n[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {}\n\
         unix_socket_dir =\nauth_type = scram-sha-256\nauth_file = users\n{settings}\n",
        address.port()
    );
    site.write("pgbouncer.ini", &config);

    // Debian keeps it off a user's PATH.
    let program = Some("/usr/sbin/pgbouncer").filter(|path| Path::new(path).exists());
    let mut command = Command::new(program.unwrap_or("pgbouncer"));
    command.args(["--quiet", "pgbouncer.ini"]).current_dir(site.path(""));
    if site.path("").metadata().unwrap().uid() == 0 {
        for file in ["", "users", "pgbouncer.ini"] {
            chown(site.path(file), Some(NOBODY), None).unwrap();
        }
        command.uid(NOBODY).gid(NOBODY);
    }
    let running = Running::start(command);
    until(|| TcpStream::connect(address).is_ok());
    let url = database.url.replace(database.address(), &address.to_string());
    (Database { url }, (running, site))
}

#[test]
fn serve_and_doctor_refuse_pgbouncer_in_transaction_mode() {
    // The second hands out its connections in turn, so that two clients seldom meet on one.
    for settings in ["", "server_round_robin = 1\nmin_pool_size = 5"] {
        let (database, _pooler) =
            pooled(&Database::new(), &format!("pool_mode = transaction\n{settings}"));
        let [a] = database.machines();
        a.delivers(&a.hello());
        a.run("doctor").exits(2).prints("pool_mode = session");
        a.run(&format!("serve {ANY_PORT}")).exits(3).warns("pool_mode = session");
    }
}

#[test]
fn behind_pgbouncer_in_session_mode_one_gateway_leads_and_another_takes_over() {
    let (database, _pooler) = pooled(&Database::new(), "pool_mode = session");
    let [a, b] = database.machines();
    let ((leader, at_a), (_follower, at_b)) = (a.serve(), b.serve());
    let _writer = b.agent("writer", &at_b, "echo run >> runs; echo Yes.");
    let send = |gateway: &str| {
        let to = "--from researcher --to writer --idempotency-key once";
        a.run(&format!("send --gateway {gateway} {to} hello"))
    };
    send(&at_a).exits(0).prints("Yes.");
    send(&at_b).exits(0).prints("Yes.");
    a.run("doctor").exits(0);
    assert!(!b.read("serve.log").contains("this gateway leads"));

    drop(leader);
    until(|| b.read("serve.log").contains("this gateway leads"));
    until(|| send(&at_b).out.contains("Yes."));
    assert_eq!(b.read("runs"), "run\n");
}
