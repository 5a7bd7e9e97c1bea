//! Questions to a log: about a gateway's run, and to an export.

use std::fs;

use handseal::{
    Error, Filter, Home, LogFolder, PublicKey,
    flow::{Client, Gateway, Message, Run, Task},
};
use serde_json::{Value, json};

use crate::support::*;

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
    let _main = client("main").serve(move |_: &Run| Ok(tell.send(()).map(|()| None)?)).unwrap();
    let (first, _) = (send("first"), send("second"));
    let task = client("main").spawn(Task::new("main", "count")).unwrap();
    told.recv_timeout(std::time::Duration::from_secs(60)).unwrap();

    assert_eq!(steps(&home, "away"), [json!(["main", "message", ["away"]])]);
    assert_eq!(
        steps(&home, &first.run_id),
        [json!(["main", "message", null]), json!(["ops", "reply", null])]
    );
    assert_eq!(steps(&home, &task.run_id)[0], json!(["main", "spawn", null]));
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
