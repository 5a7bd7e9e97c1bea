//! The crates, the Python files and the Node package: checked, or published.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};

use crate::{
    cargo::{cargo, output, root, run},
    installs, node,
    python::{self, module},
    scratch, web,
};

/// Builds the crates and Python files that [`publish`] uploads, each from its packaged files, and uploads nothing.
pub(crate) fn dry_run() -> Result<()> {
    forget_unpacked_crates()?;
    // These are published only inside the Python and Node packages, and `verify.html`.
    let inside = ["bindings", "python", "node", "web", "web-pack"]
        .map(|name| format!("--exclude=handseal-{name}"));
    scratch::build(cargo("package --workspace --locked --allow-dirty").args(inside))?;

    let out = scratch::folder().join("dist");
    scratch::build(maturin(&out)?.args(["--profile", "dev"]))?;
    let files = files_in(&out)?;
    let wheel = files.iter().find(|file| file.extension().is_some_and(|kind| kind == "whl"));
    installs::with_pip(wheel.context("maturin made no wheel")?)?;
    eprintln!("Nothing was uploaded. The packages are in {}", scratch::folder().display());
    Ok(())
}

/// Uploads nothing until everything is built, since an upload cannot be taken back.
pub(crate) fn publish() -> Result<()> {
    let (out, fresh) = (root().join("target/dist"), tempfile::tempdir()?);
    let changes = output(Command::new("git").args(["status", "--short"]).current_dir(root()))?;
    ensure!(changes.is_empty(), "commit these first:\n{changes}");
    run(maturin(&out)?.args(["--release", "--target-dir"]).arg(fresh.path()))?;
    let npm = || {
        let mut npm = Command::new("npm");
        npm.current_dir(root())
            .env("HANDSEAL_PROFILE", "release")
            .env("CARGO_TARGET_DIR", fresh.path());
        npm
    };
    let page = web::build()?;
    let tarball = node::pack(npm, &root().join("target"))?;
    run(cargo("publish --workspace --locked --target-dir").arg(fresh.path()))?;
    run(module(&python::interpreter()?, "maturin upload").args(files_in(&out)?))?;
    run(npm().arg("publish").arg(tarball))?;
    let hash = fs::read_to_string(page.with_extension("html.sha256"))?;
    eprintln!("Attach {} to the release, and put its hash in the notes:\n{hash}", page.display());
    Ok(())
}

/// Makes the source distribution, and the wheel from that, in a folder that holds nothing else.
fn maturin(out: &Path) -> Result<Command> {
    out.exists().then(|| fs::remove_dir_all(out)).transpose()?;
    let mut maturin =
        module(&python::interpreter()?, "maturin build --sdist --compatibility pypi --out");
    maturin.arg(out);
    Ok(maturin)
}

/// Cargo builds a package against unpacked copies of the others. It keeps those by version, so it
/// would go on using the first that it made.
fn forget_unpacked_crates() -> Result<()> {
    let usual = || Some(env::home_dir()?.join(".cargo"));
    let home = env::var_os("CARGO_HOME").map(PathBuf::from).or_else(usual);
    for registry in files_in(&home.context("Cargo has no home")?.join("registry/src"))? {
        // A registry's folder starts with its host's name, and a local one has none.
        if is_named(&registry, "-") {
            let unpacked = files_in(&registry)?;
            unpacked
                .iter()
                .filter(|it| is_named(it, "handseal-"))
                .try_for_each(fs::remove_dir_all)?;
        }
    }
    Ok(())
}

fn is_named(path: &Path, prefix: &str) -> bool {
    path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(prefix))
}

fn files_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = folder.read_dir().with_context(|| format!("cannot list {}", folder.display()))?;
    entries.map(|entry| Ok(entry?.path())).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    #[test]
    fn every_published_crate_has_its_metadata_readme_and_licences() {
        let metadata = output(&mut cargo("metadata --no-deps --format-version 1")).unwrap();
        let metadata: Value = metadata.parse().unwrap();
        let all = metadata["packages"].as_array().unwrap();
        let published: Vec<_> = all.iter().filter(|it| it["publish"].is_null()).collect();
        assert!(!published.is_empty());
        for package in published {
            let manifest = Path::new(package["manifest_path"].as_str().unwrap());
            for field in ["/description", "/license", "/keywords/0", "/categories/0"] {
                let is_given = package.pointer(field).is_some_and(Value::is_string);
                assert!(is_given, "{manifest:?} has no {field}");
            }
            for file in ["README.md", "LICENSE-MIT", "LICENSE-APACHE"] {
                assert!(manifest.with_file_name(file).is_file(), "{manifest:?} has no {file}");
            }
        }
    }
}
