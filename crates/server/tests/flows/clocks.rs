//! A clock that is set while a gateway runs, or while it is stopped.

use handseal::Timestamp;

use crate::support::*;

on_both_wires!(
    a_jump_of_the_clock_neither_stalls_nor_fires_a_time_out,
    a_jump_of_the_clock_neither_lifts_nor_extends_a_rate_limit,
    what_is_stored_lasts_its_time_whatever_the_clock_says_after_a_restart,
    an_announce_outlasts_a_clock_that_makes_it_stale,
);

const HOUR: i64 = 3600;
const YEAR: i64 = 365 * 24 * HOUR;

fn a_jump_of_the_clock_neither_stalls_nor_fires_a_time_out(wire: Wire) {
    for (jump, passes, status) in [(-HOUR, 2, Status::Timeout), (HOUR, 1, Status::Ok)] {
        let world = World::new(wire);
        let bob = world.puppet("bob");
        let message = Message { timeout: Duration::from_secs(2), ..Message::new("bob", "hi") };
        let asked = ask(&world.client("ann"), message);
        let turn = bob.next(Step::Message, "hi");
        world.jump(jump);
        world.pass(passes);
        drop(turn);
        assert_eq!(asked.answer().status, status);
    }
}

fn a_jump_of_the_clock_neither_lifts_nor_extends_a_rate_limit(wire: Wire) {
    for jump in [-HOUR, HOUR] {
        let world = World::new(wire);
        let (ann, _bob) = (world.client("ann"), world.raw_worker("bob"));
        let message = Message { sibling: Some(Vec::new()), ..Message::new("bob", "hi") };
        let chat = || ann.send_with(message.clone()).unwrap();
        (0..30).for_each(|_| assert_accepted(&chat()));
        world.jump(jump);
        assert_refused(&chat(), "rate-limited", "30 sibling messages");
        world.pass(60);
        assert_eq!(chat().accepted_at, Some(world.now().0));
    }
}

fn what_is_stored_lasts_its_time_whatever_the_clock_says_after_a_restart(wire: Wire) {
    for jump in [-YEAR, YEAR] {
        let mut world = World::new(wire);
        let bob = world.client("bob").serve(|_: &Run| Ok(Some("hello".into()))).unwrap();
        let ann = world.client("ann");
        let first = ann.send_with(keyed("bob", "hi", "k")).unwrap();
        ann.spawn(Task::new("bob", "count")).unwrap();
        world.rests_at(0, 1);
        drop(bob);
        world.restart_after(|world| world.jump(jump));

        world.pass(23 * 3600);
        assert_eq!(ann.send_with(keyed("bob", "hi", "k")).unwrap().accepted_at, first.accepted_at);
        world.pass(2 * 3600);
        assert_refused(&ann.send_with(keyed("bob", "hi", "k")).unwrap(), "away", "bob");
        // A worker that connects makes the gateway look at its queues.
        let _cat = world.raw_worker("cat");
        world.rests_at(0, 1);
        world.pass(6 * 24 * 3600);
        let _again = world.raw_worker("cat");
        world.rests();
    }
}

fn an_announce_outlasts_a_clock_that_makes_it_stale(wire: Wire) {
    let world = World::new(wire);
    let (ann, bob) = (world.puppet("ann"), world.raw_worker("bob"));
    let child = world.client("ann").spawn(Task::new("bob", "count")).unwrap().child_session_key;
    let result = |at| world.signed_at(child.as_ref().unwrap(), "ann", "forty-two", at);
    bob.complete("run.finish", &bob.event("run"), &result(Timestamp(1)));
    world.rests_at(0, 1);
    world.pass(60);
    bob.complete("sign.answer", &bob.event("sign"), &result(world.now()));
    ann.next(Step::Announce, "forty-two");
}

#[test]
fn a_jump_of_the_clock_is_named_in_a_warning() {
    let warnings = tempfile::NamedTempFile::new().unwrap();
    let subscriber = tracing_subscriber::fmt().with_max_level(tracing::Level::WARN);
    subscriber.with_writer(warnings.reopen().unwrap()).init();
    let mut world = World::new(Wire::InProcess);
    world.pass(4321);
    world.jump(1234);
    let _bob = world.raw_worker("bob");
    assert_accepted(&post(&world.client("ann"), "bob", "hi"));
    world.jump(-234);
    world.restart_after(|world| world.jump(-2000));
    let warned = std::fs::read_to_string(warnings.path()).unwrap();
    assert_has(&warned, &["forward by 1234 s", "back by 234 s", "back by 2234 s"]);
    assert!(!warned.contains("by 4321 s"), "{warned}");
}
