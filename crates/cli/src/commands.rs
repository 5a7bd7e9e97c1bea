//! The command line's grammar, and which code runs each subcommand.

mod agent;
mod audit;
mod check;
mod demo;
mod doctor;
mod evidence;
mod handoff;
mod init;
mod join;
mod keys;
mod manual;
mod mcp;
mod org;
mod owners;
mod partners;
mod prune;
mod report;
mod rules;
mod send;
mod serve;
mod sign;
mod spawn;
mod store;
mod verify;
mod witnesses;

use clap::CommandFactory;

use crate::{Exit, Location, args::LocationArgs};

/// Signed messages between AI agents, with a log that an outsider can check.
#[derive(clap::Parser)]
#[command(
    name = "handseal",
    version,
    after_help = "\
Example:
  handseal init --agents researcher,writer
  handseal sign --from researcher --to writer \"hello\" | handseal check

Exit status: 0 fine, 1 rejected or failed, 2 warnings only, 3 could not run."
)]
pub(crate) struct Cli {
    #[command(flatten)]
    pub(crate) location: LocationArgs,
    #[command(subcommand)]
    pub(crate) command: Command,
}

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    Demo(demo::Demo),
    Init(init::Init),
    Join(join::Join),
    Doctor(doctor::Doctor),
    Sign(sign::Sign),
    Check(check::Check),
    Serve(serve::Serve),
    Agent(agent::Agent),
    Send(send::Send),
    Spawn(spawn::Spawn),
    Mcp(mcp::Mcp),
    #[command(subcommand)]
    Audit(audit::Audit),
    #[command(subcommand)]
    Keys(keys::Keys),
    #[command(subcommand)]
    Owners(owners::Owners),
    #[command(subcommand)]
    Org(org::Org),
    #[command(subcommand)]
    Partners(partners::Partners),
    #[command(subcommand)]
    Rules(rules::Rules),
    Handoff(handoff::Handoff),
    Verify(verify::Verify),
    Report(report::Report),
    Checkpoint(evidence::Checkpoint),
    Export(evidence::Export),
    Prove(evidence::Prove),
    Prune(prune::Prune),
    #[command(subcommand)]
    Witnesses(witnesses::Witnesses),
    Recover(evidence::Recover),
    #[command(subcommand)]
    Store(store::Store),
    Completions(manual::Completions),
    Man(manual::Man),
}

impl Command {
    pub(crate) fn run(self, location: &Location) -> anyhow::Result<Exit> {
        match self {
            Self::Demo(demo) => demo.run(),
            Self::Init(init) => init.run(location),
            Self::Join(join) => join.run(location),
            Self::Doctor(doctor) => doctor.run(location),
            Self::Sign(sign) => sign.run(location),
            Self::Check(check) => check.run(location),
            Self::Serve(serve) => serve.run(location),
            Self::Agent(agent) => agent.run(location),
            Self::Send(send) => send.run(location),
            Self::Spawn(spawn) => spawn.run(location),
            Self::Mcp(mcp) => mcp.run(location),
            Self::Audit(audit) => audit.run(location),
            Self::Keys(keys) => keys.run(location),
            Self::Owners(owners) => owners.run(location),
            Self::Org(org) => org.run(location),
            Self::Partners(partners) => partners.run(location),
            Self::Rules(rules) => rules.run(location),
            Self::Handoff(handoff) => handoff.run(location),
            Self::Verify(verify) => verify.run(location),
            Self::Report(report) => report.run(location),
            Self::Checkpoint(checkpoint) => checkpoint.run(location),
            Self::Export(export) => export.run(location),
            Self::Prove(prove) => prove.run(location),
            Self::Prune(prune) => prune.run(location),
            Self::Witnesses(witnesses) => witnesses.run(location),
            Self::Recover(recover) => recover.run(location),
            Self::Store(store) => store.run(location),
            Self::Completions(completions) => completions.run(Cli::command()),
            Self::Man(man) => man.run(Cli::command()),
        }
    }
}
