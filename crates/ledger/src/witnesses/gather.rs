//! Asks all witnesses at once, and logs what comes of it.

use std::{
    thread,
    time::{Duration, Instant},
};

use handseal_audit::{
    Checkpoint, Earlier, Existed, StoreError, WITNESS_CLOCK_TOLERANCE, WitnessKey, log_vkey,
    records::witness::WitnessEvent,
};
use handseal_core::{Timestamp, lock};

use super::{
    exchange::{Exchange, Reply},
    logged::WitnessLog,
    status::{self, Answer, Answers},
    witness::{Witness, WitnessProblem},
};
use crate::{Error, Evidence};

/// Processes that ask at once overtake each other. One that lost signs a newer checkpoint, this
/// often and for this long.
const MAX_ROUNDS: usize = 8;
const RETRY_TIME: Duration = Duration::from_secs(5);
/// A witness that refuses and cosigns by turns gets one alarm in this time. No prune removes them.
const ALARM_INTERVAL: Duration = Duration::from_secs(86_400);

/// What came of asking about one checkpoint.
struct Round {
    checkpoint: Checkpoint,
    cosigners: Vec<WitnessKey>,
    /// Those that are past the checkpoint.
    overtaken: Vec<WitnessKey>,
    forks: Vec<(WitnessKey, String)>,
}

impl Evidence {
    /// Signs a checkpoint of the log as it stands, and has its witnesses cosign it. Keep a copy where
    /// the log's keeper cannot reach it, and a later rewrite or rollback will show.
    ///
    /// A witness that fails is a warning. It is waited for 4 seconds, and all of them for about 10.
    pub fn checkpoint(&self) -> Result<Checkpoint, Error> {
        let (ledger, began) = (&self.0.ledger, Instant::now());
        let mut best = self.ask(ledger.checkpoint()?, |_| true);
        for _ in 1..MAX_ROUNDS {
            if best.overtaken.is_empty() || began.elapsed() > RETRY_TIME {
                break;
            }
            let is_up = |key: &_| best.cosigners.contains(key) || best.overtaken.contains(key);
            let next = self.ask(ledger.checkpoint()?, is_up);
            if next.cosigners.len() >= best.cosigners.len() {
                best = next;
            }
        }
        Ok(best.finish())
    }

    /// `checkpoint`, which this home signed, with the cosignatures that come within 4 seconds. A witness
    /// that is already past it gives none. This writes to the log, so hold no lock on that.
    pub fn cosigned(&self, checkpoint: Checkpoint) -> Checkpoint {
        self.ask(checkpoint, |_| true).finish()
    }

    fn ask(&self, checkpoint: Checkpoint, wanted: impl Fn(&WitnessKey) -> bool) -> Round {
        let (cosigners, overtaken, forks) = Default::default();
        let mut round = Round { checkpoint, cosigners, overtaken, forks };
        if !self.0.ledger.logged_witnesses().all.is_empty()
            && let Err(error) = self.try_ask(&mut round, wanted)
        {
            tracing::warn!("the witnesses were not asked, or their answers not logged: {error}");
        }
        round
    }

    fn try_ask(
        &self,
        round: &mut Round,
        wanted: impl Fn(&WitnessKey) -> bool,
    ) -> Result<(), Error> {
        let (ledger, mut answers) = (&self.0.ledger, Answers::new());
        let logged = ledger.logged_witnesses();
        let mut witnesses = status::read(ledger)?;
        witnesses.retain(|witness| wanted(&witness.vkey));
        let replies = self.replies(&witnesses, &round.checkpoint)?;
        for (Witness { name, vkey, .. }, reply) in witnesses.into_iter().zip(replies) {
            let added = logged.get(vkey.public()).map(|known| known.added.0);
            let Some(answer) = round.take(vkey, reply, ledger.source.clock().now()) else {
                continue;
            };
            match &answer.problem {
                Some(WitnessProblem::Fork(message)) => tracing::warn!("{message}"),
                Some(problem) => tracing::warn!("witness {name} failed: {problem}"),
                None => {}
            }
            answers.extend(added.map(|added| (added, answer)));
        }
        let recorded = self.record(round);
        status::save(ledger, answers).and(recorded)
    }

    fn replies(&self, witnesses: &[Witness], checkpoint: &Checkpoint) -> Result<Vec<Reply>, Error> {
        let ledger = &self.0.ledger;
        let transport = lock(&ledger.witness_transport).clone();
        let signer = ledger.log_key().ok_or(Error::NoLogKey)?.public();
        let log_vkey = &log_vkey(checkpoint.origin(), signer);
        let exchange =
            &Exchange { index: &self.0, transport: transport.as_deref(), checkpoint, log_vkey };
        thread::scope(|scope| {
            let start =
                |witness| thread::Builder::new().spawn_scoped(scope, move || exchange.ask(witness));
            let threads: Result<Vec<_>, _> = witnesses.iter().map(start).collect();
            let threads = threads.map_err(StoreError::new)?.into_iter();
            threads
                .map(|thread| thread.join().unwrap_or_else(|it| std::panic::resume_unwind(it)))
                .collect()
        })
    }

    /// Logs the cosignatures, if they cover more than those that the log has, and any new alarm.
    fn record(&self, round: &Round) -> Result<(), Error> {
        let (logged, now) = (self.0.ledger.logged_witnesses(), self.0.ledger.source.clock().now());
        if !round.has_news(&logged) && round.alarms(&logged, now).is_empty() {
            return Ok(());
        }
        self.0.look_up_and_write(
            |lookup| lookup.prove_consistency(round.checkpoint.size(), lookup.head()),
            |hashes, writer| {
                // The proof ends before anything that the writer has logged of its own accord.
                let is_due = !writer.has_appended() && round.has_news(writer.witnesses());
                if let Some(hashes) = hashes.filter(|_| is_due) {
                    let earlier = Earlier::new(round.checkpoint.clone(), &hashes);
                    writer.append_witness(WitnessEvent::Cosigned(earlier))?;
                }
                let alarms = round.alarms(writer.witnesses(), writer.now());
                alarms.into_iter().try_for_each(|alarm| writer.append_witness(alarm))
            },
        )
    }
}

impl Round {
    /// `None` if the reply says nothing about the witness.
    fn take(&mut self, vkey: WitnessKey, reply: Reply, now: Timestamp) -> Option<Answer> {
        let refused = |problem| Some(Answer { cosigned: None, problem: Some(problem) });
        let lines = match reply {
            Reply::Lines(lines) => lines,
            Reply::Overtaken => {
                self.overtaken.push(vkey);
                return None;
            }
            Reply::Refused(WitnessProblem::Fork(message)) => {
                self.forks.push((vkey, message.clone()));
                return refused(WitnessProblem::Fork(message));
            }
            Reply::Refused(problem) => return refused(problem),
        };
        let Ok(by) = vkey.take_cosignature(&lines, &mut self.checkpoint) else {
            let cause = "its answer has no valid cosignature by its key: check its vkey";
            return refused(WitnessProblem::Failed(cause.into()));
        };
        self.cosigners.push(vkey);
        // It is kept: this clock may be the wrong one, and the auditor's decides.
        let problem = (by > now.after(WITNESS_CLOCK_TOLERANCE)).then(|| {
            WitnessProblem::Failed(format!(
                "its cosignature is dated {by} and does not count until then, and this clock shows {now}"
            ))
        });
        Some(Answer { cosigned: Some(Existed { records: self.checkpoint.size(), by }), problem })
    }

    fn has_news(&self, logged: &WitnessLog) -> bool {
        let substance = logged.substance(self.checkpoint.size());
        let mut known = self.cosigners.iter().filter_map(|key| logged.get(key.public()));
        known.any(|known| known.size() < substance)
    }

    /// One for each fork: a witness has to cosign again before it can raise another.
    fn alarms(&self, logged: &WitnessLog, now: Timestamp) -> Vec<WitnessEvent> {
        let is_new = |(vkey, _): &&(WitnessKey, String)| {
            logged.get(vkey.public()).is_some_and(|known| {
                let is_over = |(at, time, _): &(u64, Timestamp, _)| {
                    known.size() > *at && time.distance(now) >= ALARM_INTERVAL
                };
                known.fork.as_ref().is_none_or(is_over)
            })
        };
        let size = self.checkpoint.size();
        let alarms = self.forks.iter().filter(is_new).cloned();
        alarms.map(|(vkey, message)| WitnessEvent::Fork { vkey, size, message }).collect()
    }

    fn finish(self) -> Checkpoint {
        for name in self.overtaken.iter().map(WitnessKey::name) {
            tracing::warn!("witness {name} has not cosigned: it was already past this checkpoint");
        }
        self.checkpoint
    }
}
