//! A revoked key stops every handoff that rests on it.

use handseal::{
    Clock, Error, Home, Severity,
    handoff::{Opening, Record},
};

use crate::support::*;

#[track_caller]
fn assert_stopped<T: std::fmt::Debug>(step: Result<T, Error>) {
    assert_eq!(step.unwrap_err().code().as_str(), "key_revoked");
}

fn child(name: &str, parent: &str, to: &str) -> Opening {
    let mut child = opening(name, to);
    child.parent = Some(parent.parse().unwrap());
    child
}

/// Each handoff that the list marks, with the one in which the key signed. All views must agree.
fn marked(home: &Home) -> Vec<String> {
    let (list, report) = (home.handoffs().unwrap(), home.verify().unwrap());
    for summary in &list {
        let (id, mark) = (&summary.interaction_id, &summary.key_revoked);
        let family = home.handoff_family(id).unwrap();
        assert_eq!(family.summary, *summary);
        assert!(family.children.iter().all(|child| list.contains(&child.summary)));
        assert_eq!(home.handoff(id).unwrap().key_revoked(), mark.as_ref());
        assert_eq!(report.handoffs.key_revoked.contains(id.as_str()), mark.is_some());
    }
    let mark = |it: handseal::handoff::Summary| {
        Some(format!("{} by {}", it.interaction_id, it.key_revoked?.interaction_id))
    };
    list.into_iter().filter_map(mark).collect()
}

#[test]
fn a_handoff_under_a_revoked_key_can_only_be_declined_or_cancelled() {
    for is_backdated in [false, true] {
        let (site, home) = Site::new();
        let ([main, ops, _], theft) = (agents(&home), site.clock.now());
        site.wait(1);
        let asked = main.request_with(&opening("asked", "ops")).unwrap();
        let taken = main.request_with(&opening("taken", "ops")).unwrap();
        let work = ops.ack("taken", TASK).unwrap();
        finish(&home, "done");
        site.wait(1);
        site.restart().revoke_key(&id("main"), None, is_backdated.then_some(theft)).unwrap();
        assert_stopped(main.accept("done", "done"));
        assert_stopped(main.request_with(&opening("asked", "ops")));
        site.restart().rotate_key(&id("main"), None).unwrap();

        let before = records(home.store()).len();
        assert_stopped(ops.ack("asked", TASK));
        assert_stopped(ops.ack(&asked, "another task"));
        assert_stopped(ops.ack("taken", TASK));
        assert_stopped(ops.resume("taken"));
        assert_stopped(work.result("done"));
        assert_stopped(main.accept("done", "done"));
        assert_stopped(main.request_with(&opening("asked", "ops")));
        assert_stopped(ops.request_with(&child("child", "taken", "qa")));
        assert_stopped(home.record(&asked));
        assert_stopped(home.record(work.ack()));
        assert_eq!(records(home.store()).len(), before);
        assert_eq!(marked(&home), ["asked by asked", "taken by taken", "done by done"]);
        let warned = |home: &Home| {
            let found = home.verify().unwrap().handoffs.issues.into_iter();
            found.filter(|it| (it.issue, it.severity) == ("key_revoked", Severity::Warn)).count()
        };
        assert_eq!(warned(&home), 2);
        let proof = home.prove(&home.handoff_id(&asked).unwrap()).unwrap();
        let proved = outsider(key("owner").public()).verify_proof(&proof).unwrap();
        assert!(issues(&proved).contains(&"key_revoked"));

        // The way out.
        ops.decline(&asked, None).unwrap();
        main.cancel(&taken, None).unwrap();
        finish(&home, "again");
        assert_eq!(warned(&home), 0);
        assert_eq!(home.verify().unwrap().is_clean(), !is_backdated);
    }
}

#[test]
fn a_revoked_key_stops_every_descendant_and_no_ancestor() {
    let (_site, home) = Site::new();
    let [main, ops, qa] = agents(&home);
    // The first is logged before its parent, and the last two name each other.
    qa.request_with(&child("early", "middle", "ops")).unwrap();
    ops.request_with(&opening("top", "main")).unwrap();
    let top = main.ack("top", TASK).unwrap();
    home.rotate_key(&id("main"), None).unwrap();
    main.request_with(&child("upper", "top", "ops")).unwrap();
    drop(ops.ack("upper", TASK).unwrap());
    ops.request_with(&child("middle", "upper", "qa")).unwrap();
    drop(qa.ack("middle", TASK).unwrap());
    qa.request_with(&child("lower", "middle", "ops")).unwrap();
    qa.request_with(&child("one", "two", "ops")).unwrap();
    drop(ops.ack("one", TASK).unwrap());
    ops.request_with(&child("two", "one", "qa")).unwrap();

    home.revoke_key(&id("main"), None, None).unwrap();
    home.rotate_key(&id("main"), None).unwrap();
    assert_eq!(
        marked(&home),
        ["early", "upper", "middle", "lower"].map(|it| format!("{it} by upper"))
    );
    for name in ["early", "lower"] {
        assert_stopped(ops.ack(name, TASK));
        ops.decline(name, None).unwrap();
    }
    let proof = home.prove(&"lower".parse().unwrap()).unwrap();
    let verify = |proof: &str| outsider(key("owner").public()).verify_proof(proof).unwrap();
    assert_eq!(issues(&verify(&proof)), ["key_revoked"]);
    let mut cut: serde_json::Value = proof.parse().unwrap();
    cut.as_object_mut().unwrap().remove("revoked_ancestor").unwrap();
    assert_eq!(issues(&verify(&cut.to_string())), ["proof_invalid"]);
    assert_stopped(qa.resume("middle"));
    drop(qa.ack("two", TASK).unwrap());
    top.result("done").unwrap();
}

#[test]
fn a_token_from_a_home_that_has_not_heard_of_the_revocation_is_refused() {
    let ((_here, home), (_there, far)) = (Site::new(), Site::new());
    let [main, ops, _] = agents(&far);
    let ask = |name| main.request_with(&opening(name, "ops")).unwrap();
    let [first, second, unseen] = ["first", "second", "unseen"].map(ask);
    assert!(home.record(&first).unwrap() && home.record(&second).unwrap());
    let ack: Record = ops.ack("first", TASK).unwrap().ack().clone();
    let below = ops.request_with(&child("below", "first", "qa")).unwrap();

    home.revoke_key(&id("main"), None, None).unwrap();
    for record in [&unseen, &ack, &below, &main.cancel("first", None).unwrap()] {
        assert_stopped(home.record(record));
        assert_stopped(home.handoff_id(record));
    }
    assert!(home.record(&ops.decline("second", None).unwrap()).unwrap());
}
