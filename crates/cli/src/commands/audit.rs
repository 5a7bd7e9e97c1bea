//! `handseal audit`: reads the log and appends events.

use std::{
    io::{self, BufWriter, Write},
    thread,
    time::Duration,
};

use anyhow::Result;
use handseal::{
    Agent, AgentId, AppEvent, Filter, Home, Outcome, Policy, Timestamp, store::LogLine,
};
use handseal_audit::{
    Record,
    records::{
        action::{REJECTIONS, UNDELIVERED, reserved_prefix},
        message::LoggedMessage,
        policy::PolicyRecord,
        recovery::Recovery,
        rejections::Rejections,
        undelivered::Undelivered,
    },
};
use handseal_core::text::clip;
use serde_json::value::RawValue;

use crate::{
    Exit, Location,
    network::{Remote, RemoteLog},
    output::{self, line, say},
};

/// `--json` has the rest.
const MAX_RULES_CHARS: usize = 200;
const DEFAULT_COUNT: usize = 20;
const FOLLOW_INTERVAL: Duration = Duration::from_millis(200);

/// Read the log, or add an application's event to it
#[derive(clap::Subcommand)]
#[command(after_help = "Example:\n  handseal audit tail -n 5")]
pub(crate) enum Audit {
    Tail(Tail),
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

/// Show the last records, oldest first. Only the signatures of events are checked
#[derive(clap::Args)]
#[command(after_help = "Example:\n  handseal audit tail --outcome denied --since 2026-09-21")]
pub(crate) struct Tail {
    /// How many records [default: 20, or with --since all]
    #[arg(short = 'n', value_name = "N")]
    count: Option<usize>,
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
    /// Only from then on: 1h, yesterday, or a date or time, which is local unless it names a zone
    #[arg(long, value_name = "TIME", value_parser = handseal::local_time::parse)]
    since: Option<Timestamp>,
}

fn outcome(typed: &str) -> Result<Outcome, serde_json::Error> {
    serde_json::from_value(typed.to_ascii_lowercase().into())
}

impl Tail {
    fn run(self, location: &Location) -> Result<Exit> {
        let Self { count, json, follow, agent, action, outcome, since } = self;
        let home = location.open_to_read()?;
        let mut tail = home.tail(Filter { agent, action, outcome, since });
        since.iter().try_for_each(|since| name_earlier_log(&home, *since))?;
        let mut out = BufWriter::new(io::stdout().lock());
        match (count, since) {
            (None, Some(_)) => tail.all(|line| anyhow::Ok(print(&mut out, line, json, &home)?))?,
            (Some(count), _) => {
                tail.last(count)?.iter().try_for_each(|line| print(&mut out, line, json, &home))?
            }
            (None, None) => {
                let mut lines = tail.last(DEFAULT_COUNT + 1)?;
                if lines.len() > DEFAULT_COUNT {
                    lines.remove(0);
                    output::remark(format_args!(
                        "These are the last {DEFAULT_COUNT}. For more, give -n or --since."
                    ));
                }
                lines.iter().try_for_each(|line| print(&mut out, line, json, &home))?;
            }
        }
        loop {
            out.flush()?;
            if !follow {
                return Ok(Exit::Done);
            }
            thread::sleep(FOLLOW_INTERVAL);
            tail.more()?.iter().try_for_each(|line| print(&mut out, line, json, &home))?;
        }
    }
}

/// What was logged before a recovery began this log is elsewhere.
fn name_earlier_log(home: &Home, since: Timestamp) -> Result<()> {
    let first = home.store().snapshot()?.read(0).next().transpose()?;
    if let Some(Ok(first)) = first.as_ref().map(|line| Record::parse(&line.bytes))
        && let Some(Ok(Recovery { kept_in: Some(kept_in), .. })) = Recovery::read(&first)
        && first.time > since
    {
        output::remark(format_args!(
            "This log began on {}. Earlier records are kept as {kept_in}.",
            first.time
        ));
    }
    Ok(())
}

fn print(
    out: &mut impl Write,
    LogLine { bytes, .. }: &LogLine,
    json: bool,
    home: &Home,
) -> io::Result<()> {
    if json {
        return out.write_all(bytes).and_then(|()| out.write_all(b"\n"));
    }
    match Record::parse(bytes) {
        Ok(record) => line(out, describe(&record, || home.is_signed_event(bytes)).trim_end()),
        Err(damage) => line(out, format_args!("{:>6}  {damage}", "?")),
    }
}

/// What the detail of a handoff record or alert says in a few words.
#[derive(serde::Deserialize)]
struct About {
    #[serde(default)]
    interaction_id: String,
    #[serde(default)]
    message: String,
}

fn describe(record: &Record<'_>, is_signed: impl Fn() -> bool) -> String {
    let Record { seq, time, outcome, action, identity, scope, .. } = record;
    let is_doubted = identity.is_some() && reserved_prefix(action).is_none() && !is_signed();
    let parties = match (identity, scope) {
        _ if is_doubted => {
            let state =
                if record.signed.is_some() { "signature not valid here" } else { "unsigned" };
            format!("({state}, about {})", identity.as_deref().unwrap_or("?"))
        }
        (identity, Some(scope)) => format!("{} -> {scope}", identity.as_deref().unwrap_or("?")),
        (identity, None) => identity.clone().unwrap_or_default(),
    };
    let remark = if let Some(Ok(message)) = LoggedMessage::read(record) {
        message.reasons.join("; ")
    } else if action == REJECTIONS
        && let Ok(count) = Rejections::read(record)
    {
        format!("rejected since {}: {count}", count.since)
    } else if action == UNDELIVERED
        && let Ok(lost) = record.detail::<Undelivered>()
    {
        lost.to_string()
    } else if let Some(Ok(policy)) = PolicyRecord::read(record) {
        describe_rules(policy)
    } else if let Ok(step) = record.detail::<handseal::handoff::Record>()
        && let Some(tool) = step.body().step.tool()
    {
        format!("{}  tool {:?}", step.id(), tool.as_str())
    } else if let Some(session) = &record.session_id {
        format!("session {session} #{}", record.session_seq.unwrap_or_default())
    } else if let Ok(About { interaction_id, message }) = record.detail() {
        [interaction_id, message].join("  ").trim().into()
    } else {
        String::new()
    };
    format!("{seq:>6}  {time}  {outcome:<7}  {action}  {parties}  {remark}")
}

fn describe_rules(record: PolicyRecord) -> String {
    let (rules, json) = match record {
        PolicyRecord::Part(id, number, _) => {
            return format!("part {number} of the rules {}", id.short());
        }
        PolicyRecord::InForce(rules, json) => (rules, json),
    };
    let policy = json.and_then(|json| serde_json::from_str::<Policy>(json.get()).ok());
    let lines = Vec::from_iter(policy.iter().flat_map(Policy::lines)).join("; ");
    format!("mode {}, rules {}  {}", rules.mode, rules.id.short(), clip(&lines, MAX_RULES_CHARS))
}
