//! The command against `witness-log`, a witness that shares no code with it: `cargo xtask witness`.
#![allow(clippy::unwrap_used, reason = "helpers fail as their tests do")]

#[path = "../cli/support.rs"]
#[allow(dead_code, reason = "the other test binary uses the rest")]
mod support;

use std::{
    net::{TcpListener, TcpStream},
    process::Command,
};

use support::*;

/// A home, and the one witness that knows its log.
struct Lab {
    site: Site,
    vkey: String,
    /// What an auditor gives `verify`.
    trust: String,
    _server: Running,
}

impl Lab {
    fn new() -> Self {
        let site = Site::new();
        let witness = |args: &str| {
            let mut command = Command::new("witness-log");
            command.arg("witness").args(args.split(' ')).current_dir(site.path(""));
            command
        };
        let made = run(witness("init witness --name witness.example --org example"), "").exits(0);
        let vkey = made.err.split_whitespace().find(|word| word.starts_with("witness.example+"));
        let (vkey, own) = (vkey.unwrap().to_owned(), site.run("checkpoint --vkey").exits(0).out);
        let origin = own.split('+').next().unwrap();
        run(witness(&format!("add-log witness {origin} {}", own.trim())), "").exits(0);
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let server = Running::start(witness(&format!("serve witness --listen {address}")));
        until(|| TcpStream::connect(address).is_ok());

        site.run(&format!("witnesses add {vkey} http://{address}")).exits(0).prints("  cosigned ");
        let owner = site.run("keys public --owner").exits(0).out;
        let trust = format!("--owner {} --witness {vkey} --origin {origin}", owner.trim());
        Self { site, vkey, trust, _server: server }
    }

    fn grow(&self, messages: usize) {
        let requests = String::from_iter((0..messages).map(|_| self.site.hello()));
        self.site.pipe("check", &requests).exits(0);
    }

    fn cosigned(&self) -> String {
        self.site.run("checkpoint").exits(0).prints("\n— witness.example ").out
    }

    fn verify(&self, evidence: &str) -> Ran {
        self.site.run(&format!("verify {} {evidence}", self.trust))
    }

    fn copy(&self, from: &str, to: &str) {
        let mut cp = Command::new("cp");
        cp.arg("-a").args([from, to].map(|folder| self.site.path(folder)));
        run(cp, "").exits(0);
    }
}

#[test]
fn a_growing_log_is_cosigned_through_a_rotation_and_a_prune() {
    let lab = Lab::new();
    let site = &lab.site;
    site.write("kept", &lab.cosigned());
    for messages in 1..5 {
        lab.grow(messages);
        lab.cosigned();
    }
    site.run("owners rotate --keep-log-key").exits(0);
    site.pipe("handoff request --from researcher --to writer --id job", "task").exits(0);
    site.run("handoff cancel --as researcher job").exits(0);
    let size: u64 = lab.cosigned().lines().nth(1).unwrap().parse().unwrap();

    // With nobody asking, a gateway has what follows cosigned.
    lab.grow(1);
    let (server, _) = site.serve(ANY_PORT);
    let listed = || site.run("witnesses list --json").exits(0).json()["witnesses"][0].take();
    until(|| listed()["size"].as_u64() > Some(size + 1));
    drop(server);

    site.write("proof", &site.run("prove job --since kept").exits(0).out);
    site.write("one", &site.run(&format!("prove --record {} --since kept", size + 1)).exits(0).out);
    site.run("export audit").exits(0);
    for evidence in ["proof", "one", "audit"] {
        lab.verify(&format!("{evidence} --checkpoint kept")).exits(0).prints(" existed by 20");
    }
    site.run("doctor").exits(0);

    // A prune keeps a day, so it runs on a clock that is two days ahead.
    lab.grow(1);
    let mut prune = Command::new("faketime");
    prune.args(["-f", "+2d", env!("CARGO_BIN_EXE_handseal")]).current_dir(site.path(""));
    prune.args("prune --home home --before 1d --archive archive".split(' '));
    run(prune, "").exits(0).prints("Moved ");
    site.run("audit append --action later").exits(0);
    lab.cosigned();
    site.run("export pruned").exits(0);
    for evidence in ["archive", "pruned", "archive pruned --checkpoint kept"] {
        lab.verify(evidence).exits(0).prints("are cosigned by 1 of 1");
    }

    site.run("owners rotate").exits(0).warns("--keep-log-key");
    let new = site.run("checkpoint --vkey").exits(0).out;
    site.run("checkpoint").exits(0).warns("(403)");
    site.run("doctor").exits(2).prints(new.trim());
}

#[test]
fn a_log_rewritten_with_every_secret_gets_no_cosignature_and_fails() {
    let lab = Lab::new();
    let site = &lab.site;
    // Three forgeries: shorter than what the witness has seen, as long, and longer.
    let forgeries = [("shorter", 1), ("equal", 2), ("longer", 5)];
    forgeries.iter().for_each(|(name, _)| lab.copy("home", name));
    lab.grow(2);
    lab.cosigned();
    for (name, messages) in forgeries {
        std::fs::remove_dir_all(site.path("home")).unwrap();
        lab.copy(name, "home");
        lab.grow(messages);
        let refused = site.run("checkpoint").exits(0).warns("as a fork");
        assert!(!refused.out.contains("witness.example"), "{refused:?}");
        site.run(&format!("export {name}-audit")).exits(0);
        lab.verify(&format!("{name}-audit")).exits(1).prints("fail witness_missing");
        site.run(&format!("verify --witness {}", lab.vkey)).exits(1).prints("witness_fork");
        site.run("doctor").exits(2).prints("fail witness.fork");
    }

    // From record 0, it is a log that neither the witness nor the auditor knows.
    site.write(LOG, &format!("x{}", site.read(LOG)));
    site.run("recover").exits(0).prints("new origin");
    site.run("export new-audit").exits(0).warns("(404)");
    lab.verify("new-audit").exits(1).prints("origin_mismatch").prints("witness_missing");
}
