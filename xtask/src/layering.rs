//! What each crate may depend on. `docs/architecture.md` gives the reasons.

use anyhow::{Result, ensure};

use crate::{
    cargo::{cargo, output, run},
    cross,
};

/// A crate depends only on crates in earlier rows.
const ROWS: &[&[&str]] = &[
    &["core", "fs", "tls"],
    &["identity", "replay", "payload", "policy"],
    &["audit", "signers"],
    &["gateway", "handoff", "store"],
    &["verify", "ledger", "postgres", "airtrust"],
    &["flow", "report"],
    &["handseal", "server", "web"],
    &["a2a", "mcp"],
    &["cli", "bindings"],
    &["python", "node"],
];
/// Without default features, these need no file system, thread, SQLite or async runtime.
const PORTABLE: &[&str] = &[
    "core", "identity", "replay", "payload", "policy", "audit", "gateway", "handoff", "verify",
    "report", "web",
];
/// These bring a network or a database. Importing any other crate must not disturb its host.
const HEAVY: &[&str] = &[
    "postgres", "airtrust", "server", "cli", "bindings", "python", "node", "bench", "faults",
    "fuzz", XTASK,
];
const XTASK: &str = "xtask";

pub(crate) const RUNTIMES: &[&str] =
    &["tokio", "async-std", "smol", "async-executor", "futures-executor"];
pub(crate) const SQLITE: &[&str] = &["rusqlite", "libsqlite3-sys", "sqlite3-sys"];
pub(crate) const CRYPTO: &[&str] =
    &["ring", "aws-lc-rs", "openssl-sys", "digest", "curve25519-dalek"];

/// Checks every crate of the workspace, and reports all faults at once.
pub(crate) fn check() -> Result<()> {
    let mut found = Vec::new();
    for member in tree("--workspace --depth 0")? {
        let name = &member.name;
        let [most, usual, least] = [" --all-features", "", " --no-default-features"]
            .map(|features| tree(&format!("--package {name}{features}")));
        found.extend(faults(short(name), &most?, &usual?, &least?));
    }
    ensure!(found.is_empty(), "the layering is broken:\n  {}", found.join("\n  "));
    eprintln!("The layering holds.");
    Ok(())
}

/// Checks that the portable crates compile for WebAssembly.
pub(crate) fn check_wasm() -> Result<()> {
    run(cross::cargo(cross::WASM, "check --no-default-features")?
        .args(PORTABLE.iter().map(|name| format!("--package=handseal-{name}"))))
}

/// One crate of a dependency tree, with the features that it is built with there.
struct Crate {
    name: String,
    features: Vec<String>,
}

/// What a user of the selected crates compiles. Dependencies of tests are not among it.
fn tree(selection: &str) -> Result<Vec<Crate>> {
    let args = format!("tree --edges no-dev --prefix none --format {{p}}|{{f}}| {selection}");
    Ok(parse(&output(&mut cargo(&args))?))
}

fn parse(tree: &str) -> Vec<Crate> {
    let read = |line: &str| {
        let name = line.split_once(' ')?.0.into();
        let features = line.rsplit('|').nth(1)?.split(',').map(String::from).collect();
        Some(Crate { name, features })
    };
    tree.lines().filter_map(read).collect()
}

fn short(name: &str) -> &str {
    name.strip_prefix("handseal-").unwrap_or(name)
}

fn row_of(name: &str) -> Option<usize> {
    ROWS.iter().position(|row| row.contains(&name))
}

/// The rules that `name` breaks, given its tree with all features, the default ones, and none.
fn faults(name: &str, most: &[Crate], usual: &[Crate], least: &[Crate]) -> Vec<String> {
    let row = match (row_of(name), name) {
        (Some(row), _) => row,
        (None, "bench" | "faults" | "fuzz") => ROWS.len(),
        (None, XTASK | "web-pack") => 0,
        (None, _) => return vec![format!("{name} has no row: add it to xtask/src/layering.rs")],
    };
    let broken_rule = |Crate { name: used, features }: &Crate| {
        let used = used.as_str();
        let [by_default, always] =
            [usual, least].map(|tree| tree.iter().any(|other| other.name == used));
        if used.starts_with("handseal") && row_of(short(used)).is_some_and(|other| other >= row) {
            Some("a crate depends only on lower rows")
        } else if used == "handseal-fs" && features.iter().any(|on| on == "faults") {
            Some("only a dev-dependency turns faults on")
        } else if HEAVY.contains(&name) {
            None
        } else if RUNTIMES.contains(&used) && (by_default || name != "handseal") {
            Some("an async runtime enters the library only with its feature `postgres`")
        } else if used == "serde_json" && features.iter().any(|on| on == "preserve_order") {
            Some("a library leaves preserve_order off")
        } else if SQLITE.contains(&used) && always {
            Some("SQLite is a feature that can be switched off")
        } else if ["handseal-fs", "rayon"].contains(&used) && always && PORTABLE.contains(&name) {
            Some("a portable crate needs no file system or threads")
        } else if CRYPTO.contains(&used) && name == "payload" {
            Some("the payload rules need no cryptography")
        } else {
            None
        }
    };
    let mut faults: Vec<_> = most
        .iter()
        .filter(|used| short(&used.name) != name)
        .filter_map(|used| Some(format!("{name} uses {}: {}", used.name, broken_rule(used)?)))
        .collect();
    faults.sort();
    faults.dedup();
    faults
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_rule_holds_in_its_own_rows_only() {
        for (line, refused_in, allowed_in, rule) in [
            ("handseal-policy v0.1.0 (/a|b)||", "replay", "audit", "lower rows"),
            ("handseal-core v0.1.0||", XTASK, "bench", "lower rows"),
            ("tokio v1.0.0|rt| (*)", "handseal", "server", "async runtime"),
            ("serde_json v1.0.0|preserve_order,std|", "handseal", "cli", "preserve_order"),
            ("rusqlite v0.1.0||", "handseal", "airtrust", "SQLite"),
            ("rayon v1.0.0||", "verify", "ledger", "portable"),
            ("handseal-fs v0.1.0||", "gateway", "store", "portable"),
            ("ring v0.17.0|alloc|", "payload", "identity", "cryptography"),
        ] {
            let tree = parse(line);
            assert!(faults(refused_in, &tree, &tree, &tree).concat().contains(rule), "{line}");
            assert_eq!(faults(allowed_in, &tree, &tree, &tree), [""; 0], "{line}");
        }
    }

    #[test]
    fn the_library_alone_may_have_a_runtime_as_an_option() {
        let tree = parse("tokio v1.0.0||");
        assert_eq!(faults("handseal", &tree, &[], &[]), [""; 0]);
        assert!(faults("flow", &tree, &[], &[]).concat().contains("async runtime"));
    }

    #[test]
    fn no_build_but_a_test_can_fail_a_write() {
        let tree = parse("handseal-fs v0.1.0|faults|");
        assert!(faults("faults", &tree, &tree, &tree).concat().contains("dev-dependency"));
    }

    #[test]
    fn a_new_crate_needs_a_row() {
        assert!(faults("new", &[], &[], &[]).concat().contains("no row"));
    }
}
