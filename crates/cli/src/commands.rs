mod agent;
mod audit;
mod check;
mod demo;
mod doctor;
mod evidence;
mod handoff;
mod init;
mod keys;
mod manual;
mod owners;
mod report;
mod send;
mod serve;
mod sign;
mod spawn;
mod store;
mod verify;

use crate::{Exit, Place};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    Demo(demo::Demo),
    Init(init::Init),
    Doctor(doctor::Doctor),
    Sign(sign::Sign),
    Check(check::Check),
    Serve(serve::Serve),
    Agent(agent::Agent),
    Send(send::Send),
    Spawn(spawn::Spawn),
    #[command(subcommand)]
    Audit(audit::Audit),
    #[command(subcommand)]
    Keys(keys::Keys),
    #[command(subcommand)]
    Owners(owners::Owners),
    #[command(subcommand)]
    Handoff(handoff::Handoff),
    Verify(verify::Verify),
    Report(report::Report),
    Checkpoint(evidence::Checkpoint),
    Export(evidence::Export),
    Prove(evidence::Prove),
    Recover(evidence::Recover),
    #[command(subcommand)]
    Store(store::Store),
    Completions(manual::Completions),
    Man(manual::Man),
}

impl Command {
    pub(crate) fn run(self, place: &Place) -> anyhow::Result<Exit> {
        match self {
            Self::Demo(demo) => demo.run(),
            Self::Init(init) => init.run(place),
            Self::Doctor(doctor) => doctor.run(place),
            Self::Sign(sign) => sign.run(place),
            Self::Check(check) => check.run(place),
            Self::Serve(serve) => serve.run(place),
            Self::Agent(agent) => agent.run(place),
            Self::Send(send) => send.run(place),
            Self::Spawn(spawn) => spawn.run(place),
            Self::Audit(audit) => audit.run(place),
            Self::Keys(keys) => keys.run(place),
            Self::Owners(owners) => owners.run(place),
            Self::Handoff(handoff) => handoff.run(place),
            Self::Verify(verify) => verify.run(place),
            Self::Report(report) => report.run(place),
            Self::Checkpoint(checkpoint) => checkpoint.run(place),
            Self::Export(export) => export.run(place),
            Self::Prove(prove) => prove.run(place),
            Self::Recover(recover) => recover.run(place),
            Self::Store(store) => store.run(place),
            Self::Completions(completions) => completions.run(),
            Self::Man(man) => man.run(),
        }
    }
}
