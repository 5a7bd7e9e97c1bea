//! The Python package, tested as a user gets it: from a wheel, outside the checkout.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};

use crate::{
    cargo::{alongside, output, path_with, root, run},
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
    let wheel = build(&tools, "dev", outside.path())?;
    let install = |name| {
        let venv = outside.path().join(name);
        let python = venv.join("bin/python");
        run(module(&tools, "venv").arg(&venv))?;
        run(module(&python, INSTALL).arg(&wheel)).map(|()| python)
    };
    let (newest, oldest) = (install("newest")?, install("oldest")?);
    let first_steps = root().join("crates/python/examples/first_steps.py");
    run(Command::new(&newest).arg(first_steps).current_dir(&outside))?;
    installs::demo(&outside.path().join("newest"))?;

    // An environment's own packages come before those of `tools.pth`.
    run(&mut module(&oldest, OLDEST))?;
    let pytest = |python: &Path| {
        // Only now come pytest and the frameworks, whose pinned versions must satisfy the extras.
        fs::write(Path::new(&packages(python)?).join("tools.pth"), packages(&tools)?)?;
        run(module(python, INSTALL).arg(format!("{}{EXTRAS}", wheel.display())))?;
        let server = postgres::Server::start(&std::env::temp_dir())?;
        let mut pytest = module(python, "pytest");
        pytest.env(postgres::VARIABLE, server.url());
        anyhow::Ok((pytest, server))
    };
    let ((mut all, _first), (mut adapters, _second)) = (pytest(&newest)?, pytest(&oldest)?);
    adapters.args(["-k", ADAPTERS]).args(pytest_args);
    alongside([adapters], || run(all.args(pytest_args)))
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
