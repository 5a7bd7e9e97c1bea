//! Which records the evidence vouches for, and that no others count as valid.

use handseal::{ChainKey, Home, PayloadSearch, Report, Standing, Verifier, store::Store};
use serde_json::{Value, json};

use crate::support::{forger::Forger, *};

const EXPORTED: &str = "out/0000000000000000.jsonl";

/// Records 4 to 6 are a handoff, 7 is a message, and 8 to 10 are another handoff.
fn two_handoffs() -> (Site, Home, handseal::Checkpoint) {
    let (site, home) = Site::new();
    finish(&home, "first");
    let kept = home.checkpoint().unwrap();
    assert_delivered(&home.check(hello(&home)));
    finish(&home, "second");
    home.export(&site.path("out")).unwrap();
    (site, home, kept)
}

fn auditor<'a>() -> Verifier<'a> {
    outsider(key("owner").public())
}

fn backdate(site: &Site, file: &str, record: usize) {
    site.edit_lines(file, |lines| lines[record] = lines[record].replacen("\"2026-", "\"2025-", 1));
}

/// The unvouched records, and how many handoffs and messages are valid.
fn sound(report: &Report) -> Value {
    let unvouched = report.evidence.as_ref().unwrap().unvouched.to_string();
    json!([unvouched, report.handoffs.handoffs_valid, report.messages.messages_valid])
}

#[test]
fn an_outsider_relies_only_on_what_a_checkpoint_that_holds_covers() {
    let (site, _home, kept) = two_handoffs();
    let verify = |verifier| handseal::verify_path(verifier, &site.path("out")).unwrap();
    assert_eq!(sound(&verify(auditor())), json!(["", 2, 1]));

    backdate(&site, EXPORTED, 9);
    let report = verify(auditor());
    assert_eq!(findings(&report), [("chain_broken", 9), ("checkpoint_mismatch", 10)]);
    assert_eq!(sound(&report), json!(["0-10", 0, 0]));
    assert_eq!(report.standing(&report.handoffs.issues), Standing::Unvouched);
    assert_eq!(json!(report)["evidence"]["unvouched"], json!([[0, 10]]));
    assert_eq!(sound(&verify(auditor().checkpoint(kept))), json!(["7-10", 1, 0]));
}

#[test]
fn links_that_a_forger_repaired_clear_no_record() {
    let (site, home, _) = two_handoffs();
    let mut forger = Forger { key: ChainKey::new(&seed("stranger")), ..Forger::of(&home) };
    forger.records[9]["time"] = json!("2025-01-01T00:00:00.000Z");
    let store = forger.store();
    let log = store.snapshot().unwrap();
    let lines = log.read(0).flat_map(|line| [line.unwrap().bytes, b"\n".into()].concat());
    site.write(EXPORTED, Vec::from_iter(lines));

    let mut search = PayloadSearch::new(TASK.as_bytes(), None).unwrap();
    let report = handseal::verify_path(auditor().observe(&mut search), &site.path("out")).unwrap();
    assert_eq!(issues(&report), ["checkpoint_mismatch"]);
    assert_eq!((sound(&report), search.finish().matches.len()), (json!(["0-10", 0, 0]), 0));
}

#[test]
fn the_chain_key_clears_each_record_whose_mac_holds() {
    let (site, home, _) = two_handoffs();
    backdate(&site, LOG, 9);
    let mut search = PayloadSearch::new(TASK.as_bytes(), None).unwrap();
    let report = home.verify_with(home.verifier().unwrap().observe(&mut search)).unwrap();
    assert_eq!(sound(&report), json!(["9", 1, 1]));
    assert_eq!(Vec::from_iter(search.finish().matches.iter().map(|it| it.record)), [4, 5, 8]);
}

#[test]
fn no_mac_outweighs_a_kept_checkpoint_that_shows_a_rewrite() {
    let (_site, home, kept) = two_handoffs();
    let mut forger = Forger::of(&home);
    forger.records[5]["time"] = json!("2025-01-01T00:00:00.000Z");
    assert_eq!(sound(&forger.verify(&home)), json!(["", 2, 1]));
    let verifier = home.verifier().unwrap().checkpoint(kept);
    let report = verifier.verify(&*forger.store().snapshot().unwrap()).unwrap();
    assert_eq!(sound(&report), json!(["0-10", 0, 0]));
}

#[test]
fn no_pass_has_passed_where_records_are_missing() {
    let (site, home, _) = two_handoffs();
    finish(&home, "third");
    let verifier = auditor().checkpoint(home.checkpoint().unwrap());
    let report = handseal::verify_path(verifier, &site.path("out")).unwrap();
    assert_eq!((issues(&report), sound(&report)), (vec!["log_truncated"], json!(["", 2, 1])));
    assert_eq!(report.standing(&report.handoffs.issues), Standing::Unvouched);
}

#[test]
fn a_proof_that_lost_a_step_vouches_for_none() {
    let (_site, home, _) = two_handoffs();
    let whole = home.prove(&"first".parse().unwrap()).unwrap();
    assert_eq!(sound(&auditor().verify_proof(&whole).unwrap()), json!(["", 1, 0]));
    let mut proof: handseal_handoff::proof::Proof = serde_json::from_str(&whole).unwrap();
    proof.records.pop();
    let mut search = PayloadSearch::new(TASK.as_bytes(), None).unwrap();
    let cut = serde_json::to_string(&proof).unwrap();
    let report = auditor().observe(&mut search).verify_proof(&cut).unwrap();
    assert_eq!(issues(&report)[0], "proof_invalid");
    assert_eq!((sound(&report), search.finish().matches.len()), (json!(["4-5", 0, 0]), 0));
}

#[test]
fn a_session_with_a_changed_event_is_not_complete() {
    let (site, home) = Site::new();
    home.start_session("run", None).unwrap().end().unwrap();
    assert_eq!(home.verify().unwrap().completeness.sessions_complete, 1);
    backdate(&site, LOG, records(home.store()).len() - 1);
    assert_eq!(home.verify().unwrap().completeness.sessions_complete, 0);
}
