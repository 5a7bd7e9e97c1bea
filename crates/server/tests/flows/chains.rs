//! Messages that are sent from inside a run.

use std::sync::mpsc;

use crate::support::*;

on_both_wires!(
    a_ring_ends_at_the_hop_cap,
    a_chain_that_branches_ends_too,
    a_run_cannot_lower_its_hop,
    a_stranger_cannot_use_up_a_chain,
    waiting_in_a_circle_is_refused_at_once,
);

fn a_ring_ends_at_the_hop_cap(wire: Wire) {
    let world = World::new(wire);
    let (sender, answers) = mpsc::channel();
    let _ring = [("ann", "bob"), ("bob", "cat"), ("cat", "ann")].map(|(name, next)| {
        let sender = sender.clone();
        let forward = move |run: &Run| {
            sender.send(post(run.client(), next, "pass it on"))?;
            Ok(None)
        };
        world.client(name).serve(forward).unwrap()
    });
    post(&world.client("ann"), "bob", "pass it on");
    world.rests();
    let refused: Vec<_> = answers.try_iter().filter(|it| it.status != Status::Accepted).collect();
    assert_eq!(refused.len(), 1);
    assert_refused(&refused[0], "chain-limit", "16 hops");
    assert_eq!(world.hops()[15..], ["ann message ok", "bob message chain-limit"]);
}

fn a_chain_that_branches_ends_too(wire: Wire) {
    let world = World::new(wire);
    let (bob, _cat) = (world.puppet("bob"), world.raw_worker("cat"));
    post(&world.client("ann"), "bob", "tell everybody");
    let turn = bob.next(Step::Message, "tell everybody");
    (1..256).for_each(|_| assert_accepted(&post(&turn.client, "cat", "news")));
    assert_refused(&post(&turn.client, "cat", "news"), "chain-limit", "256 messages");
}

fn a_run_cannot_lower_its_hop(wire: Wire) {
    let world = World::new(wire);
    let (bob, _cat) = (world.puppet("bob"), world.puppet("cat"));
    post(&world.client("ann").in_chain("7.15.0"), "bob", "hop 16");
    let turn = bob.next(Step::Message, "hop 16");
    let lowered = turn.client.clone().in_chain(format!("7.1.{}", turn.id));
    assert_refused(&post(&lowered, "cat", "hop 17"), "chain-limit", "16 hops");
}

fn waiting_in_a_circle_is_refused_at_once(wire: Wire) {
    let world = World::new(wire);
    let [ann, bob, cat] = ["ann", "bob", "cat"].map(|name| world.puppet(name));
    post(&world.operator(), "ann", "begin");
    let first = ann.next(Step::Message, "begin");
    let _to_bob = ask(&first.client, Message::new("bob", "ask cat"));
    let second = bob.next(Step::Message, "ask cat");
    let to_cat = ask(&second.client, Message::new("cat", "ask ann"));
    let third = cat.next(Step::Message, "ask ann");
    for blocked in ["ann", "bob", "cat"] {
        assert_refused(&third.client.send(blocked, "well?").unwrap(), "cycle", "waiting");
    }
    assert_accepted(&post(&third.client, "ann", "no hurry"));
    third.reply("ann is busy");
    assert_replied(&to_cat.answer(), "ann is busy");
}

fn a_stranger_cannot_use_up_a_chain(wire: Wire) {
    let world = World::new(wire);
    let (bob, _cat) = (world.puppet("bob"), world.puppet("cat"));
    post(&world.client("ann"), "bob", "hi");
    let turn = bob.next(Step::Message, "hi");
    // Run ids count up, so any agent can tell those that were given out just before its own.
    for near in turn.id - 4..turn.id {
        let outsider = world.client("outsider").in_chain(format!("{near}.1.0"));
        (0..256).for_each(|_| drop(post(&outsider, "outsider", "noise")));
        world.pass(10);
    }
    assert_accepted(&post(&turn.client, "cat", "hi"));
}
