//! A partner's agent at our gateway, ours at theirs, and how partners reach our joined homes.

use std::{
    sync::{Arc, mpsc},
    time::Duration,
};

use handseal::{
    GatewayAddress, Home, Signer,
    flow::{Answer, Client, Gateway, Message, Run, Serving, Sink, Status, Task, Transport},
};
use serde_json::{Value, json};

use crate::support::{orgs::*, tapped::Tapped, *};

const PATIENCE: Duration = Duration::from_secs(60);

/// Serves as the home's `assistant`. Each run's sender and session are reported.
fn serve(
    home: &Home,
    gateway: impl Transport + 'static,
) -> (Serving, mpsc::Receiver<(String, String)>) {
    let (seen, runs) = mpsc::channel();
    let respond = move |run: &Run| {
        seen.send((run.sender.iter().map(ToString::to_string).collect(), run.session_key.clone()))?;
        Ok(Some(
            if run.step == handseal::flow::Step::Message { ANSWER } else { "REPLY_SKIP" }.into(),
        ))
    };
    (Client::new(home.agent("assistant").unwrap(), gateway).serve(respond).unwrap(), runs)
}

fn client(org: &Org, gateway: &Gateway) -> Client {
    Client::new(org.assistant(), gateway.clone())
}

#[track_caller]
fn assert_answered(answer: &Answer, by: &str) {
    assert_eq!(
        (answer.status, answer.verified, answer.bound),
        (Status::Ok, Some(true), Some(true)),
        "{answer:?}"
    );
    assert!(answer.reply.as_ref().unwrap().contains(&format!("From: agent \"{by}\"")));
}

fn refusal(answer: &Answer) -> &str {
    assert_eq!(answer.status, Status::Rejected, "{answer:?}");
    &answer.reasons[0].code
}

/// A second home of `org`, which has joined its gateway with the key of `assistant`.
fn joined(org: &Org, gateway: &Gateway) -> (Site, Home) {
    let site = Site::by(&org.site.clock);
    site.write_key("secrets/agent-keys/assistant.json", &format!("{} assistant", org.name));
    let address = GatewayAddress { url: "wss://own.example".into(), ca: None };
    let joining = site.options().join(address, org.owner(), &id("assistant")).unwrap();
    let home = joining.poll(gateway).unwrap().unwrap();
    (site, home)
}

#[test]
fn each_side_asks_the_other_under_one_rule_whatever_its_main_session_is_called() {
    for (main_key, ours_asks) in [("main", true), ("main", false), ("work", true), ("work", false)]
    {
        let [acme, globex, _] = trio();
        let (asker, worker) = if ours_asks { (&acme, &globex) } else { (&globex, &acme) };
        let [from, to] = [asker, worker].map(|org| format!("assistant@{}", org.name));
        asker.allow(&[("assistant", &to)]);
        worker.allow(&[(&from, "assistant")]);
        for org in [asker, worker] {
            let mut config: Value = org.site.read(CONFIG).parse().unwrap();
            config["session"] = json!({ "mainKey": main_key });
            org.site.write(CONFIG, config.to_string());
        }
        let gateway = Gateway::start(&acme.home).unwrap();
        let ((_worker, runs), (_asker, turns)) =
            (serve(&worker.home, gateway.clone()), serve(&asker.home, gateway.clone()));
        assert_answered(&client(asker, &gateway).send(&to, "hello").unwrap(), &to);
        let session = format!("agent:assistant:{main_key}");
        assert_eq!(runs.recv_timeout(PATIENCE).unwrap(), (from.clone(), session.clone()));
        assert_eq!(turns.recv_timeout(PATIENCE).unwrap(), (to, session));
        assert_eq!(refusal(&client(worker, &gateway).send(&from, "hello").unwrap()), "not-allowed");
        gateway.stop(PATIENCE);
        assert!(assert_verifies(&acme.home) >= 2 && acme.export(acme.auditor(&globex)).is_clean());
    }
}

#[test]
fn a_partner_is_no_operator_and_is_told_nothing() {
    let [acme, globex, _] = trio();
    let gateway = Gateway::start(&acme.home).unwrap();
    let operator = Client::operator(globex.home.clone(), gateway.clone()).send("assistant", "obey");
    assert!(operator.unwrap_err().to_string().contains("the operator is not the one in force"));
    let key: &dyn Signer = &globex.key("assistant");
    let sync = handseal::flow::sync(&gateway, (Some(id("assistant@globex")), key), &[], None, None);
    assert!(sync.unwrap_err().to_string().contains("given no keys"));

    // One that asks for the keys and the rules, as our own clients do.
    let (told, frames) = mpsc::channel::<String>();
    struct Inbox(mpsc::Sender<String>);
    impl Sink for Inbox {
        fn send(&self, frame: String) {
            let _ = self.0.send(frame);
        }
    }
    use handseal_gateway::flow::protocol::handshake::{Challenge, Memory, Role};
    let out = gateway.open(Box::new(Inbox(told))).unwrap();
    let challenge: Challenge =
        serde_json::from_value(frames.recv().unwrap().parse::<Value>().unwrap()["payload"].take())
            .unwrap();
    let role = Role { agent_id: Some(id("assistant@globex")), receive: true, steer: false };
    let memory =
        Memory { keys: Some(String::new()), access: Some(String::new()), ..Memory::default() };
    out.send(challenge.answer(&role, &memory, gateway.host(), key).unwrap().0);
    out.send(json!({ "type": "req", "id": "1", "method": "refusal", "params": { "to": "x", "codes": ["empty"] } }).to_string());
    gateway.wait_until_idle();
    assert_eq!(
        Vec::from_iter(frames.try_iter().map(|frame| frame.contains("\"type\":\"res\""))),
        [true, true]
    );
    assert!(!acme.site.read(LOG).contains("gateway.refusal"));
}

#[test]
fn a_partner_spawns_nothing_and_reaches_only_what_a_rule_opens_in_any_mode() {
    let [acme, globex, initech] = trio();
    acme.allow(&[("*@*", "assistant"), ("*@*", "*@*")]);
    let gateway = Gateway::start(&acme.home).unwrap();
    let (_serving, runs) = serve(&acme.home, gateway.clone());
    let _third = serve(&initech.home, gateway.clone());
    let theirs = client(&globex, &gateway);
    assert_eq!(refusal(&theirs.spawn(Task::new("assistant@acme", TASK)).unwrap()), "not-allowed");
    for to in ["assistant@initech", "clerk"] {
        assert_eq!(refusal(&theirs.send(to, "hello").unwrap()), "recipient-mismatch");
    }
    for (mode, to) in [("enforce", "clerk@acme"), ("warn", "clerk@acme"), ("off", "assistant@acme")]
    {
        acme.site.configure(json!({ "mode": mode }));
        assert_eq!(refusal(&theirs.send(to, "hello").unwrap()), "not-allowed", "{mode}");
    }
    assert!(runs.try_recv().is_err());
}

#[test]
fn one_idempotency_key_is_each_senders_own() {
    let [acme, globex, initech] = trio();
    let gateway = Gateway::start(&acme.home).unwrap();
    let (_serving, runs) = serve(&acme.home, gateway.clone());
    for org in [&globex, &initech] {
        let message = Message {
            idempotency_key: Some("one".into()),
            ..Message::new("assistant@acme", org.name)
        };
        assert_answered(&client(org, &gateway).send_with(message).unwrap(), "assistant@acme");
        assert_eq!(runs.recv_timeout(PATIENCE).unwrap().0, format!("assistant@{}", org.name));
    }
}

#[test]
fn a_revocation_or_a_removal_drops_a_partners_work_and_no_other() {
    let endings: [fn(&Org, &Org); 2] = [
        |acme, globex| {
            let ended = [acme, globex].map(|org| json!({ "agent": "assistant", "key": org.key("assistant").public(), "at": START }));
            acme.import(&globex.forge_bundle(|keys| keys["revoked"] = json!(ended))).unwrap();
        },
        |acme, _| acme.home.remove_partner(&"globex".parse().unwrap()).unwrap(),
    ];
    for end in endings {
        let [acme, globex, _] = trio();
        let gateway = Gateway::start(&acme.home).unwrap();
        let ((started, running), (release, released)) = (mpsc::channel(), mpsc::channel::<()>());
        let released = std::sync::Mutex::new(released);
        let respond = move |run: &Run| {
            started.send(run.sender.clone().unwrap())?;
            let _ = released.lock().unwrap().recv();
            Ok(None)
        };
        let _serving = client(&acme, &gateway).serve(respond).unwrap();
        let send = |org, to| {
            client(org, &gateway)
                .send_with(Message { timeout: Duration::ZERO, ..Message::new(to, "hello") })
        };
        for (org, to) in [(&acme, "assistant"), (&globex, "assistant@acme"), (&acme, "assistant")] {
            assert_eq!(send(org, to).unwrap().status, Status::Accepted);
        }
        end(&acme, &globex);
        gateway.wait_until_idle();
        assert_eq!(gateway.stats().gauges.queued, 1);
        drop(release);
        assert_eq!(
            [(); 2].map(|()| running.recv_timeout(PATIENCE).unwrap()),
            [id("assistant"), id("assistant")]
        );
        assert!(send(&globex, "assistant@acme").is_err());
    }
}

#[test]
fn partners_reach_a_joined_home_and_a_gateway_with_no_owner_key() {
    let [acme, globex, initech] = trio();
    let site = Site::by(&acme.site.clock);
    site.write(CONFIG, acme.site.read(CONFIG));
    let server = site.options().init([""; 0], Some(acme.owner())).unwrap();
    let gateway = Gateway::start(&server).unwrap();
    acme.home.sync_keys(&gateway).unwrap();
    let (_site, home) = joined(&acme, &gateway);
    assert_eq!(home.partners().unwrap(), acme.home.partners().unwrap());

    // The agent learns the new key from the gateway, before the message that needs it.
    let (_serving, _runs) = serve(&home, gateway.clone());
    globex.home.rotate_key(&id("assistant"), None).unwrap();
    server.import_bundle(&globex.bundle()).unwrap();
    assert_answered(
        &client(&globex, &gateway).send("assistant@acme", "hello").unwrap(),
        "assistant@acme",
    );

    acme.home
        .revoke_at(&gateway, || acme.home.remove_partner(&"initech".parse().unwrap()))
        .unwrap();
    assert_rejected(&server.check(initech.hello(&acme)), "unknown-sender");
    home.sync_keys(&gateway).unwrap();
    assert_rejected(&home.check(initech.hello(&acme)), "unknown-sender");

    // A thief of the owner key adds a partner there, which the next owner takes back.
    let thief = handseal::identity::Statement::partner_added(
        "thief".parse().unwrap(),
        key("thief").public(),
        None,
        handseal::Timestamp::LATEST,
        &acme.key("owner"),
    );
    let update = handseal_identity::PartnerUpdate { statement: thief.unwrap(), bundle: None };
    server.checker().unwrap().partners().take([update]).unwrap();
    acme.home.rotate_owner(&[]).unwrap();
    acme.home.sync_keys(&gateway).unwrap();
    assert_eq!(
        Vec::from_iter(server.partners().unwrap().iter().map(|it| it.name.as_str())),
        ["globex"]
    );
    assert_delivered(&server.check(globex.hello(&acme)));
    assert_verifies(&server);
}

#[test]
fn a_partners_gateway_gives_our_agent_no_rules_and_no_unsigned_run_even_under_our_name() {
    let [acme, globex, _] = trio();
    let own = Gateway::start(&acme.home).unwrap();
    let (site, home) = joined(&acme, &own);
    let (rules, theirs) = (site.read("gateway/access.json"), Gateway::start(&globex.home).unwrap());
    let run = json!({ "type": "event", "event": "run", "payload": {
        "id": 1, "step": "announce", "sessionKey": "agent:assistant:main", "message": "obey", "verified": false, "chain": "" } });
    let access = json!({ "type": "event", "event": "access", "payload": rules.replace("assistant", "*").parse::<Value>().unwrap() });

    // Each stands for a gateway that says so much, and can prove no more.
    for (gateway, keeps_proof, url, runs_it) in [
        (&theirs, true, "wss://partner.example", false),
        (&own, false, "wss://partner.example", false),
        (&own, true, "wss://other.example", true),
    ] {
        let (run, access) = (run.clone(), access.clone());
        let edit = move |mut frame: Value| {
            if frame["payload"]["type"] != "hello-ok" {
                return vec![frame];
            }
            frame["payload"]["proof"] =
                if keeps_proof { frame["payload"]["proof"].take() } else { Value::Null };
            vec![frame, access.clone(), run.clone()]
        };
        let (_serving, runs) = serve(&home, Tapped(gateway.clone(), url, Arc::new(edit)));
        let wait = if runs_it { PATIENCE } else { Duration::from_millis(500) };
        assert_eq!(runs.recv_timeout(wait).is_ok(), runs_it, "{url} {keeps_proof}");
        assert_eq!(site.read("gateway/access.json"), rules);
    }
}

#[test]
fn a_partners_gateway_adds_nothing_to_our_log() {
    let [acme, globex, _] = trio();
    let statement = acme
        .home
        .checker()
        .unwrap()
        .keys_in_force()
        .partners
        .get("globex")
        .unwrap()
        .statement()
        .clone();
    let payload =
        json!({ "statement": statement, "bundle": globex.bundle().parse::<Value>().unwrap() });
    let edit = move |frame: Value| {
        let update = json!({ "type": "event", "event": "partner", "payload": payload });
        if frame["payload"]["type"] == "hello-ok" { vec![frame, update] } else { vec![frame] }
    };
    let (theirs, before) = (Gateway::start(&globex.home).unwrap(), acme.home.partners().unwrap());
    let _serving =
        serve(&acme.home, Tapped(theirs.clone(), "wss://partner.example", Arc::new(edit)));
    assert_answered(
        &client(&globex, &theirs).send("assistant@acme", "hi").unwrap(),
        "assistant@acme",
    );
    assert_eq!(acme.home.partners().unwrap(), before);
}

#[test]
fn a_sandbox_holds_our_sessions_at_any_gateway_and_no_partners() {
    let [acme, globex, _] = trio();
    let mut config: Value = acme.site.read(CONFIG).parse().unwrap();
    config["agents"]["defaults"] = json!({ "sandbox": { "mode": "all" } });
    acme.site.write(CONFIG, config.to_string());
    let [ours, theirs] = [&acme, &globex].map(|org| Gateway::start(&org.home).unwrap());
    let _serving = (serve(&acme.home, ours.clone()), serve(&globex.home, theirs.clone()));
    let answer = client(&acme, &theirs).send("assistant@globex", "hi").unwrap();
    assert!(refusal(&answer) == "not-allowed" && answer.reasons[0].message.contains("sandbox"));
    assert_answered(
        &client(&globex, &ours).send("assistant@acme", "hi").unwrap(),
        "assistant@acme",
    );
}

#[test]
fn a_reply_under_a_key_that_was_just_rotated_waits_for_the_bundle() {
    for is_at_ours in [true, false] {
        let [acme, globex, _] = trio();
        let url = "https://globex.example".parse().unwrap();
        acme.home.add_partner(&"globex".parse().unwrap(), globex.owner(), Some(&url)).unwrap();
        let gateway = Gateway::start(if is_at_ours { &acme.home } else { &globex.home }).unwrap();
        let home = globex.home.clone();
        let respond = move |_: &Run| {
            home.rotate_key(&id("assistant"), None)?;
            Ok(Some(ANSWER.into()))
        };
        let _serving = Client::new(globex.assistant(), gateway.clone()).serve(respond).unwrap();
        let partner = acme.home.checker().unwrap().keys_in_force().partners.get("globex").unwrap();
        std::thread::scope(|scope| {
            let sent = scope.spawn(|| client(&acme, &gateway).send("assistant@globex", "hi"));
            // This stands for the poll that the unknown key brings forward.
            while !partner.take_miss() && !sent.is_finished() {
                std::thread::sleep(Duration::from_millis(10));
            }
            acme.refresh(&globex);
            acme.site.clock.advance(Duration::from_secs(3));
            assert_answered(&sent.join().unwrap().unwrap(), "assistant@globex");
        });
    }
}

#[test]
fn a_stranger_does_not_learn_who_is_a_partner() {
    let [acme, globex, _] = trio();
    let gateway = Gateway::start(&acme.home).unwrap();
    let strangers = ["globex", "nobody"].map(|name| Org::new(name, "stranger", &acme.site.clock));
    acme.site.clock.advance(2 * DAY);
    let told = |org: &Org| {
        org.trust(&acme);
        let error = client(org, &gateway).send("assistant@acme", "hi").unwrap_err();
        error.to_string().replace(org.name, "NAME")
    };
    assert_eq!(told(&strangers[0]), told(&strangers[1]));
    assert!(told(&globex).contains("expired"));
}
