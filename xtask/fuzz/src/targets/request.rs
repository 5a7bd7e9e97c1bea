//! A request, with its envelope and its attachments.

use std::sync::Arc;

use handseal::{Caller, Delivery, Envelope, Mode, Request, Settings, SigningKey};
use handseal_gateway::Inspection;
use handseal_identity::Claims;
use handseal_payload::{Field, validate_verbatim};
use serde_json::{Value, json};

use crate::{
    Harness,
    fixtures::{NOW, REQUEST, key, settings, verdict},
    on_text, only_signed,
    properties::{assert_enclosed, round_trip_by},
};

pub(super) fn harness() -> Harness {
    let (settings, key) = (settings(Mode::Enforce), key("main"));
    let is_signed = only_signed(&[REQUEST], {
        let settings = settings.clone();
        move |json| delivered(json, &settings).map(|delivery| format!("{delivery:?}"))
    });
    on_text(move |json| {
        round_trip_by(json, |json| Some(Request::from_json(json).ok()?.to_json()), String::clone);
        let resigned = signed(json, &key, &settings).and_then(|json| delivered(&json, &settings));
        is_signed(json) | resigned.inspect(is_safe).is_some()
    })
}

fn delivered(json: &str, settings: &Arc<Settings>) -> Option<Delivery> {
    let inspection =
        Inspection::new(Request::from_json(json).ok()?, Caller::Agent, settings.clone(), None);
    verdict(inspection).delivery().cloned()
}

/// The request as `key` would sign it, with the claims of any envelope that it has.
fn signed(json: &str, key: &SigningKey, settings: &Settings) -> Option<String> {
    // A value may reorder the members of an attachment, whose order is signed.
    let mut frame: Value = json.parse().ok()?;
    let request = Request::from_json(&frame.to_string()).ok()?;
    let (to, payload) = (request.session(&settings.sessions), request.payload_hash());
    let claims = match request.envelope() {
        Ok(given) => Claims { payload, ..given.claims().clone() },
        Err(_) => Claims {
            sender: "main".parse().unwrap(),
            sender_session: None,
            recipient: if request.is_sibling() {
                format!("sibling:{}", to.agent())
            } else {
                to.into()
            },
            nonce: "n".repeat(22).try_into().unwrap(),
            timestamp: NOW,
            payload,
        },
    };
    frame["params"]["agentEnvelope"] = json!(Envelope::sign(claims, key).ok()?);
    Some(frame.to_string())
}

fn is_safe(delivery: &Delivery) {
    if delivery.session().agent() != "main" {
        assert_enclosed(delivery.message());
    }
    for attachment in delivery.attachments() {
        let members = ["type", "mimeType", "fileName", "content"].map(|name| attachment.get(name));
        for text in members.into_iter().flatten() {
            assert_eq!(validate_verbatim(Field::Message, text), Ok(()));
        }
    }
}
