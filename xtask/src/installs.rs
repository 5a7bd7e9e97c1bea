//! handseal as its users get it from git, each time in a new folder outside the checkout.

use std::{ffi::OsStr, fs, path::Path, process::Command};

use anyhow::{Result, ensure};

use crate::{
    cargo::{cargo, output, root, run},
    layering::{CRYPTO, RUNTIMES, SQLITE},
    python::module,
    scratch,
};

pub(crate) fn check() -> Result<()> {
    let url = snapshot()?;
    with_cargo(&url)?;
    scratch::forget_our_crates()?;
    with_pip(format!("git+{url}"))?;
    payload_alone(&url)
}

/// The URL of a repository of the files as they are now, committed or not.
pub(crate) fn snapshot() -> Result<String> {
    let repository = scratch::folder().join("handseal.git");
    repository.exists().then(|| fs::remove_dir_all(&repository)).transpose()?;
    run(Command::new("git").args(["init", "--quiet", "--bare"]).arg(&repository))?;
    let author = "-c user.name=xtask -c user.email= -c commit.gpgSign=false";
    for step in ["add --all", &format!("{author} commit --quiet --no-verify --message Snapshot")] {
        let mut git = Command::new("git");
        git.env("GIT_DIR", &repository).env("GIT_WORK_TREE", ".").env_remove("GIT_INDEX_FILE");
        run(git.args(step.split(' ')).current_dir(root()))?;
    }
    Ok(format!("file://{}", repository.canonicalize()?.display()))
}

fn with_cargo(url: &str) -> Result<()> {
    let outside = tempfile::tempdir()?;
    let mut install = cargo("install --debug --locked handseal-cli --git");
    scratch::build(install.arg(url).arg("--root").arg(outside.path()))?;
    demo(outside.path())
}

/// Installs a package or a URL in a new virtual environment, and runs the command that it brings.
pub(crate) fn with_pip(source: impl AsRef<OsStr>) -> Result<()> {
    let outside = tempfile::tempdir()?;
    run(module("python3".as_ref(), "venv").arg(outside.path()))?;
    let python = outside.path().join("bin/python");
    let settings = format!("--profile dev --config '{}'", scratch::settings().display());
    // pip would keep the wheel that it builds, and use it for later sources of the same version.
    run(module(&python, "pip install --disable-pip-version-check --no-cache-dir")
        .arg(source)
        .env("MATURIN_PEP517_ARGS", settings)
        .env("CARGO_TARGET_DIR", scratch::folder()))?;
    demo(outside.path())
}

/// Runs the demo of the command that is installed under `prefix`.
pub(crate) fn demo(prefix: &Path) -> Result<()> {
    let command = prefix.join("bin/handseal");
    ensure!(!fs::read(&command)?.starts_with(b"#!"), "the installed command is only a script");
    let mut demo = Command::new(command);
    let story = output(demo.arg("demo").env_clear().current_dir(prefix))?;
    ensure!(story.contains("replay"), "the installed command showed no demo: {story:?}");
    eprintln!("The installed command runs its demo.");
    Ok(())
}

const PAYLOAD_USER: &str = r#"fn main() {
    assert!(handseal_payload::validate("hello", None, 1024).is_empty());
    assert!(!handseal_payload::validate("<|im_start|>", None, 1024).is_empty());
}"#;

fn payload_alone(url: &str) -> Result<()> {
    let outside = tempfile::tempdir()?;
    let path = |file| outside.path().join(file);
    let package = r#"package = { name = "outsider", edition = "2024" }"#;
    let dependency = format!("dependencies.handseal-payload.git = {url:?}");
    fs::write(path("Cargo.toml"), format!("{package}\n{dependency}\n"))?;
    fs::create_dir(path("src"))?;
    fs::write(path("src/main.rs"), PAYLOAD_USER)?;
    // For its versions. Cargo drops from it whatever this crate does not need.
    fs::copy(root().join("Cargo.lock"), path("Cargo.lock"))?;
    scratch::build(cargo("run --manifest-path").arg(path("Cargo.toml")))?;

    let locked = fs::read_to_string(path("Cargo.lock"))?;
    for heavy in [CRYPTO, SQLITE, RUNTIMES].concat() {
        ensure!(!locked.contains(&format!("name = {heavy:?}")), "handseal-payload brings {heavy}");
    }
    eprintln!("handseal-payload needs no cryptography, SQLite or async runtime.");
    Ok(())
}
