//! What `verify` finds when the holder of the chain key rewrites a handoff.

use handseal::{
    Digest, Home, Severity,
    handoff::{Body, Record, Status, Step, Terms},
};
use handseal_identity::Nonce;
use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::{Value, json};

use crate::support::{forger::Forger, *};

const REQUEST: usize = 4;
const ACK: usize = 5;
const RESULT: usize = 6;
const OTHER: Digest = Digest([7; 32]);

fn body(log: &[Value], at: usize) -> Body {
    serde_json::from_value::<Record>(log[at]["detail"].clone()).unwrap().body().clone()
}

fn line(record: &Record) -> Value {
    let mut line = json!(record.event());
    line["time"] = json!(START);
    line
}

/// A record like the one at `at`, changed, and signed with its author's real key.
fn like(log: &[Value], at: usize, change: impl FnOnce(&mut Body)) -> Value {
    let mut body = Body { nonce: Nonce::random().unwrap(), ..body(log, at) };
    change(&mut body);
    let key = key(body.author.as_str());
    line(&body.sign(&key))
}

fn result(answers: Digest) -> Step {
    Step::Result { answers, output: OTHER, status: Status::Done }
}

#[test]
fn each_forged_handoff_fails_under_its_own_name() {
    let (_site, home) = Site::new();
    let [main, ops, _] = agents(&home);
    ops.ack(&main.request("ops", TASK).unwrap(), TASK).unwrap().result("output").unwrap();
    let honest = Forger::of(&home);
    assert_eq!(findings(&honest.verify(&home)), []);

    type Forgery = (fn(&mut Vec<Value>), &'static [(&'static str, u64)]);
    let forgeries: &[Forgery] = &[
        (|log| log[RESULT]["detail"]["result_hash"] = json!(OTHER), &[("signature_invalid", 6)]),
        (|log| log[RESULT]["detail"]["status"] = json!("failed"), &[("signature_invalid", 6)]),
        // Another key and signature, which are valid together.
        (|log| log[RESULT] = line(&body(log, RESULT).sign(&key("x"))), &[("key_mismatch", 6)]),
        (|log| log[RESULT] = line(&body(log, RESULT).sign(&key("qa"))), &[("key_mismatch", 6)]),
        (|log| log.push(like(log, REQUEST, stranger)), &[("unknown_key", 7), ("not_allowed", 7)]),
        // The registry counts from where it stands in the log.
        (|log| log[2..=REQUEST].rotate_right(1), &[("unknown_key", 2)]),
        (|log| log[RESULT]["detail"]["signature"] = json!(null), &[("missing_signature", 6)]),
        (|log| log[RESULT]["detail"]["hops"] = json!(1), &[("malformed_record", 6)]),
        (|log| log[RESULT]["detail"]["version"] = json!(2), &[("malformed_record", 6)]),
        (|log| log[RESULT]["identity"] = json!("qa"), &[("record_mismatch", 6)]),
        (|log| log[RESULT]["scope"] = json!("qa"), &[("record_mismatch", 6)]),
        (|log| log[RESULT]["outcome"] = json!("denied"), &[("record_mismatch", 6)]),
        (|log| log[RESULT]["action"] = json!("handoff.decline"), &[("record_mismatch", 6)]),
        (|log| drop(log.remove(REQUEST)), &[("orphaned_response", 4), ("orphaned_response", 5)]),
        (|log| drop(log.remove(ACK)), &[("out_of_order", 5)]),
        (|log| log.swap(ACK, RESULT), &[("out_of_order", 5)]),
        (
            |log| log.swap(REQUEST, ACK),
            &[("orphaned_response", 4), ("out_of_order", 5), ("out_of_order", 6)],
        ),
        (
            |log| log[RESULT] = like(log, RESULT, |body| body.author = id("qa")),
            &[("counterparty_mismatch", 6)],
        ),
        (
            |log| log[RESULT] = like(log, RESULT, |body| body.counterparty = id("qa")),
            &[("counterparty_mismatch", 6)],
        ),
        (
            |log| {
                let answers = body(log, ACK).step.answers().unwrap();
                log[ACK] = like(log, ACK, |ack| ack.step = Step::Ack { answers, task: OTHER });
            },
            &[("payload_mismatch", 5), ("broken_link", 6)],
        ),
        (
            |log| log[RESULT] = like(log, RESULT, |body| body.step = result(OTHER)),
            &[("broken_link", 6)],
        ),
        (|log| log.push(like(log, RESULT, |_| ())), &[("conflicting_records", 7)]),
        (|log| log.push(like(log, REQUEST, |_| ())), &[("conflicting_records", 7)]),
        (
            |log| log[RESULT] = like(log, RESULT, |result| result.nonce = body(log, ACK).nonce),
            &[("duplicate_nonce", 6)],
        ),
        (|log| log.push(like(log, REQUEST, child)), &[("parent_violation", 7)]),
    ];
    for (number, (forge, expected)) in forgeries.iter().enumerate() {
        let mut forger = honest.clone();
        forge(&mut forger.records);
        let report = forger.verify(&home);
        assert_eq!(failures(&report), *expected, "forgery {number}");
        assert!(report.integrity.valid);
        assert!(report.handoffs.handoffs_valid < report.handoffs.handoffs_checked);
    }
}

fn stranger(request: &mut Body) {
    (request.id, request.author) = ("new".parse().unwrap(), id("stranger"));
}

/// A child that is opened by the parent's requester.
fn child(request: &mut Body) {
    let parent = Some(std::mem::replace(&mut request.id, "child".parse().unwrap()));
    request.step = Step::Request { task: OTHER, terms: Terms { parent, ..Terms::default() } };
}

fn failures(report: &handseal::Report) -> Vec<(&'static str, u64)> {
    let failed = report.findings().filter(|finding| finding.severity == Severity::Fail);
    failed.map(|finding| (finding.issue, finding.record)).collect()
}

/// A signed step of handoff `name`. Most are sound if it is their turn; `flaw` spoils some.
fn attempt(home: &Home, (name, kind, flaw, hops): (u8, u8, u8, Option<u32>)) -> Record {
    let handoff = |name: u8| name.to_string().parse().unwrap();
    let so_far = home.handoff(&handoff(name)).map(|found| found.records().to_vec());
    let so_far = so_far.unwrap_or_default();
    let answered = if kind == 5 { so_far.first() } else { so_far.last() };
    let answers = answered.filter(|_| flaw != 0).map_or(OTHER, Record::hash);
    let content = Digest([u8::from(flaw == 1); 32]);
    let parent = name.checked_sub(1).map(handoff);
    let step = match kind {
        0 => Step::Request { task: content, terms: Terms { parent, hops, ..Terms::default() } },
        1 => Step::Ack { answers, task: content },
        2 => Step::Result { answers, output: content, status: Status::Done },
        3 => Step::Accept { answers, output: content },
        4 => Step::Decline { answers, reason: None },
        _ => Step::Cancel { answers, reason: None },
    };
    let mut parties = [name, name + 1].map(|agent| AGENTS[usize::from(agent)]);
    if matches!(kind, 1 | 2 | 4) != (flaw == 2) {
        parties.reverse();
    }
    let used = so_far.first().filter(|_| flaw == 3).map(|record| record.body().nonce.clone());
    let nonce = used.unwrap_or_else(|| Nonce::random().unwrap());
    let [author, counterparty] = parties.map(id);
    Body { id: handoff(name), author, counterparty, step, nonce, time: START }
        .sign(&key(if flaw == 4 { "stranger" } else { parties[0] }))
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 32, ..Default::default() })]

    #[test]
    fn the_writer_refuses_exactly_what_the_verifier_fails(
        steps in prop::collection::vec((0..2u8, prop_oneof![5 => 0..4u8, 1 => 4..6u8], 0..16u8, prop::option::of(0..3u32)), 30),
    ) {
        let (site, _) = Site::new();
        let home = site.options().store(handseal::store::MemoryStore::default()).open().unwrap();
        assert_delivered(&home.check(hello(&home)));
        for step in steps {
            let (record, mut forger) = (attempt(&home, step), Forger::of(&home));
            forger.records.push(line(&record));
            let failed = failures(&forger.verify(&home));
            match home.record(&record) {
                Ok(true) => prop_assert_eq!(failed, []),
                Err(handseal::Error::Ledger(handseal::LedgerError::Handoff(handseal::handoff::Error::Violation(violation)))) => {
                    prop_assert!(failed.iter().any(|(issue, _)| *issue == violation.issue()));
                }
                // A forged key, or a record that is there already and may not stand twice.
                refused => prop_assert!(!failed.is_empty(), "{refused:?}"),
            }
        }
        prop_assert_eq!(failures(&home.verify().unwrap()), []);
    }
}

#[test]
fn the_list_skips_a_step_that_the_rules_refuse() {
    let (site, home) = Site::new();
    finish(&home, "a");
    let mut forger = Forger::of(&home);
    forger.records.remove(forger.last("handoff.ack"));
    let forged = site.options().store(forger.store()).open().unwrap();
    assert_eq!(forged.handoffs().unwrap()[0].state, handseal::handoff::State::Requested);
}
