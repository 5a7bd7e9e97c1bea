//! The licence notices of what a package links, read from the sources that it is built from.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::cargo::{cargo, metadata, output};

/// What every package calls them.
pub(crate) const FILE: &str = "LICENSE-THIRD-PARTY";

/// How the names of files with notices start, in capitals.
const NAMES: [&str; 5] = ["LICENSE", "LICENCE", "COPYING", "COPYRIGHT", "NOTICE"];
const OUR_MIT: &str = include_str!("../../LICENSE-MIT");

/// The notices of all that `package` links on any of these targets. Each text comes once.
pub(crate) fn of(package: &str, targets: &[&str]) -> Result<String> {
    let tree = "tree --locked --edges normal,no-proc-macro --prefix none --format {p}| --package";
    let flags = targets.iter().flat_map(|target| ["--target", target]);
    let tree = output(cargo(tree).arg(package).args(flags))?;
    let linked: BTreeSet<_> =
        tree.lines().filter_map(|line| line.split(['|', '(']).next()).map(str::trim).collect();

    // By their words, since copies of one licence differ in layout.
    let mut notices = BTreeMap::<String, (BTreeSet<String>, String)>::new();
    let mut add = |user: &str, text: String| {
        let words = text.split_whitespace().collect();
        notices.entry(words).or_insert((BTreeSet::new(), text)).0.insert(user.into());
    };
    add("The Rust standard library", mit("The Rust Project Contributors"));
    if targets.iter().any(|target| target.contains("linux")) {
        add("Zig's compiler runtime, on Linux", mit("Zig contributors"));
    }
    let metadata = metadata("--locked")?;
    for package in metadata["packages"].as_array().context("Cargo listed no packages")? {
        let name = format!("{} v{}", field(package, "name"), field(package, "version"));
        if linked.contains(&*name) && !package["source"].is_null() {
            for text in texts_of(package)? {
                add(&format!("{name} ({})", field(package, "license")), text);
            }
        }
    }

    let mut all = String::from("handseal includes the software below, under these licences.\n");
    for (users, text) in BTreeSet::from_iter(notices.into_values()) {
        let (rule, users) = ("=".repeat(80), Vec::from_iter(users).join("\n"));
        all += &format!("\n{rule}\n{users}\n{rule}\n\n{}\n", text.trim_end());
    }
    Ok(all)
}

/// A crate's own notices, and those of the code that it bundles.
fn texts_of(package: &Value) -> Result<Vec<String>> {
    let folder = Path::new(field(package, "manifest_path")).with_file_name("");
    let (mut texts, mut has_own, mut left) = (Vec::new(), false, vec![folder.clone()]);
    while let Some(next) = left.pop() {
        for entry in next.read_dir()? {
            let entry = entry?;
            let name = entry.file_name().to_string_lossy().to_uppercase();
            if entry.file_type()?.is_dir() {
                left.push(entry.path());
            } else if NAMES.iter().any(|start| name.starts_with(start)) {
                texts.push(String::from_utf8_lossy(&fs::read(entry.path())?).into_owned());
                has_own |= next == folder;
            }
        }
    }
    if !has_own {
        let (name, licence) = (field(package, "name"), field(package, "license"));
        ensure!(
            !licence.contains(" AND ") && licence.split(" OR ").any(|choice| choice == "MIT"),
            "{name} comes without the text of its licence, `{licence}`: add that to {}",
            file!()
        );
        let authors = package["authors"].as_array().into_iter().flatten().filter_map(Value::as_str);
        let holders =
            Vec::from_iter([&*format!("The {name} authors")].into_iter().chain(authors)).join(", ");
        texts.push(mit(&holders));
    }
    // A folder's order differs between machines, and `verify.html` must not.
    texts.sort();
    Ok(texts)
}

fn mit(holders: &str) -> String {
    let terms = OUR_MIT.find("Permission").expect("the MIT licence's terms start so");
    format!("MIT License\n\nCopyright (c) {holders}\n\n{}", &OUR_MIT[terms..])
}

fn field<'a>(package: &'a Value, name: &str) -> &'a str {
    package[name].as_str().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::cross::{TARGETS, WASM};

    #[test]
    fn each_package_has_the_notices_of_what_it_links_and_no_others() {
        for (package, targets, linked, other) in [
            ("handseal-cli", &TARGETS[..], "libmimalloc-sys", "pyo3"),
            ("handseal-python", &TARGETS, "pyo3", "napi"),
            ("handseal-node", &TARGETS, "napi", "clap"),
            ("handseal-web", &[WASM], "wasm-bindgen", "rusqlite"),
        ] {
            let notices = of(package, targets).unwrap();
            let names = |name| notices.contains(&format!("\n{name} v"));
            assert!(names(linked) && !names(other) && !names("serde_derive"), "{package}");
            // From a folder deep in ring.
            assert!(notices.contains("fiat-crypto authors"), "{package}");
        }
    }

    #[test]
    fn a_crate_without_its_licence_gets_the_standard_text_only_if_mit_is_enough() {
        let folder = tempfile::tempdir().unwrap();
        let manifest = folder.path().join("Cargo.toml");
        let texts = |licence| {
            texts_of(&json!({"name": "a", "license": licence, "manifest_path": manifest}))
        };
        assert!(texts("Zlib OR MIT").unwrap()[0].contains("The a authors\n\nPermission"));
        for licence in ["MIT-0", "ISC AND (Zlib OR MIT OR 0BSD)"] {
            let error = texts(licence).unwrap_err().to_string();
            assert!(error.starts_with("a comes without the text of its licence"), "{error}");
        }
    }
}
