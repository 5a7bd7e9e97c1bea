//! Keys that are replaced, revoked, stolen or put back.

use handseal::{
    Added, Checkpoint, Clock, Error, Home, KeyState, LedgerError, PublicKey, SigningKey,
    identity::Statement,
};
use handseal_audit::Tree;

use crate::support::{forger::Forger, *};

const OWNERS: &str = "policy/owners.json";
const MAIN_KEY: &str = "secrets/agent-keys/main.json";

#[test]
fn what_was_signed_before_a_rotation_arrives_and_a_handoff_goes_on() {
    let (site, running) = Site::new();
    let [main, ops, _] = agents(&running);
    let in_flight = hello(&running);
    main.request_with(&opening("job", "ops")).unwrap();
    let work = ops.ack("job", TASK).unwrap();
    site.wait(1);
    for agent in ["main", "ops"] {
        site.restart().rotate_key(&id(agent), None).unwrap();
    }
    site.wait(1);
    assert_delivered(&running.check(in_flight));
    assert_delivered(&running.check(main.sign("ops", "again").unwrap()));
    assert_rejected(&running.check(site.signed_with("main", "main")), "unknown-sender");
    work.result("done").unwrap();
    main.accept("job", "done").unwrap();

    assert_eq!(assert_verifies(&running), 2);
    let signers = decisions(running.store());
    assert_ne!(signers[0]["detail"]["keyId"], signers[1]["detail"]["keyId"]);
    let proof = running.prove(&"job".parse().unwrap()).unwrap();
    assert!(outsider(key("owner").public()).verify_proof(&proof).unwrap().is_clean());
    let back = running.rotate_key(&id("main"), Some(key("main").public()));
    assert!(matches!(back, Err(Error::KeySpent)));
}

#[test]
fn a_backdated_revocation_fails_what_was_logged_after_it_wherever_it_is_verified() {
    let (site, home) = Site::new();
    assert_delivered(&home.check(hello(&home)));
    let theft = site.clock.now();
    site.wait(10);
    assert_delivered(&home.check(hello(&home)));
    finish(&home, "job");
    home.rotate_key(&id("main"), None).unwrap();
    let stolen = key("main").public().id().to_string();
    assert!(matches!(
        home.revoke_key(&id("main"), Some(&stolen[..7]), None),
        Err(Error::UnknownKeyId(_))
    ));
    for since in [theft, site.clock.now()] {
        home.revoke_key(&id("main"), Some(&stolen[..8]), Some(since)).unwrap();
    }
    assert_delivered(&home.check(hello(&home)));

    let with_file = home.verify().unwrap();
    site.remove(STATEMENTS);
    for report in [with_file, home.verify().unwrap(), exported(&site, &home, key("owner").public())]
    {
        assert_eq!(findings(&report), [("key_revoked", 6), ("key_revoked", 5)]);
        assert_eq!(report.messages.messages_valid, 2);
    }
    let proof = home.prove(&"job".parse().unwrap()).unwrap();
    assert_eq!(
        issues(&outsider(key("owner").public()).verify_proof(&proof).unwrap()),
        ["key_revoked"]
    );
    // Other homes and the owner still hear of it.
    assert!(home.export_keys().unwrap().contains("revoked"));
    let listed = &home.keys().unwrap()[1];
    assert_eq!((listed.state, listed.since), (KeyState::Revoked, Some(theft)));
}

#[test]
fn a_revoked_key_stays_out_whichever_old_files_are_put_back() {
    for (files, code) in [
        (&[MAIN_KEY][..], "revoked"),
        (&[MAIN_KEY, STATEMENTS], "revoked"),
        (&[MAIN_KEY, REGISTRY], "registry"),
        (&[MAIN_KEY, STATEMENTS, REGISTRY], "registry"),
    ] {
        let (site, running) = Site::new();
        assert_delivered(&running.check(hello(&running)));
        let old: Vec<_> = files.iter().map(|file| (file, site.read(file))).collect();
        site.restart().revoke_key(&id("main"), None, None).unwrap();
        old.iter().for_each(|(file, text)| site.write(file, text));
        for home in [&running, &site.restart()] {
            assert_rejected(&home.check(site.signed_with("main", "main")), code);
        }
        running.recover().unwrap();
        assert_rejected(&running.check(site.signed_with("main", "main")), "revoked");
        assert!(matches!(running.agent("main").unwrap().sign("ops", "hi"), Err(Error::Revoked(_))));
        running.rotate_key(&id("main"), None).unwrap();
        assert_delivered(&running.check(hello(&running)));
        assert_eq!(assert_verifies(&running), 2);
    }
}

fn awaited(added: Added) -> Option<PublicKey> {
    let Added::AwaitsOwner(key) = added else { panic!("{added:?}") };
    Some(key)
}

#[test]
fn a_home_whose_owner_is_elsewhere_follows_by_export_and_import() {
    let ((site, owner), far_site, first) = (Site::new(), Site::empty(), key("owner").public());
    let far = far_site.options().init(["far", "ops"], Some(first)).unwrap();
    let carry = || far.import_keys(&owner.export_keys().unwrap()).unwrap();
    let speaks =
        || assert_delivered(&far.check(far.agent("far").unwrap().sign("ops", "hi").unwrap()));
    owner.add_key(&id("far"), far.public_key(&id("far")).ok()).unwrap();
    carry();
    speaks();
    assert!(matches!(far.checkpoint(), Err(Error::Ledger(LedgerError::LogKeyUnendorsed(_)))));
    assert!(!far_site.path(CHECKPOINT).exists());
    let log_key = awaited(far.add_log_key(None).unwrap());
    owner.add_log_key(log_key).unwrap();

    let next = awaited(far.rotate_key(&id("far"), None).unwrap());
    speaks();
    owner.rotate_key(&id("far"), next).unwrap();
    carry();
    speaks();
    assert_eq!(far.public_key(&id("far")).ok(), next);

    let (before, second) = (owner.export_keys().unwrap(), owner.rotate_owner(&[]).unwrap());
    carry();
    speaks();
    assert_eq!(far.owners().unwrap().keys(), [second]);
    assert!(matches!(far.import_keys(&before), Err(Error::KeysRefused(_))));
    assert_eq!(assert_verifies(&far), 4);
    for anchor in [first, second] {
        assert!(
            exported(&far_site, &far, anchor).is_clean()
                && exported(&site, &owner, anchor).is_clean()
        );
    }

    assert!(matches!(owner.rotate_owner(&[first]), Err(Error::NotALogKey(_))));
    owner.rotate_owner(log_key.as_slice()).unwrap();
    carry();
    assert!(matches!(far.checkpoint(), Err(Error::Ledger(LedgerError::LogKeyUnendorsed(_)))));
}

#[test]
fn secrets_stolen_before_the_owner_rotated_cannot_write_a_log_for_the_new_owner() {
    let (site, home) = Site::new();
    assert_delivered(&home.check(hello(&home)));
    let kept = home.checkpoint().unwrap();
    let stolen_log_key = SigningKey::from_file(&site.read(LOG_KEY)).unwrap();
    let owner = site.restart().rotate_owner(&[]).unwrap();
    assert_delivered(&home.check(hello(&home)));
    home.export(&site.path("out")).unwrap();
    assert!(
        handseal::verify_path(outsider(owner).checkpoint(kept.clone()), &site.path("out"))
            .unwrap()
            .is_clean()
    );

    // The thief drops the first message, and adds another log key on the old owner's word.
    let (thief, mut forger) = (key("thief"), Forger::of(&home));
    forger.records.remove(3);
    let mut endorsement = forger.records[forger.last("keys.statement")].clone();
    endorsement["detail"] =
        serde_json::json!(Statement::log_key(thief.public(), START, &key("owner")).unwrap());
    forger.records.insert(2, endorsement);
    let store = forger.store();
    let log = handseal::store::Store::snapshot(&store).unwrap();
    let lines: Vec<_> = log.read(0).map(|line| line.unwrap().bytes).collect();
    let tree: Tree = lines.iter().map(|line| handseal_audit::leaf_hash(line)).collect();
    site.write("out/0000000000000000.jsonl", [lines.join(&b'\n'), vec![b'\n']].concat());
    for signer in [&thief, &stolen_log_key] {
        site.write(
            "out/checkpoint",
            Checkpoint::sign(kept.origin(), &tree, signer).unwrap().to_string(),
        );
        let report = handseal::verify_path(outsider(owner), &site.path("out")).unwrap();
        assert_eq!(issues(&report), ["checkpoint_invalid"]);
    }

    // Nor does the home take a registry or a successor from the replaced key.
    let (_, stolen) = Site::new();
    stolen.add_key(&id("thief"), None).unwrap();
    for _ in 0..2 {
        assert!(matches!(
            home.import_keys(&stolen.export_keys().unwrap()),
            Err(Error::KeysRefused(_))
        ));
        stolen.rotate_owner(&[]).unwrap();
    }
}

/// Leaves what `change` would if it stopped after writing the first `written` of `files`.
fn interrupted(change: fn(&Home), files: &[&str], written: usize) -> Site {
    let (site, home) = Site::new();
    assert_delivered(&home.check(hello(&home)));
    let unwritten = files[written..].iter().chain(&[LOG, CHECKPOINT]).chain(&WATERMARK);
    let before: Vec<_> = unwritten.map(|file| (*file, site.read(file))).collect();
    change(&home);
    drop(home);
    for (file, text) in before {
        if file.starts_with("secrets/") {
            site.write(&format!("{file}.next"), site.read(file));
        }
        site.write(file, text);
    }
    site
}

#[test]
fn a_rotation_that_is_interrupted_leaves_a_working_home_and_can_be_repeated() {
    let agent: fn(&Home) =
        |home| assert!(matches!(home.rotate_key(&id("main"), None), Ok(Added::Registered(_))));
    let owner: fn(&Home) =
        |home| assert_ne!(home.rotate_owner(&[]).unwrap(), key("owner").public());
    for (change, files) in [
        (agent, &[STATEMENTS, REGISTRY, MAIN_KEY][..]),
        (owner, &[STATEMENTS, REGISTRY, OWNERS, OWNER_KEY, LOG_KEY]),
    ] {
        for written in 0..=files.len() {
            let site = interrupted(change, files, written);
            let home = site.restart();
            if files[written..].contains(&OWNERS) {
                // The successor is pinned beside the old key before all else.
                let next = SigningKey::from_file(&site.read(&format!("{OWNER_KEY}.next"))).unwrap();
                let both: handseal::Owners =
                    [key("owner").public(), next.public()].into_iter().collect();
                site.write(OWNERS, both.to_json());
            }
            for _ in 0..2 {
                site.wait(1);
                assert_delivered(&home.check(hello(&home)));
                assert_verifies(&home);
                assert!(exported(&site, &home, key("owner").public()).is_clean(), "{written}");
                change(&home);
                assert_eq!(home.owners().unwrap().keys(), [home.local_owner().unwrap().unwrap()]);
            }
        }
    }
}
