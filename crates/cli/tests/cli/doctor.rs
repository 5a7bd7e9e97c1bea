//! `doctor`.

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
};

use crate::support::*;

const KEY: &str = "home/secrets/agent-keys/writer.json";

#[test]
fn each_fault_is_named_with_a_fix_and_nothing_is_changed() {
    type Damage = fn(&Site);
    let faults: [(&str, Damage); 10] = [
        ("secure-defaults.agent-message-signing", |site| site.set_mode("warn")),
        ("config.invalid", |site| site.write(CONFIG, "{")),
        ("files.mode", |site| {
            fs::set_permissions(site.path(KEY), Permissions::from_mode(0o644)).unwrap()
        }),
        ("keys.unreadable", |site| site.write(KEY, "{}")),
        ("keys.mismatch", |site| site.write(KEY, &site.read("home/secrets/policy-owner.json"))),
        ("owners.unpinned", |site| site.remove("home/policy/owners.json")),
        ("registry.untrusted", |site| site.write("home/identity/agent-keys.json", "{}")),
        ("nonces.unreadable", |site| {
            site.remove(NONCES);
            fs::create_dir(site.path(NONCES)).unwrap();
        }),
        ("log.findings", |site| site.write(LOG, &site.read(LOG).replace("researcher", "writer"))),
        ("log.unverifiable", |site| site.remove("home/secrets/audit-chain.key")),
    ];
    for (id, damage) in faults {
        let site = Site::new();
        site.pipe("check", &site.hello()).exits(0);
        site.run("doctor").exits(0).prints("Nothing is wrong");
        damage(&site);
        let before = site.files("");
        let report = site.run("doctor --json").exits(2).json();
        let findings = report["findings"].as_array().unwrap();
        assert!(findings.iter().map(|finding| &finding["id"]).eq([id]), "{id}: {report}");
        site.run("doctor").exits(2).prints(id).prints("fix: ");
        assert!(site.files("") == before, "{id}");
    }
}
