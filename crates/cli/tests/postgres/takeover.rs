//! Two owners' homes on one database.

use crate::fleet::Database;

#[test]
fn an_unrelated_owner_does_not_take_over_through_a_shared_log() {
    let database = Database::new();
    let ([a], [other]) = (database.machines(), database.machines());
    let (own, others) = (a.hello(), other.hello());
    let exported = other.site.run("keys export").exits(0).out;
    other.write("home/secrets/audit-chain.key", &a.read("home/secrets/audit-chain.key"));
    let owner = other.site.run("keys public --owner").exits(0).out;
    a.run(&format!("owners pin {}", owner.trim())).exits(0);

    other.rejects(&others, "registry").prints("--replace");
    a.rejects(&others, "unknown-sender");
    a.delivers(&own);

    // Each home has to agree for itself.
    other.pipe("keys import --replace -", &exported).exits(0);
    a.rejects(&others, "registry").prints("--replace");
    a.pipe("keys import -", &exported).exits(1).warns("--replace");
    a.pipe("keys import --replace -", &exported).exits(0);
    a.delivers(&others);
    assert_eq!(a.verified(), 2);
}
