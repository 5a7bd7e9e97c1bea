//! Checkpoints, exports and proofs, against a keeper who holds every secret.

use std::fs;

use handseal::{
    AppEvent, Checkpoint, Error, Filter, Home, LedgerError, PayloadSearch, Report, Severity,
    store::FileStore,
};
use serde_json::Value;

use crate::support::*;

/// A home with one message, and the finished handoff `job`.
fn busy() -> (Site, Home) {
    let (site, home) = Site::new();
    assert_delivered(&home.check(hello(&home)));
    finish(&home, "job");
    (site, home)
}

fn fails(report: &Report) -> bool {
    report.severity() == Some(Severity::Fail)
}

#[test]
fn a_cut_or_deleted_log_fails_and_no_writer_papers_over_it() {
    let damages: [(Damage, &str); 3] = [
        (
            |site| site.edit_lines(LOG, |lines| lines.truncate(5)),
            "covers 8 records, but the log has 5",
        ),
        (|site| site.write(LOG, ""), "covers 8 records, but the log has 0"),
        (|site| site.remove(LOG), "covers 8 records, but the log has 0"),
    ];
    for (damage, says) in damages {
        let (site, home) = busy();
        let (request, checkpoint) = (hello(&home), home.checkpoint().unwrap().to_string());
        damage(&site);
        for home in [home, site.restart()] {
            assert_rejected(&home.check(request.clone()), "unavailable");
            assert!(matches!(home.checkpoint(), Err(Error::Ledger(LedgerError::LogCut(8)))));
            let cut = home.verify().unwrap().integrity.issues.pop().unwrap();
            assert!(cut.issue == "log_truncated" && cut.message.contains(says), "{cut:?}");
        }
        assert_eq!(site.read(CHECKPOINT), checkpoint);
    }
}

#[test]
fn a_kept_checkpoint_exposes_a_rollback_and_a_rewrite_made_with_every_secret() {
    let (site, home) = busy();
    let kept = home.checkpoint().unwrap();
    drop(home);
    site.edit_lines(LOG, |lines| lines.truncate(5));
    WATERMARK.iter().chain([&CHECKPOINT]).for_each(|file| site.remove(file));
    let home = site.restart();
    assert!(home.verify().unwrap().notes[0].contains("a missing tail cannot be ruled out"));

    for (events, issue) in [(0, "log_truncated"), (5, "checkpoint_mismatch")] {
        pad(&home, events);
        home.checkpoint().unwrap();
        assert_verifies(&home);
        let report = home
            .verifier()
            .unwrap()
            .checkpoint(kept.clone())
            .verify(&*home.store().snapshot().unwrap());
        assert_eq!(issues(&report.unwrap()), [issue]);
    }
    // Nor does a writer go on under a checkpoint of the other history.
    site.write(CHECKPOINT, kept.to_string());
    assert!(matches!(
        site.restart().checkpoint(),
        Err(Error::Ledger(LedgerError::LogRewritten(8)))
    ));
}

#[test]
fn a_busy_writer_signs_once_a_second_and_when_it_ends() {
    let (site, home) = Site::new();
    let beyond = || site.restart().verify().unwrap().evidence.unwrap().records_beyond_checkpoint;
    pad(&home, 3);
    assert_eq!(beyond(), 2);
    site.wait(1);
    pad(&home, 2);
    assert_eq!(beyond(), 1);
    drop(home);
    assert_eq!(beyond(), 0);
}

#[test]
fn any_changed_byte_of_an_export_or_a_proof_fails() {
    let (site, home) = busy();
    home.export(&site.path("out")).unwrap();
    site.write("proof", home.prove(&"job".parse().unwrap()).unwrap());
    for (evidence, file) in
        [("out", "out/0000000000000000.jsonl"), ("out", "out/checkpoint"), ("proof", "proof")]
    {
        let verify =
            || handseal::verify_path(outsider(key("owner").public()), &site.path(evidence));
        assert!(verify().unwrap().is_clean());
        let whole = site.read(file).into_bytes();
        // Every fifth keeps this quick, and still reaches each member.
        for at in (0..whole.len()).rev().step_by(5) {
            let mut changed = whole.clone();
            changed[at] = if whole[at] == b'1' { b'2' } else { b'1' };
            site.write(file, changed);
            let before = String::from_utf8_lossy(&whole[at.saturating_sub(40)..=at]);
            let is_unreadable = |error| matches!(error, handseal::Error::Unreadable { .. });
            assert!(
                verify().map_or_else(is_unreadable, |report| fails(&report)),
                "{file} passes with the end of {before:?} changed"
            );
        }
        site.write(file, whole);
    }
}

#[test]
fn without_the_chain_key_only_what_the_owners_checkpoint_covers_is_verified() {
    let (site, home) = busy();
    let (out, proof) = (site.path("out"), home.prove(&"job".parse().unwrap()).unwrap());
    home.export(&out).unwrap();
    assert!(matches!(home.export(&out), Err(Error::Ledger(LedgerError::NotEmpty(_)))));
    let (owner, other) = (|| outsider(key("owner").public()), || outsider(key("other").public()));
    for report in
        [handseal::verify_path(other(), &out).unwrap(), other().verify_proof(&proof).unwrap()]
    {
        assert!(
            ["untrusted_owner", "checkpoint_invalid"].iter().all(|it| issues(&report).contains(it))
        );
        assert_eq!(report.handoffs.handoffs_valid, 0);
    }

    assert_delivered(&home.check(hello(&home)));
    site.write("out/0000000000000000.jsonl", site.read(LOG));
    let report = handseal::verify_path(owner(), &out).unwrap();
    assert_eq!(
        (findings(&report), report.messages.messages_valid),
        (vec![("beyond_checkpoint", 8)], 1)
    );

    site.remove("out/checkpoint");
    let mut bare: Value = proof.parse().unwrap();
    bare.as_object_mut().unwrap().remove("checkpoint");
    for report in [
        handseal::verify_path(owner(), &out).unwrap(),
        owner().verify_proof(&bare.to_string()).unwrap(),
    ] {
        assert!(issues(&report) == ["checkpoint_missing"] && fails(&report));
    }
}

#[test]
fn a_log_rolled_into_many_files_serves_running_processes_the_index_and_proofs() {
    let (site, _) = Site::new();
    let open = || {
        site.options().store(FileStore::new(site.path("")).with_file_bytes(8 << 10)).open().unwrap()
    };
    let (homes, mut proofs) = ([open(), open()], Vec::new());
    // Handoffs start at, end at and straddle the edges of the index's blocks of 256 records.
    for (round, start) in [3, 254, 509, 512, 1100].into_iter().enumerate() {
        let home = &homes[round % 2];
        pad(home, start - home.checkpoint().unwrap().size());
        finish(home, &format!("job-{round}"));
        let id = format!("job-{round}").parse().unwrap();
        proofs.push(homes[1 - round % 2].prove(&id).unwrap());
    }
    let early = open().prove(&"job-0".parse().unwrap()).unwrap();
    let hashes = |proof: &str| {
        proof.parse::<Value>().unwrap()["records"][0]["hashes"].as_array().unwrap().len()
    };
    assert_eq!([hashes(&proofs[0]), hashes(&early)], [3, 11]);
    assert!(!early.contains("job-1") && !early.contains("padding"));

    fs::remove_dir_all(site.path("cache")).unwrap();
    proofs.extend(
        (0..5).map(|round| open().prove(&format!("job-{round}").parse().unwrap()).unwrap()),
    );
    for proof in proofs.iter().chain([&early]) {
        let report = outsider(key("owner").public()).verify_proof(proof).unwrap();
        assert!(report.is_clean() && report.handoffs.handoffs_valid == 1, "{report:?}");
    }
    assert_eq!(homes[0].tail(Filter::default()).last(2000).unwrap().len(), 1103);
    assert_verifies(&homes[1]);
    assert!(exported(&site, &homes[0], key("owner").public()).is_clean());

    let mut files: Vec<_> =
        site.path("chain").read_dir().unwrap().map(|file| file.unwrap().path()).collect();
    files.sort();
    assert!(files.len() > 20);
    fs::remove_file(&files[10]).unwrap();
    assert!(open().verify().unwrap().integrity.issues[0].message.contains("seq "));
    for home in [&homes[0], &open()] {
        let refused = home.append_event(AppEvent::new("more"), &());
        assert!(
            matches!(
                refused,
                Err(Error::Ledger(LedgerError::LogCut(_))
                    | Error::Ledger(LedgerError::LogBroken { .. }))
            ),
            "{refused:?}"
        );
    }
}

#[test]
fn new_since_counts_only_later_findings_and_integrity() {
    let (site, home) = busy();
    let [main, ..] = agents(&home);
    main.request_with(&opening("old", "ops")).unwrap();
    let kept: Checkpoint = home.checkpoint().unwrap();
    let nightly = || {
        home.verifier()
            .unwrap()
            .new_since(kept.clone())
            .verify(&*home.store().snapshot().unwrap())
            .unwrap()
    };
    assert_eq!((issues(&nightly()), nightly().severity()), (vec!["missing_ack"], None));
    main.request_with(&opening("new", "ops")).unwrap();
    assert_eq!(nightly().severity(), Some(Severity::Warn));
    site.edit_lines(LOG, |lines| lines[3] = lines[3].replace("enforce", "warn"));
    assert!(fails(&nightly()));
}

#[test]
fn a_dispute_names_who_signed_the_content_and_whether_it_was_agreed() {
    let (_site, home) = busy();
    for (content, context, expected, is_near) in [
        (TASK, None, &["request main true", "ack ops true"][..], false),
        ("done", None, &["result ops false"], false),
        ("hello", None, &["message main true"], false),
        ("hello", Some("a context"), &[], false),
        ("done\r\n", None, &[], true),
    ] {
        let mut dispute = PayloadSearch::new(content.as_bytes(), context).unwrap();
        assert!(
            home.verifier()
                .unwrap()
                .observe(&mut dispute)
                .verify(&*home.store().snapshot().unwrap())
                .unwrap()
                .is_clean()
        );
        let settled = dispute.finish();
        let said: Vec<_> = settled
            .matches
            .iter()
            .map(|it| format!("{} {} {}", it.kind, it.signer, it.agreed))
            .collect();
        assert_eq!(said, expected);
        assert_eq!(settled.final_newline_differs, is_near);
    }
}
