//! Tests, lints and benchmarks for the workspace.
//!
//! This crate depends on no product crate, so that it builds in seconds.

mod cargo;
mod cross;
mod dist;
mod faults;
mod folders;
mod fuzz;
mod installs;
mod javascript;
mod layering;
mod mcp;
mod newest_postgres;
mod node;
mod notices;
#[allow(dead_code, reason = "the tests and benchmarks use the rest")]
mod postgres;
mod python;
mod release;
mod scratch;
mod signers;
mod sources;
mod upload;
mod usage;
mod web;
mod wheel;
mod witness;

use std::process::{Command, ExitCode};

use anyhow::{Result, bail};
use cargo::{alongside, cargo, run};
use usage::USAGE;

fn main() -> ExitCode {
    // Without a backtrace, which would push the failed step's own output off the screen.
    task()
        .inspect_err(|error| eprintln!("error: {error:#}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn task() -> Result<()> {
    let args: Vec<_> = std::env::args().skip(1).collect();
    match args.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["test"] => test(),
        ["lint"] => lint(),
        ["wasm"] => layering::check_wasm(),
        ["macos"] => cross::check_macos(),
        ["workflow"] => cross::lint_workflow(),
        ["web"] => web::build().map(drop),
        ["browser", ref args @ ..] => web::test(args),
        ["outside"] => outside(),
        ["postgres", "--newest", ref filter @ ..] => newest_postgres::test(filter),
        ["postgres", ref filter @ ..] => postgres(filter),
        ["signers", ref filter @ ..] => signers::test(filter),
        ["witness", ref filter @ ..] => witness::test(filter),
        ["python", ref args @ ..] => wheel::test(args),
        ["node"] => node::test(),
        ["installs"] => installs::check(),
        ["release", "--dry-run"] => release::dry_run(),
        ["release", ref folders @ ..] if !folders.is_empty() => release::publish(folders),
        ["dist"] => dist::build("release"),
        ["dist", "--debug"] => dist::build("dev"),
        ["ci"] => ci(),
        ["bench", ref names @ ..] => bench(names),
        ["faults", ref args @ ..] => faults::long_run(args),
        ["fuzz", ref names @ ..] => fuzz::fuzz(names),
        ["help" | "--help" | "-h"] => {
            println!("{USAGE}");
            Ok(())
        }
        _ => bail!(USAGE),
    }
}

fn test() -> Result<()> {
    run(&mut cargo("test --workspace --no-fail-fast"))?;
    for example in cargo::build("--workspace --examples")? {
        run(&mut Command::new(example))?;
    }
    Ok(())
}

fn lint() -> Result<()> {
    run(&mut cargo("fmt --all --check"))?;
    layering::check()?;
    sources::check()?;
    run(&mut cargo(
        "clippy --workspace --all-targets --features handseal-fuzz/libfuzzer -- -D warnings",
    ))?;
    // `--all-targets` leaves out the suites that are declared `test = false`.
    run(&mut cargo("clippy --workspace --test * -- -D warnings"))?;
    // In a workspace build, the command turns every feature on for every crate.
    for name in ["handseal", "handseal-server", "handseal-verify"] {
        run(&mut cargo(&format!("clippy --package {name} --no-default-features -- -D warnings")))?;
    }
    run(&mut cargo("clippy --package handseal-web-pack --features pack -- -D warnings"))?;
    run(cargo("doc --workspace --no-deps").env("RUSTDOCFLAGS", "-D warnings"))
}

fn ci() -> Result<()> {
    lint()?;
    layering::check_wasm()?;
    cross::check_macos()?;
    cross::lint_workflow()?;
    // Both sides use it, and only one may make it.
    python::interpreter()?;
    let xtask = std::env::current_exe()?;
    let packages = ["release --dry-run", "installs"].map(|task| {
        // These builds get the cores while the tests wait.
        let mut command = Command::new("nice");
        command.args(["-n", "19"]).arg(&xtask).args(task.split(' '));
        command
    });
    alongside(packages, || {
        test()?;
        outside()?;
        web::test(&[])?;
        postgres(&[])?;
        newest_postgres::test(&[])?;
        signers::test(&[])?;
        witness::test(&[])
    })?;
    wheel::test(&[])?;
    node::test()
}

fn postgres(filter: &[&str]) -> Result<()> {
    let server = postgres::Server::start(&std::env::temp_dir())?;
    run(postgres::without_settings(&mut cargo("test --workspace --test postgres --"))
        .args(filter)
        .env(postgres::VARIABLE, server.url()))
}

fn outside() -> Result<()> {
    let python = python::interpreter()?;
    python::lint(&python)?;
    javascript::lint(|program| Command::new(program))?;
    run(cargo("test --workspace --test outside")
        .env(python::VARIABLE, python)
        .env(mcp::VARIABLE, mcp::modules()?))
}

fn bench(names: &[&str]) -> Result<()> {
    // The benchmarks look for the command beside their own executable.
    run(&mut cargo("build --release --package handseal-cli"))?;
    let (python, packages) = (python::interpreter()?, tempfile::tempdir()?);
    let runs = |any: &[&str]| names.is_empty() || any.iter().any(|name| names.contains(name));
    if runs(&["a2a", "in-flight", "langgraph", "pip"]) {
        wheel::install_in(&python, "release", packages.path())?;
    }
    if runs(&["a2a", "in-flight"]) {
        let npm = || {
            let mut npm = Command::new("npm");
            npm.current_dir(cargo::root()).env("HANDSEAL_PROFILE", "release");
            npm
        };
        node::pack(npm, packages.path())?;
    }
    run(cargo("run --release --package handseal-bench --")
        .args(names)
        .env(python::VARIABLE, python)
        .env("PYTHONPATH", packages.path()))
}
