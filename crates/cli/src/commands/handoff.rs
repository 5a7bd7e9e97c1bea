//! `handseal handoff`: signs each step of a handoff.

mod show;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use handseal::Agent;
use handseal::handoff::{Deadline, HandoffId, Opening, Payload, Record};
use serde_json::json;

use crate::{
    Exit, Location, input,
    network::{self, Remote, RemoteLog},
    output::{self, say},
};

/// Hand a task to another agent, with both sides signing what they agreed on
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  handseal handoff request --from researcher --to writer --id notes-1 task.txt"
)]
pub(crate) struct Handoff {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    remote: RemoteLog,
}

#[derive(clap::Subcommand)]
enum Action {
    Request(Request),
    /// Take on a task, given as it was received. If it differs, an alert is logged and nothing is signed
    #[command(after_help = "Example:\n  handseal handoff ack --as writer notes-1 task.txt")]
    Ack(WithPayload),
    /// Turn a request down
    #[command(
        after_help = "Example:\n  handseal handoff decline --as writer notes-1 --reason busy"
    )]
    Decline(WithReason),
    /// Sign the outcome of an acknowledged task
    #[command(after_help = "Example:\n  handseal handoff result --as writer notes-1 summary.txt")]
    Result {
        #[command(flatten)]
        output: WithPayload,
        /// The work failed, and the payload says how
        #[arg(long)]
        failed: bool,
    },
    /// Confirm a result, given as it was received. If it differs, an alert is logged and nothing is signed
    #[command(
        after_help = "Example:\n  handseal handoff accept --as researcher notes-1 summary.txt"
    )]
    Accept(WithPayload),
    /// Withdraw a request that has no result
    #[command(after_help = "Example:\n  handseal handoff cancel --as researcher notes-1")]
    Cancel(WithReason),
    /// Check records made in another home, and log them here, in the order given
    #[command(after_help = "Example:\n  handseal handoff record \"$(cat ack.token)\"")]
    Record {
        /// The tokens
        #[arg(required = true, value_name = "TOKEN")]
        tokens: Vec<String>,
        /// Print JSON, one line for each
        #[arg(long)]
        json: bool,
    },
    List(show::List),
    Show(show::Show),
}

/// Open a handoff, and print its token
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  handseal handoff request --from researcher --to writer --id notes-1 --deadline 10m task.txt"
)]
pub(crate) struct Request {
    /// Who asks
    #[arg(long, value_name = "AGENT")]
    from: String,
    /// Who is asked
    #[arg(long, value_name = "AGENT")]
    to: String,
    /// An id of your own, which makes a retry safe [default: a new UUID]
    #[arg(long)]
    id: Option<HandoffId>,
    /// The handoff that this one is a part of [default: inside a run, its handoff]
    #[arg(long, value_name = "ID")]
    parent: Option<String>,
    /// When the result is due: a span such as 10m, or a time, which is local unless it names a zone
    #[arg(long, value_name = "WHEN", value_parser = handseal::local_time::parse_deadline)]
    deadline: Option<Deadline>,
    /// How many more times the task may be handed on
    #[arg(long, value_name = "N")]
    hops: Option<u32>,
    /// Print the id and the token as JSON
    #[arg(long)]
    json: bool,
    /// The task [default: standard input]
    file: Option<PathBuf>,
}

#[derive(clap::Args)]
pub(crate) struct Step {
    /// The agent that signs
    #[arg(long = "as", value_name = "AGENT")]
    agent: String,
    /// The interaction id, or a token, which is recorded first
    id: String,
    /// Print the id and the token as JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub(crate) struct WithPayload {
    #[command(flatten)]
    step: Step,
    /// The payload [default: standard input]
    file: Option<PathBuf>,
}

#[derive(clap::Args)]
pub(crate) struct WithReason {
    #[command(flatten)]
    step: Step,
    /// Why, in up to 500 characters. This is logged as text
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    reason: Option<String>,
}

impl Handoff {
    pub(super) fn run(self, location: &Location) -> Result<Exit> {
        self.action.run(location, &self.remote.into())
    }
}

impl Action {
    fn run(self, location: &Location, remote: &Remote) -> Result<Exit> {
        let _following = match self {
            Self::List(_) | Self::Show(_) => None,
            _ => Some(network::Following::start(&location.open()?)?),
        };
        let take = |step: &Step, sign: &dyn Fn(Agent, &HandoffId) -> Result<Record>| {
            let home = location.open()?;
            let agent = remote.carry(&home, home.agent(&step.agent)?)?;
            let id = match agent.client() {
                Some(_) => agent.handoff_id(&step.id),
                None => home.typed_handoff_id(&step.id),
            }?;
            print(&sign(agent, &id)?, step.json)
        };
        match self {
            Self::Request(request) => request.run(location, remote),
            Self::Ack(WithPayload { step, file }) => take(&step, &|agent, id| {
                Ok(agent.ack(id, payload(file.as_deref())?)?.ack().clone())
            }),
            Self::Decline(WithReason { step, reason }) => {
                take(&step, &|agent, id| Ok(agent.decline(id, reason.as_deref())?))
            }
            Self::Result { output: WithPayload { step, file }, failed } => {
                take(&step, &|agent, id| {
                    let (work, output) = (agent.resume(id)?, payload(file.as_deref())?);
                    Ok(if failed { work.fail(output) } else { work.result(output) }?)
                })
            }
            Self::Accept(WithPayload { step, file }) => {
                take(&step, &|agent, id| Ok(agent.accept(id, payload(file.as_deref())?)?))
            }
            Self::Cancel(WithReason { step, reason }) => {
                take(&step, &|agent, id| Ok(agent.cancel(id, reason.as_deref())?))
            }
            Self::Record { tokens, json } => record(location, remote, &tokens, json),
            Self::List(list) => return list.run(location, remote),
            Self::Show(show) => return show.run(location, remote),
        }?;
        Ok(Exit::Done)
    }
}

impl Request {
    fn run(self, location: &Location, remote: &Remote) -> Result<()> {
        let home = location.open()?;
        let from = remote.carry(&home, home.agent(&self.from)?)?;
        let to = from.recipient(&self.to)?.agent().clone();
        let mut opening = Opening::new(to, payload(self.file.as_deref())?);
        opening.parent = self
            .parent
            .map(|parent| from.handoff_id(&parent))
            .transpose()?
            .or_else(|| network::parent(&from));
        (opening.id, opening.deadline, opening.hops) = (self.id, self.deadline, self.hops);
        print(&from.request_with(&opening)?, self.json)
    }
}

fn record(location: &Location, remote: &Remote, tokens: &[String], json: bool) -> Result<()> {
    let home = location.open()?;
    for (number, token) in (1..).zip(tokens) {
        let (is_new, record) =
            remote.record(&home, token).with_context(|| format!("token {number}"))?;
        let body = record.body();
        if json {
            print(&record, true)?;
        } else {
            say!(
                "{} the {} by {} in {}",
                if is_new { "Recorded" } else { "Already had" },
                body.step.kind(),
                body.author,
                body.id
            )?;
        }
    }
    Ok(())
}

fn payload(file: Option<&Path>) -> Result<Payload> {
    let name = file.map_or("standard input".into(), |file| file.display().to_string());
    Payload::read(input::open(file)?).with_context(|| format!("cannot read {name}"))
}

fn print(record: &Record, json: bool) -> Result<()> {
    let token = record.token();
    Ok(if json {
        output::json(&json!({ "interaction_id": record.id(), "token": token }))
    } else {
        say!("{token}")
    }?)
}
