//! Lets a value start with a dash, as "- buy paper" does, while a misspelt option stays an error.

use std::ffi::{OsStr, OsString};

use clap::{ArgMatches, Command};

pub(crate) fn matches(command: Command, args: &[OsString]) -> Result<ArgMatches, clap::Error> {
    let is_dashed_text =
        |arg: &OsString| arg.as_encoded_bytes().starts_with(b"-") && !is_option(arg);
    if args.iter().any(is_dashed_text)
        && let Ok(matches) = lenient(command.clone()).try_get_matches_from(args)
        && !takes_an_option(&matches)
    {
        return Ok(matches);
    }
    command.try_get_matches_from(args)
}

/// One word of letters after one or two dashes, and perhaps a value after `=`.
fn is_option(arg: &OsStr) -> bool {
    let arg = arg.to_string_lossy();
    let name =
        arg.split('=').next().and_then(|name| name.strip_prefix("--").or(name.strip_prefix('-')));
    name.is_some_and(|name| {
        name.starts_with(|c: char| c.is_ascii_alphabetic())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '-' | '_'))
    })
}

fn lenient(command: Command) -> Command {
    let allow = |arg: clap::Arg| {
        let takes_values = arg.get_action().takes_values();
        arg.allow_hyphen_values(takes_values)
    };
    command.mut_args(allow).mut_subcommands(lenient)
}

fn takes_an_option(matches: &ArgMatches) -> bool {
    // A subcommand's global options are listed here too, but can be read only there.
    matches.ids().filter_map(|id| matches.try_get_raw(id.as_str()).ok()?).flatten().any(is_option)
        || matches.subcommand().is_some_and(|(_, below)| takes_an_option(below))
}
