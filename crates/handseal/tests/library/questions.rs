//! Questions to a log: about a gateway's run, and to an export.

use std::{fs, time::Duration};

use handseal::{
    Clock, Error, Filter, Home, LedgerError, LogFolder, PublicKey, Tail,
    flow::{Client, Gateway, Message, Run, Task},
    store::LogLine,
};
use handseal_audit::records::message::Step;
use serde_json::{Value, json};

use crate::{
    prune::{prune, traffic},
    support::*,
};

fn steps(home: &Home, run: &str) -> Vec<Value> {
    let lines = home.tail(Filter { run: Some(run.into()), ..Filter::default() }).last(100).unwrap();
    let records = lines.iter().map(|line| serde_json::from_slice::<Value>(&line.bytes).unwrap());
    records.map(|it| json!([it["identity"], it["detail"]["step"], it["detail"]["codes"]])).collect()
}

#[test]
fn a_run_has_its_message_its_reply_and_its_result_and_nothing_else() {
    let (_site, home) = Site::new();
    let gateway = Gateway::start(&home).unwrap();
    let client = |name| Client::new(home.agent(name).unwrap(), gateway.clone());
    let send = |key: &str| {
        let message =
            Message { idempotency_key: Some(key.into()), once: true, ..Message::new("ops", "hi") };
        client("main").send_with(message).unwrap()
    };
    send("away");
    let (tell, told) = std::sync::mpsc::channel();
    let _ops = client("ops").serve(|_: &Run| Ok(Some("did it".into()))).unwrap();
    let listen = move |run: &Run| Ok(tell.send(run.step).map(|()| Some("3".into()))?);
    let _main = client("main").serve(listen).unwrap();
    let (first, _) = (send("first"), send("second"));
    let task = client("main").spawn(Task::new("main", "count")).unwrap();
    while told.recv_timeout(Duration::from_secs(60)).unwrap() != Step::Announce {}

    assert_eq!(steps(&home, "away"), [json!(["main", "message", ["away"]])]);
    assert_eq!(
        steps(&home, &first.run_id),
        [json!(["main", "message", null]), json!(["ops", "reply", null])]
    );
    let spawned = [json!(["main", "spawn", null]), json!(["main", "announce", null])];
    assert_eq!(steps(&home, &task.run_id), spawned);
    assert!(steps(&home, "other").is_empty());
}

#[test]
fn an_export_answers_as_its_home_does() {
    let (site, home) = Site::new();
    let [main, ops, _] = agents(&home);
    finish(&home, "done");
    site.wait(1);
    main.request_with(&opening("job", "ops")).unwrap();
    let mut child = opening("child", "qa");
    child.parent = Some(ops.ack("job", TASK).unwrap().ack().id().clone());
    ops.request_with(&child).unwrap();
    home.revoke_key(&id("main"), None, None).unwrap();
    home.rotate_owner(&[]).unwrap();
    home.export(&site.path("audit")).unwrap();
    // What the checkpoint does not cover is left out.
    let (listed, job) = (home.handoffs().unwrap(), "job".parse().unwrap());
    let (family, lines) =
        (json!(home.handoff_family(&job).unwrap()), home.tail(Filter::default()).last(99).unwrap());
    ops.request_with(&opening("late", "qa")).unwrap();
    site.write("audit/0000000000000000.jsonl", site.read(LOG));
    for owners in [&[key("owner").public()][..], &[]] {
        let folder = LogFolder::open(&site.path("audit"), owners, START).unwrap();
        assert_eq!(folder.report().is_unpinned(), owners.is_empty());
        assert_eq!(folder.handoffs().unwrap(), listed);
        assert_eq!(json!(folder.handoff_family(&job).unwrap()), family);
        assert_eq!(folder.tail(Filter::default()).last(99).unwrap(), lines);
        assert!(matches!(
            folder.handoff_family(&"late".parse().unwrap()),
            Err(Error::NotInFolder { .. })
        ));
    }
    assert!(listed[2].key_revoked.is_some());
}

#[test]
fn no_question_is_answered_from_an_export_with_a_changed_byte() {
    let (site, home) = Site::new();
    finish(&home, "job");
    home.export(&site.path("audit")).unwrap();
    let open = |owners: &[PublicKey]| LogFolder::open(&site.path("audit"), owners, START).map(drop);
    assert!(matches!(open(&[key("stranger").public()]), Err(Error::Unverified { .. })));
    for file in ["audit/0000000000000000.jsonl", "audit/checkpoint"] {
        let sound = fs::read(site.path(file)).unwrap();
        for at in (0..sound.len()).rev().step_by(13) {
            let mut changed = sound.clone();
            changed[at] ^= 4;
            site.write(file, changed);
            let refused = open(&[]);
            assert!(
                matches!(refused, Err(Error::Unverified { .. } | Error::Unreadable { .. })),
                "{file}, byte {at}: {refused:?}"
            );
        }
        site.write(file, sound);
    }
    open(&[]).unwrap();
}

#[test]
fn a_collector_is_sent_to_the_archive_and_misses_nothing_across_a_prune() {
    let (site, home) = Site::new();
    let after = |mut tail: Tail, seq| {
        let mut seqs = Vec::new();
        let take = |line: &LogLine| {
            seqs.push(handseal_audit::Record::parse(&line.bytes).unwrap().seq);
            Ok::<_, LedgerError>(())
        };
        tail.after(seq, usize::MAX, take).map(|()| (seqs, tail))
    };
    let live = |seq| after(home.tail(Filter::default()), seq);
    agents(&home)[0].request_with(&opening("open", "ops")).unwrap();
    let (_, mut behind) = live(None).unwrap();
    traffic(&home, "old");
    let (old, mut abreast) = live(None).unwrap();
    let archive = prune(&site, &home, "archive");
    traffic(&home, "new");

    let last = *old.last().unwrap();
    assert!(matches!(live(Some(last - 1)), Err(LedgerError::RecordPruned(seq)) if seq == last));
    assert!(matches!(behind.more(), Err(LedgerError::RecordPruned(_))));
    assert!(matches!(home.prove_record(last), Err(Error::Ledger(LedgerError::RecordPruned(_)))));
    let (new, _) = live(Some(last)).unwrap();
    assert!(new[0] == last + 1 && abreast.more().unwrap().len() == new.len());
    let message = home.prove_record(new[new.len() - 7]).unwrap();
    assert_eq!(
        outsider(key("owner").public()).verify_proof(&message).unwrap().messages.messages_valid,
        1
    );
    assert_eq!(home.open_handoffs().unwrap()[0].interaction_id.as_str(), "open");

    home.export(&site.path("audit")).unwrap();
    for (path, seq, seqs, done) in
        [(archive, None, old, "old"), (site.path("audit"), Some(last), new, "new")]
    {
        let folder = LogFolder::open(&path, &[], site.clock.now()).unwrap();
        assert_eq!(after(folder.tail(Filter::default()), seq).unwrap().0, seqs);
        assert_eq!(folder.tail(Filter::default()).last(99).unwrap().len(), seqs.len());
        let handoffs = folder.handoffs().unwrap();
        assert_eq!(
            Vec::from_iter(handoffs.iter().map(|it| it.interaction_id.as_str())),
            ["open", done]
        );
        assert_eq!(folder.handoff_family(&done.parse().unwrap()).unwrap().records.len(), 3);
    }
}

#[test]
fn lines_added_to_a_folder_are_not_shown_and_hide_none() {
    let (site, home) = Site::new();
    traffic(&home, "old");
    let archive = prune(&site, &home, "archive");
    home.export(&site.path("audit")).unwrap();
    agents(&home)[0].request_with(&opening("late", "ops")).unwrap();
    let late = home.tail(Filter::default()).last(1).unwrap().remove(0).bytes;
    // A torn line and then a record, and the record that follows the archive's last.
    let torn = [b"\0\n", &late[..], b"\n"].concat();
    let next = [&late[..], b"\n"].concat();
    for (path, extension, added) in [(site.path("audit"), "jsonl", torn), (archive, "later", next)]
    {
        let answers = || {
            let folder = LogFolder::open(&path, &[], site.clock.now()).unwrap();
            (folder.tail(Filter::default()).last(99).unwrap(), folder.handoffs().unwrap())
        };
        let (sound, file) = (answers(), handseal_fs::list(&path, extension).unwrap().remove(0));
        fs::write(&file, [fs::read(&file).unwrap(), added].concat()).unwrap();
        assert_eq!(answers(), sound, "{extension}");
    }
}

#[test]
fn a_collector_that_has_taken_nothing_yet_goes_on_from_its_number() {
    let (_site, home) = Site::new();
    pad(&home, 3);
    let (all, mut tail) =
        (home.tail(Filter::default()).last(99).unwrap(), home.tail(Filter::default()));
    tail.after(Some(1), 0, |_| Ok::<_, LedgerError>(())).unwrap();
    assert_eq!(tail.more().unwrap(), all[2..]);
}

#[test]
fn a_keeper_cannot_give_a_signed_event_a_recipient() {
    let ((_site, home), ops) = (Site::new(), id("ops"));
    let mut event = handseal::AppEvent::new("tool.call");
    event.agent = Some(&ops);
    let at = home.append_event(event, &()).unwrap();
    let mut forger = forger::Forger::of(&home);
    assert_eq!(forger.verify(&home).events.valid, 1);
    forger.records[at as usize]["scope"] = json!("qa");
    let report = forger.verify(&home);
    assert_eq!((findings(&report), report.events.valid), (vec![("malformed_record", at)], 0));
}
