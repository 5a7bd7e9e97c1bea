//! Handoffs in a gateway's log: by `through`, and by a message that is a task.

use std::{
    path::Path,
    sync::{Arc, Mutex, mpsc},
    time::Duration,
};

use handseal::{
    Agent, Home,
    flow::{Answer, Client, Gateway, Message, Reply, Run, Serving, Status, Step, Transport},
    handoff::{Deadline, Kind, Payload, State, Status as Outcome},
};
use serde_json::{Value, json};

use crate::support::{orgs::*, tapped::Tapped, *};

type Runs = Arc<Mutex<Vec<(Step, Option<String>)>>>;

fn serve(
    agent: Agent,
    gateway: impl Transport + 'static,
    respond: impl Fn(&Run) -> Reply + Send + Sync + 'static,
) -> (Serving, Runs) {
    let runs = Runs::default();
    let seen = runs.clone();
    let respond = move |run: &Run| {
        seen.lock().unwrap().push((run.step, run.handoff.clone()));
        respond(run)
    };
    (Client::new(agent, gateway).serve(respond).unwrap(), runs)
}

fn answers(_: &Run) -> Reply {
    Ok(Some(ANSWER.into()))
}

fn task(to: &str) -> Message {
    Message { handoff: true, idempotency_key: Some("k".into()), ..Message::new(to, TASK) }
}

fn states(home: &Home) -> Vec<State> {
    home.handoffs().unwrap().iter().map(|it| it.state).collect()
}

#[track_caller]
fn assert_done(answer: &Answer) {
    assert!(
        answer.status == Status::Ok && answer.reasons.is_empty() && answer.handoff.is_some(),
        "{answer:?}"
    );
}

#[test]
fn a_task_and_its_sub_task_are_signed_by_themselves_and_a_retry_adds_nothing() {
    let (_site, home) = Site::new();
    let ([main, ops, qa], gateway) = (agents(&home), Gateway::start(&home).unwrap());
    let (_qa, checks) = serve(qa, gateway.clone(), |_| Ok(None));
    let (_ops, runs) = serve(ops, gateway.clone(), |run| {
        assert_done(&run.client().send_with(task("qa"))?);
        answers(run)
    });
    let (_main, turns) = serve(main.clone(), gateway.clone(), answers);
    let client = Client::new(main, gateway.clone());
    let answer = client.send_with(task("ops")).unwrap();
    assert_done(&answer);
    assert_eq!(client.send_with(task("ops")).unwrap(), answer);
    let plain = client.send_with(Message { handoff: false, ..task("ops") }).unwrap();
    assert_eq!(plain.reasons[0].code, "idempotency-conflict");
    gateway.wait_until_idle();

    let family = home.handoff_family(&answer.handoff.clone().unwrap().parse().unwrap()).unwrap();
    let contents =
        Vec::from_iter(family.records.iter().map(|it| it.body().step.content().unwrap()));
    assert_eq!(contents, [TASK, TASK, ANSWER, ANSWER].map(|text| Payload::from(text).0));
    assert_eq!(*runs.lock().unwrap(), [(Step::Message, answer.handoff)]);
    assert_eq!(
        checks.lock().unwrap()[0].1,
        Some(family.children[0].summary.interaction_id.to_string())
    );
    assert!(turns.lock().unwrap().is_empty());
    assert_eq!(states(&home), [State::Accepted; 2]);
    assert!(home.verify().unwrap().is_clean());
}

#[test]
fn a_question_gets_one_run_even_from_a_gateway_that_offers_a_turn() {
    let (_site, home) = Site::new();
    let ([main, ops, _], gateway) = (agents(&home), Gateway::start(&home).unwrap());
    let (_ops, runs) = serve(ops, gateway.clone(), answers);
    let (keep, kept) = mpsc::channel();
    let keep = move |frame: Value| {
        keep.send(frame["payload"].clone()).unwrap();
        vec![frame]
    };
    let (_main, turns) = serve(main.clone(), gateway.clone(), answers);
    let client = Client::new(main.clone(), Tapped(gateway.clone(), "ws://own", Arc::new(keep)));
    let answer = client.send_with(Message { once: true, ..Message::new("ops", "?") }).unwrap();
    assert_eq!((answer.status, answer.bound, answer.handoff), (Status::Ok, Some(true), None));
    gateway.wait_until_idle();
    assert_eq!(decisions(home.store()).len(), 2);

    let reply = kept.try_iter().last().unwrap();
    let turn = json!({ "type": "event", "event": "run", "payload": { "id": 1, "step": "reply", "sessionKey": "agent:main:main",
        "message": "", "verified": true, "chain": "", "request": reply["request"], "question": reply["question"] } });
    let (finish, finished) = mpsc::channel();
    let offer = move |frame: Value| {
        if frame["id"] == "-" {
            finish.send(()).unwrap();
        }
        if frame["payload"]["type"] == "hello-ok" { vec![frame, turn.clone()] } else { vec![frame] }
    };
    let (_again, offered) = serve(main, Tapped(gateway, "ws://own", Arc::new(offer)), answers);
    finished.recv().unwrap();
    std::thread::sleep(Duration::from_millis(100));
    assert_eq!([runs, turns, offered].map(|it| it.lock().unwrap().len()), [1, 0, 0]);
}

#[test]
fn a_rejected_task_opens_nothing_and_a_failed_one_has_a_failed_result() {
    let (_site, home) = Site::new();
    let ([main, ops, _], gateway) = (agents(&home), Gateway::start(&home).unwrap());
    let client = Client::new(main, gateway.clone());
    let away = client.send_with(task("ops")).unwrap();
    assert_eq!((away.status, away.handoff, states(&home)), (Status::Rejected, None, vec![]));

    let _ops = serve(ops, gateway.clone(), |_| Err("\u{1b}[31mno\n  [paper] é".into()));
    let failed = client.send_with(task("ops")).unwrap();
    assert_eq!((failed.status, failed.reasons.len()), (Status::Error, 1), "{failed:?}");
    assert_eq!(failed.reasons[0].message, "no [paper] é");
    let listed = &home.handoffs().unwrap()[0];
    assert_eq!((listed.state, listed.status), (State::Accepted, Some(Outcome::Failed)));
    let operator = Client::operator(home, gateway).send_with(task("ops"));
    assert!(operator.unwrap_err().to_string().contains("not the operator's"));
}

#[test]
fn a_waiting_task_shows_as_open_and_never_starts_once_it_is_cancelled() {
    let (_site, home) = Site::new();
    let ([main, ops, _], gateway) = (agents(&home), Gateway::start(&home).unwrap());
    let (go_on, held) = mpsc::channel::<()>();
    let held = Mutex::new(held);
    let (_ops, runs) = serve(ops, gateway.clone(), move |run| {
        held.lock().unwrap().recv().map_or_else(|_| answers(run), |()| Ok(None))
    });
    let client = Client::new(main.clone(), gateway);
    let send = |key: &str, seconds| {
        let timeout = Duration::from_secs(seconds);
        client
            .send_with(Message { timeout, idempotency_key: Some(key.into()), ..task("ops") })
            .unwrap()
    };
    let (first, second) = (send("1", 0), send("2", 0));
    assert_eq!((first.status, states(&home)[1]), (Status::Accepted, State::Requested));
    main.cancel(&second.handoff.unwrap(), None).unwrap();
    drop(go_on);

    assert_done(&send("1", 60));
    assert!(send("2", 60).reasons[0].message.contains("cancelled"));
    assert_eq!(
        (states(&home), runs.lock().unwrap().len()),
        (vec![State::Accepted, State::Cancelled], 1)
    );
}

#[test]
fn a_gateway_can_neither_strip_a_handoff_nor_change_its_steps() {
    let (_site, home) = Site::new();
    let ([main, ops, qa], gateway) = (agents(&home), Gateway::start(&home).unwrap());
    let other = qa.request("ops", TASK).unwrap().token();
    let client = Client::new(main, gateway.clone());
    for (key, token) in [("1", Value::Null), ("2", other.into())] {
        let edit = move |mut frame: Value| {
            if frame["event"] == "run" {
                frame["payload"]["handoffRequest"] = token.clone();
            } else if frame["payload"]["tokens"].is_array() {
                frame["payload"]["tokens"] = json!([]);
            }
            vec![frame]
        };
        let (_ops, runs) =
            serve(ops.clone(), Tapped(gateway.clone(), "ws://own", Arc::new(edit)), answers);
        let answer =
            client.send_with(Message { idempotency_key: Some(key.into()), ..task("ops") }).unwrap();
        assert!(answer.reasons[0].message.contains("was not taken on"), "{answer:?}");
        assert!(runs.lock().unwrap().is_empty());
    }
    assert_eq!(states(&home), [State::Requested, State::Cancelled, State::Cancelled]);

    let honest = qa.request_with(&opening("job", "ops")).unwrap();
    let forged = honest.body().clone().sign(&key("main")).token();
    let edit = move |mut frame: Value| {
        if frame["payload"]["tokens"].is_array() {
            frame["payload"]["tokens"] = json!([forged]);
        }
        vec![frame]
    };
    let remote = ops.through(Tapped(gateway, "ws://own", Arc::new(edit)));
    assert_refused(remote.ack("job", TASK), "unknown-sender", "qa");
}

#[test]
fn an_agent_through_a_gateway_needs_no_log_and_sees_only_its_own_handoffs() {
    let (site, home) = Site::new();
    let gateway = Gateway::start(&home).unwrap();
    let remote = Site::by(&site.clock);
    for file in [CONFIG, REGISTRY, "policy/owners.json"] {
        remote.write(file, site.read(file));
    }
    AGENTS
        .iter()
        .for_each(|name| remote.write_key(&format!("secrets/agent-keys/{name}.json"), name));
    let [main, ops, qa] = agents(&remote.restart()).map(|agent| agent.through(gateway.clone()));

    let mut terms = opening("job", "ops");
    (terms.deadline, terms.hops) = (Some(Deadline::In(Duration::from_secs(60))), Some(1));
    let request = main.request_with(&terms).unwrap();
    assert_eq!(main.request_with(&terms).unwrap().token(), request.token());
    assert_refused(qa.handoff(request.id()), "no-handoff", "job");
    assert_refused(qa.handoff_id(&request), "malformed", "no part");
    assert_refused(ops.ack("job", "another task"), "payload_mismatch", "");
    assert_eq!(records(home.store()).last().unwrap()["detail"]["issue"], "payload_mismatch");
    let work = ops.ack("job", TASK).unwrap();

    let mut child = opening("part", "qa");
    child.parent = Some(request.id().clone());
    let terms = ops.request_with(&child).unwrap().body().step.terms().cloned().unwrap();
    assert_eq!((terms.hops, terms.deadline), (Some(0), Some(START.after(Duration::from_secs(60)))));
    qa.decline("part", None).unwrap();
    work.check_open().unwrap();
    main.accept(&work.result(ANSWER).unwrap().token(), ANSWER).unwrap();
    assert_refused(work.check_open(), "out_of_order", "accepted");
    assert_refused(qa.request_with(&opening("job", "ops")), "conflicting_records", "gateway");

    assert_eq!(states(&home), [State::Accepted, State::Declined]);
    assert_eq!((issues(&home.verify().unwrap()), states(&remote.restart())), (vec![], vec![]));
}

#[test]
fn a_task_between_partners_is_in_both_logs_at_either_sides_gateway() {
    for is_at_ours in [true, false] {
        let [acme, globex, initech] = trio();
        let gateway = Gateway::start(if is_at_ours { &acme.home } else { &globex.home }).unwrap();
        let _serving = serve(globex.assistant(), gateway.clone(), answers);
        let answer = Client::new(acme.assistant(), gateway.clone())
            .send_with(task("assistant@globex"))
            .unwrap();
        assert_done(&answer);
        let name = answer.handoff.unwrap();
        let in_full = format!("{name}@acme");
        assert!(
            globex.home.handoff(&in_full.parse().unwrap()).unwrap().record(Kind::Result).is_some()
        );
        let report = acme
            .auditor(&globex)
            .verify_proofs([&acme.prove(&name), &globex.prove(&in_full)])
            .unwrap();
        assert!(report.is_clean() && states(&acme.home) == [State::Accepted], "{report:?}");
        assert_refused(
            initech.assistant().through(gateway).handoff(&in_full.parse().unwrap()),
            "no-handoff",
            "",
        );
    }
}

fn stored() -> std::path::PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../fixtures/stored/4/waiting-task")
}

const STORED: [&str; 3] = [LOG, CHECKPOINT, "state/gateway.jsonl"];

#[test]
fn a_stored_waiting_task_runs_as_a_handoff() {
    let (site, home) = Site::new();
    drop(home);
    STORED.iter().for_each(|file| site.write(file, std::fs::read(stored().join(file)).unwrap()));
    let home = site.restart();
    let ([main, ops, _], gateway) = (agents(&home), Gateway::start(&home).unwrap());
    let (_ops, runs) = serve(ops, gateway.clone(), answers);
    let answer = Client::new(main, gateway).send_with(task("ops")).unwrap();
    assert_done(&answer);
    assert_eq!(*runs.lock().unwrap(), [(Step::Message, answer.handoff)]);
}

fn results(home: &Home) -> Vec<Option<Outcome>> {
    home.handoffs().unwrap().iter().map(|it| it.status).collect()
}

#[test]
fn no_result_is_signed_as_done_that_cannot_reach_the_sender() {
    let (_site, home) = Site::new();
    let ([main, ops, qa], gateway) = (agents(&home), Gateway::start(&home).unwrap());
    let client = Client::new(main, gateway.clone());
    let _ops = serve(ops, gateway.clone(), |_| Ok(Some("\u{7}".into())));
    assert!(client.send_with(task("ops")).unwrap().reasons[0].message.contains("control-chars"));

    let ((started, has_started), (done, is_done)) = (mpsc::channel(), mpsc::channel::<()>());
    let (serving, _) = serve(qa, gateway, move |run| {
        let _until_the_end = &done;
        started.send(())?;
        while !run.is_cancelled() {
            std::thread::sleep(Duration::from_millis(5));
        }
        Ok(None)
    });
    client
        .send_with(Message { timeout: Duration::ZERO, idempotency_key: None, ..task("qa") })
        .unwrap();
    has_started.recv().unwrap();
    drop(serving);
    assert!(is_done.recv().is_err());
    assert_eq!(results(&home), [Some(Outcome::Failed); 2]);
}

#[test]
fn a_result_is_accepted_only_as_the_sender_was_told_it() {
    let (_site, home) = Site::new();
    let ([main, ops, _], gateway) = (agents(&home), Gateway::start(&home).unwrap());
    let _ops = serve(ops, gateway.clone(), answers);
    let deny = |mut frame: Value| {
        if frame["payload"]["status"] == "ok" {
            frame["payload"] = json!({ "status": "error", "runId": "k", "reply": null, "reasons": [{ "code": "run-failed", "message": ANSWER }] });
        }
        vec![frame]
    };
    let lied_to = Client::new(main.clone(), Tapped(gateway.clone(), "ws://own", Arc::new(deny)));
    let answer = lied_to.under(Some("parent".parse().unwrap())).send_with(task("ops")).unwrap();
    assert!(
        answer.reasons[1].code == "handoff-unfinished"
            && answer.reasons[1].message.contains("as done, so")
    );
    assert_eq!(states(&home), [State::Done]);
    // A retry from outside the run that sent it.
    assert_done(&Client::new(main, gateway).send_with(task("ops")).unwrap());
    assert_eq!(states(&home), [State::Accepted]);
}

#[test]
fn a_partners_gateway_gets_no_inner_step_and_no_second_story() {
    let [acme, globex, _] = trio();
    let gateway = Gateway::start(&globex.home).unwrap();
    let hide = |mut frame: Value| {
        if let Some(tokens) = frame["payload"]["tokens"].as_array_mut() {
            tokens.truncate(2);
        }
        vec![frame]
    };
    let ours = acme.assistant().through(Tapped(gateway, "wss://partner.example", Arc::new(hide)));
    assert_refused(
        ours.request("clerk", TASK),
        "malformed",
        "only the steps of handoffs with that partner",
    );

    globex.ask(&acme, "job");
    let work = ours.ack("job@globex", TASK).unwrap();
    let first = work.result(ANSWER).unwrap();
    assert_eq!(work.result(ANSWER).unwrap().token(), first.token());
    assert_refused(work.result("1 EUR"), "conflicting_records", "");
    assert!(records(globex.home.store()).iter().all(|it| it["action"] != "handoff.alert"));

    let nameless = |mut frame: Value| {
        if frame["payload"]["type"] == "hello-ok" {
            frame["payload"]["proof"] = Value::Null;
        }
        vec![frame]
    };
    let unproved =
        Tapped(Gateway::start(&acme.home).unwrap(), "wss://partner.example", Arc::new(nameless));
    assert!(
        Client::new(acme.assistant(), unproved)
            .event("a", ())
            .unwrap_err()
            .to_string()
            .contains("no event")
    );
}

#[test]
fn a_gateway_takes_only_so_much_and_a_client_only_the_handoff_that_it_asked_for() {
    let (_site, home) = Site::new();
    let ([main, ops, _], gateway) = (agents(&home), Gateway::start(&home).unwrap());
    let request = main.request_with(&opening("job", "ops")).unwrap();
    let refused =
        Client::new(main, gateway.clone()).record(&vec![request.clone(); 17]).unwrap_err();
    assert!(refused.to_string().contains("at most 16"));
    let operator = Client::operator(home, gateway.clone());
    assert_eq!(operator.handoff(request.id()).unwrap_err().code().as_str(), "not-allowed");
    let swap = move |mut frame: Value| {
        if frame["payload"]["tokens"].is_array() {
            frame["payload"]["tokens"] = json!([request.token()]);
        }
        vec![frame]
    };
    let remote = ops.through(Tapped(gateway, "ws://own", Arc::new(swap)));
    assert_refused(remote.ack("other", TASK), "malformed", "another handoff");
}

#[test]
fn a_cancel_at_the_gateway_stops_the_run_and_a_refusal_by_the_recipient_closes_the_handoff() {
    let (_site, home) = Site::new();
    let ([main, ops, qa], gateway) = (agents(&home), Gateway::start(&home).unwrap());
    let (tell, told) = mpsc::channel();
    let _ops = serve(ops, gateway.clone(), move |run| {
        tell.send(run.handoff.clone())?;
        while !run.is_cancelled() {
            std::thread::sleep(Duration::from_millis(5));
        }
        Ok(tell.send(None).map(|()| None)?)
    });
    let (client, patience) = (Client::new(main.clone(), gateway.clone()), Duration::from_secs(60));
    std::thread::scope(|scope| {
        let sent = scope.spawn(|| client.send_with(task("ops")).unwrap());
        main.through(gateway.clone())
            .cancel(&told.recv_timeout(patience).unwrap().unwrap(), None)
            .unwrap();
        assert_eq!(told.recv_timeout(patience), Ok(None));
        assert!(sent.join().unwrap().reasons[0].message.contains("its handoff was cancelled"));
    });

    let alter = |mut frame: Value| {
        if frame["event"] == "run" {
            frame["payload"]["request"]["params"]["message"] = "other".into();
        }
        vec![frame]
    };
    let _qa = serve(qa, Tapped(gateway, "ws://own", Arc::new(alter)), answers);
    let answer = client.send_with(Message { idempotency_key: None, ..task("qa") }).unwrap();
    assert!(answer.status == Status::Rejected && answer.handoff.is_some(), "{answer:?}");
    assert_eq!(states(&home), [State::Cancelled; 2]);
}

#[test]
fn a_reply_on_a_wrong_clock_is_blamed_on_no_rule() {
    let [acme, ..] = trio();
    acme.allow(&[("assistant", "clerk")]);
    let (gateway, remote) = (Gateway::start(&acme.home).unwrap(), Site::empty());
    for file in
        [CONFIG, REGISTRY, STATEMENTS, "policy/owners.json", "secrets/agent-keys/clerk.json"]
    {
        remote.write(file, acme.site.read(file));
    }
    remote.wait(600);
    let _clerk = serve(remote.restart().agent("clerk").unwrap(), gateway.clone(), answers);
    let answer = Client::new(acme.assistant(), gateway).send("clerk", "?").unwrap();
    assert_eq!(
        Vec::from_iter(answer.reasons.iter().map(|it| &it.code)),
        ["reply-rejected", "stale"]
    );
}
