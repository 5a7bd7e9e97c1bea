//! Completions and man pages, made from the same definitions as `--help`.

use std::{
    fs,
    io::{self, Write},
    path::PathBuf,
};

use anyhow::{Context, Result};
use clap_complete::Shell;

use crate::Exit;

/// Print the script with which a shell completes these commands
#[derive(clap::Args)]
#[command(after_help = "Example:\n  handseal completions bash > handseal.bash")]
pub(crate) struct Completions {
    /// The shell
    #[arg(ignore_case = true)]
    shell: Shell,
}

impl Completions {
    pub(super) fn run(self, mut command: clap::Command) -> Result<Exit> {
        // In memory first, since `generate` panics if a write fails.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut command, "handseal", &mut script);
        io::stdout().write_all(&script)?;
        Ok(Exit::Done)
    }
}

/// Print the man page, or write one for each command
#[derive(clap::Args)]
#[command(after_help = "Example:\n  handseal man --out ~/.local/share/man/man1")]
pub(crate) struct Man {
    /// Write handseal.1, handseal-keys-add.1 and the rest into this folder
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

impl Man {
    pub(super) fn run(self, command: clap::Command) -> Result<Exit> {
        let command = command.disable_help_subcommand(true);
        match self.out {
            Some(folder) => fs::create_dir_all(&folder)
                .and_then(|()| clap_mangen::generate_to(command, &folder))
                .with_context(|| format!("cannot write to {}", folder.display()))?,
            None => clap_mangen::Man::new(command).render(&mut io::stdout())?,
        }
        Ok(Exit::Done)
    }
}
