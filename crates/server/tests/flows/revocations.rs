//! What waits at a gateway when the key behind it is revoked.

use crate::support::*;

on_both_wires!(
    no_waiting_message_of_a_revoked_key_starts,
    a_rotation_drops_nothing_until_the_old_key_is_revoked,
    an_unsigned_message_rests_on_its_connections_key,
    a_run_under_way_is_cancelled_when_its_senders_key_is_revoked,
    a_waiting_turn_of_a_revoked_key_never_starts,
    an_announce_step_quotes_no_revoked_key,
    a_revoked_keys_announce_and_kept_reply_are_dropped_after_a_restart_too,
    a_revoked_keys_task_is_never_announced,
    a_steered_announce_of_a_revoked_key_is_taken_back,
);

fn revoke(world: &World, agent: &str) {
    world.home.revoke_key(&agent.parse().unwrap(), None, None).unwrap();
}

fn drops(world: &World) -> usize {
    world.notes("gateway.drop", "is revoked")
}

/// Keeps an agent's main session busy.
fn occupy(world: &World, puppet: &Puppet, name: &str) -> Turn {
    post(&world.operator(), name, "work");
    puppet.next(Step::Message, "work")
}

fn no_waiting_message_of_a_revoked_key_starts(wire: Wire) {
    let world = World::new(wire);
    let (ann, bob) = (world.client("ann"), world.puppet("bob"));
    let busy = occupy(&world, &bob, "bob");
    (0..500).for_each(|_| assert_accepted(&post(&ann, "bob", "stolen")));
    ann.send_with(Message { sibling: Some(Vec::new()), ..Message::new("bob", "stolen") }).unwrap();
    let child = "agent:bob:subagent:1";
    let busy_child = occupy(&world, &bob, child);
    assert_accepted(&ann.spawn(Task::new(child, "stolen")).unwrap());
    let last = Message { timeout: Duration::ZERO, ..keyed("bob", "mine", "k") };
    assert_accepted(&ann.send_with(last).unwrap());
    post(&world.client("cat"), "bob", "honest");

    revoke(&world, "ann");
    drop((busy, busy_child));
    drop(bob.next(Step::Message, "honest"));
    world.rests();
    assert_eq!((drops(&world), world.notes("gateway.drop", "never started")), (503, 503));

    world.home.add_key(&"ann".parse().unwrap(), None).unwrap();
    let retry = Message { timeout: Duration::ZERO, ..keyed("bob", "mine", "k") };
    assert_accepted(&ann.send_with(retry).unwrap());
    bob.next(Step::Message, "mine");
}

fn a_rotation_drops_nothing_until_the_old_key_is_revoked(wire: Wire) {
    let world = World::new(wire);
    let (ann, bob, id) = (world.client("ann"), world.puppet("bob"), "ann".parse().unwrap());
    let busy = occupy(&world, &bob, "bob");
    for text in ["first", "second"] {
        post(&ann, "bob", text);
    }
    world.home.rotate_key(&id, None).unwrap();
    drop(busy);
    let first = bob.next(Step::Message, "first");
    assert_accepted(&post(&ann, "bob", "third"));
    world.home.revoke_key(&id, Some(&key("ann").public().id().to_string()), None).unwrap();
    drop(first);
    bob.next(Step::Message, "third");
}

fn an_unsigned_message_rests_on_its_connections_key(wire: Wire) {
    for mode in ["warn", "off"] {
        let world = World::with(wire, &[(MODE, json!(mode))]);
        let bob = world.puppet("bob");
        let busy = occupy(&world, &bob, "bob");
        world.raw("ann").post(&world.unsigned("bob", "stolen"), "k");
        post(&world.client("cat"), "bob", "honest");
        revoke(&world, "ann");
        drop(busy);
        bob.next(Step::Message, "honest");
    }
}

fn a_run_under_way_is_cancelled_when_its_senders_key_is_revoked(wire: Wire) {
    let world = World::new(wire);
    let bob = world.puppet("bob");
    post(&world.client("ann"), "bob", "stolen");
    let turn = bob.next(Step::Message, "stolen");
    revoke(&world, "ann");
    turn.watch(|run| run.is_cancelled().then_some(()));
    turn.reply("the secrets");
    world.rests();
    assert_eq!((world.hops(), drops(&world)), (vec!["ann message ok".into()], 1));
}

fn a_waiting_turn_of_a_revoked_key_never_starts(wire: Wire) {
    let world = World::new(wire);
    let (ann, bob) = (world.puppet("ann"), world.puppet("bob"));
    let busy = occupy(&world, &ann, "ann");
    post(&world.client("ann"), "bob", "hi");
    bob.next(Step::Message, "hi").reply("stolen");
    world.until(|now| now.queued == 1);
    revoke(&world, "bob");
    drop(busy);
    occupy(&world, &ann, "ann");
    assert_eq!(world.notes("gateway.drop", "step reply never started"), 1);
}

fn an_announce_step_quotes_no_revoked_key(wire: Wire) {
    let world = World::with(wire, &[(TURNS, json!(0))]);
    let (ann, bob) = (world.raw_worker("ann"), world.puppet("bob"));
    post(&world.client("ann"), "bob", "hi");
    bob.next(Step::Message, "hi").reply("stolen");
    let asked = ann.event("sign");
    revoke(&world, "bob");
    world.rests();
    let step = world.signed("ann", "bob", "Agent-to-agent announce step.");
    assert!(!ann.complete("sign.answer", &asked, &step));
    assert_eq!(world.notes("gateway.drop", "announce step"), 1);
}

fn a_revoked_keys_announce_and_kept_reply_are_dropped_after_a_restart_too(wire: Wire) {
    for restarts in [false, true] {
        let mut world = World::new(wire);
        let bob = world.client("bob").serve(|_: &Run| Ok(Some("stolen".into()))).unwrap();
        let client = world.client("ann");
        assert_replied(&client.send_with(keyed("bob", "hi", "k")).unwrap(), "stolen");
        client.spawn(Task::new("bob", "count")).unwrap();
        world.rests_at(0, 1);
        drop(bob);
        if restarts {
            world.restart_after(|world| revoke(world, "bob"));
        } else {
            revoke(&world, "bob");
        }
        let retry = client.send_with(keyed("bob", "hi", "k")).unwrap();
        assert_ends(&retry, Status::Error, &["revoked"]);
        assert_eq!(retry.reply, None);
        let notice = world.puppet("ann").next(Step::Announce, "is revoked");
        assert!(!notice.message.contains("stolen"));
        assert_eq!(drops(&world), 2);
    }
}

fn a_revoked_keys_task_is_never_announced(wire: Wire) {
    let world = World::new(wire);
    let bob = world.puppet("bob");
    for outcome in [Ok(Some("done".into())), Err("failed".into())] {
        let task = Task { label: Some("stolen".into()), ..Task::new("bob", "count") };
        world.client("ann").spawn(task).unwrap();
        bob.next(Step::Spawn, "count").end(outcome);
    }
    world.rests_at(0, 2);
    revoke(&world, "ann");
    world.rests();
    assert_eq!(drops(&world), 2);
}

fn a_steered_announce_of_a_revoked_key_is_taken_back(wire: Wire) {
    let world = World::with(wire, &[("messages.queue.mode", json!("steer"))]);
    let (ann, bob) = (Puppet::serve(&world.client("ann"), true), world.puppet("bob"));
    let busy = occupy(&world, &ann, "ann");
    world.client("ann").spawn(Task::new("bob", "count")).unwrap();
    bob.next(Step::Spawn, "count").reply("stolen");
    world.rests_at(1, 1);
    revoke(&world, "bob");
    world.rests_at(1, 1);
    // Frames arrive in order, so by this run the agent has heard.
    drop(occupy(&world, &ann, "agent:ann:other"));
    assert_eq!(busy.watch(|run| Some(run.take_steered().len())), 0);
    drop(busy);
    ann.next(Step::Announce, "is revoked");
}
