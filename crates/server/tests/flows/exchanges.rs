//! The ping-pong and the announce step.

use crate::support::*;

on_both_wires!(
    agents_that_always_answer_stop_at_the_cap,
    a_client_cannot_raise_the_cap,
    only_the_whole_skip_token_ends_the_ping_pong,
    no_reply_ends_the_flow,
    steps_of_an_absent_requester_are_skipped_and_logged,
    a_slow_turn_or_signature_is_given_up,
    the_announce_step_carries_no_other_words,
    unanswered_signatures_do_not_pile_up,
);

fn agents_that_always_answer_stop_at_the_cap(wire: Wire) {
    let world = World::new(wire);
    let chatter = |name| world.client(name).serve(|_: &Run| Ok(Some("And you?".into()))).unwrap();
    let _both = ["ann", "bob"].map(chatter);
    assert_replied(&world.client("ann").send("bob", "How are you?").unwrap(), "And you?");
    world.rests();
    let replies = ["bob reply ok", "ann reply ok"].repeat(3);
    assert_eq!(world.hops(), [&["ann message ok"][..], &replies, &["ann announce ok"]].concat());
    assert_eq!(world.home.verify().unwrap().messages.messages_valid, 8);
}

fn a_client_cannot_raise_the_cap(wire: Wire) {
    let world = World::with(wire, &[(TURNS, json!(1))]);
    let (ann, bob) = (world.puppet("ann"), world.puppet("bob"));
    let wish = json!({ "maxPingPongTurns": 5 });
    let answer = world.raw("ann").send(&world.signed("ann", "bob", "hi"), "k", &wish);
    assert_refused(&answer, "unknown-field", "maxPingPongTurns");
    post(&world.client("ann"), "bob", "hi");
    bob.next(Step::Message, "hi").reply("This is turn 1 of 99.");
    let turn = ann.next(Step::Reply, "turn 1 of 99");
    assert_has(turn.system(), &["turn 1 of 1.", "REPLY_SKIP"]);
    assert!(!turn.message.contains("REPLY_SKIP"));
    turn.reply("Go on.");
    bob.next(Step::Announce, "announce step");
    world.rests();
}

fn only_the_whole_skip_token_ends_the_ping_pong(wire: Wire) {
    let world = World::new(wire);
    let (ann, bob) = (world.puppet("ann"), world.puppet("bob"));
    post(&world.client("ann"), "bob", "the question");
    bob.next(Step::Message, "the question").reply("the answer");
    let turn = ann.next(Step::Reply, "the answer");
    assert_eq!(turn.signer(), Some("bob"));
    turn.reply("Not REPLY_SKIP yet");
    bob.next(Step::Reply, "Not REPLY_SKIP yet").reply(" REPLY_SKIP\n");

    let last = bob.next(Step::Announce, BOUNDARY);
    assert_eq!(last.signer(), Some("ann"));
    assert_has(&last.message, &["the question", "the answer", "Not REPLY_SKIP yet"]);
    assert!(last.system().contains("ANNOUNCE_SKIP") && !last.system().contains("the answer"));
}

fn no_reply_ends_the_flow(wire: Wire) {
    let world = World::new(wire);
    let _both = ["ann", "bob"].map(|name| world.client(name).serve(|_: &Run| Ok(None)).unwrap());
    let answer = world.client("ann").send("bob", "hi").unwrap();
    assert_eq!((answer.status, answer.reply), (Status::Ok, None));
    world.rests();
    assert_eq!(world.hops(), ["ann message ok"]);
}

fn steps_of_an_absent_requester_are_skipped_and_logged(wire: Wire) {
    let world = World::new(wire);
    let _bob = world.client("bob").serve(|_: &Run| Ok(Some("hello".into()))).unwrap();
    assert_replied(&world.client("ann").send("bob", "hi").unwrap(), "hello");
    world.rests();
    assert_eq!(world.hops(), ["ann message ok", "bob reply ok"]);
    assert_eq!(world.notes("gateway.skip", "the requester is not connected"), 1);
}

fn a_slow_turn_or_signature_is_given_up(wire: Wire) {
    let world = World::new(wire);
    let (ann, bob) = (world.raw_worker("ann"), world.puppet("bob"));
    post(&world.client("ann"), "bob", "hi");
    bob.next(Step::Message, "hi").reply("hello");
    let turn = ann.event("run");
    world.pass(59);
    assert_eq!(world.notes("gateway.skip", ""), 0);
    world.pass(1);
    assert_eq!(world.notes("gateway.skip", "a turn took over 60 s"), 1);
    ann.event("sign");
    world.pass(60);
    assert_eq!(world.notes("gateway.skip", "did not answer in time"), 1);
    assert!(ann.complete("run.finish", &turn, &world.signed("ann", "bob", "too late")));
    world.rests();
    assert_eq!(world.hops().len(), 2);
}

fn the_announce_step_carries_no_other_words(wire: Wire) {
    let world = World::with(wire, &[(TURNS, json!(0))]);
    let (ann, bob) = (world.raw_worker("ann"), world.puppet("bob"));
    post(&world.client("ann"), "bob", "hi");
    bob.next(Step::Message, "hi").reply("hello");
    ann.complete("sign.answer", &ann.event("sign"), &world.signed("ann", "bob", "one more turn"));
    world.rests();
    assert_eq!(world.hops()[2], "ann announce recipient-mismatch");
}

fn unanswered_signatures_do_not_pile_up(wire: Wire) {
    let world = World::with(wire, &[(TURNS, json!(0)), (MODE, json!("off"))]);
    let (ann, _silent) = (world.client("ann"), world.raw_worker("ann"));
    let _bob = world.client("bob").serve(|_: &Run| Ok(Some("hello".into()))).unwrap();
    (0..1030).for_each(|_| assert_eq!(ann.send("bob", "hi").unwrap().status, Status::Ok));
    assert_eq!(world.gauges().pending, 1024);
}
