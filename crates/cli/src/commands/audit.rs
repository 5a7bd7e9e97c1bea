use std::{
    io::{self, BufWriter, Write},
    thread,
    time::Duration,
};

use anyhow::Result;
use handseal::{
    AgentId, Filter, Outcome, Timestamp, audit::Record, gateway::LoggedMessage, store::Line,
};

use crate::{Exit, Place, output::line};

const FOLLOW_INTERVAL: Duration = Duration::from_millis(200);

/// Read the log
#[derive(clap::Subcommand)]
#[command(after_help = "Example:\n  handseal audit tail -n 5")]
pub(crate) enum Audit {
    Tail(Tail),
}

impl Audit {
    pub(super) fn run(self, place: &Place) -> Result<Exit> {
        match self {
            Self::Tail(tail) => tail.run(place),
        }
    }
}

/// Show the last records, oldest first. Nothing is verified
#[derive(clap::Args)]
#[command(after_help = "Example:\n  handseal audit tail --outcome denied --since 2026-09-21")]
pub(crate) struct Tail {
    /// How many records
    #[arg(short = 'n', value_name = "N", default_value_t = 20)]
    count: usize,
    /// Print the stored lines
    #[arg(long)]
    json: bool,
    /// Keep printing records as they are added
    #[arg(long, short)]
    follow: bool,
    /// Only records from or to this agent
    #[arg(long)]
    agent: Option<AgentId>,
    /// Only this action, such as agent.message.verify
    #[arg(long)]
    action: Option<String>,
    /// Only ok, flagged or denied
    #[arg(long, value_parser = outcome)]
    outcome: Option<Outcome>,
    /// Only from this time on: RFC 3339, or a date in UTC
    #[arg(long, value_name = "TIME")]
    since: Option<Timestamp>,
}

fn outcome(typed: &str) -> Result<Outcome, serde_json::Error> {
    serde_json::from_value(typed.to_ascii_lowercase().into())
}

impl Tail {
    fn run(self, place: &Place) -> Result<Exit> {
        let Self { count, json, follow, agent, action, outcome, since } = self;
        let mut tail = place.open_to_read()?.tail(Filter { agent, action, outcome, since });
        print(&tail.last(count)?, json)?;
        if follow {
            loop {
                thread::sleep(FOLLOW_INTERVAL);
                print(&tail.more()?, json)?;
            }
        }
        Ok(Exit::Done)
    }
}

fn print(lines: &[Line], json: bool) -> io::Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    for Line { bytes, .. } in lines {
        match Record::parse(bytes) {
            _ if json => out.write_all(&[bytes, &b"\n"[..]].concat())?,
            Ok(record) => line(&mut out, describe(&record).trim_end())?,
            Err(damage) => line(&mut out, format_args!("{:>6}  {damage}", "?"))?,
        }
    }
    out.flush()
}

fn describe(record: &Record<'_>) -> String {
    let Record { seq, time, outcome, action, identity, scope, .. } = record;
    let parties = match (identity, scope) {
        (identity, Some(scope)) => format!("{} -> {scope}", identity.as_deref().unwrap_or("?")),
        (identity, None) => identity.clone().unwrap_or_default(),
    };
    let reasons =
        LoggedMessage::read(record).and_then(Result::ok).map(|message| message.reasons.join("; "));
    format!("{seq:>6}  {time}  {outcome:<7}  {action}  {parties}  {}", reasons.unwrap_or_default())
}
