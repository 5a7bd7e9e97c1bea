//! The Python package, tested as a user gets it: from a wheel, outside the checkout.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};

use crate::{
    cargo::{output, root, run},
    installs, postgres,
    python::{self, module},
};

const INSTALL: &str = "pip install --quiet --disable-pip-version-check --no-index";
const EXTRAS: &str = "[a2a,langgraph,openai-agents]";

pub(crate) fn test(pytest_args: &[&str]) -> Result<()> {
    let (tools, outside) = (python::interpreter()?, tempfile::tempdir()?);
    let (wheel, venv) = (build(&tools, outside.path())?, outside.path().join("venv"));
    let python = venv.join("bin/python");
    run(module(&tools, "venv").arg(&venv))?;
    run(module(&python, INSTALL).arg(&wheel))?;
    let first_steps = root().join("crates/python/examples/first_steps.py");
    run(Command::new(&python).arg(first_steps).current_dir(&outside))?;
    installs::demo(&venv)?;

    // Only now come pytest and the frameworks, whose pinned versions must satisfy the extras.
    fs::write(Path::new(&packages(&python)?).join("tools.pth"), packages(&tools)?)?;
    run(module(&python, INSTALL).arg(format!("{}{EXTRAS}", wheel.display())))?;
    let server = postgres::Server::start(&std::env::temp_dir())?;
    run(module(&python, "pytest").args(pytest_args).env(postgres::VARIABLE, server.url()))
}

fn build(python: &Path, folder: &Path) -> Result<PathBuf> {
    run(module(python, "maturin build --profile dev --out").arg(folder))?;
    Ok(folder.read_dir()?.next().context("maturin made no wheel")??.path())
}

fn packages(python: &Path) -> Result<String> {
    let script = "import sysconfig; print(sysconfig.get_path('purelib'), end='')";
    output(Command::new(python).args(["-c", script]))
}
