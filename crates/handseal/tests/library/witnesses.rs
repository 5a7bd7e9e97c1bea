//! Witnesses cosign the log, refuse a fork, and date its records for an auditor.

use std::{fs, path::Path, thread, time::Duration};

use handseal::{
    ChainKey, Checkpoint, Clock, Error, Home, LedgerError, Quorum, Report, Severity, Timestamp,
    Verifier, WitnessKey, WitnessProblem, flow::WitnessUrl, store::LogLine,
};
use handseal_audit::{
    Excerpt, Head, Tree, leaf_hash,
    records::prune::{Cut, Shape},
};
use serde_json::{Value, json};

use crate::support::{forger::Forger, witness::*, *};

fn witnessed(names: &[&str]) -> (Site, Home, Witnesses) {
    let (site, home) = Site::new();
    let witnesses = Witnesses::of(&home, &site.clock, names);
    (site, home, witnesses)
}

fn quorum(names: &[&str], needed: Option<usize>) -> Quorum {
    Quorum::new(names.iter().map(|name| vkey(name)).collect(), needed).unwrap()
}

fn auditor<'a>(site: &Site, names: &[&str], needed: Option<usize>) -> Verifier<'a> {
    let owners = [key("owner").public()].into_iter().collect();
    Verifier::new(owners, site.clock.now()).witnesses(quorum(names, needed))
}

fn export(home: &Home) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    home.export(folder.path()).unwrap();
    folder
}

fn audit(verifier: Verifier<'_>, export: &tempfile::TempDir) -> Report {
    handseal::verify_path(verifier, export.path()).unwrap()
}

fn size(home: &Home) -> u64 {
    records(home.store()).len() as u64
}

fn alarms(home: &Home) -> usize {
    records(home.store()).iter().filter(|record| record["detail"]["type"] == "fork").count()
}

fn diagnoses(site: &Site) -> Vec<&'static str> {
    let found = site.options().doctor().unwrap().into_iter().map(|found| found.id);
    found.filter(|id| id.starts_with("witness.")).collect()
}

/// Somebody with a copy of the whole home, every secret included.
fn copy(site: &Site, witnesses: &Witnesses) -> (Site, Home) {
    let other = Site::by(&site.clock);
    let mut cp = std::process::Command::new("cp");
    assert!(cp.arg("-R").arg(site.path(".")).arg(other.path("")).status().unwrap().success());
    let home = other.restart();
    home.reach_witnesses(witnesses.clone());
    (other, home)
}

fn at(seconds: u64) -> Option<Timestamp> {
    Some(START.after(Duration::from_secs(seconds)))
}

#[test]
fn each_record_is_dated_by_the_time_at_which_the_quorum_had_seen_it() {
    let (site, home, witnesses) = witnessed(&["a", "b"]);
    let mut logged = Vec::new();
    for round in 0..3 {
        logged.push(size(&home));
        pad(&home, 200);
        site.wait(60);
        if round == 1 {
            witnesses.stop("b")
        } else {
            witnesses.mend("b")
        }
        home.checkpoint().unwrap();
    }
    site.wait(60);
    let export = export(&home);
    for (needed, expected) in [(1, [60, 120, 180]), (2, [60, 180, 180])] {
        let report = audit(auditor(&site, &["a", "b"], Some(needed)), &export);
        assert!(report.is_clean(), "{report:?}");
        let found = report.witnesses.unwrap();
        let times = Vec::from_iter(logged.iter().map(|record| found.times.existed_by(*record)));
        assert_eq!((times, found.records), (expected.map(at).into(), report.integrity.records));
    }
}

#[test]
fn an_idle_log_does_not_grow_and_its_witnesses_still_reach_its_end() {
    let (site, home, witnesses) = witnessed(&["a", "b"]);
    let before = size(&home);
    for _ in 0..3 {
        site.wait(3600);
        let home = site.restart();
        home.reach_witnesses(witnesses.clone());
        assert_eq!(home.checkpoint().unwrap().signers().count(), 3);
    }
    let sizes = Vec::from_iter(home.witnesses().unwrap().iter().map(|witness| witness.size));
    assert_eq!((size(&home), sizes), (before, vec![Some(before); 2]));
    assert_eq!(diagnoses(&site), [""; 0]);
}

#[test]
fn evidence_fails_without_a_quorum_of_different_keys() {
    let (site, home, witnesses) = witnessed(&["a", "b"]);
    let cosigned = size(&home) - 1;
    assert_delivered(&home.check(hello(&home)));
    witnesses.stop("b");
    let export = export(&home);
    assert!(audit(auditor(&site, &["a", "b"], Some(1)), &export).is_clean());
    let report = audit(auditor(&site, &["a", "b"], None), &export);
    assert_eq!(findings(&report), [("witness_missing", cosigned)]);
    assert_eq!((report.severity(), report.messages.messages_valid), (Some(Severity::Fail), 0));

    // The name is unsigned, so anybody can make one witness's line look like another's.
    let (alias, file) =
        (WitnessKey::new("alias", vkey("a").public()).unwrap(), export.path().join("checkpoint"));
    let note = fs::read_to_string(&file).unwrap();
    let line = cosignature(&alias, "a", &Checkpoint::parse(&note).unwrap(), START.0 / 1000);
    fs::write(&file, note + &line).unwrap();
    let three = Quorum::new(vec![vkey("a"), alias.clone(), vkey("b")], Some(2)).unwrap();
    let report = audit(outsider(key("owner").public()).witnesses(three), &export);
    assert_eq!(issues(&report), ["witness_missing"]);
    for needed in [0, 2] {
        let error = Quorum::new(vec![vkey("a"), alias.clone()], Some(needed)).unwrap_err();
        assert!(error.to_string().ends_with("different public keys, which is 1"), "{error}");
    }
}

#[test]
fn a_false_or_future_cosignature_does_not_count() {
    let (site, home) = Site::new();
    let (export, now) = (export(&home), START.0 / 1000);
    let file = export.path().join("checkpoint");
    let note = Checkpoint::parse(&fs::read_to_string(&file).unwrap()).unwrap();
    for (signer, time, expected) in [
        ("a", now + 300, &[][..]),
        ("a", now + 301, &["witness_missing"]),
        ("a", (1 << 63) - 1, &["witness_missing"]),
        ("a", 0, &["witness_missing", "cosignature_invalid"]),
        ("b", now, &["witness_missing", "cosignature_invalid"]),
    ] {
        fs::write(&file, format!("{note}{}", cosignature(&vkey("a"), signer, &note, time)))
            .unwrap();
        assert_eq!(issues(&audit(auditor(&site, &["a"], None), &export)), expected, "{time}");
    }
}

#[test]
fn a_log_rewritten_with_every_secret_gets_no_cosignature_and_one_alarm() {
    // The forgery is shorter than what was cosigned, as long, and longer.
    for forged_records in [1, 3, 300] {
        let (site, home, witnesses) = witnessed(&["a"]);
        let (other, forged) = copy(&site, &witnesses);
        pad(&home, 3);
        home.checkpoint().unwrap();
        site.wait(1);
        pad(&forged, forged_records);
        for _ in 0..3 {
            assert_eq!(forged.checkpoint().unwrap().signers().count(), 1);
            site.wait(2 * 86_400);
        }
        assert_eq!(alarms(&forged), 1);
        let report = audit(auditor(&site, &["a"], None), &export(&forged));
        assert_eq!(issues(&report), ["witness_missing", "witness_fork"]);
        let own = forged.verifier().unwrap().witnesses(quorum(&["a"], None));
        assert_eq!(forged.verify_with(own).unwrap().severity(), Some(Severity::Fail));
        other.remove("cache/witnesses.json");
        assert_eq!(diagnoses(&other), ["witness.fork", "witness.stale"]);
        assert!(audit(auditor(&site, &["a"], None), &export(&home)).is_clean());
    }
}

#[test]
fn logged_cosignatures_expose_a_rewrite_of_what_they_cover() {
    let (_site, home, _witnesses) = witnessed(&["a"]);
    pad(&home, 1);
    home.checkpoint().unwrap();
    let mut forger = Forger::of(&home);
    let padding = forger.last("padding");
    forger.records[padding]["detail"] = json!("changed");
    let verifier = home.verifier().unwrap().witnesses(quorum(&["a"], None));
    let report =
        verifier.verify(&*handseal::store::Store::snapshot(&forger.store()).unwrap()).unwrap();
    assert!(issues(&report).contains(&"checkpoint_mismatch"), "{report:?}");
    assert_eq!(report.witnesses.unwrap().times.existed_by(padding as u64), None);
}

#[test]
fn a_log_rewritten_from_its_first_record_fails_on_its_origin() {
    let (site, home, witnesses) = witnessed(&["a"]);
    let (kept, (other, forged)) = (home.checkpoint().unwrap(), copy(&site, &witnesses));
    other.edit_lines(LOG, |lines| lines[1].insert(0, 'x'));
    forged.recover().unwrap();
    pad(&forged, 10);
    // The new log has the witnesses of the old, and these cosign any origin.
    let (export, auditor) = (export(&forged), || auditor(&site, &["a"], None));
    let report = audit(auditor(), &export);
    let found = report.witnesses.as_ref().unwrap();
    assert!(report.integrity.valid && !found.origin_checked && found.origin != kept.origin());
    assert!(
        audit(auditor().origin(&forged.vkey().unwrap()), &export).witnesses.unwrap().origin_checked
    );
    for verifier in [auditor().origin(kept.origin()), auditor().checkpoint(kept.clone())] {
        let report = audit(verifier, &export);
        assert!(
            issues(&report).contains(&"origin_mismatch") && !report.vouches_for(0),
            "{report:?}"
        );
    }

    // Nor does a cosignature count that was got for these records under another origin.
    let file = export.path().join("checkpoint");
    pad(&forged, 1);
    witnesses.stop("a");
    fs::remove_dir_all(export.path()).unwrap();
    let own = forged.export(export.path()).unwrap();
    let renamed = own.to_string().replace(own.origin(), "elsewhere");
    let line = cosignature(&vkey("a"), "a", &Checkpoint::parse(&renamed).unwrap(), 1);
    fs::write(file, renamed + &line).unwrap();
    assert!(issues(&audit(auditor(), &export)).contains(&"witness_missing"));
}

#[test]
fn a_hostile_witness_stops_nothing_and_cannot_fill_the_log() {
    let (site, home, witnesses) = witnessed(&["a", "b"]);
    type Script = fn(u64, &Checkpoint) -> Answer;
    let scripts: [(Script, &str); 6] = [
        (|old, _| answer(409, format!("{}\n", old % 2 + 1)), "another size in each answer"),
        (|_, _| answer(409, "many"), "it answers 409"),
        (|_, _| answer(200, "— b AAAA\n\u{1b}"), "no valid cosignature"),
        (|_, note| answer(200, cosignature(&vkey("b"), "a", note, 1)), "no valid cosignature"),
        (|_, _| answer(403, ""), "(403): send its operator the vkey handseal/"),
        (|_, _| answer(404, ""), "(404): check the URL, and send its operator the vkey handseal/"),
    ];
    for (script, expected) in scripts {
        witnesses.script("b", move |old, note| Some(script(old, note)));
        witnesses.state().requests = 0;
        assert_eq!(home.checkpoint().unwrap().signers().count(), 2);
        let problem = home.witnesses().unwrap()[1].problem.clone().unwrap().to_string();
        assert!(problem.contains(expected) && witnesses.state().requests <= 6, "{problem}");
    }
    assert_eq!((diagnoses(&site), alarms(&home)), (vec!["witness.unenrolled"], 0));

    // Of its answer, only its own line is kept.
    let two =
        |note: &Checkpoint| ["c", "b"].map(|it| cosignature(&vkey(it), it, note, 1 << 40)).concat();
    witnesses.script("b", move |_, note| Some(answer(200, two(note))));
    assert_eq!(home.checkpoint().unwrap().signers().count(), 3);
    assert_eq!(diagnoses(&site), ["witness.failing"]);

    for (wait, expected) in [(0, 1), (60, 1), (86_400, 2)] {
        site.wait(wait);
        witnesses.script("b", |_, _| Some(answer(422, "")));
        home.checkpoint().unwrap();
        assert!(matches!(home.witnesses().unwrap()[1].problem, Some(WitnessProblem::Fork(_))));
        witnesses.mend("b");
        pad(&home, 1);
        home.checkpoint().unwrap();
        assert_eq!((alarms(&home), &home.witnesses().unwrap()[1].problem), (expected, &None));
    }
}

#[test]
fn messages_go_on_while_a_witness_is_asked_and_being_overtaken_is_no_fork() {
    let (site, home, witnesses) = witnessed(&["a"]);
    let (same, mut is_first) = (home.clone(), true);
    witnesses.script("a", move |_, _| {
        if std::mem::take(&mut is_first) {
            assert_delivered(&same.check(hello(&same)));
            same.checkpoint().unwrap();
        }
        None
    });
    let report = audit(auditor(&site, &["a"], None), &export(&home));
    assert!(report.is_clean() && report.messages.messages_valid == 1, "{report:?}");
    witnesses.mend("a");

    thread::scope(|scope| {
        for _ in 0..4 {
            let home = site.restart();
            home.reach_witnesses(witnesses.clone());
            scope.spawn(move || {
                (0..5).for_each(|_| drop((pad(&home, 1), home.checkpoint().unwrap())))
            });
        }
    });
    assert_eq!(alarms(&home), 0);
    assert!(audit(auditor(&site, &["a"], None), &export(&home)).is_clean());
}

#[test]
fn a_home_ahead_of_its_witness_is_a_warning_and_doctor_names_one_that_is_long_silent() {
    let (site, home, _witnesses) = witnessed(&["a"]);
    let verify = |name| {
        let verifier = home.verifier().unwrap().witnesses(quorum(&[name], None));
        home.verify_with(verifier).unwrap().severity()
    };
    assert_eq!((verify("a"), verify("b")), (None, Some(Severity::Fail)));
    pad(&home, 1);
    assert_eq!((verify("a"), diagnoses(&site)), (Some(Severity::Warn), vec![]));
    site.wait(3601);
    assert_eq!(diagnoses(&site), ["witness.stale"]);
}

#[test]
fn a_proof_extends_a_kept_checkpoint_and_dates_its_records() {
    let (site, home, witnesses) = witnessed(&["a"]);
    let (kept, (_other, forged)) = (home.checkpoint().unwrap(), copy(&site, &witnesses));
    pad(&home, 300);
    let first = size(&home);
    finish(&home, "job");
    for _ in 0..3 {
        site.wait(60);
        home.checkpoint().unwrap();
        pad(&home, 150);
    }
    let proof = home.prove(&"job".parse().unwrap()).unwrap();
    let verify = |proof: &str| {
        auditor(&site, &["a"], None).checkpoint(kept.clone()).verify_proof(proof).unwrap()
    };
    assert_eq!(issues(&verify(&proof)), ["checkpoint_unchecked"]);
    let linked = home.link_proof(&proof, &kept).unwrap();
    let report = verify(&linked);
    assert!(report.is_clean(), "{report:?}");
    assert_eq!(report.witnesses.unwrap().times.existed_by(first), at(60));

    let mut changed: Value = linked.parse().unwrap();
    changed["earlier"][1]["hashes"].as_array_mut().unwrap().reverse();
    assert_eq!(
        issues(&verify(&changed.to_string())),
        ["checkpoint_mismatch", "checkpoint_unchecked"]
    );
    witnesses.stop("a");
    pad(&home, 1);
    let uncosigned = home.link_proof(&home.prove(&"job".parse().unwrap()).unwrap(), &kept);
    assert_eq!(issues(&verify(&uncosigned.unwrap())), ["witness_missing"]);

    pad(&forged, 1);
    let another = Site::empty();
    let another = another.options().init(["main"], None).unwrap().checkpoint().unwrap();
    let others = [forged.checkpoint().unwrap(), another, home.checkpoint().unwrap()];
    for (other, expected) in others.iter().zip(["rewritten", "another log's", "fewer"]) {
        let error = home.link_proof(&proof, other).unwrap_err();
        let is_right = matches!(error, Error::Ledger(LedgerError::NotExtended(_, it)) if it.contains(expected));
        assert!(is_right, "{error}");
    }
}

#[test]
fn an_owner_can_be_replaced_while_the_log_key_stays() {
    let (site, home, _witnesses) = witnessed(&["a"]);
    let (before, log_key) = (home.vkey().unwrap(), home.log_key().unwrap());
    let both = home.rotate_owner_keeping_log_key(&[log_key]);
    assert!(matches!(both, Err(Error::KeptLogKey(_))), "{both:?}");
    let next = home.rotate_owner_keeping_log_key(&[]).unwrap();
    assert_eq!(site.restart().vkey().unwrap(), before);
    for owner in [key("owner").public(), next] {
        assert!(audit(outsider(owner).witnesses(quorum(&["a"], None)), &export(&home)).is_clean());
    }
    home.rotate_owner(&[]).unwrap();
    assert_ne!(home.vkey().unwrap(), before);
}

#[test]
fn the_list_belongs_to_the_log_and_has_each_public_key_once() {
    let (site, home, _witnesses) = witnessed(&["a", "b"]);
    let url = |text: &str| text.parse::<WitnessUrl>();
    assert!(!home.add_witness(&vkey("a"), &url("https://a/add-checkpoint/").unwrap()).unwrap());
    let alias = WitnessKey::new("alias", vkey("a").public()).unwrap();
    assert!(home.add_witness(&alias, &url("https://a").unwrap()).unwrap());
    assert_eq!(home.remove_witness("b").unwrap(), vkey("b"));
    assert!(matches!(home.remove_witness("b"), Err(Error::Ledger(LedgerError::NoWitness(_)))));
    let listed = site.restart().witnesses().unwrap();
    assert_eq!(Vec::from_iter(listed.iter().map(|it| &it.vkey)), [&alias]);

    let evidence = home.checker().unwrap().evidence();
    let add = |number: usize| evidence.add_witness(&vkey(&number.to_string()), "https://a");
    (1..32).for_each(|number| assert!(add(number).unwrap()));
    assert!(matches!(add(32), Err(LedgerError::TooManyWitnesses)));

    for (typed, cause) in
        [("http://a", "loopback"), ("https://u@a", "no user"), ("https://a/?t", "no query")]
    {
        assert!(url(typed).unwrap_err().contains(cause), "{typed}");
    }
    let (sound, own) = (vkey("a").to_string(), home.vkey().unwrap());
    assert_eq!(format!(" {sound}\n").parse(), Ok(vkey("a")));
    for (typed, cause) in [("a", "form"), (&format!("b{sound}"), "mistyped"), (&own, "type 1")] {
        assert!(typed.parse::<WitnessKey>().unwrap_err().to_string().contains(cause), "{typed}");
    }
}

#[test]
fn stored_cosignatures_of_an_independent_witness_verify() {
    let stored = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../fixtures/stored/5/witnesses");
    let read = |file| fs::read_to_string(stored.join(file)).unwrap();
    for evidence in ["export", "proof"] {
        let owners = [read("owner").trim().parse().unwrap()].into_iter().collect();
        let verifier = Verifier::new(owners, Timestamp::LATEST)
            .witnesses(Quorum::new(vec![read("witness").parse().unwrap()], None).unwrap())
            .checkpoint(Checkpoint::parse(&read("kept")).unwrap());
        let report = handseal::verify_path(verifier, &stored.join(evidence)).unwrap();
        let expected = &["witness_fork"][..usize::from(evidence == "export")];
        assert_eq!((&issues(&report)[..], report.handoffs.handoffs_valid), (expected, 1));
        assert!(report.witnesses.unwrap().times.steps().len() > 1);
    }
}

#[test]
fn an_archive_is_witnessed_alone_though_the_witness_was_down_at_the_prune() {
    // The archive ends in the log's last cosignatures, or in a record that later ones cover.
    for is_idle in [true, false] {
        let (site, home, witnesses) = witnessed(&["a"]);
        let early = home.checkpoint().unwrap();
        pad(&home, 300);
        if is_idle {
            (0..2).for_each(|_| drop(home.checkpoint().unwrap()));
        }
        site.wait(60);
        home.checkpoint().unwrap();
        site.wait(2 * 86_400);
        witnesses.stop("a");
        let cut = home.prune(at(1).unwrap(), Some(&site.path("archive"))).unwrap().start;
        let report = handseal::verify_path(auditor(&site, &["a"], None), &site.path("archive"));
        let report = report.unwrap();
        assert!(report.is_clean(), "{report:?}");
        assert_eq!(
            report.witnesses.unwrap().times.existed_by(cut - 2),
            at(if is_idle { 0 } else { 60 })
        );

        witnesses.mend("a");
        site.remove("cache/witnesses.json");
        finish(&home, "job");
        assert!(audit(auditor(&site, &["a"], None), &export(&home)).is_clean());
        let linked = home.link_proof(&home.prove(&"job".parse().unwrap()).unwrap(), &early);
        assert!(matches!(linked, Err(Error::Ledger(LedgerError::PrunedSince(_)))), "{linked:?}");
        witnesses.script("a", |_, _| Some(answer(409, "2")));
        home.checkpoint().unwrap();
        let problem = home.witnesses().unwrap()[0].problem.clone().unwrap();
        assert!(problem.to_string().contains("pruned past"), "{problem}");
    }
}

#[test]
fn a_keeper_cannot_pass_records_by_the_witnesses_at_the_end_of_an_archive() {
    let (site, home, witnesses) = witnessed(&["a"]);
    let cosigned = size(&home) - 1;
    witnesses.stop("a");
    assert_delivered(&home.check(hello(&home)));

    // What was cosigned is the archive's own. The rest stands where a prune puts later statements.
    let mut lines = Vec::from_iter(site.read(LOG).lines().map(|line| line.as_bytes().to_vec()));
    let mut head = Head { records: size(&home), hash: leaf_hash(lines.last().unwrap()) };
    let shape = Shape::new(0, Some(cosigned), []);
    let cut = Cut::new(shape, Some(shape));
    lines.push(head.append(&ChainKey::new(&seed("chain")), START, &cut.event()).unwrap());
    let tree = Tree::from_iter(lines.iter().map(|line| leaf_hash(line)));
    let log_key = handseal::SigningKey::from_file(&site.read(LOG_KEY)).unwrap();
    let note = Checkpoint::sign(&Checkpoint::origin_of(leaf_hash(&lines[0])), &tree, &log_key);
    lines.iter_mut().for_each(|line| line.push(b'\n'));
    let (own, later) = lines.split_at(cosigned as usize);
    site.write("archive/0000000000000000.jsonl", own.concat());
    site.write(&format!("archive/{:016}.later", own.concat().len()), later.concat());
    site.write("archive/checkpoint", note.unwrap().to_string());

    let report = handseal::verify_path(auditor(&site, &["a"], None), &site.path("archive"));
    let report = report.unwrap();
    assert_eq!(findings(&report), [("witness_missing", cosigned)]);
    assert_eq!(report.messages.messages_valid, 0);
}

#[test]
fn a_log_that_hides_its_first_record_has_no_origin() {
    let (site, home) = Site::new();
    let origin = home.export(&site.path("audit")).unwrap().origin().to_owned();
    site.edit_lines("audit/0000000000000000.jsonl", |lines| {
        let mut gap = Excerpt::new(ChainKey::new(&seed("chain")));
        gap.leave_out(0, &LogLine { cursor: 0, bytes: lines[0].trim_end().into() });
        lines[0] = String::from_utf8(gap.finish().remove(0).bytes).unwrap() + "\n";
    });
    for given in [&origin, ""] {
        let verifier = outsider(key("owner").public()).origin(given);
        let report = handseal::verify_path(verifier, &site.path("audit")).unwrap();
        assert!(issues(&report).contains(&"origin_mismatch"), "{report:?}");
    }
}

#[test]
fn no_line_gets_the_time_of_another_at_its_position() {
    let (site, home, _witnesses) = witnessed(&["a"]);
    let (first, auditor) = (size(&home), || auditor(&site, &["a"], None));
    finish(&home, "job");
    let proof = home.prove(&"job".parse().unwrap()).unwrap();
    let dating = |report: Report| {
        let notes = report.notes.iter().filter(|note| note.contains("Witnesses had seen"));
        (report.witnesses.as_ref().unwrap().times.existed_by(first), notes.count())
    };
    assert_eq!(dating(auditor().verify_proof(&proof).unwrap()), (at(0), 3));
    assert_eq!(dating(auditor().verify_proofs([&proof, &proof]).unwrap()), (None, 6));
    let mut changed: Value = proof.parse().unwrap();
    changed["records"][0]["line"] = changed["records"][1]["line"].clone();
    assert_eq!(dating(auditor().verify_proof(&changed.to_string()).unwrap()), (None, 0));
}
