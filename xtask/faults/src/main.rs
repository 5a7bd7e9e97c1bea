//! The `handseal` command again, so that Cargo builds it afresh for the tests of this package.

use std::{
    env,
    error::Error,
    fs,
    io::{self, Write},
    process::ExitCode,
};

use handseal::{Home, store::FileStore};

fn main() -> Result<ExitCode, Box<dyn Error>> {
    match &env::args().collect::<Vec<_>>()[1..] {
        [command, file] if command == "rolling-check" => rolling_check(file),
        _ => Ok(handseal_cli::run(env::args_os()).into()),
    }
}

/// `check --json` in this folder, with a new log file for each record in place of each 32 MiB.
fn rolling_check(file: &str) -> Result<ExitCode, Box<dyn Error>> {
    let checker = Home::at(".").store(FileStore::new(".").with_file_bytes(1)).open()?.checker()?;
    for request in fs::read_to_string(file)?.lines() {
        writeln!(io::stdout(), "{}", serde_json::to_string(&checker.check_json(request))?)?;
    }
    Ok(ExitCode::SUCCESS)
}
