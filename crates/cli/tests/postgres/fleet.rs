//! A database, and machines that share it.

use std::{
    ops::Deref,
    sync::atomic::{AtomicUsize, Ordering},
};

use handseal::{Home, flow::Client, store::Store};
use handseal_postgres::PostgresStore;
use handseal_server::WebSocket;
use serde_json::{Value, json};

use crate::{
    command::{ANY_PORT, CONFIG, Printed, Ran, Running, SIGN, Site},
    server::{self, Server},
};

#[derive(Clone)]
pub(crate) struct Database {
    pub(crate) url: String,
}

impl Database {
    /// An empty one, on the server that all tests share.
    pub(crate) fn new() -> Self {
        static MADE: AtomicUsize = AtomicUsize::new(0);
        let url = std::env::var(server::VARIABLE).expect("run this with `cargo xtask postgres`");
        let name = format!("test_{}_{}", std::process::id(), MADE.fetch_add(1, Ordering::Relaxed));
        Self { url: server::create_database(&url, &name).unwrap() }
    }

    /// An empty one, on a server that the test may stop or change.
    pub(crate) fn with_server() -> (Self, Server) {
        let server = Server::start(&std::env::temp_dir()).unwrap();
        (Self { url: server.create_database("own").unwrap() }, server)
    }

    pub(crate) fn store(&self) -> PostgresStore {
        PostgresStore::new(&self.url).unwrap()
    }

    pub(crate) fn make_tables(&self) {
        self.store().lock().unwrap();
    }

    /// `HOST:PORT`.
    pub(crate) fn address(&self) -> &str {
        self.url.split(['@', '/']).nth(3).unwrap()
    }

    pub(crate) fn password(&self) -> &str {
        self.url.split([':', '@']).nth(2).unwrap()
    }

    #[track_caller]
    pub(crate) fn sql(&self, statements: &str) -> String {
        server::sql(&self.url, statements).unwrap()
    }

    /// The log, as it would stand in a file.
    pub(crate) fn log(&self) -> String {
        self.sql("SELECT convert_from(line, 'UTF8') FROM handseal_log ORDER BY seq") + "\n"
    }

    /// Whether `bytes` are anywhere in its tables.
    pub(crate) fn holds(&self, bytes: &[u8]) -> bool {
        let dump = server::output(server::program("pg_dump").arg(&self.url)).unwrap();
        let hex: String = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
        dump.contains(&hex) || dump.contains(&*String::from_utf8_lossy(bytes))
    }

    /// Machines with copies of one new home, in which `researcher` may spawn `writer`.
    pub(crate) fn machines<const N: usize>(&self) -> [Machine; N] {
        let first = Site::new();
        let mut config: Value = first.read(CONFIG).parse().unwrap();
        config["agents"]["list"][0]["subagents"] = json!({ "allowAgents": ["writer"] });
        config["messages"] = json!({ "queue": { "debounceMs": 0 } });
        first.write(CONFIG, &config.to_string());
        [(); N].map(|()| self.machine_like(&first))
    }

    /// A machine with a copy of the home at `original`.
    pub(crate) fn machine_like(&self, original: &Site) -> Machine {
        let site = Site::empty();
        let mut copy = std::process::Command::new("cp");
        assert!(
            copy.arg("-Rp")
                .arg(original.path("home"))
                .arg(site.path(""))
                .status()
                .unwrap()
                .success()
        );
        Machine { site, url: self.url.clone() }
    }
}

/// A site whose own methods use the database. Those of `site` use the files.
pub(crate) struct Machine {
    pub(crate) site: Site,
    pub(crate) url: String,
}

impl Deref for Machine {
    type Target = Site;

    fn deref(&self) -> &Site {
        &self.site
    }
}

impl Machine {
    pub(crate) fn run(&self, args: &str) -> Ran {
        self.pipe(args, "")
    }

    pub(crate) fn pipe(&self, args: &str, input: &str) -> Ran {
        let mut command = self.command(args);
        command.env("HANDSEAL_STORE", &self.url);
        crate::command::run(command, input)
    }

    /// Checks a new request at another URL. `variables` are `NAME=value`, with spaces between.
    pub(crate) fn check_at(&self, url: &str, variables: &str) -> Ran {
        let mut command = self.command("check");
        command.env("HANDSEAL_STORE", url);
        command.envs(variables.split(' ').filter_map(|variable| variable.split_once('=')));
        crate::command::run(command, &self.hello())
    }

    pub(crate) fn start(&self, args: &str) -> Running {
        self.site.start(&format!("--store {} {args}", self.url))
    }

    /// The first gateway of a database leads.
    pub(crate) fn serve(&self) -> (Running, String) {
        self.site.serve(&format!("{ANY_PORT} --store {}", self.url))
    }

    pub(crate) fn agent(&self, name: &str, gateway: &str, script: &str) -> Running {
        self.site.agent(&format!("{name} --store {}", self.url), gateway, script)
    }

    /// For signing, which needs no store.
    pub(crate) fn home(&self) -> Home {
        Home::open(self.path("home")).unwrap()
    }

    pub(crate) fn client(&self, session: &str, gateway: &str) -> Client {
        Client::new(self.home().agent(session).unwrap(), WebSocket::new(gateway).unwrap())
    }

    pub(crate) fn hellos(&self, count: usize) -> String {
        self.site.pipe(&format!("{SIGN} --lines"), &"hello\n".repeat(count)).exits(0).out
    }

    #[track_caller]
    pub(crate) fn delivers(&self, requests: &str) -> Printed {
        self.pipe("check", requests).exits(0)
    }

    #[track_caller]
    pub(crate) fn rejects(&self, request: &str, code: &str) -> Printed {
        self.pipe("check", request).exits(1).prints(&format!("  {code}: "))
    }

    /// The number of messages in a log that verifies.
    #[track_caller]
    pub(crate) fn verified(&self) -> u64 {
        self.run("verify --json").exits(0).json()["messages"]["messages_valid"].as_u64().unwrap()
    }
}

/// `deliver`, or the code of the first reason.
pub(crate) fn outcome(verdict: &str) -> String {
    let verdict: Value = verdict.parse().unwrap();
    verdict["reasons"][0]["code"].as_str().or(verdict["decision"].as_str()).unwrap().into()
}
