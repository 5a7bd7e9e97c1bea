//! The gateway's side of the calls that keep handoff steps and events in its log. They wait for the
//! store, so a thread of their own answers them, and no message waits for that.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, mpsc},
    thread::{self, JoinHandle},
};

use handseal_core::{AgentId, lock, text};
use handseal_gateway::flow::{
    Connection,
    protocol::{
        encode,
        log::{Alert, HandoffName, LogCall, MAX_TOKENS, Position, Tokens},
    },
};
use handseal_handoff::{Body, Error as Refusal, Kind, Payload, Record, Reply, Status};
use handseal_ledger::Error;

use super::shared::{Input, Shared};

/// So that one agent holds up the others for no more than so many calls.
const MAX_WAITING: usize = 256;

pub(super) struct Job {
    pub(super) connection: Connection,
    pub(super) agent: AgentId,
    pub(super) id: String,
    pub(super) call: LogCall,
    pub(super) _permit: Box<dyn Send>,
}

/// Dropping this waits for the call in hand, and drops the rest.
pub(super) struct LogCalls {
    /// By account. `None` once the gateway has stopped.
    waiting: Arc<Mutex<Option<HashMap<AgentId, usize>>>>,
    thread: Option<(mpsc::Sender<Job>, JoinHandle<()>)>,
}

impl LogCalls {
    pub(super) fn start(shared: Arc<Shared>) -> std::io::Result<Self> {
        let ((jobs, queue), waiting) =
            (mpsc::channel::<Job>(), Arc::new(Mutex::new(Some(HashMap::new()))));
        let counts = waiting.clone();
        let work = move || {
            for job in queue.iter().take_while(|_| lock(&counts).is_some()) {
                let frame = answer(&shared, &job).unwrap_or_else(|error| {
                    encode::refusal(
                        &job.id,
                        error.code().as_str(),
                        text::clip(&error.to_string(), 500),
                    )
                });
                if let Some(counts) = &mut *lock(&counts) {
                    counts.entry(job.agent.account()).and_modify(|count: &mut usize| *count -= 1);
                }
                let _ = shared.inputs.send(Input::Response(job.connection, frame));
            }
        };
        let thread = thread::Builder::new().name("handseal-log".into()).spawn(work)?;
        Ok(Self { waiting, thread: Some((jobs, thread)) })
    }

    /// Returns the response, if there is no room for the call.
    pub(super) fn submit(&self, job: Job) -> Option<String> {
        let waiting = &mut *lock(&self.waiting);
        let count = waiting.as_mut()?.entry(job.agent.account()).or_default();
        if *count >= MAX_WAITING {
            let cause =
                format_args!("this agent has its limit of {MAX_WAITING} steps and events waiting");
            return Some(encode::refusal(&job.id, "busy", cause));
        }
        *count += 1;
        let _ = self.thread.as_ref()?.0.send(job);
        None
    }
}

impl Drop for LogCalls {
    fn drop(&mut self) {
        lock(&self.waiting).take();
        if let Some((jobs, thread)) = self.thread.take() {
            drop(jobs);
            let _ = thread.join();
        }
    }
}

fn answer(
    Shared { checker, inputs, .. }: &Shared,
    Job { agent, id, call, .. }: &Job,
) -> Result<String, Error> {
    let is_party = |body: &Body| [&body.author, &body.counterparty].contains(&agent);
    let (handoffs, malformed) = (checker.handoffs(), |cause| Err(Refusal::Malformed(cause).into()));
    Ok(match call {
        LogCall::Record(Tokens { tokens }) if tokens.len() > MAX_TOKENS => {
            return malformed(format!("one call takes at most {MAX_TOKENS} tokens"));
        }
        LogCall::Record(Tokens { tokens }) => {
            for token in tokens {
                let record = handoffs.as_known(&Record::from_token(token)?)?;
                if !is_party(record.body()) {
                    return malformed(format!("\"{agent}\" has no part in that handoff"));
                }
                handoffs.record(&record)?;
                if record.body().step.kind() == Kind::Cancel {
                    let _ = inputs
                        .send(Input::Cancelled(record.body().author.clone(), record.id().clone()));
                }
            }
            encode::success(id, &serde_json::Map::new())
        }
        LogCall::Get(HandoffName { id: name }) => {
            // Whether others have a handoff of that name is none of this agent's business.
            let tokens = match handoffs.get(&handoffs.own_id(name.parse()?)?) {
                Ok(it) if is_party(it.request().body()) => {
                    it.records().iter().map(Record::token).collect()
                }
                Ok(_) | Err(Error::NoHandoff(_)) => Vec::new(),
                Err(error) => return Err(error),
            };
            encode::success(id, &Tokens { tokens })
        }
        LogCall::Alert(Alert { id: name, step, hash }) => {
            let reply = match &**step {
                "ack" => Reply::Ack(Payload(*hash)),
                "result" => Reply::Result(Payload(*hash), Status::Done),
                "accept" => Reply::Accept(Payload(*hash)),
                _ => return malformed("step is ack, result or accept".into()),
            };
            handoffs.alert(agent, &name.parse()?, &reply)?;
            encode::success(id, &serde_json::Map::new())
        }
        LogCall::Event(event) => {
            encode::success(id, &Position { record: checker.events().record(agent, event)? })
        }
    })
}
