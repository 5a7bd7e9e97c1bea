mod audit;
mod check;
mod demo;
mod doctor;
mod handoff;
mod init;
mod keys;
mod owners;
mod sign;
mod verify;

use crate::{Exit, Place};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    Demo(demo::Demo),
    Init(init::Init),
    Doctor(doctor::Doctor),
    Sign(sign::Sign),
    Check(check::Check),
    #[command(subcommand)]
    Audit(audit::Audit),
    #[command(subcommand)]
    Keys(keys::Keys),
    #[command(subcommand)]
    Owners(owners::Owners),
    #[command(subcommand)]
    Handoff(handoff::Handoff),
    Verify(verify::Verify),
}

impl Command {
    pub(crate) fn run(self, place: &Place) -> anyhow::Result<Exit> {
        match self {
            Self::Demo(demo) => demo.run(),
            Self::Init(init) => init.run(place),
            Self::Doctor(doctor) => doctor.run(place),
            Self::Sign(sign) => sign.run(place),
            Self::Check(check) => check.run(place),
            Self::Audit(audit) => audit.run(place),
            Self::Keys(keys) => keys.run(place),
            Self::Owners(owners) => owners.run(place),
            Self::Handoff(handoff) => handoff.run(place),
            Self::Verify(verify) => verify.run(place),
        }
    }
}
