//! Handoff steps as they are written: retries, refusals, terms, and two homes.

use std::{thread, time::Duration};

use handseal::{
    Error, Home, LedgerError,
    handoff::{self, Deadline, Record, State},
};
use serde_json::Value;

use crate::support::*;

/// The name under which the rules refused a step.
#[track_caller]
fn refusal<T: std::fmt::Debug>(step: Result<T, Error>) -> &'static str {
    match step {
        Err(Error::Ledger(LedgerError::Handoff(handoff::Error::Violation(violation)))) => {
            violation.issue()
        }
        other => panic!("not refused by the rules: {other:?}"),
    }
}

fn logged(home: &Home, action: &str) -> Vec<Value> {
    records(home.store()).into_iter().filter(|record| record["action"] == action).collect()
}

#[test]
fn a_retried_step_gives_the_first_token_and_logs_nothing() {
    let (site, home) = Site::new();
    let steps = |home: &Home| {
        let [main, ops, _] = agents(home);
        let mut timed = opening("done", "ops");
        timed.deadline = Some(Deadline::In(Duration::from_secs(600)));
        let request = main.request_with(&timed).unwrap();
        let work = ops.ack("done", TASK).unwrap();
        let steps = [
            request,
            work.ack().clone(),
            work.result("output").unwrap(),
            main.accept("done", "output").unwrap(),
            ops.decline(&main.request_with(&opening("no", "ops")).unwrap(), Some("busy")).unwrap(),
            main.cancel(&main.request_with(&opening("off", "ops")).unwrap(), None).unwrap(),
        ];
        (steps.map(|record| record.token()), site.read(LOG))
    };
    let first = steps(&home);
    site.wait(60);
    assert_eq!(steps(&site.restart()), first);
    assert_verifies(&home);
    let states: Vec<_> = home.handoffs().unwrap().iter().map(|handoff| handoff.state).collect();
    assert_eq!(states, [State::Accepted, State::Declined, State::Cancelled]);
}

#[test]
fn of_different_results_at_once_one_wins_and_the_others_are_logged_conflicts() {
    let (site, home) = Site::new();
    let [main, ops, _] = agents(&home);
    let request = main.request("ops", TASK).unwrap();
    drop(ops.ack(&request, TASK).unwrap());
    let works = [0, 1, 2, 3].map(|n| (n, agents(&site.restart())[1].resume(&request).unwrap()));
    let results = thread::scope(|scope| {
        works.map(|(n, work)| scope.spawn(move || work.result([n]))).map(|t| t.join().unwrap())
    });
    let lost: Vec<_> = results.into_iter().filter(Result::is_err).map(refusal).collect();
    assert_eq!(lost, ["conflicting_records"; 3]);
    assert_eq!(["handoff.result", "handoff.alert"].map(|kind| logged(&home, kind).len()), [1, 3]);
    assert_verifies(&home);
}

#[test]
fn a_step_by_the_wrong_agent_or_out_of_order_is_refused_and_logs_nothing() {
    let (site, home) = Site::new();
    let [main, ops, qa] = agents(&home);
    let [new, done, off] =
        ["new", "done", "off"].map(|name| main.request_with(&opening(name, "ops")).unwrap());
    ops.ack(&done, TASK).unwrap().fail("no disk").unwrap();
    let withdrawn = ops.ack(&off, TASK).unwrap();
    main.cancel(&off, None).unwrap();
    let log = site.read(LOG);

    let wrong_agent = [
        refusal(qa.ack(&new, TASK)),
        refusal(main.ack(&new, TASK)),
        refusal(qa.decline(&new, None)),
        refusal(ops.cancel(&new, None)),
        refusal(qa.resume(&done)),
        refusal(ops.accept(&done, "no disk")),
    ];
    assert_eq!(wrong_agent, ["counterparty_mismatch"; 6]);
    let out_of_order = [
        refusal(ops.resume(&new)),
        refusal(main.accept(&new, TASK)),
        refusal(main.cancel(&done, None)),
        refusal(ops.decline(&done, None)),
        refusal(withdrawn.result("late")),
    ];
    assert_eq!(out_of_order, ["out_of_order"; 5]);
    assert!(matches!(ops.ack("unheard-of", TASK), Err(Error::Ledger(LedgerError::NoHandoff(_)))));
    assert_eq!(site.read(LOG), log);
}

#[test]
fn a_token_is_refused_with_any_character_changed_or_another_key() {
    let (site, home) = Site::new();
    let request = agents(&Site::new().1)[0].request("ops", TASK).unwrap();
    let token = request.token();
    for at in 0..token.len() {
        for other in ["A", "B", "z", "-", ""].into_iter().filter(|other| **other != token[at..=at])
        {
            let altered = [&token[..at], other, &token[at + 1..]].concat();
            let refused = Record::from_token(&altered).and_then(|record| record.check_signature());
            let is_named =
                matches!(refused, Err(handoff::Error::Malformed(_) | handoff::Error::BadSignature));
            assert!(is_named, "{altered}");
        }
    }
    for signer in ["stranger", "qa"] {
        let refused = home.record(&request.body().clone().sign(&key(signer)));
        assert!(
            matches!(refused, Err(Error::Ledger(LedgerError::Handoff(handoff::Error::Key(_))))),
            "{refused:?}"
        );
    }
    assert_eq!(home.handoffs().unwrap(), []);
    assert_eq!([(); 2].map(|()| site.restart().record(&request).unwrap()), [true, false]);
}

#[test]
fn a_child_can_only_narrow_its_parents_terms() {
    let (_site, home) = Site::new();
    let [main, ops, qa] = agents(&home);
    let due = START.after(Duration::from_secs(600));
    let under = |parent: &str, name, deadline: Option<u64>, hops| {
        let mut child = opening(name, "qa");
        child.deadline = deadline.map(|seconds| Deadline::In(Duration::from_secs(seconds)));
        (child.parent, child.hops) = (Some(parent.parse().unwrap()), hops);
        child
    };
    let mut top = opening("top", "ops");
    (top.deadline, top.hops) = (Some(Deadline::At(due)), Some(1));
    main.request_with(&top).unwrap();
    let before_the_ack = refusal(ops.request_with(&under("top", "x", None, None)));
    drop(ops.ack("top", TASK).unwrap());
    ops.request_with(&under("top", "child", None, None)).unwrap();
    drop(qa.ack("child", TASK).unwrap());
    let refusals = [
        before_the_ack,
        refusal(main.request_with(&under("top", "x", None, None))),
        refusal(ops.request_with(&under("top", "x", Some(601), None))),
        refusal(ops.request_with(&under("top", "x", None, Some(1)))),
        refusal(qa.request_with(&under("child", "x", None, None))),
        refusal(ops.request_with(&under("x", "x", None, None))),
    ];
    assert_eq!(refusals, ["parent_violation"; 6]);

    let family = home.handoff_family(&"top".parse().unwrap()).unwrap();
    let child = &family.children[0].summary;
    assert_eq!(
        (child.deadline, child.hops, child.parent_checked),
        (Some(due), Some(0), Some(true))
    );
    ops.request_with(&under("elsewhere", "adopted", Some(900), None)).unwrap();
    assert_eq!(home.handoffs().unwrap()[2].parent_checked, Some(false));
    assert_verifies(&home);
}

#[test]
fn an_open_handoff_is_a_warning_unless_it_is_within_its_deadline() {
    let (site, home) = Site::new();
    let [main, ops, _] = agents(&home);
    let mut timed = opening("timed", "ops");
    timed.deadline = Some("10m".parse().unwrap());
    let work = ops.ack(&main.request_with(&timed).unwrap(), TASK).unwrap();
    let seen = || (findings(&home.verify().unwrap()), home.handoffs().unwrap()[0].overdue);
    site.wait(599);
    assert_eq!(seen(), (vec![], false));
    site.wait(1);
    assert_eq!(seen(), (vec![("missing_result", 5), ("overdue", 5)], true));
    work.fail("too late").unwrap();
    assert_eq!(seen(), (vec![], false));
    main.request("ops", TASK).unwrap();
    assert_eq!(seen().0, [("missing_ack", 7)]);
    assert_eq!(home.verify().unwrap().severity(), Some(handseal::Severity::Warn));
}
