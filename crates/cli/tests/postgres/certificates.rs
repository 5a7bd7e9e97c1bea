//! Certificates that `openssl` makes, on the server and on the client.

use std::{fs, os::unix::fs::PermissionsExt, process::Command};

use crate::{
    fleet::{Database, Machine},
    server::{self, Server},
};

fn openssl(machine: &Machine, args: &str) -> String {
    let mut command = Command::new("openssl");
    server::output(command.args(args.split(' ')).current_dir(machine.path(""))).unwrap()
}

/// Writes `FILE.crt` and `FILE.key`.
fn self_signed(machine: &Machine, file: &str, name: &str) {
    openssl(
        machine,
        &format!("req -x509 -nodes -subj /CN={name} -keyout {file}.key -out {file}.crt"),
    );
}

/// The same, from `root`. With no extension, OpenSSL before 3.2 makes one of version 1.
fn issued(machine: &Machine, file: &str, name: &str, extension: Option<&str>) {
    openssl(machine, &format!("req -new -nodes -subj /CN={name} -keyout {file}.key -out request"));
    machine.write("extensions", extension.unwrap_or_default());
    let extensions = extension.map_or("", |_| " -extfile extensions");
    let issuer = "-CA root.crt -CAkey root.key -CAcreateserial";
    openssl(machine, &format!("x509 -req -in request {issuer} -out {file}.crt{extensions}"));
}

fn serve_with(server: &Server, machine: &Machine, file: &str) {
    for kind in ["crt", "key"] {
        let text = machine.read(&format!("{file}.{kind}"));
        server.write(&format!("data/server.{kind}"), &text).unwrap();
    }
    server.configure("ssl = on").and_then(|()| server.control("restart")).unwrap();
}

/// The name is not looked up: `hostaddr` leads to the test's own server.
fn named(database: &Database, host: &str, query: &str) -> String {
    format!("{}?hostaddr=127.0.0.1&{query}", database.url.replace("127.0.0.1", host))
}

#[test]
fn a_certificate_from_plain_openssl_req_works_as_its_own_root() {
    let (database, server) = Database::with_server();
    let [a] = database.machines();
    self_signed(&a, "own", "db.test");
    self_signed(&a, "other", "db.test");
    serve_with(&server, &a, "own");
    let check = |host, query, variables| a.check_at(&named(&database, host, query), variables);

    check("db.test", "sslrootcert=own.crt", "").exits(0);
    check("db.test", "channel_binding=require", "PGSSLROOTCERT=own.crt").exits(0);
    check("wrong.test", "sslrootcert=own.crt", "").exits(3).warns("verify-ca");
    for untrusted in ["", "sslrootcert=other.crt", "sslrootcert=other.crt&sslmode=verify-ca"] {
        check("db.test", untrusted, "")
            .exits(3)
            .warns("that very certificate")
            .warns("sslrootcert");
    }
    // A root that is meant for another server does not shut this machine's out.
    a.check_at(&database.url, "PGSSLROOTCERT=other.crt").exits(0);
    a.write(".postgresql/root.crt", &a.read("own.crt"));
    check("db.test", "", "").exits(0);

    let direct = check("db.test", "sslnegotiation=direct", "");
    if database.sql("SHOW server_version_num").parse::<u32>().unwrap() >= 170_000 {
        direct.exits(0);
    } else {
        assert!((direct.out + &direct.err).contains("sslnegotiation=direct needs PostgreSQL 17"));
    }
}

#[test]
fn verify_ca_checks_the_issuer_and_not_the_name() {
    let (database, server) = Database::with_server();
    let [a] = database.machines();
    self_signed(&a, "root", "root");
    self_signed(&a, "other", "other");
    issued(&a, "server", "db", Some("subjectAltName = DNS:db.test"));
    serve_with(&server, &a, "server");
    let check = |query| a.check_at(&named(&database, "alias.test", query), "");

    check("sslmode=verify-ca&sslrootcert=root.crt").exits(0);
    check("sslmode=verify-full&sslrootcert=root.crt").exits(3).warns("not valid for name");
    check("sslmode=verify-ca&sslrootcert=other.crt").exits(3).warns("invalid peer certificate");
    check("sslmode=verify-ca").exits(3).warns("invalid peer certificate");

    issued(&a, "old", "alias.test", None);
    serve_with(&server, &a, "old");
    if openssl(&a, "x509 -in old.crt -text -noout").contains("Version: 1") {
        check("sslrootcert=root.crt").exits(3).warns("issue it again with a subjectAltName");
    } else {
        check("sslrootcert=root.crt").exits(0);
    }
}

#[test]
fn a_client_certificate_logs_in() {
    let (database, server) = Database::with_server();
    let [a] = database.machines();
    self_signed(&a, "root", "db.test");
    issued(&a, "client", "admin", None);
    server.write("data/root.crt", &a.read("root.crt")).unwrap();
    server.write("data/pg_hba.conf", "hostssl all all 127.0.0.1/32 cert\n").unwrap();
    server.configure("ssl_ca_file = 'root.crt'").unwrap();
    serve_with(&server, &a, "root");
    let url = named(&database, "db.test", "sslrootcert=root.crt");
    let url = url.replace(&format!(":{}", database.password()), "");

    a.check_at(&url, "").exits(3).warns("client certificate");
    a.check_at(&format!("{url}&sslcert=client.crt&sslkey=client.key"), "").exits(0);
    a.check_at(&url, "PGSSLCERT=client.crt PGSSLKEY=client.key").exits(0);
    a.check_at(&url, "PGSSLCERT=client.crt").exits(3).warns("sslkey");
    a.check_at(&url, "PGSSLCERT=root.crt PGSSLKEY=client.key").exits(3).warns("not the key");

    a.write(".postgresql/postgresql.crt", &a.read("client.crt"));
    a.write(".postgresql/postgresql.key", &a.read("client.key"));
    let with_mode = |mode| {
        let key = a.path(".postgresql/postgresql.key");
        fs::set_permissions(key, PermissionsExt::from_mode(mode)).unwrap();
        a.check_at(&url, "")
    };
    with_mode(0o644).exits(3).warns("sslkey").warns("600");
    with_mode(0o600).exits(0);
}
