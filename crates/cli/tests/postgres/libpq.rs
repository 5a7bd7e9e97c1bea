//! URLs, variables and files, as people who know libpq write them.

use std::{
    fs,
    net::TcpListener,
    os::unix::fs::PermissionsExt,
    time::{Duration, Instant},
};

use handseal::store::Store;

use crate::fleet::Database;

/// The database, with these hosts in place of its own.
fn at(database: &Database, hosts: &str, query: &str) -> Database {
    Database { url: format!("{}?{query}", database.url.replace(database.address(), hosts)) }
}

/// Its user, port and name.
fn parts(database: &Database) -> [&str; 3] {
    let last = |text, separator| str::rsplit(text, separator).next().unwrap();
    ["admin", last(database.address(), ':'), last(&database.url, '/')]
}

#[test]
fn a_host_that_accepts_and_stays_silent_costs_its_own_deadline_once() {
    let (database, silent) = (Database::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let hosts = format!("{},{}", silent.local_addr().unwrap(), database.address());
    let store = at(&database, &hosts, "").store();
    let _open = store.lock().unwrap();
    // The first connection is in use, so this makes another.
    store.snapshot().unwrap();
    silent.set_nonblocking(true).unwrap();
    assert_eq!(silent.incoming().map_while(Result::ok).count(), 1);
}

#[test]
fn connect_timeout_is_for_each_host_and_the_error_names_each() {
    let silent = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let [first, second] = silent.each_ref().map(|host| host.local_addr().unwrap());
    let wait = |hosts: String, seconds: u64| {
        let url = format!("postgres://{hosts}/db?connect_timeout={seconds}");
        let began = Instant::now();
        let error = Database { url }.store().exists().unwrap_err().to_string();
        (began.elapsed(), error)
    };
    let (took, error) = wait(format!("{first},{second}"), 1);
    assert!((2..6).contains(&took.as_secs()), "{took:?}");
    for host in [first, second] {
        assert!(error.contains(&format!("{host}: the database does not answer")), "{error}");
    }
    assert!(wait(first.to_string(), 4).0 >= Duration::from_secs(4));
}

#[test]
fn variables_and_the_service_file_give_what_the_url_leaves_out() {
    let database = Database::new();
    let ([a], [user, port, name], password) =
        (database.machines(), parts(&database), database.password());
    let all = format!(
        "PGHOST=127.0.0.1 PGPORT={port} PGUSER={user} PGDATABASE={name} PGPASSWORD={password}"
    );
    a.check_at("postgres://", &all).exits(0);
    a.check_at(&database.url, "PGUSER=other PGDATABASE=other PGPASSWORD=other").exits(0);
    a.check_at(&database.url, "PGSSLMODE=verify-full").exits(3).warns("does not support TLS");
    a.check_at(&database.url, "PGOPTIONS=-csynchronous_commit=off").exits(3).warns("not durable");

    let service =
        format!("[other]\nuser=other\n\n[log]\n# A comment.\nuser={user}\ndbname={name}\n");
    a.write(".pg_service.conf", &service);
    let url = format!("postgres://{}", database.address());
    a.check_at(&url, &format!("PGSERVICE=log PGUSER=other PGPASSWORD={password}")).exits(0);
    assert_eq!(a.verified(), 3);
}

#[test]
fn a_parameter_works_or_the_error_names_it() {
    let database = Database::new();
    let ([a], [_, port, _]) = (database.machines(), parts(&database));
    for query in ["gssencmode=prefer", "sslnegotiation=postgres", "keepalives_count=3&sslsni=0"] {
        a.check_at(&at(&database, "127.0.0.1", &format!("port={port}&{query}")).url, "").exits(0);
    }
    for (name, value) in [
        ("gssencmode", "require"),
        ("sslnegotiation", "direct"),
        ("target_session_attrs", "leader"),
        ("require_auth", "md5"),
        ("pgbouncer", "true"),
    ] {
        let ran = a.check_at(&format!("{}?{name}={value}", database.url), "");
        let all = ran.out + &ran.err;
        assert!(ran.code != Some(0) && all.contains(name), "{name}: {all}");
        assert!(!all.contains(database.password()), "{all}");
    }
}

#[test]
fn the_password_file_is_used_unless_others_can_read_it() {
    let database = Database::new();
    let ([a], [user, port, name], password) =
        (database.machines(), parts(&database), database.password());
    let url = database.url.replace(&format!(":{password}"), "");
    let write = |file: &str, mode| {
        a.write(file, &format!("*:*:*:other:wrong\n127.0.0.1:{port}:{name}:{user}:{password}\n"));
        fs::set_permissions(a.path(file), PermissionsExt::from_mode(mode)).unwrap();
    };
    a.check_at(&url, "").exits(3).warns("PGPASSWORD");
    write("passwords", 0o644);
    let refused =
        a.check_at(&url, "PGPASSFILE=passwords").exits(3).warns("PGPASSFILE").warns("600");
    assert!(!refused.err.contains(password));
    write("passwords", 0o600);
    a.check_at(&url, "PGPASSFILE=passwords").exits(0);
    a.check_at(&format!("{url}?passfile=passwords"), "").exits(0);
    write(".pgpass", 0o600);
    a.check_at(&url, "").exits(0);
}

#[test]
fn target_session_attrs_chooses_between_a_primary_and_a_standby() {
    let (primary, (standby, server)) = (Database::new(), Database::with_server());
    // The two have different passwords and databases until now.
    let [_, _, name] = parts(&primary);
    standby.sql(&format!("CREATE DATABASE {name}"));
    standby.sql(&format!("ALTER ROLE admin PASSWORD '{}'", primary.password()));
    server.write("data/standby.signal", "").and_then(|()| server.control("restart")).unwrap();
    primary.make_tables();

    let [p, s] = [primary.address(), standby.address()];
    let is_primary = |hosts: &[&str], kind: &str| {
        at(&primary, &hosts.join(","), &format!("target_session_attrs={kind}")).store().exists()
    };
    for kind in ["", "primary", "read-write"] {
        assert!(is_primary(&[s, p], kind).unwrap(), "{kind}");
    }
    for kind in ["standby", "read-only", "prefer-standby"] {
        assert!(!is_primary(&[p, s], kind).unwrap(), "{kind}");
    }
    assert!(!is_primary(&[s, p], "any").unwrap());
    assert!(is_primary(&[p], "prefer-standby").unwrap());
    assert!(is_primary(&[s], "primary").unwrap_err().to_string().contains("target_session_attrs"));
}

#[test]
fn a_unix_socket_has_no_tls_in_any_mode() {
    let (database, server) = Database::with_server();
    let folder = server.path("data").display().to_string();
    server.configure(&format!("unix_socket_directories = '{folder}'")).unwrap();
    server.control("restart").unwrap();
    let ([a], [_, port, _]) = (database.machines(), parts(&database));
    let variables = format!("PGHOST={folder} PGPORT={port} PGSSLMODE=verify-full");
    a.check_at(&at(&database, "", "").url, &variables).exits(0);
}
