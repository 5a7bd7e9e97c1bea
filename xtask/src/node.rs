//! The Node package: linted, tested, and installed as its users do, on the oldest and newest Node.

use std::{
    ffi::{OsStr, OsString},
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};

use crate::{
    cargo::{self, output, path_with, root, run},
    installs, javascript, python, scratch, wheel,
};

const VERSIONS: [&str; 2] = ["20", "24"];
const INSTALL: &str = "install --no-audit --no-fund";

pub(crate) fn test() -> Result<()> {
    let (url, outside) = (installs::snapshot()?, tempfile::tempdir()?);
    let (python, packages) = (python::interpreter()?, outside.path().join("python"));
    wheel::install_in(&python, "dev", &packages)?;
    // With the examples, it has the features that the other tests have built it with.
    let built = cargo::build("--workspace --bin handseal --examples")?;
    let command =
        built.iter().find(|it| it.ends_with("handseal")).context("no command was built")?;

    let nodes = VERSIONS.into_iter().map(Node::install).collect::<Result<Vec<_>>>()?;
    scratch::forget_our_crates()?;
    // One tarball serves every Node.
    let tarball = pack(|| nodes[0].command("npm"), outside.path())?;
    for node in &nodes {
        javascript::lint(|program| node.command(program))?;
        run(node.command("npx").args(["tsc", "--project", "crates/node", "--noEmit"]))?;
        run(node
            .command("npm")
            .arg("test")
            .env("XTASK_COMMAND", command)
            .env(python::VARIABLE, &python)
            .env("PYTHONPATH", &packages))?;
        node.use_outside(&tarball)?;
        node.use_outside(format!("git+{url}"))?;
    }
    Ok(())
}

/// Builds the package in the checkout, and packs it into `folder`.
pub(crate) fn pack(npm: impl Fn() -> Command, folder: &Path) -> Result<PathBuf> {
    run(npm().args(INSTALL.split(' ')).arg("--ignore-scripts"))?;
    let printed =
        output(npm().args(["pack", "--loglevel=warn", "--pack-destination"]).arg(folder))?;
    Ok(folder.join(printed.lines().last().context("npm packed nothing")?))
}

/// A `PATH` that starts with one version of Node and its npm.
struct Node(OsString);

impl Node {
    fn install(version: &str) -> Result<Self> {
        let prefix = root().join(format!("target/node-{version}"));
        if !prefix.join("bin/node").exists() {
            let create = "create --yes --quiet --override-channels --channel conda-forge --prefix";
            let mut micromamba = Command::new("micromamba");
            run(micromamba.args(create.split(' ')).arg(&prefix).arg(format!("nodejs={version}")))
                .context("these checks need micromamba, to install each version of Node")?;
        }
        let node = Self(path_with(prefix.join("bin"))?);
        run(node.command("node").arg("--version"))?;
        Ok(node)
    }

    /// A program at the top of the workspace. If it builds the addon, it does so in [`scratch`].
    fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(root()).env("PATH", &self.0).env("HANDSEAL_PROFILE", "dev");
        command.envs(scratch::variables());
        command
    }

    /// Installs a tarball or a URL in a new project, and runs and type-checks its README's example.
    fn use_outside(&self, source: impl AsRef<OsStr>) -> Result<()> {
        let project = tempfile::tempdir()?;
        let path = |file| project.path().join(file);
        let start = |program: &OsStr, args: &str| {
            let mut command = self.command(program);
            command.args(args.split(' ')).current_dir(&project);
            command
        };
        fs::write(path("package.json"), "{}")?;
        run(start("npm".as_ref(), INSTALL).arg(source))?;

        let readme = fs::read_to_string(path("node_modules/handseal/crates/node/README.md"))?;
        let example = readme.split("```js\n").nth(1).and_then(|rest| rest.split("```").next());
        let example = example.context("the README has no example")?;
        ["example.mjs", "typed.mts"]
            .into_iter()
            .try_for_each(|file| fs::write(path(file), example))?;
        run(&mut start("node".as_ref(), "example.mjs"))?;
        run(&mut start("node".as_ref(), "--eval require('handseal').clean('')"))?;
        let tools = root().join("node_modules");
        let check = "typed.mts --noEmit --strict --module node20 --types node --typeRoots";
        run(start(tools.join(".bin/tsc").as_ref(), check).arg(tools.join("@types")))?;
        eprintln!("The installed package runs its example.");
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    #[test]
    fn the_package_has_the_version_of_the_crates() {
        let package: Value =
            fs::read_to_string(root().join("package.json")).unwrap().parse().unwrap();
        assert_eq!(package["version"], env!("CARGO_PKG_VERSION"));
    }
}
