//! `handseal spawn`: gives a task to a sub-agent.

use std::time::Duration;

use anyhow::Result;
use handseal::flow::{Client, Task};
use serde_json::json;

use crate::{
    Exit, Location, input,
    network::{self, Remote},
    output::{self, say},
};

/// Start a sub-agent, whose reply is announced to the session that spawned it
#[derive(clap::Args)]
#[command(after_help = "\
Example:
  handseal spawn --gateway ws://127.0.0.1:18789 --from researcher --agent researcher \"Find sources\"")]
pub(crate) struct Spawn {
    #[command(flatten)]
    remote: Remote,
    /// The parent: an agent's name, or a session key [default: inside a run, its session]
    #[arg(long, value_name = "SESSION")]
    from: Option<String>,
    /// The agent to start a session of: the parent's own, or one in its subagents.allowAgents
    #[arg(long, value_name = "NAME")]
    agent: String,
    /// A name by which the announce refers to the task
    #[arg(long, value_name = "TEXT")]
    label: Option<String>,
    /// How long the task may take [default: no limit]
    #[arg(long, value_name = "SECONDS", value_parser = network::seconds)]
    run_timeout: Option<Duration>,
    /// The same key again starts no second sub-agent
    #[arg(long, value_name = "KEY")]
    idempotency_key: Option<String>,
    /// Print {"status","runId","childSessionKey","reasons"}
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    cleaning: input::Cleaning,
    /// What to do [default: standard input, byte for byte]
    task: Option<String>,
}

impl Spawn {
    pub(super) fn run(self, location: &Location) -> Result<Exit> {
        let home = location.open()?;
        let socket = self.remote.socket(&home)?;
        let parent = home.agent(&network::sender(self.from)?);
        let task = Task {
            label: self.label,
            timeout: self.run_timeout,
            idempotency_key: self.idempotency_key,
            ..Task::new(self.agent, input::message(self.task, self.cleaning, &home)?)
        };
        let answer = network::answered(
            parent.and_then(|parent| Ok(network::in_run(Client::new(parent, socket)).spawn(task)?)),
        )?;
        if self.json {
            output::json(&json!({
                "status": answer.status,
                "runId": answer.run_id,
                "childSessionKey": answer.child_session_key,
                "reasons": answer.reasons,
            }))?;
        } else {
            network::explain(&answer);
            answer.child_session_key.iter().try_for_each(|child| say!("{child}"))?;
        }
        Ok(network::exit(&answer))
    }
}
