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

mod args;
mod commands;
mod dashes;
mod evidence;
mod gateway_keys;
mod input;
mod log_folder;
mod network;
mod output;
mod signer;
mod watchdog;

use std::ffi::OsString;

use clap::{CommandFactory, FromArgMatches};
use commands::{Cli, Command};
use handseal::Location;
use output::Exit;

/// Runs the command with these arguments, the first being its name. Returns the exit status.
pub fn run(args: impl IntoIterator<Item: Into<OsString> + Clone>) -> u8 {
    let args: Vec<OsString> = args.into_iter().map(Into::into).collect();
    let matches = dashes::matches(Cli::command(), &args);
    let exit = match matches.and_then(|matches| Cli::from_arg_matches(&matches)) {
        Ok(Cli { location, command }) => {
            match command {
                Command::Serve(_) => output::show_log(),
                _ => output::show_warnings(),
            }
            command.run(&Location::from(location)).unwrap_or_else(|error| output::fail(&error))
        }
        Err(usage) => {
            let _ = usage.print();
            if usage.use_stderr() { Exit::CouldNotRun } else { Exit::Done }
        }
    };
    exit.status()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The command that an example runs, as `handseal keys add`.
    fn parse(example: &str) -> String {
        let key = handseal::SigningKey::from_seed(&[1; 32]).public().to_string();
        let vkey = "a.example+e7fca19d+BN/juS/LmWhC5vmlQB7hXjFfFBRQyVcqM0jAiglr86et";
        let words = shlex::split(&example.replace("$KEY", &key).replace("$VKEY", vkey)).unwrap();
        let words = words.into_iter().take_while(|word| word != ">");
        let matches = Cli::command().try_get_matches_from(words);
        let matches = matches.map_err(|error| format!("{example}: {error}")).unwrap();
        let path = std::iter::successors(matches.subcommand(), |(_, below)| below.subcommand());
        path.fold(example.split(' ').next().unwrap().into(), |all, (name, _)| all + " " + name)
    }

    #[test]
    fn every_commands_help_has_an_example_of_it_that_parses() {
        let mut left = vec![("handseal".to_owned(), Cli::command())];
        while let Some((path, mut command)) = left.pop() {
            let below = command.get_subcommands().cloned();
            left.extend(below.map(|below| (format!("{path} {}", below.get_name()), below)));
            let help = command.render_long_help().to_string();
            let lines = help.lines().skip_while(|line| *line != "Example:").skip(1);
            let examples = lines.map_while(|line| line.strip_prefix("  "));
            let shown: Vec<_> = examples.flat_map(|line| line.split(" | ")).map(parse).collect();
            assert!(shown.iter().any(|shown| shown.starts_with(&path)), "{path} shows {shown:?}");
        }
    }
}
