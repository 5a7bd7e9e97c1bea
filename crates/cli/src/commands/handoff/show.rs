//! `handseal handoff list` and `show`, which only read.

use std::io;

use anyhow::Result;
use handseal::{
    Clock, Home, KeyState, SystemClock,
    handoff::{Family, Record, State, Status, Summary},
};
use serde_json::json;

use crate::{
    Exit, Location,
    log_folder::{self, Folder},
    network::Remote,
    output::{self, say},
};

/// List handoffs with their state, parties and times
#[derive(clap::Args)]
#[command(after_help = "Example:\n  handseal handoff list --open")]
pub(crate) struct List {
    /// Only those that wait for an ack or a result
    #[arg(long)]
    open: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    folder: Folder,
}

impl List {
    pub(super) fn run(self, location: &Location, remote: &Remote) -> Result<Exit> {
        let folder = self.folder.open()?;
        let mut handoffs = match &folder {
            Some(folder) => folder.handoffs()?,
            None => self.in_home(location, remote)?,
        };
        handoffs.retain(|handoff| !self.open || handoff.state.is_open());
        if self.json {
            output::json(&json!({ "handoffs": handoffs }))?;
        } else {
            handoffs.iter().try_for_each(|it| say!("{}  {}", it.requested_at, headline(it)))?;
        }
        Ok(log_folder::exit(folder.as_ref()))
    }

    fn in_home(&self, location: &Location, remote: &Remote) -> Result<Vec<Summary>> {
        let home = location.open_to_read()?;
        if remote.is_known(&home)? {
            output::remark(
                "These are the handoffs in this home's own log. List the gateway's in its home.",
            );
        }
        Ok(if self.open { home.open_handoffs() } else { home.handoffs() }?)
    }
}

/// Show one handoff's records, and the tree of its children
#[derive(clap::Args)]
#[command(after_help = "Example:\n  handseal handoff show notes-1")]
pub(crate) struct Show {
    /// The interaction id, or a token, which is recorded first
    id: String,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    folder: Folder,
}

impl Show {
    pub(super) fn run(self, location: &Location, remote: &Remote) -> Result<Exit> {
        let folder = self.folder.open()?;
        let family = match &folder {
            Some(folder) if Record::is_token(&self.id) => {
                folder.handoff_family(Record::from_token(&self.id)?.id())?
            }
            Some(folder) => {
                folder.handoff_family(&self.id.parse().map_err(handseal::Error::from)?)?
            }
            None => self.in_home(location, remote)?,
        };
        if self.json { output::json(&family) } else { describe(&family) }?;
        Ok(log_folder::exit(folder.as_ref()))
    }

    fn in_home(&self, location: &Location, remote: &Remote) -> Result<Family> {
        let home = location.open_to_read()?;
        let own = || Ok(home.handoff_family(&home.typed_handoff_id(&self.id)?)?);
        let at_gateway = remote.is_known(&home)?.then(|| at_gateway(&home, remote, &self.id));
        at_gateway.transpose()?.flatten().map_or_else(own, Ok)
    }
}

fn describe(family: &Family) -> io::Result<()> {
    let summary = &family.summary;
    say!("{}", headline(summary))?;
    summary.key_revoked.iter().try_for_each(|step| say!("  revoked   {step}"))?;
    summary.parent.iter().try_for_each(|parent| say!("  parent    {parent}"))?;
    summary.deadline.iter().try_for_each(|deadline| say!("  deadline  {deadline}"))?;
    summary.hops.iter().try_for_each(|hops| say!("  hops      {hops}"))?;
    family.records.iter().try_for_each(step)?;
    tree(family, "")
}

/// A gateway shows a handoff only to its two agents, so each that has a key here asks.
fn at_gateway(home: &Home, remote: &Remote, typed: &str) -> Result<Option<Family>> {
    let id = if Record::is_token(typed) {
        remote.record(home, typed)?.1.id().clone()
    } else {
        typed.parse().map_err(handseal::Error::from)?
    };
    for key in home.keys()?.iter().filter(|key| key.local && key.state == KeyState::Active) {
        let agent = remote.carry(home, home.agent(key.agent_id.as_str())?)?;
        if let Some(handoff) = agent.client().map(|it| it.handoff(&id)).transpose()?.flatten() {
            // A home that shares the gateway's log knows its children too.
            let own = home
                .handoff_family(&id)
                .ok()
                .filter(|it| it.records.len() == handoff.records().len());
            return Ok(Some(own.unwrap_or_else(|| Family::alone(&handoff, SystemClock.now()))));
        }
    }
    Ok(None)
}

fn headline(handoff: &Summary) -> String {
    let Summary { interaction_id, from, to, tool, state, .. } = handoff;
    let remarks = [
        (handoff.overdue, ", overdue"),
        (*state == State::Accepted && handoff.status == Some(Status::Failed), " as failed"),
        (handoff.key_revoked.is_some(), ", key revoked"),
        (handoff.parent_checked == Some(false), ", parent not checked"),
    ];
    let remarks: String =
        remarks.into_iter().filter_map(|(applies, remark)| applies.then_some(remark)).collect();
    let tool = tool
        .as_ref()
        .map(|tool| format!("  tool {}", handseal_core::text::quoted(tool.as_str())))
        .unwrap_or_default();
    let failures = log_folder::mark(&handoff.failures);
    format!("{interaction_id}  {from} -> {to}{tool}  {state}{remarks}{failures}")
}

fn step(record: &Record) -> io::Result<()> {
    let body = record.body();
    let content = body.step.content().map(|hash| format!("  sha256 {hash}"));
    let said = content
        .or_else(|| body.step.reason().map(|reason| format!("  \"{reason}\"")))
        .unwrap_or_default();
    say!(
        "  {:<8}  {}  by {} (key {}){said}",
        body.step.kind(),
        body.time,
        body.author,
        record.public_key().id().short()
    )
}

fn tree(family: &Family, indent: &str) -> io::Result<()> {
    for (at, child) in family.children.iter().enumerate() {
        let (branch, below) =
            if at + 1 == family.children.len() { ("└─", "   ") } else { ("├─", "│  ") };
        say!("{indent}{branch} {}", headline(&child.summary))?;
        tree(child, &format!("{indent}{below}"))?;
    }
    if family.more_children {
        say!("{indent}└─ … (show this one to see more)")
    } else {
        Ok(())
    }
}
