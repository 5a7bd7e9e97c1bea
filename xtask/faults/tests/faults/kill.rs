//! The command gets SIGKILL at a random moment of its work.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, BufRead, BufReader},
    os::unix::process::ExitStatusExt,
    process::{Child, Stdio},
    sync::Mutex,
    thread,
    time::Duration,
};

use handseal::{
    Added, KeyState, Request,
    flow::{Client, Sink, Status, Transport},
    handoff::Opening,
};
use handseal_server::WebSocket;

use crate::support::*;

const SIGKILL: i32 = 9;
/// So that a home meets several kills, and its log stays short.
const KILLS_PER_HOME: usize = 8;

type Victim = fn(&mut Round<'_>) -> Outcome;

const VICTIMS: [(&str, Victim); 10] = [
    // Large messages, so that a few make several batches.
    ("check", |round| check(round, "check --json input", 8000)),
    ("rolling check", |round| check(round, "rolling-check input", 1)),
    ("handoff", handoff),
    ("keys add", |round| round.change_keys(&format!("keys add new{}", round.number))),
    ("keys rotate", |round| round.change_keys("keys rotate bob")),
    ("keys revoke", revoke),
    ("keys import", import),
    ("owners rotate", |round| round.change_keys("owners rotate")),
    ("recover", recover),
    ("serve", serve),
];

struct Round<'a> {
    site: &'a Site,
    issuer: &'a Site,
    number: usize,
    rng: &'a mut Rng,
    /// About how long this victim works. It follows the machine, so that kills fall all over.
    span: &'a mut Duration,
    promises: Promises,
    was_killed: bool,
}

impl Round<'_> {
    fn start(&self, args: &str, output: impl Into<Stdio>) -> Child {
        let mut command = self.site.command(PROGRAM);
        let errors = File::create(self.site.path("errors")).unwrap();
        command.args(args.split(' ')).stdin(Stdio::null()).stdout(output).stderr(errors);
        command.spawn().unwrap()
    }

    fn kill(&mut self, child: &mut Child) -> Outcome {
        thread::sleep(self.span.mul_f64(self.rng.f64()));
        child.kill()?;
        let status = child.wait()?;
        self.was_killed = status.signal() == Some(SIGKILL);
        let errors = fs::read_to_string(self.site.path("errors"))?;
        // `check` exits with 1 after a rejection.
        let is_verdict = status.code() == Some(1) && errors.is_empty();
        ensure!(self.was_killed || status.success() || is_verdict, "it failed by itself: {errors}");
        Ok(())
    }

    /// The whole lines that a command printed before it died.
    fn run(&mut self, args: &str) -> Outcome<Vec<String>> {
        let output = self.site.path("output");
        self.kill(&mut self.start(args, File::create(&output)?))?;
        *self.span = self.span.mul_f64(if self.was_killed { 1.1 } else { 0.7 });
        let text = String::from_utf8_lossy(&fs::read(output)?).into_owned();
        Ok(text
            .split_inclusive('\n')
            .filter_map(|line| Some(line.strip_suffix('\n')?.into()))
            .collect())
    }

    /// A change that was reported is logged. One that was not can be made again.
    fn change_keys(&mut self, args: &str) -> Outcome {
        // An earlier `keys add` may have died with its key made and not yet registered.
        let mut strays = self.site.open().keys()?;
        strays.retain(|key| key.state == KeyState::Unregistered);
        if !self.run(args)?.is_empty() {
            let home = self.site.open();
            let keys = home.keys()?.into_iter().map(|key| key.public_key);
            let keys = keys.filter(|key| strays.iter().all(|stray| stray.public_key != *key));
            let keys = keys.chain(home.local_owner()?);
            keys.for_each(|key| self.promises.add(Promise::Logged(key.to_string())));
        } else if self.rng.bool() {
            let is_done = self.start(args, Stdio::null()).wait()?.success();
            ensure!(
                is_done,
                "a second try failed: {}",
                fs::read_to_string(self.site.path("errors"))?
            );
        }
        Ok(())
    }
}

fn check(round: &mut Round<'_>, args: &str, words: usize) -> Outcome {
    let (ann, text) = (round.site.open().agent("ann")?, "hello ".repeat(words));
    let mut cases: Vec<(Request, Option<&str>)> = Vec::new();
    for _ in 0..round.rng.usize(1..32) {
        let request = ann.sign("bob", &*text)?;
        match round.rng.u8(..4) {
            0 => cases.push((altered(&request), Some("payload-mismatch"))),
            1 => cases.extend([(request.clone(), None), (request, Some("replay"))]),
            _ => cases.push((request, None)),
        }
    }
    let input: String = cases.iter().map(|(request, _)| request.to_json() + "\n").collect();
    fs::write(round.site.path("input"), input)?;
    for (verdict, (request, code)) in round.run(args)?.iter().zip(cases) {
        let says = code.unwrap_or(r#"{"decision":"deliver""#);
        ensure!(verdict.contains(says), "{verdict}");
        let nonce = request.envelope()?.claims().nonce.to_string();
        let rejected = code.map(|code| Promise::Rejected(code.into(), nonce));
        round.promises.add(rejected.unwrap_or(Promise::Delivered(request.into())));
    }
    Ok(())
}

fn handoff(round: &mut Round<'_>) -> Outcome {
    let (home, job) = (round.site.open(), format!("job{}", round.number));
    let (ann, bob, mut opening) =
        (home.agent("ann")?, home.agent("bob")?, Opening::new(id("bob"), ""));
    opening.id = Some(job.parse()?);
    let commands = [
        (0, "request --from ann --to bob --id"),
        (1, "decline --as bob"),
        (1, "ack --as bob"),
        (2, "cancel --as ann"),
        (2, "result --as bob"),
        (3, "accept --as ann"),
    ];
    let (steps_before, command) = round.rng.choice(commands).unwrap();
    (steps_before > 0).then(|| ann.request_with(&opening)).transpose()?;
    let work = (steps_before > 1).then(|| bob.ack(&job, "")).transpose()?;
    work.filter(|_| steps_before > 2).map(|work| work.result("")).transpose()?;
    let args = format!("handoff {command} {job}");
    let printed = round.run(&args)?;
    printed.iter().for_each(|token| round.promises.add(Promise::Token(token.clone())));
    if round.rng.bool() {
        let again = round.start(&args, Stdio::piped()).wait_with_output()?;
        let is_same = printed.iter().all(|token| token.as_bytes() == again.stdout.trim_ascii());
        ensure!(again.status.success() && is_same, "a second try gave {again:?}");
    }
    Ok(())
}

fn revoke(round: &mut Round<'_>) -> Outcome {
    let agent = format!("old{}", round.number);
    let added = round.site.open().add_key(&id(&agent), None)?;
    if let ([_, ..], Added::Registered(key)) =
        (&*round.run(&format!("keys revoke {agent}"))?, added)
    {
        round.promises.add(Promise::Revoked(key));
    }
    Ok(())
}

fn import(round: &mut Round<'_>) -> Outcome {
    let issuer = round.issuer.open();
    issuer.add_key(&id(&format!("far{}", round.number)), None)?;
    issuer.rotate_owner(&[])?;
    fs::write(round.site.path("input"), issuer.export_keys()?)?;
    round.change_keys("keys import input")
}

fn recover(round: &mut Round<'_>) -> Outcome {
    let home = round.site.open();
    round.promises.add(deliver(&home, hello(&home))?);
    drop(home);
    round.site.break_log();
    round.run("recover").map(drop)
}

/// A way that is dialled only once, since the port of a dead server may be somebody else's.
struct Once(Mutex<Option<WebSocket>>);

impl Once {
    fn new(way: &WebSocket) -> Self {
        Self(Some(way.clone()).into())
    }
}

impl Transport for Once {
    fn host(&self) -> &str {
        "127.0.0.1"
    }

    fn open(&self, inbox: Box<dyn Sink>) -> io::Result<Box<dyn Sink>> {
        self.0.lock().unwrap().take().ok_or(io::ErrorKind::NotConnected)?.open(inbox)
    }
}

fn serve(round: &mut Round<'_>) -> Outcome {
    let (mut server, mut line) =
        (round.start("serve --listen 127.0.0.1:0", Stdio::piped()), String::new());
    BufReader::new(server.stdout.take().unwrap()).read_line(&mut line)?;
    let way = WebSocket::new(line.trim_start_matches("listening on "))?;
    let home = round.site.open();
    let serving = round.promises.serve(&home, Once::new(&way));
    let (ann, number) = (Client::new(home.agent("ann")?, Once::new(&way)), round.number);
    let first = ann.send("bob", "hello");
    // Not joined: its last send waits some seconds for the gateway to come back.
    let promises = round.promises.clone();
    thread::spawn(move || {
        (0..20).map(|count| format!("{number}.{count}")).all(|name| {
            let answer = promises.send(&ann, &format!("note {name}"));
            answer.is_ok_and(|answer| answer.status == Status::Ok)
                && promises.send_astray(&ann, &name).is_ok()
        })
    });
    round.kill(&mut server)?;
    first?;
    serving.map(drop)
}

#[test]
fn a_kill_breaks_no_promise() {
    let (plan, mut rng) = Plan::new("kill", 30, 1000);
    let (mut kills, mut number) = (BTreeMap::new(), 0);
    for (at, (name, victim)) in VICTIMS.into_iter().enumerate() {
        let share = (at..plan.runs).step_by(VICTIMS.len()).len();
        let (count, mut span) = (kills.entry(name).or_insert(0), Duration::from_millis(40));
        while *count < share {
            let issuer = Site::new();
            let site =
                if name == "keys import" { Site::following(&issuer.open()) } else { Site::new() };
            let goal = share.min(*count + KILLS_PER_HOME);
            while *count < goal {
                number += 1;
                let mut round = Round {
                    site: &site,
                    issuer: &issuer,
                    number,
                    rng: &mut rng,
                    span: &mut span,
                    promises: Promises::default(),
                    was_killed: false,
                };
                victim(&mut round)
                    .and_then(|()| audit(&site, &round.promises.so_far(), name == "recover"))
                    .unwrap_or_else(|error| panic!("{name}, round {number}: {error:.1000}"));
                *count += usize::from(round.was_killed);
            }
        }
    }
    plan.report(format_args!("{} kills in {number} runs: {kills:?}", plan.runs));
}
