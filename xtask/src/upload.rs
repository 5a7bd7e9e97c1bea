//! Uploads that wait out a registry's limit, and pass over what an earlier run has uploaded.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Write},
    path::Path,
    process::{Command, Stdio},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use crate::cargo::shown;

/// After five new crates, the registry takes one every ten minutes.
const PAUSE: Duration = Duration::from_secs(10 * 60 + 10);
/// A refusal that outlasts an hour is not that limit.
const MAX_PAUSES: usize = 6;

/// How Cargo and npm report a limit, which no exit status tells from other failures.
const LIMITED: &str = "429 Too Many Requests";
/// How Cargo, its registry and npm refuse a version that is there.
const PRESENT: [&str; 3] =
    ["already exists on", "is already uploaded", "cannot publish over the previously published"];

/// Publishes each crate in Cargo's `metadata` after those that it depends on. They are not built.
///
/// `record` lists those that it has uploaded. Any other that is there could be a stranger's, on which
/// the rest must not come to depend.
pub(crate) fn crates(
    metadata: &Value,
    record: &Path,
    cargo: impl Fn(&str) -> Command,
    mut sleep: impl FnMut(Duration),
) -> Result<()> {
    let mut file = File::options().create(true).append(true).read(true).open(record)?;
    let ours = io::read_to_string(&file)?;
    for name in in_order(metadata)?.into_iter().filter(|name| !ours.lines().any(|it| it == *name)) {
        ensure!(
            one(&mut cargo(&format!("publish --locked --no-verify --package {name}")), &mut sleep)?,
            "if `cargo owner --list {name}` shows it to be ours, add that name to {} and release again",
            record.display()
        );
        writeln!(file, "{name}")?;
    }
    Ok(())
}

/// Runs a command that uploads one package, until the registry has that package. False if it had
/// it already.
pub(crate) fn one(command: &mut Command, mut sleep: impl FnMut(Duration)) -> Result<bool> {
    let shown = shown(command);
    for pauses in 0..=MAX_PAUSES {
        if pauses > 0 {
            eprintln!("The registry limits uploads. Trying again in ten minutes.");
            sleep(PAUSE);
        }
        eprintln!("$ {shown}");
        let Some(errors) = failure(command)? else { return Ok(true) };
        if PRESENT.iter().any(|words| errors.contains(words)) {
            eprintln!("That is published already.");
            return Ok(false);
        }
        ensure!(errors.contains(LIMITED), "`{shown}` failed: mend that, and release again");
    }
    bail!("the registry has refused `{shown}` for an hour: release again later")
}

/// The standard error of a command, if it fails. The user sees it too, and can answer a prompt.
fn failure(command: &mut Command) -> Result<Option<String>> {
    let child = command.stderr(Stdio::piped()).spawn();
    let mut child = child.with_context(|| format!("cannot start `{}`", shown(command)))?;
    let mut errors = String::new();
    for line in BufReader::new(child.stderr.take().expect("it is piped")).lines() {
        let line = line?;
        eprintln!("{line}");
        errors += &line;
    }
    Ok((!child.wait()?.success()).then_some(errors))
}

fn in_order(metadata: &Value) -> Result<Vec<&str>> {
    let packages = metadata["packages"].as_array().context("Cargo listed no packages")?;
    let mut left: Vec<_> = packages.iter().filter(|it| it["publish"].is_null()).collect();
    let mut order = Vec::new();
    while !left.is_empty() {
        // Even a dependency of the tests must be in the registry, if it has a version.
        let is_ready = |package: &&Value| {
            let mut needs = package["dependencies"].as_array().into_iter().flatten();
            !needs
                .any(|need| need["req"] != "*" && left.iter().any(|it| it["name"] == need["name"]))
        };
        let next =
            left.iter().position(is_ready).context("the crates need each other in a circle")?;
        order.push(left.remove(next)["name"].as_str().context("a package has no name")?);
    }
    Ok(order)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use serde_json::json;
    use tempfile::TempDir;

    use super::*;
    use crate::cargo::metadata;

    /// Stands in for `cargo publish`. It keeps its clock, in seconds, and its crates in files.
    const CARGO: &str = r#"
        for name; do :; done
        refuse() { echo "error: $1" >&2; exit 101; }
        grep -qx "$name" published && refuse "crate $name@0.1.0 already exists on the index"
        grep -qx "$name" forbidden && refuse "(status 403 Forbidden): authentication failed"
        [ $(wc -l < published) -lt $((5 + $(cat clock) / 600)) ] ||
            refuse "(status 429 Too Many Requests): You have published too many new crates"
        echo "$name" >> published"#;

    struct Registry(TempDir);

    impl Registry {
        fn new() -> Self {
            let registry = Self(TempDir::new().unwrap());
            for (file, text) in [("published", ""), ("forbidden", ""), ("clock", "0")] {
                registry.set(file, text);
            }
            registry
        }

        fn set(&self, file: &str, text: &str) {
            fs::write(self.0.path().join(file), text).unwrap();
        }

        fn cargo(&self, args: &str) -> Command {
            let mut sh = Command::new("sh");
            sh.args(["-c", CARGO, "cargo"]).args(args.split(' ')).current_dir(&self.0);
            sh
        }

        /// Returns how many pauses it took.
        fn release(&self, metadata: &Value) -> Result<usize> {
            let mut pauses = 0;
            let sleep = |time: Duration| {
                let now: u64 = self.lines("clock")[0].parse().unwrap();
                self.set("clock", &(now + time.as_secs()).to_string());
                pauses += 1;
            };
            crates(metadata, &self.0.path().join("record"), |args| self.cargo(args), sleep)?;
            Ok(pauses)
        }

        fn lines(&self, file: &str) -> Vec<String> {
            let text = fs::read_to_string(self.0.path().join(file)).unwrap();
            text.lines().map(String::from).collect()
        }
    }

    #[test]
    fn a_first_release_waits_out_the_limit_and_puts_dependencies_first() {
        let (registry, metadata) = (Registry::new(), metadata("--no-deps").unwrap());
        let pauses = registry.release(&metadata).unwrap();
        let published = registry.lines("published");
        assert_eq!(pauses, published.len() - 5);
        let place = |it: &Value| published.iter().position(|name| it["name"] == **name);
        for package in metadata["packages"].as_array().unwrap() {
            assert_eq!(place(package).is_some(), package["publish"].is_null());
            let Some(own) = place(package) else { continue };
            for need in package["dependencies"].as_array().unwrap() {
                assert!(need["req"] == "*" || place(need) < Some(own), "{need}");
            }
        }
    }

    #[test]
    fn a_release_that_failed_goes_on_where_it_stopped() {
        let registry = Registry::new();
        let metadata = json!({"packages": [{"name": "a"}, {"name": "b"}, {"name": "c"}]});
        registry.set("forbidden", "b\n");
        let error = registry.release(&metadata).unwrap_err().to_string();
        assert!(error.ends_with("--package b` failed: mend that, and release again"), "{error}");
        assert_eq!(registry.lines("published"), ["a"]);

        registry.set("forbidden", "");
        for _ in 0..2 {
            assert_eq!(registry.release(&metadata).unwrap(), 0);
            assert_eq!(registry.lines("published"), ["a", "b", "c"]);
        }
    }

    #[test]
    fn a_crate_that_a_stranger_has_published_ends_the_release() {
        let registry = Registry::new();
        let metadata = json!({"packages": [{"name": "a"}, {"name": "b"}]});
        registry.set("published", "a\n");
        assert!(registry.release(&metadata).unwrap_err().to_string().contains("owner --list a"));
        assert_eq!(registry.lines("published"), ["a"]);
    }

    #[test]
    fn a_limit_that_never_lifts_ends_the_release() {
        let (registry, mut pauses) = (Registry::new(), 0);
        registry.set("published", "a\nb\nc\nd\ne\n");
        let error = one(&mut registry.cargo("f"), |_| pauses += 1).unwrap_err();
        assert!(error.to_string().ends_with("for an hour: release again later"), "{error}");
        assert_eq!(pauses, MAX_PAUSES);
    }

    #[test]
    fn crates_that_need_each_other_are_refused_before_any_upload() {
        let needing = |name, need| json!({"name": name, "dependencies": [{"name": need}]});
        let metadata = json!({"packages": [{"name": "a"}, needing("b", "c"), needing("c", "b")]});
        let registry = Registry::new();
        assert!(registry.release(&metadata).unwrap_err().to_string().contains("circle"));
        assert!(registry.lines("published").is_empty());
    }
}
