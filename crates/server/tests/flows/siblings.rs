//! Peer chat.

use handseal::Draft;

use crate::support::*;

on_both_wires!(
    the_event_names_the_signer_and_reaches_only_its_agent,
    an_unsigned_sibling_is_marked_in_warn_mode,
    peer_chat_has_a_size_and_a_rate,
    unsigned_words_reach_no_other_agent_unguarded,
);

fn chat(client: &Client, to: &str, text: &str) -> Answer {
    client.send_with(Message { sibling: Some(Vec::new()), ..Message::new(to, text) }).unwrap()
}

fn the_event_names_the_signer_and_reaches_only_its_agent(wire: Wire) {
    let world = World::new(wire);
    let (bob, cat, ann) = (world.raw_worker("bob"), world.raw_worker("cat"), world.client("ann"));
    let answer = chat(&ann, "bob", "cat here");
    let event = bob.event("sibling");
    let fields = ["type", "from", "verified", "seq", "runId", "timestamp"].map(|name| &event[name]);
    let expected = json!(["message", "ann", true, answer.seq, answer.run_id, world.now().0]);
    assert_eq!(json!(fields), expected);
    assert_has(text(&event["text"]), &[BOUNDARY, "cat here"]);
    assert_eq!(world.records("sibling.message.verify")[0]["identity"], "ann");

    chat(&ann, "cat", "your own");
    assert_has(text(&cat.event("sibling")["text"]), &["your own"]);
    assert_refused(&chat(&world.client("outsider"), "bob", "hi"), "not-allowed", "may not");
}

fn an_unsigned_sibling_is_marked_in_warn_mode(wire: Wire) {
    let world = World::with(wire, &[(MODE, json!("warn"))]);
    let bob = world.raw_worker("bob");
    let unsigned = Draft::sibling("bob".parse().unwrap(), "hi", Vec::new()).unsigned();
    world.raw("ann").send(&unsigned, "k", &json!({ "from": "cat" }));
    let event = bob.event("sibling");
    assert_eq!(json!([event["from"], event["verified"]]), json!(["ann", false]));
}

fn peer_chat_has_a_size_and_a_rate(wire: Wire) {
    for mode in ["enforce", "off"] {
        let world = World::with(wire, &[(MODE, json!(mode))]);
        let _all = ["ann", "bob", "cat"].map(|name| world.raw_worker(name));
        let (ann, bob) = (world.client("ann"), world.client("bob"));
        let long = Draft::sibling("cat".parse().unwrap(), &"x".repeat(4097), Vec::new());
        assert_eq!(world.raw("ann").post(&long.unsigned(), "k").reasons[0].code, "too-large");
        for _ in 0..15 {
            assert_accepted(&chat(&ann, "bob", "hi"));
            assert_accepted(&chat(&bob, "ann", "hi"));
        }
        assert_accepted(&chat(&ann, "cat", &"x".repeat(4096)));
        world.pass(59);
        assert_refused(&chat(&ann, "bob", "hi"), "rate-limited", "30 sibling messages");
        world.pass(1);
        assert_accepted(&chat(&ann, "bob", "hi"));
    }
}

fn unsigned_words_reach_no_other_agent_unguarded(wire: Wire) {
    let world = World::new(wire);
    let (ann, bob) = (world.client("ann"), world.raw_worker("bob"));
    for (at, words) in [BOUNDARY, "<|im_start|>"].into_iter().enumerate() {
        let is_guarded = |text: &str| !text.contains(words);
        ann.send_with(Message { sibling: Some(Vec::new()), ..keyed("bob", "hi", words) }).unwrap();
        let event = bob.event("sibling");
        assert!(is_guarded(text(&event["runId"])), "{event}");
        bob.call("run.finish", &json!({ "id": event["id"] }));

        ann.spawn(Task { label: Some(words.into()), ..Task::new("bob", "count") }).unwrap();
        assert!(is_guarded(text(&bob.event("run")["label"])));

        let reply = world.signed("bob", "ann", "hi").to_json();
        let mut reply: Value = reply.parse().unwrap();
        reply["params"][words] = json!(at);
        for mut ending in [json!({ "error": words }), json!({ "request": reply })] {
            let asked = ask(&ann, Message::new("bob", "hi"));
            ending["id"] = bob.event("run")["id"].take();
            bob.call("run.finish", &ending);
            let answer = asked.answer();
            assert!(answer.status == Status::Error && is_guarded(&json!(answer).to_string()));
        }
    }
    let misnamed = json!({ "fromSession": "agent:翻译:main" });
    let answer = world.raw("ann").send(&world.signed("ann", "bob", "hi"), "k", &misnamed);
    assert_refused(&answer, "malformed", "翻译");
}
