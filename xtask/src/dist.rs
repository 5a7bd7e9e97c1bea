//! One platform's share of a release: the command, the wheel and the Node addon.

use std::{
    env::consts,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};

use crate::{
    cargo::{cargo, git, output, path_with, root, run},
    cross::TARGETS,
    folders, installs, notices, python, scratch, wheel,
};

/// The oldest that Node 20 runs on. Zig links against it, whichever this machine has.
const GLIBC: &str = "2.28";
/// Cargo's target folder for all three.
const FOLDER: &str = "target/dist-build";
/// The file that says which commit and profile a folder was built from.
const STAMP: &str = "built-from";

/// Builds into `target/dist/TARGET` in a Cargo profile, `release` or `dev`, and runs each result.
pub(crate) fn build(profile: &str) -> Result<()> {
    let host = output(Command::new("rustc").args(["--print", "host-tuple"]))?;
    let target = TARGETS.into_iter().find(|target| *target == host.trim());
    let target = target.with_context(|| format!("binaries are built only on {TARGETS:?}"))?;
    let (stamp, out) = (stamp(profile)?, folders::empty(root().join("target/dist").join(target))?);
    let build = Build { target, profile, out };
    build.command()?;
    build.wheel()?;
    build.addon()?;
    fs::write(build.out.join(STAMP), stamp)?;
    eprintln!("Built {}", build.out.display());
    Ok(())
}

/// The files in a folder that [`build`] made. Fails unless they are optimised, and of this commit.
pub(crate) fn files(folder: &Path) -> Result<Vec<PathBuf>> {
    let (wanted, shown) = (stamp("release")?, folder.display());
    let found = fs::read_to_string(folder.join(STAMP))
        .with_context(|| format!("{shown} is not a folder that `cargo xtask dist` finished"))?;
    ensure!(found == wanted, "{shown} is from `{found}`, not `{wanted}`: build it again");
    folders::files_in(&folder.canonicalize()?)
}

/// maturin, with nothing but what building and uploading need.
pub(crate) fn maturin(args: &str) -> Result<Command> {
    let mut maturin = Command::new("maturin");
    maturin.args(args.split(' ')).current_dir(root());
    with_tools(maturin)
}

fn with_tools(mut command: Command) -> Result<Command> {
    command.env("PATH", path_with(tools()?.with_file_name(""))?);
    Ok(command)
}

/// The interpreter of the environment that has them.
fn tools() -> Result<PathBuf> {
    python::environment("target/dist-venv", "xtask/dist-requirements.txt")
}

fn stamp(profile: &str) -> Result<String> {
    let commit = git("describe --always --dirty --abbrev=40 --exclude=*")?;
    Ok(format!("{commit} {profile}"))
}

struct Build<'a> {
    target: &'a str,
    profile: &'a str,
    out: PathBuf,
}

impl Build<'_> {
    fn command(&self) -> Result<()> {
        let name = format!("handseal-{}-{}", env!("CARGO_PKG_VERSION"), self.target);
        let outside = tempfile::tempdir()?;
        let folder = outside.path().join(&name);
        fs::create_dir_all(folder.join("bin"))?;
        fs::copy(self.compile("handseal-cli")?.join("handseal"), folder.join("bin/handseal"))?;
        for file in ["README.md", "LICENSE-APACHE", "LICENSE-MIT"] {
            fs::copy(root().join(file), folder.join(file))?;
        }
        fs::write(folder.join(notices::FILE), notices::of("handseal-cli", &[self.target])?)?;
        let archive = self.out.join(format!("{name}.tar.gz"));
        run(Command::new("tar").arg("-czf").arg(archive).arg(name).current_dir(&outside))?;
        installs::demo(&folder)
    }

    fn wheel(&self) -> Result<()> {
        let mut arguments = format!(
            "--target {} --profile {} --target-dir {FOLDER} --config '{}'",
            self.target,
            self.profile,
            scratch::settings().display()
        );
        if cfg!(target_os = "linux") {
            let tag = format!("manylinux_{}", GLIBC.replace('.', "_"));
            arguments += &format!(" --zig --auditwheel check --compatibility {tag}");
        }
        let mut builder = wheel::builder(&tools()?, &arguments, &self.out)?;
        // `pyproject.toml` takes it from there. Left behind, it would go into later packages.
        let file = root().join(notices::FILE);
        fs::write(&file, notices::of("handseal-python", &[self.target])?)?;
        let built = run(&mut builder);
        fs::remove_file(file)?;
        built?;
        let files = folders::files_in(&self.out)?;
        installs::with_pip(folders::ending(&files, ".whl").next().context("pip made no wheel")?)
    }

    fn addon(&self) -> Result<()> {
        let library = format!("libhandseal_node{}", consts::DLL_SUFFIX);
        let platform = "`${process.platform}-${process.arch}`";
        let platform = output(Command::new("node").args(["--print", platform]))?;
        let addon = self.out.join(format!("handseal.{}.node", platform.trim()));
        fs::copy(self.compile("handseal-node")?.join(library), &addon)?;
        run(Command::new("node").args(["--eval", "require(process.argv[1])"]).arg(addon))
    }

    /// Returns the folder that the result is in.
    fn compile(&self, package: &str) -> Result<PathBuf> {
        let target = self.target;
        let build = if cfg!(target_os = "linux") {
            format!("zigbuild --target {target}.{GLIBC}")
        } else {
            format!("build --target {target}")
        };
        run(with_tools(cargo(&build))?
            .args(["--locked", "--package", package, "--profile", self.profile])
            .args(["--target-dir", FOLDER, "--config"])
            .arg(scratch::settings()))?;
        let profile = if self.profile == "dev" { "debug" } else { self.profile };
        Ok(root().join(FOLDER).join(target).join(profile))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_optimised_build_of_this_commit_is_released() {
        let folder = tempfile::tempdir().unwrap();
        let refusal = || files(folder.path()).unwrap_err().to_string();
        assert!(refusal().ends_with("`cargo xtask dist` finished"));
        for other in [stamp("dev").unwrap(), format!("{} release", "0".repeat(40))] {
            fs::write(folder.path().join(STAMP), other).unwrap();
            assert!(refusal().ends_with("build it again"));
        }
        fs::write(folder.path().join(STAMP), stamp("release").unwrap()).unwrap();
        assert_eq!(files(folder.path()).unwrap().len(), 1);
    }
}
