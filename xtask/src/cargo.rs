//! Runs Cargo, and the programs that it builds.

use std::{
    env,
    ffi::OsString,
    io::{self, Seek, Write},
    path::{Path, PathBuf},
    process::{Command, Stdio},
    thread,
};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

/// The top of the workspace.
pub(crate) fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}

/// Cargo at the top of the workspace, with these space-separated arguments.
pub(crate) fn cargo(args: &str) -> Command {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    cargo.args(args.split(' ')).current_dir(root());
    cargo
}

/// A value for `PATH` with which the programs in `folder` are found first.
pub(crate) fn path_with(folder: PathBuf) -> Result<OsString> {
    let path = env::var_os("PATH").unwrap_or_default();
    Ok(env::join_paths([folder].into_iter().chain(env::split_paths(&path)))?)
}

/// What `cargo metadata` says, with these arguments.
pub(crate) fn metadata(args: &str) -> Result<Value> {
    Ok(output(&mut cargo(&format!("metadata --format-version 1 {args}")))?.parse()?)
}

/// What git prints about the workspace, with these space-separated arguments.
pub(crate) fn git(args: &str) -> Result<String> {
    Ok(output(Command::new("git").args(args.split(' ')).current_dir(root()))?.trim_end().into())
}

/// Shows a command and runs it. Fails unless it succeeds.
pub(crate) fn run(command: &mut Command) -> Result<()> {
    eprintln!("$ {}", shown(command));
    output(command.stdout(Stdio::inherit())).map(drop)
}

/// Runs `commands` in turn while `work` goes on, and shows what they printed after it.
pub(crate) fn alongside(
    commands: impl IntoIterator<Item = Command> + Send,
    work: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let mut printed = tempfile::tempfile()?;
    let run = |mut command: Command| {
        writeln!(&printed, "$ {}", shown(&command))?;
        finish(command.stdout(printed.try_clone()?).stderr(printed.try_clone()?)).map(drop)
    };
    let ran = thread::scope(|scope| {
        let running = scope.spawn(|| commands.into_iter().try_for_each(run));
        work().and_then(|()| running.join().ok().context("a thread panicked"))
    })?;
    printed.rewind()?;
    io::copy(&mut printed, &mut io::stderr())?;
    ran
}

/// What a command prints. Fails unless it succeeds.
pub(crate) fn output(command: &mut Command) -> Result<String> {
    finish(command.stderr(Stdio::inherit()))
}

fn finish(command: &mut Command) -> Result<String> {
    // `cargo run` describes xtask in these. Build scripts that watch them would run again.
    for (name, _) in env::vars_os() {
        if ["CARGO_PKG_", "CARGO_MANIFEST_"]
            .iter()
            .any(|prefix| name.to_string_lossy().starts_with(prefix))
        {
            command.env_remove(name);
        }
    }
    let output = command.output().with_context(|| format!("cannot start `{}`", shown(command)))?;
    ensure!(output.status.success(), "`{}` failed ({})", shown(command), output.status);
    Ok(String::from_utf8(output.stdout)?)
}

/// Builds these targets, and returns their executables.
pub(crate) fn build(targets: &str) -> Result<Vec<PathBuf>> {
    let args = format!("build --message-format json-render-diagnostics {targets}");
    let messages = output(&mut cargo(&args))?;
    let messages: Vec<Value> =
        messages.lines().map(serde_json::from_str).collect::<Result<_, _>>()?;
    Ok(messages.iter().filter_map(|message| Some(message["executable"].as_str()?.into())).collect())
}

pub(crate) fn shown(command: &Command) -> String {
    let program = Path::new(command.get_program()).file_name();
    let words = program.into_iter().chain(command.get_args());
    words.map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use anyhow::bail;

    use super::*;

    #[test]
    fn a_failure_on_either_side_fails_both() {
        let commands = |last| ["true", last].map(Command::new);
        assert!(alongside(commands("true"), || Ok(())).is_ok());
        assert!(alongside(commands("false"), || Ok(())).is_err());
        assert!(alongside(commands("true"), || bail!("no")).is_err());
    }
}
