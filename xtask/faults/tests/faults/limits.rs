//! The limits of `docs/limits.md` on the command: at the limit, and far over it.

mod server;

use std::{
    fs::{self, File},
    io::{self, Read},
    path::Path,
    process::{Command, Stdio},
    thread,
};

use handseal::{AppEvent, handoff::Record};

use crate::support::*;

const MIB: usize = 1 << 20;
/// More than the command may hold in memory.
const FAR: usize = 300 * MIB;
const CAPS: &str = "ulimit -d 262144 && ulimit -t 60";

fn capped(site: &Site, args: &str) -> Command {
    let mut shell = site.command("/bin/sh");
    shell.args(["-c", &format!("{CAPS} && exec \"$0\" \"$@\""), PROGRAM]).args(args.split(' '));
    // Each thread's stack counts against the cap.
    shell.env("RAYON_NUM_THREADS", "2").env("TOKIO_WORKER_THREADS", "2");
    shell
}

/// Runs the command under the caps, and asserts its exit code and something that it says.
#[track_caller]
fn expect(
    site: &Site,
    args: &str,
    mut input: impl Read + Send,
    (code, says): (i32, &str),
) -> String {
    let mut shell = capped(site, args);
    shell.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = shell.spawn().unwrap();
    let mut pipe = child.stdin.take().unwrap();
    let output = thread::scope(|scope| {
        scope.spawn(move || io::copy(&mut input, &mut pipe));
        child.wait_with_output().unwrap()
    });
    let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    let is_right = output.status.code() == Some(code) && said.contains(says);
    assert!(is_right, "{args:.100}: {}, {said:.600}", output.status);
    said
}

fn many(byte: u8, count: usize) -> impl Read + Send {
    io::repeat(byte).take(count as u64)
}

fn set_len(file: &Path, len: usize) {
    File::options().write(true).open(file).unwrap().set_len(len as u64).unwrap();
}

const DONE: (i32, &str) = (0, "");
const SIGN: &str = "sign --from ann --to bob";

#[test]
fn messages() {
    let site = Site::new();
    for (option, limit) in [("", 256 << 10), (" --sibling", 4096)] {
        let sign = format!("{SIGN}{option}");
        let request = expect(&site, &sign, many(b'a', limit), DONE);
        expect(&site, "check", request.as_bytes(), DONE);
        expect(
            &site,
            "check",
            request.replacen("aaaaaaaaaa", "aaaaaaaaaaa", 1).as_bytes(),
            (1, "too-large"),
        );
        expect(&site, &sign, many(b'a', FAR), (1, "too-large"));
    }
    expect(&site, &format!("{SIGN} --lines"), many(b'a', FAR), (1, "too-large"));
}

#[test]
fn one_request() {
    let site = Site::new();
    let new = || hello(&site.open()).to_json();
    let (request, next) = (new(), format!("\n{}", new()));
    let (open, rest) = request.as_bytes().split_at(1);
    expect(&site, "check", open.chain(many(b' ', 16 * MIB - request.len())).chain(rest), DONE);
    // The long run reads past more than the cap, which takes a debug build some time.
    let (plan, _) = Plan::new("limits", 20, FAR / MIB);
    let over = open.chain(many(b' ', plan.runs.max(20) * MIB)).chain(rest).chain(next.as_bytes());
    assert!(
        expect(&site, "check --json", over, (1, "too-large")).contains(r#""decision":"deliver""#)
    );

    let with = |more: String| new().replace(r#""params":{"#, &format!(r#""params":{{{more}"#));
    let nested = |depth| with(format!(r#""x":{}{},"#, "[".repeat(depth), "]".repeat(depth)));
    let wide = |count| with((0..count).map(|number| format!(r#""x{number}":0,"#)).collect());
    for (request, code) in [
        (nested(126), "unknown-field"),
        (nested(1_000_000), "malformed"),
        (wide(61), "unknown-field"),
        (wide(200_000), "malformed"),
        (
            new().replace(r#""nonce":""#, &format!(r#""nonce":"{}"#, "a".repeat(104))),
            "bad-signature",
        ),
        (new().replace(r#""nonce":""#, &format!(r#""nonce":"{}"#, "a".repeat(MIB))), "schema"),
        (
            new()
                .replace(r#"Key":"agent:ann:"#, &format!(r#"Key":"agent:ann:{}"#, "a".repeat(498))),
            "bad-signature",
        ),
        (
            new()
                .replace(r#"Key":"agent:ann:"#, &format!(r#"Key":"agent:ann:{}"#, "a".repeat(MIB))),
            "schema",
        ),
        (new().replace(r#""timestamp":"#, r#""timestamp":900"#), "bad-signature"),
        (new().replace(r#""timestamp":"#, r#""timestamp":9000000000"#), "schema"),
    ] {
        expect(&site, "check", request.as_bytes(), (1, code));
    }
}

#[test]
fn arguments() {
    let site = Site::new();
    for (args, limit, code) in [
        ("keys add", 64, 3),
        ("audit append --action", 200, 1),
        ("audit append --action note --session", 200, 1),
        ("handoff request --from ann --to bob --id", 200, 3),
        (&format!("handoff decline --as bob {} --reason", "a".repeat(200)), 500, 1),
    ] {
        expect(&site, &format!("{args} {}", "a".repeat(limit)), io::empty(), DONE);
        let over = format!("{args} {}", "a".repeat(100_000));
        expect(&site, &over, io::empty(), (code, &limit.to_string()));
    }
}

#[test]
fn files() {
    let site = Site::new();
    let request = hello(&site.open()).to_json();
    for (file, args, code) in [
        (CONFIG, SIGN, 3),
        ("identity/agent-keys.json", "keys list", 3),
        ("policy/owners.json", "owners list", 3),
        ("secrets/agent-keys/ann.json", SIGN, 3),
    ] {
        let sound = fs::read(site.path(file)).unwrap();
        fs::write(site.path(file), [&sound[..], &vec![b' '; 16 * MIB - sound.len()]].concat())
            .unwrap();
        expect(&site, args, &b"hello"[..], DONE);
        set_len(&site.path(file), FAR);
        expect(&site, args, &b"hello"[..], (code, "16 MiB"));
        fs::write(site.path(file), sound).unwrap();
    }
    expect(&site, "keys import -", many(b' ', FAR), (3, "100 MiB"));

    File::create(site.path(NONCES)).unwrap().set_len(FAR as u64).unwrap();
    expect(&site, "check", request.as_bytes(), DONE);

    for (depth, outcome) in [(127, DONE), (1_000_000, (3, "128"))] {
        fs::write(site.path(CONFIG), format!("{{x:{}{}}}", "[".repeat(depth), "]".repeat(depth)))
            .unwrap();
        expect(&site, "owners list", io::empty(), outcome);
    }
}

#[test]
fn the_end_of_the_log() {
    for (zeros, line_feed, check, verify) in [
        (64 * MIB, "", DONE, (2, "")),
        (FAR, "", (1, "64 MiB"), (2, "")),
        (FAR, "\n", (1, "unavailable"), (2, "")),
    ] {
        let site = Site::new();
        let request = hello(&site.open()).to_json();
        site.open().checkpoint().unwrap();
        let mut log = File::options().append(true).open(site.log_files().pop().unwrap()).unwrap();
        log.set_len(log.metadata().unwrap().len() + zeros as u64).unwrap();
        io::Write::write_all(&mut log, line_feed.as_bytes()).unwrap();
        expect(&site, "verify", io::empty(), verify);
        expect(&site, "check", request.as_bytes(), check);
    }
}

#[test]
fn checkpoints_and_proofs() {
    let site = Site::new();
    let home = site.open();
    let request = home.agent("ann").unwrap().request("bob", "task").unwrap();
    drop(home.agent("bob").unwrap().ack(&request, "task").unwrap().result("output").unwrap());
    let (proof, note) = (home.prove(request.id()).unwrap(), home.checkpoint().unwrap().to_string());
    let padded = |text: &str, len: usize| text.to_owned() + &"\n".repeat(len - text.len());
    let cosigned = |count| note.clone() + &"— witness AAAA\n".repeat(count);
    let proved = format!("verify --owner={} file", home.local_owner().unwrap().unwrap());
    let (kept, proved) = ("verify --checkpoint file", &*proved);
    for (args, text, outcome) in [
        (kept, padded(&note, 64 << 10), DONE),
        (kept, padded(&note, 8 * MIB), (3, "64 KiB")),
        (kept, cosigned(99), DONE),
        (kept, cosigned(3000), (3, "signature")),
        (proved, padded(&proof, 100 * MIB), DONE),
    ] {
        fs::write(site.path("file"), text).unwrap();
        expect(&site, args, io::empty(), outcome);
    }
    set_len(&site.path("file"), FAR);
    for (args, limit) in [(kept, "16 MiB"), (proved, "100 MiB")] {
        expect(&site, args, io::empty(), (3, limit));
    }
    set_len(&site.path("chain/checkpoint"), FAR);
    expect(&site, "verify", io::empty(), (1, "checkpoint"));
    expect(&site, "checkpoint", io::empty(), (3, "checkpoint"));
}

/// No argument can be as long as the limit, so the library is asked too.
#[test]
fn a_token() {
    let token = |len: usize| format!("hs1.{}", "A".repeat(len - 4));
    expect(
        &Site::new(),
        &format!("handoff record {}", token(100_000)),
        io::empty(),
        (1, "altered"),
    );
    for (len, says) in [(MIB, "altered"), (MIB + 1, "1 MiB"), (20 * MIB, "1 MiB")] {
        assert!(Record::from_token(&token(len)).unwrap_err().to_string().contains(says));
    }
}

#[test]
fn a_record() {
    let site = Site::new();
    let (home, last) = (site.open(), || site.log_files().pop().unwrap());
    let append = |len| home.append_event(AppEvent::new("note"), &"a".repeat(len));
    let last_len = || fs::read_to_string(last()).unwrap().lines().last().unwrap().len();
    append(0).unwrap();
    let room = MIB - last_len();
    for len in [room + 1, 20 * MIB] {
        assert!(append(len).unwrap_err().to_string().contains("1 MiB"));
    }
    append(room).unwrap();
    assert_eq!(last_len(), MIB);
    let (full, request) = (last(), hello(&home).to_json());
    expect(&site, "check", request.as_bytes(), DONE);
    append(0).unwrap();
    for args in ["verify", "audit tail"] {
        expect(&site, args, io::empty(), DONE);
    }

    // The same record runs on, in the middle of the log.
    assert_ne!(full, last());
    set_len(&full, fs::metadata(&full).unwrap().len() as usize - 1);
    set_len(&full, FAR);
    io::Write::write_all(&mut File::options().append(true).open(full).unwrap(), b"\n").unwrap();
    expect(&site, "verify", io::empty(), (1, "1 MiB"));
}
