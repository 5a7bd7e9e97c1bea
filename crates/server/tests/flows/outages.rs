//! Agents, gateways and disks that fail.

use std::fs;

use base64::{Engine, engine::general_purpose::STANDARD};
use handseal::flow::Gateway;

use crate::support::*;

on_both_wires!(
    a_run_that_fails_or_is_cut_short_tells_whoever_waits,
    a_restart_cuts_runs_short_and_agents_come_back,
    a_log_that_fails_stops_messages_until_it_is_back,
    an_announce_waits_out_a_log_that_fails,
    state_that_cannot_be_kept_lets_nothing_out,
    the_disk_holds_no_text,
    state_of_a_later_version_is_left_alone,
);

fn a_run_that_fails_or_is_cut_short_tells_whoever_waits(wire: Wire) {
    let world = World::new(wire);
    let (ann, bob) = (world.client("ann"), world.puppet("bob"));
    let asked = ask(&ann, Message::new("bob", "hi"));
    bob.next(Step::Message, "hi").end(Err("no model".into()));
    assert_ends(&asked.answer(), Status::Error, &["run-failed"]);

    let started = ask(&ann, Message::new("bob", "first"));
    let turn = bob.next(Step::Message, "first");
    let waiting = ask(&ann, Message::new("bob", "second"));
    world.until(|now| now.queued == 1);
    drop(bob);
    assert_ends(&started.answer(), Status::Error, &["cut-short"]);
    turn.watch(|run| run.is_cancelled().then_some(()));
    let bob = world.puppet("bob");
    bob.next(Step::Message, "second").reply("late");
    assert_replied(&waiting.answer(), "late");
    let dropped = Vec::from_iter(
        world.records("gateway.drop").iter().map(|it| it["detail"]["nonce"].clone()),
    );
    assert_eq!(dropped, [world.decisions()[1]["detail"]["nonce"].clone()]);
}

fn a_restart_cuts_runs_short_and_agents_come_back(wire: Wire) {
    for restart in [World::restart, World::crash] {
        let mut world = World::new(wire);
        let (ann, bob) = (world.client("ann"), world.puppet("bob"));
        let asked = ask(&ann, keyed("bob", "hi", "k"));
        let old = bob.next(Step::Message, "hi");
        restart(&mut world);
        assert_ends(&asked.answer(), Status::Error, &["cut-short"]);
        let again = ann.send_with(keyed("bob", "hi", "k")).unwrap();
        assert_ends(&again, Status::Error, &["cut-short"]);
        world.until(|_| post(&ann, "bob", "anew").status == Status::Accepted);
        old.reply("too late");
        bob.next(Step::Message, "anew");
    }
}

fn a_log_that_fails_stops_messages_until_it_is_back(wire: Wire) {
    let world = World::new(wire);
    let (ann, _bob, message) =
        (world.raw("ann"), world.puppet("bob"), world.signed("ann", "bob", "hi"));
    world.store.set(Some(Fault::Log));
    assert_refused(&ann.post(&message, "k"), "unavailable", "disk full");
    assert!(world.gateway().health().is_err());
    world.rests();
    world.store.set(None);
    assert_accepted(&ann.post(&message, "k"));
    world.until(|_| world.gateway().health().is_ok());
}

fn an_announce_waits_out_a_log_that_fails(wire: Wire) {
    let world = World::new(wire);
    let (ann, bob) = (world.puppet("ann"), world.puppet("bob"));
    world.client("ann").spawn(Task::new("bob", "count")).unwrap();
    world.store.set(Some(Fault::Log));
    bob.next(Step::Spawn, "count").reply("forty-two");
    world.rests_at(0, 1);
    world.store.set(None);
    world.pass(1);
    assert_eq!(ann.next(Step::Announce, "forty-two").signer(), Some("bob"));
    world.rests();
}

fn state_that_cannot_be_kept_lets_nothing_out(wire: Wire) {
    let world = World::new(wire);
    let (ann, bob) = (world.client("ann"), world.puppet("bob"));
    let asked = ask(&ann, keyed("bob", "first", "k"));
    let turn = bob.next(Step::Message, "first");
    world.store.set(Some(Fault::State));
    turn.reply("never kept");
    // Not `rejected`: bob did get it.
    assert_ends(&asked.answer(), Status::Error, &["unavailable"]);
    assert_refused(&post(&ann, "bob", "second"), "unavailable", "disk full");
    assert!(world.gateway().health().is_err());

    world.store.set(None);
    world.until(|_| post(&ann, "bob", "third").status == Status::Accepted);
    bob.next(Step::Message, "third");
    assert_ends(&ann.send_with(keyed("bob", "first", "k")).unwrap(), Status::Error, &["cut-short"]);
    assert_eq!(world.gateway().health(), Ok(()));
}

fn the_disk_holds_no_text(wire: Wire) {
    let world = World::new(wire);
    let _bob = world.client("bob").serve(|_: &Run| Ok(Some("hush reply".into()))).unwrap();
    let ann = world.client("ann");
    assert_replied(&ann.send("bob", "hush message").unwrap(), "hush reply");
    ann.spawn(Task { label: Some("hush label".into()), ..Task::new("bob", "hush task") }).unwrap();
    world.rests_at(0, 1);

    let files = ["state", "chain"].map(|folder| fs::read_dir(world.path(folder)).unwrap());
    let read = |file: std::io::Result<fs::DirEntry>| fs::read(file.unwrap().path()).unwrap();
    let mut kept: Vec<_> = files.into_iter().flatten().map(read).collect();
    let state = fs::read_to_string(world.path(STATE)).unwrap();
    kept.extend(state.split('"').filter_map(|value| STANDARD.decode(value).ok()));
    assert!(state.contains("announce/") && state.contains("ticket/"));
    assert!(kept.iter().all(|bytes| !String::from_utf8_lossy(bytes).contains("hush")));
}

fn state_of_a_later_version_is_left_alone(wire: Wire) {
    const LATER: &str = "{\"v\":2,\"entries\":[]}\n";
    let world = World::new(wire);
    let second = Gateway::start(&world.home).err().unwrap();
    assert!(matches!(second, handseal::flow::Error::GatewayRunning), "{second}");
    world.gateway().stop(Duration::ZERO);
    fs::write(world.path(STATE), LATER).unwrap();
    assert_has(&Gateway::start(&world.home).err().unwrap().to_string(), &["version 2"]);
    assert_eq!(fs::read_to_string(world.path(STATE)).unwrap(), LATER);
}
