//! Writes frames as JSON text.

use std::fmt;

use serde::Serialize;

use super::frame::{Answer, Cause, Failure, Routing, Status};

/// A request frame.
pub fn request(id: &str, method: &str, params: &impl Serialize) -> String {
    #[derive(Serialize)]
    #[serde(tag = "type", rename = "req")]
    struct Request<'a, Params> {
        id: &'a str,
        method: &'a str,
        params: Params,
    }
    json(&Request { id, method, params })
}

/// A request frame for a message.
pub fn send(id: &str, message: &crate::Request, routing: &Routing) -> String {
    #[derive(Serialize)]
    struct Params<'a, Signed> {
        #[serde(flatten)]
        signed: Signed,
        #[serde(flatten)]
        routing: &'a Routing,
    }
    request(id, message.method_name(), &Params { signed: message.params(), routing })
}

/// An event frame.
pub fn event(event: &str, payload: &impl Serialize) -> String {
    #[derive(Serialize)]
    #[serde(tag = "type", rename = "event")]
    struct Event<'a, Payload> {
        event: &'a str,
        payload: Payload,
    }
    json(&Event { event, payload })
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "res")]
struct Response<'a, Payload> {
    id: &'a str,
    ok: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    payload: Option<Payload>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<Failure>,
}

/// A response frame that says yes.
pub fn success(id: &str, payload: &impl Serialize) -> String {
    json(&Response { id, ok: true, payload: Some(payload), error: None })
}

/// A response frame that says no. `heading` says to what.
pub fn failure(
    id: &str,
    heading: &str,
    details: Answer,
    retry_after: Option<std::time::Duration>,
) -> String {
    let causes: Vec<_> =
        details.reasons.iter().map(|cause| format!("{}: {}", cause.code, cause.message)).collect();
    let unavailable = retry_after.is_some() || details.status == Status::Error;
    let error = Failure {
        code: if unavailable { "UNAVAILABLE" } else { "INVALID_REQUEST" }.into(),
        message: format!("{heading}: {}", causes.join("; ")),
        details,
        retryable: retry_after.is_some(),
        retry_after_ms: retry_after.map(|wait| wait.as_millis() as u64),
    };
    json(&Response::<()> { id, ok: false, payload: None, error: Some(error) })
}

/// A response frame that refuses a request which was never checked.
pub fn refusal(id: &str, code: &str, cause: impl fmt::Display) -> String {
    let details = Answer::new(Status::Rejected, "", vec![Cause::new(code, cause)]);
    failure(
        id,
        "request refused",
        details,
        (code == "unavailable").then_some(std::time::Duration::from_secs(1)),
    )
}

fn json(frame: &impl Serialize) -> String {
    serde_json::to_string(frame).expect("a frame has string keys only")
}
