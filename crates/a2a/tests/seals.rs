//! Bodies that already have something where their seal goes.
#![cfg(test)]

use std::sync::Arc;

use handseal::Home;
use handseal_a2a::{Client, ClientOptions, EXTENSION, Error, Mode, Server, Start, Wire};
use serde_json::{Value, json};

const LIST: (&str, &str) = ("ListTasksRequest", "ListTasksResponse");
const SEND: (&str, &str) = ("SendMessageRequest", "Message");

/// Seals a call and its reply, and returns the reply as the caller sees it.
fn exchange(kinds: (&str, &str), call: &Value, reply: &Value) -> Result<Value, Error> {
    let folder = tempfile::tempdir().unwrap();
    let home = Arc::new(Home::at(folder.path()).init(["researcher", "writer"], None).unwrap());
    let client = Client::new(home.clone(), "researcher", "writer", ClientOptions::default())?;
    let (server, mut asking) = (Server::new(home, "writer", Mode::Enforce)?, client.call());
    let sent = asking.sign(&Wire::new(kinds.0, call.to_string()), &[])?.unwrap();
    let mut serving = server.admit(sent.body, sent.header.as_deref(), &[])?.0.unwrap();
    serving.start(&Start { context: "context".into(), ..Start::default() })?;
    let sealed = serving.reply(Wire::new(kinds.1, reply.to_string()), None)?;
    Ok(asking.receive(sealed, false)?.json.parse().unwrap())
}

fn message(metadata: &Value) -> Value {
    json!({"messageId": "1", "parts": [{"text": "Hello"}], "metadata": metadata})
}

#[test]
fn an_old_seal_or_an_empty_value_gives_way_to_the_seal() {
    for (metadata, seen) in [
        (json!({EXTENSION: "an old seal", "own": "kept"}), json!({"own": "kept"})),
        (json!({EXTENSION: "an old seal"}), Value::Null),
        (Value::Null, Value::Null),
    ] {
        let message = message(&metadata);
        assert_eq!(
            exchange(SEND, &json!({"message": message}), &message).unwrap()["metadata"],
            seen
        );
    }
    for token in [json!(""), Value::Null] {
        assert_eq!(
            exchange(LIST, &json!({}), &json!({"nextPageToken": token})).unwrap(),
            json!({})
        );
    }
}

#[test]
fn a_value_that_the_seal_would_replace_is_refused_by_its_sender() {
    let (good, bad) = (message(&json!({})), message(&json!("a text")));
    for (kinds, call, reply, field) in [
        (SEND, json!({"message": bad}), good.clone(), "metadata"),
        (SEND, json!({"message": good}), bad, "metadata"),
        (LIST, json!({}), json!({"nextPageToken": 7}), "nextPageToken"),
    ] {
        let error = exchange(kinds, &call, &reply).unwrap_err();
        assert_eq!(error.rule(), Some("malformed"), "{error}");
        assert!(error.to_string().contains(field), "{error}");
    }
}
