//! Virtual environments, and the one that lints, outside tests and benchmarks share.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::Result;

use crate::cargo::{output, root, run};

/// Tells tests and benchmarks where the environment's interpreter is.
pub(crate) const VARIABLE: &str = "XTASK_PYTHON";

/// The environment's interpreter.
pub(crate) fn interpreter() -> Result<PathBuf> {
    environment("target/venv", "xtask/requirements.txt")
}

/// The interpreter of an environment in `folder`, which is made anew when its requirements change.
pub(crate) fn environment(folder: &str, requirements: &str) -> Result<PathBuf> {
    let (folder, wanted) = (root().join(folder), fs::read_to_string(root().join(requirements))?);
    let (python, installed) = (folder.join("bin/python"), folder.join("requirements.txt"));
    if !python.exists() || !fs::read_to_string(&installed).is_ok_and(|text| text == wanted) {
        run(Command::new("python3").args(["-m", "venv", "--clear"]).arg(&folder))?;
        let install = "pip install --quiet --disable-pip-version-check --no-deps -r";
        run(module(&python, install).arg(requirements))?;
        fs::write(installed, wanted)?;
    }
    Ok(python)
}

/// Runs ruff on every Python file that git does not ignore, and mypy on all but the tests.
pub(crate) fn lint(python: &Path) -> Result<()> {
    let list = "ls-files -z --cached --others --exclude-standard *.py *.pyi";
    let files = output(Command::new("git").args(list.split(' ')).current_dir(root()))?;
    let files = files.split_terminator('\0');
    for tool in ["ruff format --no-cache --check", "ruff check --no-cache"] {
        run(module(python, tool).args(files.clone()))?;
    }
    let mypy = "mypy --strict --follow-untyped-imports --cache-dir target/mypy";
    run(module(python, mypy).args(files.filter(|file| !file.contains("/tests/"))))
}

pub(crate) fn module(python: &Path, args: &str) -> Command {
    let mut command = Command::new(python);
    command.arg("-m").args(args.split(' ')).current_dir(root());
    command
}
