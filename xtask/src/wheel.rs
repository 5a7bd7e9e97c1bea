//! The Python package, tested as a user gets it: from a wheel, outside the checkout.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};

use crate::{
    cargo::{output, path_with, root, run},
    installs, postgres,
    python::{self, module},
};

const BUILD: &str =
    "pip wheel . --verbose --disable-pip-version-check --no-deps --no-build-isolation --wheel-dir";
const INSTALL: &str = "pip install --quiet --disable-pip-version-check --no-index";
const OLDEST: &str = "pip install --quiet --disable-pip-version-check --no-deps --ignore-installed -r xtask/oldest-frameworks.txt";
const ADAPTERS: &str = "test_a2a or test_langgraph or test_openai_agents";
const EXTRAS: &str = "[a2a,langgraph,openai-agents]";

pub(crate) fn test(pytest_args: &[&str]) -> Result<()> {
    let (tools, outside) = (python::interpreter()?, tempfile::tempdir()?);
    let (wheel, venv) = (build(&tools, "dev", outside.path())?, outside.path().join("venv"));
    let python = venv.join("bin/python");
    run(module(&tools, "venv").arg(&venv))?;
    run(module(&python, INSTALL).arg(&wheel))?;
    let first_steps = root().join("crates/python/examples/first_steps.py");
    run(Command::new(&python).arg(first_steps).current_dir(&outside))?;
    installs::demo(&venv)?;

    // Only now come pytest and the frameworks, whose pinned versions must satisfy the extras.
    fs::write(Path::new(&packages(&python)?).join("tools.pth"), packages(&tools)?)?;
    let with_extras = format!("{}{EXTRAS}", wheel.display());
    run(module(&python, INSTALL).arg(&with_extras))?;
    let server = postgres::Server::start(&std::env::temp_dir())?;
    run(module(&python, "pytest").args(pytest_args).env(postgres::VARIABLE, server.url()))?;

    // The environment's own packages come before those of `tools.pth`.
    run(&mut module(&python, OLDEST))?;
    run(module(&python, INSTALL).arg(&with_extras))?;
    run(module(&python, "pytest -k")
        .arg(ADAPTERS)
        .args(pytest_args)
        .env(postgres::VARIABLE, server.url()))
}

/// Builds the package in a Cargo profile, and puts it into a folder for `PYTHONPATH`.
pub(crate) fn install_in(python: &Path, profile: &str, packages: &Path) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let wheel = build(python, profile, folder.path())?;
    run(module(python, INSTALL)
        .args(["--no-deps", "--upgrade", "--target"])
        .arg(packages)
        .arg(wheel))
}

fn build(python: &Path, profile: &str, folder: &Path) -> Result<PathBuf> {
    run(&mut builder(python, &format!("--profile {profile}"), folder)?)?;
    Ok(folder.read_dir()?.next().context("pip made no wheel")??.path())
}

/// Builds a wheel with the maturin beside `python`, and these arguments for it.
///
/// It goes through pip, since maturin alone would leave out the command.
pub(crate) fn builder(python: &Path, arguments: &str, folder: &Path) -> Result<Command> {
    let mut pip = module(python, BUILD);
    pip.arg(folder).env("MATURIN_PEP517_ARGS", arguments);
    pip.env("PATH", path_with(python.with_file_name(""))?);
    Ok(pip)
}

fn packages(python: &Path) -> Result<String> {
    let script = "import sysconfig; print(sysconfig.get_path('purelib'), end='')";
    output(Command::new(python).args(["-c", script]))
}
