//! Keys that change under a running gateway.

use crate::support::*;

on_both_wires!(a_connection_under_a_revoked_key_is_closed, a_waiting_announce_outlives_its_key);

fn a_connection_under_a_revoked_key_is_closed(wire: Wire) {
    let world = World::new(wire);
    let thief = world.raw_worker("bob");
    let asked = ask(&world.client("ann"), Message::new("bob", "hello"));
    thief.event("run");
    world.home.revoke_key(&"bob".parse().unwrap(), None, None).unwrap();
    assert_ends(&asked.answer(), Status::Error, &["cut-short"]);
    assert_ends(&post(&world.client("ann"), "bob", "again"), Status::Rejected, &["away"]);
}

fn a_waiting_announce_outlives_its_key(wire: Wire) {
    let world = World::new(wire);
    let bob = world.puppet("bob");
    world.client("ann").spawn(Task::new("bob", "count")).unwrap();
    bob.next(Step::Spawn, "count").reply("forty-two");
    world.rests_at(0, 1);
    world.pass(1);
    world.home.rotate_key(&"bob".parse().unwrap(), None).unwrap();
    world.pass(3600);
    // The client reconnects by itself, and signs it again with the new key.
    let ann = world.puppet("ann");
    assert_eq!(ann.next(Step::Announce, "forty-two").signer(), Some("bob"));
    let signer = &world.decisions()[1]["detail"]["keyId"];
    assert_ne!(text(signer), key("bob").public().id().to_string());
}
