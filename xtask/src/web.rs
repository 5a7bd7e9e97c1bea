//! Builds the verifier for browsers, and tests it in two of them.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};

use crate::{
    cargo::{self, cargo, root, run},
    cross::{self, WASM},
    javascript, notices,
};

/// The last line that runs on Node 20.
const PUPPETEER: &str = "puppeteer-core@24.43.1";

/// Writes `verify.html` and its hash into `target/web`, and returns the page.
pub(crate) fn build() -> Result<PathBuf> {
    let [rust, c] = without_paths()?;
    run(cross::cargo(WASM, "build --profile web --package handseal-web")?
        .env("CARGO_ENCODED_RUSTFLAGS", rust.join("\x1f"))
        .env("CC_SHELL_ESCAPED_FLAGS", "1")
        .env("CFLAGS_wasm32_unknown_unknown", c.join(" ")))?;
    let module = "target/cross/wasm32-unknown-unknown/web/handseal_web.wasm";
    let licences = root().join("target/cross").join(notices::FILE);
    fs::write(&licences, notices::of("handseal-web", &[WASM])?)?;
    run(cargo("run --locked --package handseal-web-pack --features pack --")
        .arg(module)
        .arg(licences)
        .arg("target/web"))?;
    Ok(root().join("target/web/verify.html"))
}

/// Flags for rustc and for the C compiler that keep this machine's folders out of the module.
fn without_paths() -> Result<[Vec<String>; 2]> {
    let metadata = cargo::metadata(&format!("--locked --filter-platform {WASM}"))?;
    let mut packages = metadata["packages"].as_array().into_iter().flatten();
    let ring = packages.find(|package| package["name"] == "ring");
    let registry =
        ring.and_then(|ring| Path::new(ring["manifest_path"].as_str()?).ancestors().nth(2));
    let workspace = metadata["workspace_root"].as_str().map(Path::new);
    let mut flags = [Vec::new(), Vec::new()];
    for (folder, name) in [(workspace, "handseal"), (registry, "crates")] {
        let folder = folder.context("Cargo did not say where the sources are")?.display();
        flags[0].push(format!("--remap-path-prefix={folder}={name}"));
        flags[1].push(format!("'-ffile-prefix-map={folder}={name}'"));
    }
    Ok(flags)
}

/// Checks the page's types, and holds it against the command in Chromium and Firefox. `args` go to Node.
pub(crate) fn test(args: &[&str]) -> Result<()> {
    let page = build()?;
    // With the features that `outside` builds it with, so that it is not built again.
    let command =
        cargo::build("--workspace --test outside")?.into_iter().find(|it| it.ends_with("handseal"));
    let command = command.context("no command was built")?;
    let tools = root().join("target/puppeteer");
    let install = "install --silent --no-audit --no-fund --ignore-scripts --prefix".split(' ');
    run(Command::new("npm").args(install).arg(&tools).args([PUPPETEER, javascript::TYPESCRIPT]))?;
    let modules = tools.join("node_modules");
    run(Command::new(modules.join(".bin/tsc"))
        .arg("--project")
        .arg(root().join("crates/web/page")))?;
    run(Command::new("node")
        .args(["--test", "--test-reporter=spec"])
        .args(args)
        .arg(root().join("crates/web/tests/browser.test.mjs"))
        .env("XTASK_PAGE", page)
        .env("XTASK_COMMAND", command)
        .env("NODE_PATH", modules))
}
