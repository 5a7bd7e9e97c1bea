//! Where the home, the store and the secrets are.

use crate::support::*;

#[test]
fn the_default_home_is_in_the_users_folder() {
    let site = Site::empty();
    let mut init = site.command("init --agents a");
    init.env_remove("HANDSEAL_HOME");
    run(init, "").exits(0);
    site.run("keys list --home .handseal").exits(0).prints("active");
}

#[test]
fn an_empty_variable_is_named_unless_its_option_overrides_it() {
    let site = Site::new();
    let with_empty = |name, args| {
        let mut command = site.command(args);
        command.env(name, "");
        run(command, "")
    };
    for name in ["HOME", "CONFIG", "STORE", "GATEWAY"].map(|name| format!("HANDSEAL_{name}")) {
        let args = if name.ends_with("GATEWAY") { "send --from a --to b hi" } else { "keys list" };
        with_empty(name.clone(), args).exits(3).warns(&format!("{name} is empty"));
    }
    with_empty("HANDSEAL_HOME".into(), "--home home keys list").exits(0).prints("active");
    site.run("keys list --store=").exits(3).warns("--store is empty");
}

#[test]
fn with_a_store_only_the_homes_watermark_is_written() {
    let site = Site::new();
    let (before, request) = (site.files("home"), site.hello());
    site.pipe("check --store store", &request).exits(0);
    let mut again = site.command("check");
    again.env("HANDSEAL_STORE", "store");
    run(again, &request).exits(1).prints("replay");

    site.run("--store store verify").exits(0).prints("1 of 1 valid");
    site.run("--store store audit tail").exits(0).prints("denied");
    site.run("--store store doctor").exits(0);
    let others = |mut files: std::collections::BTreeMap<std::path::PathBuf, _>| {
        files.retain(|path, _| !path.to_string_lossy().contains("identity/watermark"));
        files
    };
    assert!(others(site.files("home")) == others(before));
}

#[test]
fn a_url_is_no_store_and_its_password_is_not_shown() {
    let printed =
        Site::new().run("check --store nothing://me:hunter2@").exits(3).warns("a folder or");
    assert!(!printed.err.contains("hunter2"));
}

#[test]
fn secrets_can_live_outside_the_home() {
    let site = Site::empty();
    let with_secrets = |args, input: &str| {
        let mut command = site.command(args);
        command.env("HANDSEAL_SECRETS", "vault");
        run(command, input).exits(0).out
    };
    with_secrets("init --agents researcher,writer", "");
    with_secrets("check", &with_secrets(SIGN, "hello"));
    with_secrets("verify", "");
    with_secrets("doctor", "");

    site.run("check").exits(3).warns("HANDSEAL_SECRETS");
    site.run("verify").exits(3).warns("HANDSEAL_SECRETS");
    site.pipe(SIGN, "hello").exits(3).warns("researcher.json is missing");
    assert!(!site.path("home/secrets").exists());
}

#[test]
fn a_wrong_folder_does_not_pass_for_an_empty_log() {
    let site = Site::new();
    site.run("verify").exits(0).prints("0 records");
    site.run("verify --home .").exits(3).warns("not a home");
    site.run("verify --store typo").exits(3).warns("does not exist");
    site.run("doctor --store typo").exits(2).prints("store.missing");
}

#[test]
fn a_store_that_cannot_be_used_is_not_said_to_guard() {
    let site = Site::new();
    let printed = site.pipe(&format!("check --store {CONFIG}"), &site.hello()).exits(1);
    assert!(!printed.prints("unavailable").warns("cannot be logged").err.contains("still guards"));
}
