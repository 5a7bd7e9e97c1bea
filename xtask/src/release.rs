//! The crates, the Python files and the Node package: checked, or published.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Command,
    thread::sleep,
};

use anyhow::{Context, Result, ensure};

use crate::{
    cargo::{cargo, git, metadata, root, run},
    cross, dist,
    folders::{self, ending, files_in},
    installs, node, notices,
    python::{self, module},
    scratch, upload, web,
};

/// Builds the crates and a wheel, each from its packaged files, and uploads nothing.
pub(crate) fn dry_run() -> Result<()> {
    package_crates()?;
    let out = folders::empty(scratch::folder().join("dist"))?;
    run(module(&python::interpreter()?, "maturin sdist --out").arg(&out))?;
    scratch::forget_our_crates()?;
    installs::with_pip(files_in(&out)?.first().context("maturin made no source distribution")?)?;
    eprintln!("Nothing was uploaded. The packages are in {}", scratch::folder().display());
    Ok(())
}

/// Publishes this commit, with the binaries in these folders of [`dist`]. A second run finishes a first.
///
/// Uploads nothing until everything is built, since an upload cannot be taken back.
pub(crate) fn publish(platforms: &[&str]) -> Result<()> {
    let changes = git("status --short")?;
    ensure!(changes.is_empty(), "commit these first:\n{changes}");
    ensure_tagged(&git("tag --points-at HEAD")?)?;
    let built = platforms.iter().map(|folder| dist::files(folder.as_ref()));
    let built = built.collect::<Result<Vec<_>>>()?.concat();
    ensure_every_platform(&built)?;

    let (sdist, out) = (tempfile::tempdir()?, folders::empty(root().join("target/publish"))?);
    run(dist::maturin("sdist --out")?.arg(sdist.path()))?;
    let tarball = pack_addons(&built, &out)?;
    let page = web::build()?;
    package_crates()?;

    let record = root().join(concat!("target/published-", env!("CARGO_PKG_VERSION")));
    upload::crates(&metadata("--no-deps")?, &record, cargo, sleep)?;
    run(dist::maturin("upload --skip-existing")?
        .args(ending(&built, ".whl"))
        .args(files_in(sdist.path())?))?;
    upload::one(Command::new("npm").arg("publish").arg(tarball).current_dir(root()), sleep)?;

    eprintln!("Published. Attach these to the release:");
    for file in ending(&built, ".tar.gz").chain([&page]) {
        eprintln!("  {}", file.display());
    }
    let hash = fs::read_to_string(page.with_extension("html.sha256"))?;
    eprintln!("Put the page's hash in the notes:\n{hash}");
    Ok(())
}

/// The Node package holds every addon, so none can be added later.
fn ensure_every_platform(built: &[PathBuf]) -> Result<()> {
    let is_built = |target: &&str| ending(built, &format!("{target}.tar.gz")).next().is_some();
    let missing = Vec::from_iter(crate::cross::TARGETS.into_iter().filter(|it| !is_built(it)));
    ensure!(missing.is_empty(), "give the folders for {} too", missing.join(", "));
    Ok(())
}

/// Uploads pass over what is there, so one version must only ever mean one commit.
fn ensure_tagged(tags: &str) -> Result<()> {
    let tag = concat!("v", env!("CARGO_PKG_VERSION"));
    ensure!(
        tags.lines().any(|it| it == tag),
        "this commit is not tagged {tag}: tag it or, if another has that tag, set a new version"
    );
    Ok(())
}

/// Packs one Node package with every platform's addon.
fn pack_addons(built: &[PathBuf], out: &Path) -> Result<PathBuf> {
    let addons = tempfile::tempdir()?;
    for addon in ending(built, ".node") {
        fs::copy(addon, addons.path().join(addon.file_name().expect("it was listed in a folder")))?;
    }
    fs::write(addons.path().join(notices::FILE), notices::of("handseal-node", &cross::TARGETS)?)?;
    let npm = || {
        let mut npm = Command::new("npm");
        npm.current_dir(root()).env("HANDSEAL_ADDONS", addons.path());
        npm
    };
    node::pack(npm, out)
}

/// Packages each crate, and builds it from its package.
fn package_crates() -> Result<()> {
    forget_unpacked_crates()?;
    let metadata = metadata("--no-deps")?;
    let packages = metadata["packages"].as_array().context("Cargo listed no packages")?;
    let unpublished = packages.iter().filter(|it| !it["publish"].is_null());
    let left_out = unpublished.filter_map(|it| Some(format!("--exclude={}", it["name"].as_str()?)));
    scratch::build(cargo("package --workspace --locked --allow-dirty").args(left_out))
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

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    #[test]
    fn only_the_commit_with_the_tag_of_this_version_is_released() {
        let tag = concat!("v", env!("CARGO_PKG_VERSION"));
        ensure_tagged(&format!("other\n{tag}")).unwrap();
        for tags in ["", &format!("{tag}-rc1")] {
            assert!(ensure_tagged(tags).unwrap_err().to_string().contains("is not tagged"));
        }
    }

    #[test]
    fn every_published_crate_has_its_metadata_readme_and_licences() {
        let metadata = metadata("--no-deps").unwrap();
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

    #[test]
    fn a_release_needs_every_platform() {
        let built = crate::cross::TARGETS
            .map(|it| std::path::PathBuf::from(format!("handseal-1-{it}.tar.gz")));
        super::ensure_every_platform(&built).unwrap();
        let error = super::ensure_every_platform(&built[..3]).unwrap_err().to_string();
        assert_eq!(error, "give the folders for aarch64-apple-darwin too");
    }
}
