//! `handseal audit`: reads the log and appends events.

mod tail;

use anyhow::Result;
use handseal::{Agent, AgentId, AppEvent};
use serde_json::value::RawValue;
use tail::Tail;

use crate::{
    Exit, Location,
    network::{Remote, RemoteLog},
    output::{self, say},
};

/// Read the log, or add an application's event to it
#[derive(clap::Subcommand)]
#[command(after_help = "Example:\n  handseal audit tail -n 5")]
pub(crate) enum Audit {
    Tail(Box<Tail>),
    Append(Append),
}

impl Audit {
    pub(super) fn run(self, location: &Location) -> Result<Exit> {
        match self {
            Self::Tail(tail) => tail.run(location),
            Self::Append(append) => append.run(location),
        }
    }
}

/// Log an application's own event
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  handseal audit append --action tool.call --agent writer --detail '{\"tool\":\"search\"}'"
)]
pub(crate) struct Append {
    /// What happened. session.start and session.end open and close a session
    #[arg(long, value_name = "NAME")]
    action: String,
    /// The agent in whose name it is, which signs it if its key is here
    #[arg(long)]
    agent: Option<AgentId>,
    /// The session that it belongs to
    #[arg(long, value_name = "ID")]
    session: Option<String>,
    /// Your own count of the session's events, from 0, so that a lost write shows as a gap
    #[arg(long, value_name = "N", requires = "session")]
    seq: Option<u64>,
    /// Any JSON. It is logged as given, so keep secrets out
    #[arg(long, value_name = "JSON", default_value = "{}", value_parser = raw_json)]
    detail: Box<RawValue>,
    #[command(flatten)]
    remote: RemoteLog,
}

fn raw_json(typed: &str) -> Result<Box<RawValue>, serde_json::Error> {
    serde_json::from_str(handseal_core::text::trim(typed))
}

impl Append {
    fn run(self, location: &Location) -> Result<Exit> {
        let mut event = AppEvent::new(&self.action);
        (event.agent, event.session, event.seq) =
            (self.agent.as_ref(), self.session.as_deref(), self.seq);
        let (home, remote) = (location.open()?, Remote::from(self.remote));
        // A gateway takes only what an agent signs.
        let signer = self.agent.as_ref().filter(|agent| home.has_key(agent));
        let agent =
            signer.map(|agent| remote.carry(&home, home.agent(agent.as_str())?)).transpose()?;
        match agent.as_ref().and_then(Agent::client) {
            Some(client) => say!(
                "Logged at the gateway as record {}.",
                client.append_event(event, &self.detail)?
            ),
            None => {
                if remote.is_known(&home)? {
                    output::remark(
                        "warning: the gateway takes only events that an agent signs, so this one is in the home's own log: give --agent, with a name whose key is here",
                    );
                }
                say!("Logged as record {}.", home.append_event(event, &self.detail)?)
            }
        }?;
        Ok(Exit::Done)
    }
}
