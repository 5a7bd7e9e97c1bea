//! What a gateway has accepted runs, once.

use std::fs;

use handseal::flow::Gateway;

use crate::support::*;

on_both_wires!(
    waiting_messages_outlast_a_rotation_which_cuts_no_run,
    waiting_messages_outlast_their_agent_and_their_gateway,
);

fn queue(world: &World, count: usize) {
    let ann = world.client("ann");
    (0..count).for_each(|n| assert_accepted(&post(&ann, "bob", &format!("<{n}>"))));
}

fn drain(bob: &Puppet, numbers: std::ops::Range<usize>) {
    numbers
        .for_each(|n| assert_eq!(bob.next(Step::Message, &format!("<{n}>")).signer(), Some("ann")));
}

fn now(to: &str, text: &str, key: &str) -> Message {
    Message { timeout: Duration::ZERO, ..keyed(to, text, key) }
}

fn waiting_messages_outlast_a_rotation_which_cuts_no_run(wire: Wire) {
    let world = World::new(wire);
    let bob = world.puppet("bob");
    let asked = ask(&world.client("cat"), Message::new("bob", "long"));
    let turn = bob.next(Step::Message, "long");
    queue(&world, 20);
    world.pass(1);
    for agent in ["bob", "ann"] {
        world.home.rotate_key(&agent.parse().unwrap(), None).unwrap();
    }
    world.pass(1);
    // Other sessions go on meanwhile.
    assert_accepted(&post(&world.client("cat"), "agent:bob:side", "aside"));
    bob.next(Step::Message, "aside");
    turn.reply("done");
    assert_replied(&asked.answer(), "done");
    drain(&bob, 0..20);
    world.rests();
    assert!(world.records("gateway.drop").is_empty());
}

fn waiting_messages_outlast_their_agent_and_their_gateway(wire: Wire) {
    for restart in [World::restart, World::crash, |_: &mut World| {}] {
        let mut world = World::new(wire);
        let bob = world.puppet("bob");
        queue(&world, 100);
        let started = bob.next(Step::Message, "<0>");
        restart(&mut world);
        drop((bob, started));
        world.pass(3600);
        drain(&world.puppet("bob"), 1..100);
        world.rests();
        assert_eq!(world.notes("gateway.drop", "never started"), 0);
    }
}

#[test]
fn a_run_that_was_lost_on_its_way_is_given_again_to_the_same_record_only() {
    for is_same_home in [true, false] {
        let mut world = World::new(Wire::InProcess);
        let relay = world.relay();
        relay.hold("run");
        let deaf =
            Puppet::serve(&Client::new(world.home.agent("bob").unwrap(), relay.clone()), false);
        queue(&world, 2);
        relay.overhear(|frame| frame["event"] == "run");
        drop(deaf);
        world.crash();
        let (_folder, far) = world.far_home("bob");
        let home = if is_same_home { &world.home } else { &far };
        let bob = Puppet::serve(&Client::new(home.agent("bob").unwrap(), world.relay()), false);
        drain(&bob, usize::from(!is_same_home)..2);
    }
}

#[test]
fn a_message_that_is_dropped_is_named_and_its_retry_runs() {
    let mut world = World::new(Wire::InProcess);
    let (ann, bob) = (world.client("ann"), world.puppet("bob"));
    queue(&world, 1);
    let busy = bob.next(Step::Message, "<0>");
    assert_accepted(&ann.send_with(now("bob", "late", "k")).unwrap());
    world.pass(24 * 3600);
    let dropped = &world.records("gateway.drop")[0]["detail"];
    assert_eq!(dropped["nonce"], world.decisions()[1]["detail"]["nonce"]);
    assert_has(text(&dropped["message"]), &["never started", "24 hours"]);
    drop((busy, bob));
    world.restart();
    let bob = world.puppet("bob");
    assert_accepted(&ann.send_with(now("bob", "late", "k")).unwrap());
    bob.next(Step::Message, "late");
}

#[test]
fn a_message_that_its_recipient_refuses_is_rejected_and_can_be_sent_again() {
    let world = World::new(Wire::InProcess);
    let ((folder, far), ann) = (world.far_home("bob"), world.client("ann"));
    fs::write(folder.path().join("handseal.json"), "{}").unwrap();
    let bob = Puppet::serve(&Client::new(far.agent("bob").unwrap(), world.relay()), false);
    assert_refused(
        &ann.send_with(keyed("bob", "hi", "k")).unwrap(),
        "not-allowed",
        "\"bob\" refused it",
    );
    fs::copy(world.path("handseal.json"), folder.path().join("handseal.json")).unwrap();
    assert_accepted(&ann.send_with(now("bob", "hi", "k")).unwrap());
    bob.next(Step::Message, "hi");
}

#[test]
fn a_key_outlasts_its_reply() {
    let mut world = World::with(Wire::InProcess, &[(TURNS, json!(0))]);
    let _bob = world.client("bob").serve(|_: &Run| Ok(Some("x".repeat(250_000)))).unwrap();
    let ann = world.client("ann");
    assert_replied(&ann.send_with(keyed("bob", "hi", "k")).unwrap(), "xxx");
    (0..150).for_each(|_| assert_eq!(ann.send("bob", "more").unwrap().status, Status::Ok));
    for _ in 0..2 {
        assert_ends(
            &ann.send_with(keyed("bob", "hi", "k")).unwrap(),
            Status::Error,
            &["reply-gone"],
        );
        assert_refused(
            &ann.send_with(keyed("bob", "bye", "k")).unwrap(),
            "idempotency-conflict",
            "other",
        );
        world.restart();
    }
    world.pass(25 * 3600);
    world.until(|now| now.connections > 0);
    assert_replied(&ann.send_with(keyed("bob", "hi", "k")).unwrap(), "xxx");
}

#[test]
fn a_key_outlasts_the_loss_of_the_state_or_an_older_copy_of_it() {
    for is_put_back in [false, true] {
        let mut world = World::new(Wire::InProcess);
        // This client keeps no record, so only the gateway can refuse a second run.
        let (bob, senders) = (world.raw_worker("bob"), [world.client("ann"), world.operator()]);
        let older = fs::read(world.path(STATE)).unwrap();
        for sender in &senders {
            assert_accepted(&sender.send_with(now("bob", "pay", "k")).unwrap());
            bob.call("run.finish", &json!({ "id": bob.event("run")["id"] }));
        }
        world.restart_after(|world| {
            fs::write(world.path(STATE), if is_put_back { &older[..] } else { &[] }).unwrap()
        });
        let _bob = world.raw_worker("bob");
        for sender in &senders {
            assert_ends(
                &sender.send_with(now("bob", "pay", "k")).unwrap(),
                Status::Error,
                &["reply-gone"],
            );
        }
    }
}

#[test]
fn an_older_copy_of_the_state_runs_nothing_again() {
    let mut world = World::new(Wire::InProcess);
    let bob = world.puppet("bob");
    queue(&world, 3);
    let older = fs::read(world.path(STATE)).unwrap();
    drain(&bob, 0..2);
    bob.next(Step::Message, "<2>").reply("done");
    world.rests();
    drop(bob);
    world.restart_after(|world| fs::write(world.path(STATE), older).unwrap());
    let bob = world.raw_worker("bob");
    world.rests();
    post(&world.client("ann"), "bob", "new");
    assert_has(text(&bob.event("run")["message"]), &["new"]);
}

#[test]
fn a_message_that_was_logged_and_not_stored_can_be_sent_again() {
    let world = World::new(Wire::InProcess);
    let (ann, bob) = (world.client("ann"), world.puppet("bob"));
    world.store.set(Some(Fault::State));
    assert_ne!(ann.send_with(now("bob", "hi", "k")).unwrap().status, Status::Accepted);
    world.store.set(None);
    world.until(|_| ann.send_with(now("bob", "hi", "k")).unwrap().status == Status::Accepted);
    bob.next(Step::Message, "hi");
    assert_eq!(world.notes("gateway.drop", "never accepted"), 1);
}

#[test]
fn state_that_cannot_be_read_is_an_error_until_it_is_recovered() {
    let damages: [fn(String) -> String; 2] = [
        |state| state + "{\"v\":1,\"changes\":{\"ticket/1\":\"AAAA\"}}\n",
        |state| state.replacen("changes", "chanqes", 1),
    ];
    for damage in damages {
        let mut world = World::new(Wire::InProcess);
        let bob = world.puppet("bob");
        queue(&world, 2);
        let started = bob.next(Step::Message, "<0>");
        world.restart_after(|world| {
            fs::write(world.path(STATE), damage(fs::read_to_string(world.path(STATE)).unwrap()))
                .unwrap();
            assert_has(
                &Gateway::start(&world.home).err().unwrap().to_string(),
                &["cannot be read", "handseal recover"],
            );
            assert_eq!(world.home.recover().unwrap().gateway_entries, 1);
        });
        drop(started);
        drain(&bob, 1..2);
        assert_eq!(world.notes("gateway.drop", "unreadable"), 1);
    }
}

#[test]
fn stuck_agents_take_nobody_elses_room() {
    let world = World::with(Wire::InProcess, &[(MODE, json!("off"))]);
    let (_stuck, operator) = (["bob", "cat"].map(|name| world.raw_worker(name)), world.operator());
    for name in ["bob", "cat"] {
        let answers = std::iter::repeat_with(|| post(&operator, name, &"x".repeat(1_000_000)));
        let refused = answers.take(100).find(|answer| answer.status != Status::Accepted);
        assert_refused(&refused.unwrap(), "busy", "that agent");
    }
    let _ann = world.raw_worker("ann");
    assert_accepted(&post(&operator, "ann", "hi"));
}

#[test]
fn the_restore_of_a_whole_home_runs_nothing_again() {
    let mut world = World::new(Wire::InProcess);
    let bob = world.puppet("bob");
    queue(&world, 3);
    let first = bob.next(Step::Message, "<0>");
    world.home.checkpoint().unwrap();
    let files = [STATE, "taken/bob.jsonl"].map(|file| (file, fs::read(world.path(file)).unwrap()));
    drop(first);
    drain(&bob, 1..3);
    world.rests();
    drop(bob);
    world.pass(1);
    world.restart_after(|world| {
        files.iter().for_each(|(file, bytes)| fs::write(world.path(file), bytes).unwrap());
        world.home.recover_restored().unwrap();
    });
    world.pass(1);
    let bob = world.puppet("bob");
    post(&world.client("ann"), "bob", "new");
    bob.next(Step::Message, "new");
    assert_eq!(world.notes("gateway.drop", "was cut short"), 3);
}

#[test]
fn a_reply_waits_out_a_log_that_fails_and_no_run_starts_meanwhile() {
    let world = World::new(Wire::InProcess);
    let (ann, bob) = (world.client("ann"), world.puppet("bob"));
    let asked = ask(&ann, Message::new("bob", "hi"));
    let turn = bob.next(Step::Message, "hi");
    queue(&world, 2);
    world.store.set(Some(Fault::Log));
    turn.reply("kept");
    drain(&bob, 0..1);
    world.until(|now| (now.running, now.queued) == (0, 1));
    world.store.set(None);
    world.pass(1);
    assert_replied(&asked.answer(), "kept");
    drain(&bob, 1..2);
}

#[test]
fn a_run_waits_out_a_record_that_cannot_be_written() {
    let world = World::new(Wire::InProcess);
    let (bob, lock) = (world.puppet("bob"), world.path("taken/bob.lock"));
    fs::remove_file(&lock).and_then(|()| fs::create_dir(&lock)).unwrap();
    queue(&world, 2);
    // Long enough for a client that would refuse them to have done so.
    std::thread::sleep(Duration::from_millis(300));
    fs::remove_dir(&lock).unwrap();
    drain(&bob, 0..2);
}

#[test]
fn the_operators_waiting_message_runs_after_the_owner_is_replaced_but_is_marked() {
    let world = World::new(Wire::InProcess);
    let bob = world.puppet("bob");
    queue(&world, 1);
    let busy = bob.next(Step::Message, "<0>");
    assert_accepted(&post(&world.operator(), "bob", "order"));
    world.pass(1);
    world.home.rotate_owner(&[]).unwrap();
    drop(busy);
    let turn = bob.next(Step::Message, "order");
    assert!(!turn.verified && turn.message.contains(BOUNDARY));
}

#[test]
fn a_reply_to_a_message_that_warn_mode_could_not_log_verifies() {
    let world = World::with(Wire::InProcess, &[(MODE, json!("warn"))]);
    let bob = world.puppet("bob");
    world.store.set(Some(Fault::Log));
    let asked = ask(&world.client("ann"), Message::new("bob", "hi"));
    let turn = bob.next(Step::Message, "hi");
    world.store.set(None);
    turn.reply("hello");
    assert_eq!(asked.answer().bound, Some(true));
    assert!(world.home.verify().unwrap().is_clean());
}
