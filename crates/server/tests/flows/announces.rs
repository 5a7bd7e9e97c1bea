//! Announces whose parent is busy or away.

use handseal::Request;

use crate::support::*;

on_both_wires!(
    a_queued_announce_is_signed_afresh,
    collect_merges_only_one_childs_announces,
    a_steered_announce_is_checked_like_any_other,
    a_steered_announce_that_is_not_taken_is_queued,
    a_waiting_announce_survives_a_restart,
    an_announce_waits_for_seven_days,
    a_stopping_gateway_keeps_an_announce,
    a_queue_goes_on_when_one_of_two_connections_ends,
    a_child_that_does_not_sign_holds_up_no_other,
    a_child_signs_again_only_what_it_signed_before,
    a_full_queue_drops_as_configured,
    a_task_whose_announce_was_refused_is_an_error,
    a_steered_announce_is_not_lost_in_silence,
);

const QUEUE_MODE: &str = "messages.queue.mode";

/// `ann` is in a run, and `bob` takes tasks.
struct Family {
    busy: Option<Turn>,
    ann: Puppet,
    bob: Puppet,
    world: World,
}

impl Family {
    fn new(wire: Wire, settings: &[(&str, Value)]) -> Self {
        let world = World::with(wire, settings);
        let (ann, bob) = (Puppet::serve(&world.client("ann"), true), world.puppet("bob"));
        post(&world.operator(), "ann", "work");
        Self { busy: Some(ann.next(Step::Message, "work")), ann, bob, world }
    }

    /// Has `child` do a task, with `result` as its label too. Returns the child's session.
    fn task(&self, child: &str, result: &str) -> String {
        let running = self.world.gauges().running;
        let task = Task { label: Some(result.into()), ..Task::new(child, "count") };
        let child = self.world.client("ann").spawn(task).unwrap().child_session_key.unwrap();
        self.bob.next(Step::Spawn, "count").reply(result);
        self.world.until(|now| now.running == running);
        child
    }

    fn free_parent(&mut self) {
        self.busy = None;
        self.world.until(|now| now.running == 0);
        self.world.pass(1);
    }
}

fn a_queued_announce_is_signed_afresh(wire: Wire) {
    let mut family = Family::new(wire, &[]);
    family.task("bob", "forty-two");
    family.world.pass(3600);
    assert_eq!(family.world.hops(), ["ann spawn ok"]);
    family.busy = None;
    assert_eq!(family.ann.next(Step::Announce, "forty-two").signer(), Some("bob"));
    family.world.rests();
    let envelope = &family.world.decisions()[1]["detail"]["envelope"];
    assert_has(&envelope.to_string(), &[&family.world.now().0.to_string()]);
}

fn collect_merges_only_one_childs_announces(wire: Wire) {
    let merged = [&["red", "blue", "2 announces"][..], &["green"]];
    let single = [&["red"][..], &["green"], &["blue"]];
    for (mode, expected) in [("collect", &merged[..]), ("followup", &single)] {
        let mut family = Family::new(wire, &[(QUEUE_MODE, json!(mode))]);
        let child = family.task("bob", "red");
        family.task("bob", "green");
        family.task(&child, "blue");
        family.free_parent();
        for words in expected {
            let turn = family.ann.next(Step::Announce, "");
            assert_has(&turn.message, words);
            assert_eq!(turn.signer(), Some("bob"));
        }
        family.world.rests();
    }
}

fn a_steered_announce_is_checked_like_any_other(wire: Wire) {
    let mut family = Family::new(wire, &[(QUEUE_MODE, json!("steer"))]);
    let (world, cat) = (&family.world, family.world.raw_worker("cat"));
    world.client("ann").spawn(Task::new("cat", "count")).unwrap();
    cat.complete("run.finish", &cat.event("run"), &world.unsigned("ann", "forged"));
    family.task("bob", "forty-two");

    let take = |run: &Run| Some(run.take_steered()).filter(|steered| !steered.is_empty());
    let steered = family.busy.as_ref().unwrap().watch(take);
    assert!(steered.len() == 1 && steered[0].verified);
    assert_has(&steered[0].message, &[BOUNDARY, "forty-two"]);
    assert_eq!(world.hops()[1..], ["cat announce unsigned", "ann spawn ok", "bob announce ok"]);
    family.busy = None;
    assert_eq!(family.ann.next(Step::Announce, "rejected (unsigned)").sender, None);
    family.world.rests();
}

fn a_steered_announce_that_is_not_taken_is_queued(wire: Wire) {
    let mut family = Family::new(wire, &[(QUEUE_MODE, json!("steer"))]);
    family.task("bob", "forty-two");
    assert_eq!(family.world.hops(), ["ann spawn ok", "bob announce ok"]);
    family.free_parent();
    assert_eq!(family.ann.next(Step::Announce, "forty-two").signer(), Some("bob"));
    family.world.rests();
}

fn a_waiting_announce_survives_a_restart(wire: Wire) {
    let family = Family::new(wire, &[]);
    family.task("bob", "forty-two");
    let Family { busy: _busy, ann, bob, mut world } = family;
    drop((ann, bob));
    world.until(|now| now.running == 0);
    world.pass(3600);
    world.crash();
    let ann = world.puppet("ann");
    world.rests_at(0, 1);
    let _bob = world.puppet("bob");
    assert_eq!(ann.next(Step::Announce, "forty-two").signer(), Some("bob"));
    world.rests();
    world.crash();
    world.rests();
    assert_eq!(world.hops(), ["ann spawn ok", "bob announce ok"]);
}

fn an_announce_waits_for_seven_days(wire: Wire) {
    let world = World::new(wire);
    let bob = world.puppet("bob");
    world.client("ann").spawn(Task::new("bob", "count")).unwrap();
    bob.next(Step::Spawn, "count").reply("forty-two");
    world.rests_at(0, 1);
    world.pass(7 * 86_400 - 1);
    world.rests_at(0, 1);
    world.pass(1);
    let _ann = world.puppet("ann");
    world.rests();
    assert_eq!(world.notes("gateway.drop", "7 days"), 1);
    assert_eq!(world.hops(), ["ann spawn ok"]);
}

fn a_stopping_gateway_keeps_an_announce(wire: Wire) {
    let mut world = World::new(wire);
    let (ann, bob) = (world.puppet("ann"), world.puppet("bob"));
    world.client("ann").spawn(Task::new("bob", "count")).unwrap();
    let (task, gateway) = (bob.next(Step::Spawn, "count"), world.gateway().clone());
    let probe = world.client("ann");
    post(&probe, "cat", "connect first");
    let stopping = std::thread::spawn(move || gateway.stop(Duration::from_secs(30)));
    world.until(|_| post(&probe, "cat", "hi").reasons[0].code != "away");
    task.reply("forty-two");
    stopping.join().unwrap();
    world.restart();
    ann.next(Step::Announce, "forty-two");
    assert_eq!(world.notes("gateway.drop", ""), 0);
}

fn a_queue_goes_on_when_one_of_two_connections_ends(wire: Wire) {
    let family = Family::new(wire, &[]);
    family.task("bob", "forty-two");
    let spare = family.world.puppet("ann");
    family.world.pass(1);
    drop(family.ann);
    spare.next(Step::Announce, "forty-two");
}

fn a_child_that_does_not_sign_holds_up_no_other(wire: Wire) {
    let mut family = Family::new(wire, &[]);
    let (world, cat) = (&family.world, family.world.raw_worker("cat"));
    let child = world.client("ann").spawn(Task::new("cat", "count")).unwrap().child_session_key;
    cat.complete("run.finish", &cat.event("run"), &world.signed(&child.unwrap(), "ann", "mine"));
    family.task("bob", "forty-two");
    family.free_parent();
    cat.event("sign");
    family.world.pass(60);
    family.world.pass(1);
    family.ann.next(Step::Announce, "forty-two");
}

fn a_child_signs_again_only_what_it_signed_before(wire: Wire) {
    const CHILD: &str = "agent:bob:subagent:1";
    const TEXT: &str = "Sub-agent task completed.";
    let world = World::with(wire, &[(QUEUE_MODE, json!("followup"))]);
    let (ann, bob) = (world.puppet("ann"), world.raw_worker("bob"));
    post(&world.operator(), "ann", "work");
    let busy = ann.next(Step::Message, "work");
    let edited = world.signed(CHILD, "ann", TEXT).to_json().replace("completed", "failed");
    let planted = [
        world.unsigned("ann", TEXT),
        Request::from_json(&edited).unwrap(),
        world.signed("agent:cat:subagent:1", "ann", TEXT),
        world.signed("agent:bob:subagent:2", "ann", TEXT),
        world.signed(CHILD, "cat", TEXT),
        world.signed(CHILD, "ann", "an ordinary message"),
    ];
    let real = world.signed(CHILD, "ann", TEXT);
    for announce in planted.iter().chain([&real]) {
        assert_accepted(&world.client("ann").spawn(Task::new(CHILD, "count")).unwrap());
        bob.complete("run.finish", &bob.event("run"), announce);
    }
    drop(bob);
    world.until(|now| now.connections == 1);
    let _honest = world.puppet("bob");
    drop(busy);
    world.rests_at(0, 7);
    world.pass(1);
    for _ in &planted {
        assert_eq!(ann.next(Step::Announce, "did not recognise it as its own").sender, None);
    }
    assert_eq!(ann.next(Step::Announce, TEXT).signer(), Some("bob"));
    world.rests();
}

fn a_full_queue_drops_as_configured(wire: Wire) {
    let summary = "the queue was full: 2\n- red\n- green";
    for (mode, heard) in [
        ("new", &["red", "green"][..]),
        ("old", &["blue", "white"]),
        ("summarize", &["blue", "white", summary]),
    ] {
        let mut family =
            Family::new(wire, &[("messages.queue", json!({ "cap": 2, "drop": mode }))]);
        for result in ["red", "green", "blue", "white"] {
            family.task("bob", result);
        }
        family.free_parent();
        let mut turns: Vec<_> =
            heard.iter().map(|_| (*family.ann.next(Step::Announce, BOUNDARY)).clone()).collect();
        turns.sort_by_key(|turn| !turn.verified);
        for (turn, words) in turns.iter().zip(heard) {
            assert_has(&turn.message, &[words]);
            assert_eq!(turn.sender.is_none(), *words == summary);
        }
        family.world.rests();
        assert_eq!(family.world.notes("gateway.drop", "the queue was full"), 2);
        assert_eq!(family.world.notes("gateway.notice", "summary"), heard.len() - 2);
    }
}

fn a_task_whose_announce_was_refused_is_an_error(wire: Wire) {
    let family = Family::new(wire, &[("messages.queue", json!({ "cap": 1, "drop": "new" }))]);
    family.task("bob", "red");
    let task = Task { idempotency_key: Some("k".into()), ..Task::new("bob", "count") };
    family.world.client("ann").spawn(task.clone()).unwrap();
    family.bob.next(Step::Spawn, "count").reply("green");
    family.world.rests_at(1, 1);
    assert_ends(&family.world.client("ann").spawn(task).unwrap(), Status::Error, &["busy"]);
}

fn a_steered_announce_is_not_lost_in_silence(wire: Wire) {
    let family = Family::new(wire, &[(QUEUE_MODE, json!("steer"))]);
    family.task("bob", "forty-two");
    drop(family.ann);
    family.world.rests();
    assert_eq!(family.world.notes("gateway.drop", "an announce was dropped"), 1);
}
