//! `handseal audit tail`: shows records of the log, of an export or of an archive.

use std::{
    io::{self, BufWriter, Write},
    thread,
    time::Duration,
};

use anyhow::{Context, Result};
use handseal::{AgentId, Filter, Home, LogFolder, Outcome, Policy, Timestamp, store::LogLine};
use handseal_audit::{
    Record,
    records::{
        action::{REJECTIONS, UNDELIVERED, reserved_prefix},
        message::LoggedMessage,
        policy::PolicyRecord,
        recovery::Recovery,
        rejections::Rejections,
        undelivered::Undelivered,
        witness::WitnessRecord,
    },
};
use handseal_core::text::clip;

use crate::{
    Exit, Location,
    log_folder::{self, Folder},
    output::{self, line},
};

/// `--json` has the rest.
const MAX_RULES_CHARS: usize = 200;
const DEFAULT_COUNT: usize = 20;
const FOLLOW_INTERVAL: Duration = Duration::from_millis(200);

/// Show records, oldest first. In a home's log, only the signatures of events are checked
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  handseal audit tail --outcome denied --since 2026-09-21\n  handseal audit tail --json --follow --after 4711\n  handseal audit tail --log ./audit --from researcher --to writer"
)]
pub(crate) struct Tail {
    /// How many of the last records or, with --after, of the next [default: 20, or with --since, --after or --run all]
    #[arg(short = 'n', value_name = "N")]
    count: Option<usize>,
    /// Print the stored lines
    #[arg(long)]
    json: bool,
    /// The same, each with the further member `codes`: the codes of its reasons
    #[arg(long)]
    with_codes: bool,
    /// Keep printing records as they are added
    #[arg(long, short, conflicts_with_all = ["log", "until"])]
    follow: bool,
    /// Resume after the record with this number, or with -1 from the first. Fails where one would be missed
    #[arg(long, value_name = "SEQ", allow_negative_numbers = true, value_parser = clap::value_parser!(i64).range(-1..))]
    after: Option<i64>,
    #[command(flatten)]
    filters: Filters,
    #[command(flatten)]
    folder: Folder,
}

#[derive(clap::Args)]
struct Filters {
    /// Only records from or to this agent
    #[arg(long)]
    agent: Option<AgentId>,
    /// Only records from this agent
    #[arg(long, value_name = "AGENT")]
    from: Option<AgentId>,
    /// Only records to this agent
    #[arg(long, value_name = "AGENT")]
    to: Option<AgentId>,
    /// Only this action, such as agent.message.verify
    #[arg(long)]
    action: Option<String>,
    /// Only ok, flagged or denied
    #[arg(long, value_parser = outcome)]
    outcome: Option<Outcome>,
    /// Only with this reason code, such as replay
    #[arg(long, value_name = "CODE")]
    reason: Option<String>,
    /// Only from then on: 1h, yesterday, or a date or time, which is local unless it names a zone
    #[arg(long, value_name = "TIME", value_parser = handseal::local_time::parse)]
    since: Option<Timestamp>,
    /// Only before then
    #[arg(long, value_name = "TIME", value_parser = handseal::local_time::parse)]
    until: Option<Timestamp>,
    /// Only the message or task to which a gateway gave this runId, its replies and its result
    #[arg(long, value_name = "ID")]
    run: Option<String>,
}

fn outcome(typed: &str) -> Result<Outcome, serde_json::Error> {
    serde_json::from_value(typed.to_ascii_lowercase().into())
}

enum Source {
    Home(Home),
    Folder(Box<LogFolder>),
}

impl Tail {
    pub(super) fn run(self, location: &Location) -> Result<Exit> {
        let Self { count, json, with_codes, follow, after, filters, folder } = self;
        let Filters { agent, from, to, action, outcome, reason, since, until, run } = filters;
        let is_whole = since.is_some() || run.is_some();
        let filter = Filter { agent, from, to, action, outcome, reason, since, until, run };
        let (mut tail, source) = match folder.open()? {
            Some(folder) => (folder.tail(filter), Source::Folder(folder.into())),
            None => {
                let home = location.open_to_read()?;
                since.iter().try_for_each(|since| name_earlier_log(&home, *since))?;
                (home.tail(filter), Source::Home(home))
            }
        };
        // An empty answer must not pass for "nothing happened then".
        if (after.is_some() || is_whole || until.is_some())
            && let Some((seq, time)) = tail.start()?
            && match after {
                Some(after) => u64::try_from(after.saturating_add(1)).is_ok_and(|next| next < seq),
                None => since < Some(time),
            }
        {
            output::remark(format_args!(
                "This starts at record {seq}, of {time}. Earlier ones were pruned: for those, give --log and their archive."
            ));
        }
        let out = BufWriter::new(io::stdout().lock());
        let mut printer = Printer { out, json: json || with_codes, with_codes, source: &source };
        let mut print = |line: &LogLine| printer.print(line);
        match (after, count) {
            (Some(seq), _) => {
                tail.after(seq.try_into().ok(), count.unwrap_or(usize::MAX), print)?
            }
            (None, Some(count)) => tail.last(count)?.iter().try_for_each(print)?,
            (None, None) if is_whole => tail.all(print)?,
            (None, None) => {
                let mut lines = tail.last(DEFAULT_COUNT + 1)?;
                if lines.len() > DEFAULT_COUNT {
                    lines.remove(0);
                    output::remark(format_args!(
                        "These are the last {DEFAULT_COUNT}. For more, give -n or --since."
                    ));
                }
                lines.iter().try_for_each(&mut print)?;
            }
        }
        printer.out.flush()?;
        if let Source::Folder(folder) = &source {
            return Ok(log_folder::exit(Some(folder)));
        }
        if follow {
            loop {
                thread::sleep(FOLLOW_INTERVAL);
                tail.more()?.iter().try_for_each(|line| printer.print(line))?;
                printer.out.flush()?;
            }
        }
        Ok(Exit::Done)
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

struct Printer<'a, W> {
    out: W,
    json: bool,
    with_codes: bool,
    source: &'a Source,
}

impl<W: Write> Printer<'_, W> {
    fn print(&mut self, LogLine { bytes, .. }: &LogLine) -> Result<()> {
        let out = &mut self.out;
        if self.with_codes
            && let Ok(record) = Record::parse(bytes)
        {
            let members = bytes.strip_suffix(b"}").context("a record is a JSON object")?;
            out.write_all(members)?;
            return Ok(writeln!(out, ",\"codes\":{}}}", serde_json::json!(record.codes()))?);
        } else if self.json {
            return Ok(out.write_all(bytes).and_then(|()| out.write_all(b"\n"))?);
        }
        Ok(match (Record::parse(bytes), self.source) {
            (Ok(record), Source::Home(home)) => {
                line(out, describe(&record, || home.is_signed_event(bytes)).trim_end())
            }
            (Ok(record), Source::Folder(folder)) => {
                let failures = folder.failures(record.seq);
                let text = describe(&record, || record.signed.is_some() && failures.is_empty());
                line(out, format_args!("{}{}", text.trim_end(), log_folder::mark(failures)))
            }
            (Err(damage), _) => line(out, format_args!("{:>6}  {damage}", "?")),
        }?)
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
    } else if let Some(Ok(event)) = WitnessRecord::read(record) {
        event.to_string()
    } else if let Some(Ok(policy)) = PolicyRecord::read(record) {
        describe_rules(policy)
    } else if let Ok(step) = record.detail::<handseal::handoff::Record>()
        && let Some(tool) = step.body().step.tool()
    {
        format!("{}  tool {}", step.id(), handseal_core::text::quoted(tool.as_str()))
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
