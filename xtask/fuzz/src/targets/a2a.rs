//! A2A's bodies, and the seals on them.

use std::sync::Arc;

use handseal_a2a::{Client, ClientOptions, Error, Mode, Server, Start, Wire};

use crate::{Harness, fixtures::Site, on_text};

const SEND: &str = "SendMessageRequest";

pub(super) fn harness() -> Harness {
    let (mut site, mut calls) = (Site::new(), 0);
    let (mut client, mut server) = ends(&site);
    on_text(move |text| {
        if site.renew() {
            (client, server) = ends(&site);
        }
        // This home's keys are new, so no seal in the corpus is theirs.
        assert!(server.admit(Wire::new(SEND, text), None, &[]).is_err());
        assert!(server.admit(Wire::new("ListTasksRequest", "{}"), Some(text), &[]).is_err());
        if client.notification(Wire::new("Task", text)).unwrap_err().rule() == Some("malformed") {
            return false;
        }

        calls += 1;
        let plain = format!(r#"{{"message":{{"messageId":"{calls}","parts":[{{"text":"a"}}]}}}}"#);
        let call = text.replacen(r#""messageId":""#, &format!(r#""messageId":"{calls}"#), 1);
        let exchange = |call: &str| {
            let mut asking = client.call();
            let sent = asking.sign(&Wire::new(SEND, call), &[]).ok()??;
            let mut serving = holds(server.admit(sent.body, None, &[]))?.0?;
            serving.start(&Start { context: calls.to_string(), ..Start::default() }).ok()?;
            let kind = if text.contains(r#""status""#) { "Task" } else { "Message" };
            holds(asking.receive(serving.reply(Wire::new(kind, text), None).ok()?, false))
        };
        exchange(&call).or_else(|| exchange(&plain)).is_some()
    })
}

fn ends(site: &Site) -> (Client, Server) {
    let home = Arc::new(site.home.clone());
    let client = Client::new(home.clone(), "main", "ops", ClientOptions::default());
    (client.unwrap(), Server::new(home, "ops", Mode::Enforce).unwrap())
}

/// Asserts that the other end has hashed the same bytes as the end that sealed them.
fn holds<T>(checked: Result<T, Error>) -> Option<T> {
    checked.inspect_err(|error| assert_ne!(error.rule(), Some("payload-mismatch"), "{error}")).ok()
}
