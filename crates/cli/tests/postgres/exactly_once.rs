//! What `accepted` promises, under load, while processes are killed and keys are rotated.

use std::{collections::HashSet, env, sync::atomic::Ordering::SeqCst, thread, time::Duration};

use fastrand::Rng;
use handseal::flow::{Answer, Client, Message, Status};
use handseal_identity::{Binding, Link, payload_hash, sha256};
use rustix::process::Signal;

use crate::{
    command::{Running, until},
    deployment::{Deployment, Part, RECIPIENTS, SENDERS},
    load::Load,
};

/// Notes each text in one write, and is slower than the senders.
const SCRIPT: &str = "grep -o '#.*#' >> runs; sleep 0.05";
/// A sender slows down once it is this far ahead, so that the queues can be drained in the end.
const BACKLOG: usize = 8;
const PAUSE: Duration = Duration::from_millis(50);

#[test]
fn an_accepted_message_runs_once_on_postgres() {
    exercise(&Deployment::on_postgres(SCRIPT));
}

#[test]
fn an_accepted_message_runs_once_on_files() {
    exercise(&Deployment::on_files(SCRIPT));
}

fn exercise(all: &Deployment) {
    let setting = |name, default| env::var(name).map_or(default, |value| value.parse().unwrap());
    let (kills, seed) = (setting("XTASK_KILLS", 12), setting("XTASK_SEED", 1));
    all.site.write("runs", "");
    let start = |part| if let Part::Database = part { None } else { all.start(part) };
    let mut processes = Vec::from_iter(all.parts().into_iter().map(start));

    let rotated = under_load(all, "rotations", |load| {
        for agent in [RECIPIENTS, SENDERS].concat() {
            load.makes_progress(30);
            all.run(&format!("keys rotate {agent}"));
        }
        load.makes_progress(30);
    });
    assert_eq!((rotated.cut_short, rotated.ran_to_its_end), (0, rotated.accepted), "{rotated:?}");

    let killed = under_load(all, "kills", |load| {
        kill(all, &mut processes, load, kills as usize, &mut Rng::with_seed(seed));
    });
    println!("{kills} kills, seed {seed}: {killed:?}");
    all.run("verify").prints("The log verifies");
}

/// Stops one or two parts at a time, and starts them again.
fn kill(
    all: &Deployment,
    processes: &mut [Option<Running>],
    load: &Load,
    mut kills: usize,
    random: &mut Rng,
) {
    let (parts, mut turns) = (all.parts(), Vec::new());
    while kills > 0 {
        load.makes_progress(random.usize(10..50));
        // Shuffled in rounds, so that even a short run stops each part.
        if turns.is_empty() {
            turns.extend(0..parts.len());
            random.shuffle(&mut turns);
        }
        let mut victims =
            turns.split_off(turns.len().saturating_sub(random.usize(1..=kills.min(2))));
        kills -= victims.len();
        for &at in &victims {
            let signal = if random.u8(..3) == 0 { Signal::TERM } else { Signal::KILL };
            all.stop(processes[at].take(), signal);
        }
        thread::sleep(Duration::from_millis(random.u64(..300)));

        victims.sort_unstable();
        // A rotation needs the database. The others come back to keys that they have not seen.
        if let Part::Database = parts[victims[0]] {
            all.start(parts[victims.remove(0)]);
        }
        if random.bool() {
            let agent = random.choice([SENDERS, RECIPIENTS].concat()).unwrap();
            all.run(&format!("keys rotate {agent}"));
        }
        victims.into_iter().for_each(|at| processes[at] = all.start(parts[at]));
    }
    load.makes_progress(30);
}

#[derive(Debug, Default)]
struct Counts {
    accepted: usize,
    ran_to_its_end: usize,
    cut_short: usize,
    /// Those of `cut_short` that ended before the command had noted their text.
    cut_before_noted: usize,
}

/// Sends while `faults` happen, drains the queues, and accounts for each accepted message.
fn under_load(all: &Deployment, phase: &str, faults: impl FnOnce(&Load)) -> Counts {
    let (load, mut senders) = (Load::default(), Vec::new());
    for recipient in RECIPIENTS {
        for (session, agent) in ["one", "two"].into_iter().flat_map(|it| SENDERS.map(|by| (it, by)))
        {
            let (to, client) =
                (format!("agent:{recipient}:{session}"), all.client(agent, senders.len()));
            senders.push(Sender { all, phase, agent, recipient, to, client });
        }
    }
    let accepted = thread::scope(|scope| {
        let threads = Vec::from_iter(senders.iter().map(|it| scope.spawn(|| it.post(&load))));
        load.during(faults);
        Vec::from_iter(threads.into_iter().map(|thread| thread.join().unwrap()))
    });
    // A session takes its messages in turn, so it is drained once one more has ended.
    for (sender, accepted) in senders.iter().zip(&accepted) {
        sender.outcome(accepted + 1);
    }

    // Read before any retry, which would run a message that had been dropped.
    let (runs, mut counts) = (all.site.read("runs"), Counts::default());
    for (sender, accepted) in senders.iter().zip(accepted) {
        sender.account(accepted, &runs, &mut counts);
    }
    assert!(all.site.read("runs") == runs, "a retry ran");
    counts
}

/// Sends numbered messages from one agent to one session.
struct Sender<'a> {
    all: &'a Deployment,
    phase: &'a str,
    agent: &'a str,
    recipient: &'a str,
    to: String,
    client: Client,
}

impl Sender<'_> {
    /// Sends each message until it is accepted. Returns how many were.
    fn post(&self, load: &Load) -> usize {
        let mut accepted = 0;
        while load.goes_on() {
            // An earlier attempt, whose answer was lost, may have ended already.
            let is_accepted = self.send(accepted, Duration::ZERO).is_some_and(|answer| {
                matches!(answer.status, Status::Accepted | Status::Ok) || is_cut_short(&answer)
            });
            if !is_accepted {
                thread::sleep(PAUSE);
                continue;
            }
            accepted += 1;
            load.successes.fetch_add(1, SeqCst);
            // Bounded, so that lost messages are reported as such, and not as a hang.
            for _ in 0..20 {
                let last = self.numbers_in(&self.all.site.read("runs")).next_back();
                if accepted <= last.unwrap_or(0) + BACKLOG {
                    break;
                }
                thread::sleep(PAUSE);
            }
        }
        accepted
    }

    fn account(&self, accepted: usize, runs: &str, counts: &mut Counts) {
        let ran = Vec::from_iter(self.numbers_in(runs));
        for pair in ran.windows(2) {
            let (text, earlier) = (self.text(pair[1]), pair[0]);
            assert!(earlier < pair[1], "{text} ran twice or out of order, after {earlier}");
        }
        let record = self.all.site.read(&format!("home/taken/{}.jsonl", self.recipient));
        let started =
            HashSet::<&str>::from_iter(record.lines().filter_map(|it| it.split('"').nth(1)));
        for number in 0..accepted {
            let (text, answer) = (self.text(number), self.outcome(number));
            let has_run = ran.binary_search(&number).is_ok();
            assert!(started.contains(&*self.id(number)), "{text} never started: {answer:?}");
            if is_cut_short(&answer) {
                counts.cut_short += 1;
                counts.cut_before_noted += usize::from(!has_run);
            } else {
                assert!(has_run && answer.status == Status::Ok, "{text}, {has_run}: {answer:?}");
                counts.ran_to_its_end += 1;
            }
        }
        counts.accepted += accepted;
    }

    /// Sends a message, or fetches its answer again, and waits for its run to end.
    fn outcome(&self, number: usize) -> Answer {
        // The last restart may not have settled yet.
        let is_passing =
            |code: &str| ["away", "unavailable", "disconnected", "timeout"].contains(&code);
        let mut answer = None;
        until(|| {
            answer = self.send(number, Duration::from_secs(5));
            answer
                .as_ref()
                .is_some_and(|it| !it.reasons.iter().any(|cause| is_passing(&cause.code)))
        });
        answer.unwrap()
    }

    fn send(&self, number: usize, timeout: Duration) -> Option<Answer> {
        let text = self.text(number);
        let idempotency_key = Some(text.clone());
        let message = Message { timeout, idempotency_key, ..Message::new(&self.to, text) };
        self.client.send_with(message).ok()
    }

    /// It is the idempotency key too.
    fn text(&self, number: usize) -> String {
        format!("{}{number}#", self.prefix())
    }

    fn prefix(&self) -> String {
        format!("#{}/{}/{}/", self.phase, self.agent, self.to)
    }

    /// The numbers of this sender's messages, as they ran.
    fn numbers_in<'a>(&self, runs: &'a str) -> impl DoubleEndedIterator<Item = usize> + use<'a> {
        let prefix = self.prefix();
        runs.lines().filter_map(move |it| it.strip_prefix(&prefix)?.strip_suffix('#')?.parse().ok())
    }

    /// What the recipient's record calls a message.
    fn id(&self, number: usize) -> String {
        let (text, from) = (self.text(number), format!("agent:{}:main", self.agent));
        let link = Link::opening(&text, Some(&from), &self.to, payload_hash(&text, None));
        sha256(format!("{}:{}", self.agent, Binding::Message(link).stem()).as_bytes()).to_string()
    }
}

fn is_cut_short(answer: &Answer) -> bool {
    answer.reasons.iter().any(|cause| cause.code == "cut-short")
}
