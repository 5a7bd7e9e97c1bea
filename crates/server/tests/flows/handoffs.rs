//! A handoff whose token a gateway carries.

use handseal::{
    Error, LedgerError,
    handoff::{self, Opening, State, Work},
};

use crate::support::*;

on_both_wires!(a_repeated_result_counts_once, a_worker_that_is_killed_leaves_it_overdue);

/// `ann` asks, and `bob` acknowledges the token that he was sent.
fn acknowledged(world: &World, bob: &Puppet) -> (Asked, Turn, Work) {
    let mut opening = Opening::new("bob".parse().unwrap(), "count");
    opening.deadline = Some("10m".parse().unwrap());
    let token = world.home.agent("ann").unwrap().request_with(&opening).unwrap().token();
    let asked = ask(&world.client("ann"), Message::new("bob", &*token));
    let turn = bob.next(Step::Message, &token);
    (asked, turn, world.home.agent("bob").unwrap().ack(&*token, "count").unwrap())
}

fn a_repeated_result_counts_once(wire: Wire) {
    let world = World::new(wire);
    let bob = world.puppet("bob");
    let (asked, turn, work) = acknowledged(&world, &bob);
    let result = work.result("forty-two").unwrap().token();
    assert_eq!(work.result("forty-two").unwrap().token(), result);
    let Err(Error::Ledger(LedgerError::Handoff(handoff::Error::Violation(refusal)))) =
        work.result("seven")
    else {
        panic!("a second result was not refused");
    };
    assert_eq!(refusal.issue(), "conflicting_records");
    turn.reply(&result);
    assert_replied(&asked.answer(), &result);
    assert_eq!(["handoff.result", "handoff.alert"].map(|kind| world.records(kind).len()), [1, 1]);
}

fn a_worker_that_is_killed_leaves_it_overdue(wire: Wire) {
    let world = World::new(wire);
    let bob = world.puppet("bob");
    let (asked, _turn, _work) = acknowledged(&world, &bob);
    drop(bob);
    assert_ends(&asked.answer(), Status::Error, &["cut-short"]);
    world.pass(600);
    let seen = &world.home.handoffs().unwrap()[0];
    assert_eq!((seen.state, seen.overdue), (State::Acknowledged, true));
    let found: Vec<_> = world.home.verify().unwrap().findings().map(|it| it.issue).collect();
    assert_eq!(found, ["missing_result", "overdue"]);
}
