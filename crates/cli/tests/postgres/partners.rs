//! A partner that one machine adds, as the others see it.

use serde_json::{Value, json};

use crate::{
    command::{CONFIG, Site, metric, until},
    fleet::{Database, outcome},
};

fn allow(site: &Site, from: &str, to: &str) {
    let mut config: Value = site.read(CONFIG).parse().unwrap();
    config["agents"]["messaging"]["rules"] = json!([{ "from": from, "to": to }]);
    site.write(CONFIG, &config.to_string());
}

#[test]
fn a_partner_and_its_revocation_hold_at_every_machine() {
    let ([a, b, c], globex) = (Database::new().machines(), Site::empty());
    globex.run("init --org globex --agents assistant").exits(0);
    allow(&globex, "assistant", "writer@acme");
    [&a, &b, &c].iter().for_each(|machine| allow(&machine.site, "assistant@globex", "writer"));
    a.run("org name acme").exits(0);
    let ((_leader, at_b), (_follower, at_c)) = (b.serve(), c.serve());
    let mut checker = b.start("check --json");

    let (ours, theirs) = (a.run("keys public --owner"), globex.run("keys public --owner"));
    a.run(&format!("partners add globex --owner {}", theirs.exits(0).out.trim())).exits(0);
    a.pipe("partners import", &globex.run("org bundle").exits(0).out).exits(0);
    globex.run(&format!("partners add acme --owner {}", ours.exits(0).out.trim())).exits(0);
    globex.pipe("partners import", &a.run("org bundle").exits(0).out).exits(0);
    let hello = || globex.run("sign --from assistant --to writer@acme hello").exits(0).out;
    let (first, second) = (hello(), hello());
    assert_eq!(outcome(&checker.ask(&first)), "deliver");
    c.rejects(&first, "replay");

    let _writer = b.agent("writer", &at_b, "echo \"$HANDSEAL_SENDER asked\"");
    let _assistant = globex.agent("assistant", &at_c, "echo REPLY_SKIP");
    let send = format!("send --from assistant --to writer@acme --gateway {at_c} --once hello");
    globex.run(&send).exits(0).prints("assistant@globex asked");

    globex.run("keys revoke assistant").exits(0);
    a.pipe("partners import", &globex.run("org bundle").exits(0).out).exits(0);
    assert_eq!(outcome(&checker.ask(&second)), "revoked");
    until(|| metric(&at_b, "connections 1"));
    c.run("verify").exits(0);
}
