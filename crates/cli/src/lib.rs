//! The `handseal` command as a function: arguments in, text out. The rules are in the `handseal`
//! crate.
//!
//! ```
//! # let folder = tempfile::tempdir()?;
//! # let home = folder.path().to_str().ok_or("not UTF-8")?;
//! let exit = handseal_cli::run(["handseal", "--home", home, "init", "--agents", "researcher,writer"]);
//! assert_eq!(exit, 0);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod commands;
mod evidence;
mod input;
mod network;
mod output;
mod place;
mod report;

use std::ffi::OsString;

use clap::Parser;
use commands::Command;
use output::Exit;
use place::Place;

/// Signed messages between AI agents, with a log that an outsider can check.
#[derive(Parser)]
#[command(
    name = "handseal",
    version,
    after_help = "\
Example:
  handseal init --agents researcher,writer
  handseal sign --from researcher --to writer \"hello\" | handseal check

Exit status: 0 fine, 1 rejected or failed, 2 warnings only, 3 could not run."
)]
struct Cli {
    #[command(flatten)]
    place: Place,
    #[command(subcommand)]
    command: Command,
}

/// Runs the command with these arguments, the first being its name. Returns the exit status.
pub fn run(args: impl IntoIterator<Item: Into<OsString> + Clone>) -> u8 {
    let exit = match Cli::try_parse_from(args) {
        Ok(Cli { place, command }) => {
            match command {
                Command::Serve(_) => output::show_log(),
                _ => output::show_warnings(),
            }
            command.run(&place).unwrap_or_else(|error| output::fail(&error))
        }
        Err(usage) => {
            let _ = usage.print();
            if usage.use_stderr() { Exit::CouldNotRun } else { Exit::Done }
        }
    };
    exit as u8
}
