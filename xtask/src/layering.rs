//! What each crate may depend on. `docs/architecture.md` gives the reasons.

use anyhow::{Result, ensure};

use crate::cargo::{cargo, output};

/// A crate depends only on crates in earlier rows.
const ROWS: &[&[&str]] = &[
    &["handseal-core", "handseal-fs"],
    &["handseal-identity", "handseal-replay", "handseal-payload", "handseal-policy"],
    &["handseal-audit"],
    &["handseal-gateway", "handseal-handoff"],
    &["handseal"],
    &["handseal-server", "handseal-postgres", "handseal-airtrust"],
    &["handseal-cli"],
    &["handseal-python"],
];
/// The row of `handseal`. Up to here, importing a crate must not disturb its host.
const LIBRARY_ROW: usize = 4;
const BENCH: &str = "handseal-bench";
const FAULTS: &str = "handseal-faults";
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
        let most = tree(&format!("--package {name} --all-features"))?;
        let least = tree(&format!("--package {name} --no-default-features"))?;
        found.extend(faults(name, &most, &least));
    }
    ensure!(found.is_empty(), "the layering is broken:\n  {}", found.join("\n  "));
    eprintln!("The layering holds.");
    Ok(())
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

fn row_of(name: &str) -> Option<usize> {
    ROWS.iter().position(|row| row.contains(&name))
}

/// The rules that `name` breaks, given its tree with all features (`most`) and with none (`least`).
fn faults(name: &str, most: &[Crate], least: &[Crate]) -> Vec<String> {
    let row = match (row_of(name), name) {
        (Some(row), _) => row,
        (None, BENCH | FAULTS) => ROWS.len(),
        (None, XTASK) => 0,
        (None, _) => return vec![format!("{name} has no row: add it to xtask/src/layering.rs")],
    };
    let broken_rule = |Crate { name: used, features }: &Crate| {
        let used = used.as_str();
        let always_used = least.iter().any(|other| other.name == used);
        if row_of(used).is_some_and(|other| other >= row) {
            Some("a crate depends only on lower rows")
        } else if used == "handseal-fs" && features.iter().any(|on| on == "faults") {
            Some("only a dev-dependency turns faults on")
        } else if row > LIBRARY_ROW {
            None
        } else if RUNTIMES.contains(&used) {
            Some("rows 0 to 4 have no async runtime")
        } else if used == "serde_json" && features.iter().any(|on| on == "preserve_order") {
            Some("rows 0 to 4 leave preserve_order off")
        } else if SQLITE.contains(&used) && (row < LIBRARY_ROW || always_used) {
            Some("SQLite enters at row 4, as a feature that can be switched off")
        } else if CRYPTO.contains(&used) && name == "handseal-payload" {
            Some("the payload rules need no cryptography")
        } else {
            None
        }
    };
    let mut faults: Vec<_> = most
        .iter()
        .filter(|used| used.name != name)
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
            ("handseal-policy v0.1.0 (/a|b)||", "handseal-replay", "handseal-audit", "lower rows"),
            ("handseal-core v0.1.0||", XTASK, BENCH, "lower rows"),
            ("tokio v1.0.0|rt| (*)", "handseal", "handseal-server", "async runtime"),
            ("serde_json v1.0.0|preserve_order,std|", "handseal", "handseal-cli", "preserve_order"),
            ("rusqlite v0.1.0||", "handseal", "handseal-airtrust", "SQLite"),
            ("ring v0.17.0|alloc|", "handseal-payload", "handseal-identity", "cryptography"),
        ] {
            let tree = parse(line);
            assert!(faults(refused_in, &tree, &tree).concat().contains(rule), "{line}");
            assert_eq!(faults(allowed_in, &tree, &tree), [""; 0], "{line}");
        }
    }

    #[test]
    fn optional_sqlite_starts_at_the_library() {
        let tree = parse("rusqlite v0.1.0||");
        assert_eq!(faults("handseal", &tree, &[]), [""; 0]);
        assert!(faults("handseal-audit", &tree, &[]).concat().contains("SQLite"));
    }

    #[test]
    fn no_build_but_a_test_can_fail_a_write() {
        let tree = parse("handseal-fs v0.1.0|faults|");
        assert!(faults(FAULTS, &tree, &tree).concat().contains("dev-dependency"));
    }

    #[test]
    fn a_new_crate_needs_a_row() {
        assert!(faults("handseal-new", &[], &[]).concat().contains("no row"));
    }
}
