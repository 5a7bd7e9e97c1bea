//! Time-outs and idempotency keys.

use crate::support::*;

on_both_wires!(
    a_late_reply_can_be_fetched,
    a_sender_that_crashed_learns_what_was_accepted,
    a_key_belongs_to_its_sender_and_its_content,
    a_key_and_its_reply_outlive_the_gateway,
    a_spawn_is_not_repeated,
);

fn a_late_reply_can_be_fetched(wire: Wire) {
    let world = World::new(wire);
    let (ann, bob) = (world.client("ann"), world.puppet("bob"));
    let asked = ask(&ann, keyed("bob", "hi", "k"));
    let turn = bob.next(Step::Message, "hi");
    world.pass(120);
    assert_ends(&asked.answer(), Status::Timeout, &["timeout"]);
    turn.reply("at last");
    world.rests();
    world.pass(3600);
    assert_replied(&ann.send_with(keyed("bob", "hi", "k")).unwrap(), "at last");
    assert_eq!(world.hops(), ["ann message ok", "bob reply ok"]);
}

fn a_sender_that_crashed_learns_what_was_accepted(wire: Wire) {
    let world = World::new(wire);
    let (bob, message, began) =
        (world.puppet("bob"), world.signed("ann", "bob", "hi"), world.now());
    world.raw("ann").send(&message, "k", &json!({}));
    let turn = bob.next(Step::Message, "hi");
    world.pass(5);
    let ann = world.raw("ann");
    assert_eq!(ann.post(&message, "k").accepted_at, Some(began.0));
    let asked = ask(&world.client("ann"), keyed("bob", "hi", "k"));
    turn.reply("once");
    assert_replied(&asked.answer(), "once");
    world.rests();
    let new = ann.post(&world.signed("ann", "bob", "hi"), "never sent");
    assert_eq!(new.accepted_at, Some(world.now().0));
}

fn a_key_belongs_to_its_sender_and_its_content(wire: Wire) {
    let world = World::new(wire);
    let greet = |run: &Run| Ok(run.sender.as_ref().map(|sender| format!("for {sender}")));
    let (ann, _bob) = (world.client("ann"), world.client("bob").serve(greet).unwrap());
    let first = ann.send_with(keyed("bob", "hi", "k")).unwrap();
    assert_replied(&first, "for ann");
    assert_eq!(ann.send_with(keyed("bob", "hi", "k")).unwrap(), first);
    for other in [keyed("bob", "bye", "k"), keyed("agent:bob:side", "hi", "k")] {
        assert_refused(&ann.send_with(other).unwrap(), "idempotency-conflict", "other content");
    }
    assert_replied(&world.client("cat").send_with(keyed("bob", "hi", "k")).unwrap(), "for cat");
    assert_eq!(world.hops().len(), 4);
}

fn a_key_and_its_reply_outlive_the_gateway(wire: Wire) {
    let mut world = World::new(wire);
    let bob = world.client("bob").serve(|_: &Run| Ok(Some("hello".into()))).unwrap();
    let ann = world.client("ann");
    let first = ann.send_with(keyed("bob", "hi", "k")).unwrap();
    assert_replied(&first, "hello");
    drop(bob);
    world.crash();
    assert_eq!(ann.send_with(keyed("bob", "hi", "k")).unwrap(), first);
    let other = ann.send_with(keyed("bob", "bye", "k")).unwrap();
    assert_refused(&other, "idempotency-conflict", "other content");
    world.pass(25 * 3600);
    assert_refused(&ann.send_with(keyed("bob", "hi", "k")).unwrap(), "away", "bob");
}

fn a_spawn_is_not_repeated(wire: Wire) {
    let world = World::new(wire);
    let (ann, _bob) = (world.client("ann"), world.puppet("bob"));
    let task = Task { idempotency_key: Some("k".into()), ..Task::new("bob", "count") };
    let first = ann.spawn(task.clone()).unwrap();
    assert_accepted(&first);
    assert_eq!(ann.spawn(task).unwrap(), first);
    assert_eq!(world.hops(), ["ann spawn ok"]);
}
