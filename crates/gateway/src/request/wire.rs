//! Requests as JSON: `{"method":"agent"|"sibling.send","params":{…}}`.

use std::fmt;

use handseal_core::{AgentId, InvalidAgentId, SessionName, json::Object, text};
use handseal_identity::{Envelope, Fault};
use serde::{
    Deserialize, Deserializer, Serialize, Serializer,
    de::{self, DeserializeOwned, MapAccess, Visitor},
    ser::SerializeMap,
};
use serde_json::value::{RawValue, to_raw_value};

use super::{Attachment, Enclosed, Method, Request};
use crate::Malformed;

/// How deep arrays and objects may nest in a request.
pub const MAX_DEPTH: usize = 128;

/// Three times as many parameters as either method has.
const MAX_PARAMS: usize = 64;

const OPERATOR_ENVELOPE: &str = "operatorEnvelope";

/// Parameters, Kurahi's and ours, that steer a run and carry no content. They are not signed, and no verdict
/// passes them on.
const ROUTING: &[&str] = &[
    "accountId",
    "agentId",
    "chain",
    "channel",
    "cleanup",
    "fromSession",
    "runTimeoutSeconds",
    "timeoutSeconds",
    "deliver",
    "groupChannel",
    "groupId",
    "groupSpace",
    "idempotencyKey",
    "once",
    "handoffRequest",
    "label",
    "lane",
    "replyAccountId",
    "replyChannel",
    "replyTo",
    "sessionId",
    "spawnedBy",
    "thinking",
    "threadId",
    "timeout",
    "to",
];

impl Request {
    /// Reads a request. A parameter given twice is refused, since readers differ on which counts.
    pub fn from_json(json: &str) -> Result<Self, Malformed> {
        #[derive(Deserialize)]
        struct Frame<'a> {
            method: String,
            #[serde(borrow)]
            params: Params<'a>,
        }
        if nests_too_deep(json) {
            return Err(Malformed::new(format_args!(
                "it is nested over the limit of {MAX_DEPTH} deep"
            )));
        }
        if json.trim_start().starts_with('[') {
            return Err(Malformed::new(
                "it is an array; give its requests one by one, as `jq -c '.[]'` does",
            ));
        }
        let Object(frame): Object<Frame<'_>> =
            serde_json::from_str(json).map_err(Malformed::new)?;
        frame.params.into_request(&frame.method)
    }

    /// The request as one line of JSON.
    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("a request has string keys only")
    }

    pub(crate) fn method_name(&self) -> &'static str {
        if self.is_sibling() { "sibling.send" } else { "agent" }
    }

    pub(crate) fn params(&self) -> impl Serialize {
        ParamsOf(self)
    }

    /// The attachments of an `agent` request. No signature covers them.
    pub(crate) fn unsigned_attachments(&self) -> Result<Vec<Attachment>, Malformed> {
        let given = self.others.iter().find(|(name, _)| name == "attachments");
        let all = given.map_or(Ok(Vec::new()), |(_, all)| serde_json::from_str(all.get()));
        all.map_err(|error| Malformed::new(format_args!("params.attachments: {error}")))
    }

    /// The operator's signature. It is no `agentEnvelope`, which would make this an agent's message.
    pub fn operator_envelope(&self) -> Option<Envelope> {
        let (_, json) = self.others.iter().find(|(name, _)| name == OPERATOR_ENVELOPE)?;
        Envelope::from_json(json.get()).ok()
    }

    /// Takes the envelope for the operator's.
    pub(crate) fn into_operators(mut self) -> Self {
        if let Enclosed::Envelope(envelope) =
            std::mem::replace(&mut self.envelope, Enclosed::Nothing)
        {
            let json = to_raw_value(&envelope).expect("an envelope has string keys only");
            self.others.push((OPERATOR_ENVELOPE.into(), json));
        }
        self
    }

    pub(crate) fn drop_operators_envelope(&mut self) {
        self.others.retain(|(name, _)| name != OPERATOR_ENVELOPE);
    }

    /// Leaves out what no recipient is given. Unsigned attachments stay only if `is_unchecked`.
    pub(crate) fn drop_routing(&mut self, is_unchecked: bool) {
        self.others.retain(|(name, _)| {
            is_unchecked && [OPERATOR_ENVELOPE, "attachments"].contains(&&**name)
        });
    }

    /// The first parameter that could carry content past the signature.
    pub(super) fn unsigned_content(&self) -> Option<&str> {
        let harmless = |name: &str, value: &RawValue| {
            ROUTING.contains(&name)
                || (name == "attachments" && serde_json::from_str::<[(); 0]>(value.get()).is_ok())
        };
        self.others
            .iter()
            .find(|(name, value)| !harmless(name, value))
            .map(|(name, _)| name.as_str())
    }
}

fn misnamed(param: &'static str) -> impl Fn(InvalidAgentId) -> Malformed {
    move |error| Malformed(format!("{param}: {error}"))
}

/// A request's envelope must name the sender's session rightly. One in a log need not.
fn read_envelope(json: &str) -> Result<Envelope, Fault> {
    let envelope = Envelope::from_json(json)?;
    match envelope.claims().sender_session.as_deref().map(str::parse::<SessionName>) {
        Some(Err(error)) => Err(Fault::Schema(format!("senderSessionKey: {error}"))),
        Some(Ok(session))
            if session.agent().and_then(AgentId::org) != envelope.claims().sender.org() =>
        {
            Err(Fault::Schema("senderSessionKey: it is of another organisation".into()))
        }
        _ => Ok(envelope),
    }
}

fn nests_too_deep(json: &str) -> bool {
    // Most requests have too few brackets to be worth the scan.
    if memchr::memchr2_iter(b'{', b'[', json.as_bytes()).nth(MAX_DEPTH).is_none() {
        return false;
    }
    let (mut depth, mut in_string, mut escaped) = (0usize, false, false);
    json.bytes().any(|byte| {
        match byte {
            _ if escaped => escaped = false,
            b'\\' => escaped = in_string,
            b'"' => in_string = !in_string,
            b'{' | b'[' if !in_string => depth += 1,
            b'}' | b']' if !in_string => depth = depth.saturating_sub(1),
            _ => {}
        }
        depth > MAX_DEPTH
    })
}

/// Parameters in the order given. One that is `null` counts as absent.
struct Params<'a>(Vec<(String, &'a RawValue)>);

impl<'a> Params<'a> {
    fn into_request(mut self, method: &str) -> Result<Request, Malformed> {
        self.0.retain(|(_, value)| value.get() != "null");
        let (text, method) = match method {
            "agent" => {
                let session_key = self.session_key()?;
                (
                    self.required("message")?,
                    Method::Agent { session_key, context: self.take("extraSystemPrompt")? },
                )
            }
            "sibling.send" => {
                let to = self.required("to")?.parse().map_err(misnamed("to"))?;
                let from = self.take::<String>("from")?.and_then(|from| from.parse().ok());
                let attachments = self.take("attachments")?.unwrap_or_default();
                (
                    text::trim(&self.required("text")?).to_owned(),
                    Method::Sibling { to, from, attachments },
                )
            }
            other => {
                return Err(Malformed::new(format_args!(
                    "the method is agent or sibling.send, not {other:?}"
                )));
            }
        };
        let envelope = self.remove("agentEnvelope").map_or(Enclosed::Nothing, |json| {
            read_envelope(json.get()).map_or_else(
                |fault| Enclosed::Malformed(json.to_owned(), fault),
                Enclosed::Envelope,
            )
        });
        let others = self.0.into_iter().map(|(name, value)| (name, value.to_owned())).collect();
        Ok(Request { text, method, envelope, others })
    }

    /// A host may route by `agentId`, which is unsigned, so it has to agree with the session.
    fn session_key(&mut self) -> Result<SessionName, Malformed> {
        let key = self.take::<String>("sessionKey")?.filter(|key| !text::trim(key).is_empty());
        let agent = self.take::<String>("agentId")?.map(|id| id.parse::<AgentId>());
        let agent = agent.transpose().map_err(misnamed("agentId"))?;
        let main = || agent.as_ref().map_or("main".into(), |agent| format!("agent:{agent}:main"));
        let key: SessionName = key.unwrap_or_else(main).parse().map_err(misnamed("sessionKey"))?;
        match agent {
            Some(agent) if key.agent() != Some(&agent) => Err(Malformed::new(format_args!(
                "agentId is \"{agent}\", so sessionKey must start with agent:{agent}:"
            ))),
            _ => Ok(key),
        }
    }

    fn required(&mut self, name: &str) -> Result<String, Malformed> {
        self.take(name)?.ok_or_else(|| Malformed::new(format_args!("params.{name} is missing")))
    }

    fn take<T: DeserializeOwned>(&mut self, name: &str) -> Result<Option<T>, Malformed> {
        let value = self.remove(name).map(|value| serde_json::from_str(value.get())).transpose();
        value.map_err(|error| Malformed::new(format_args!("params.{name}: {error}")))
    }

    fn remove(&mut self, name: &str) -> Option<&'a RawValue> {
        let at = self.0.iter().position(|(other, _)| other == name)?;
        Some(self.0.remove(at).1)
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Params<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Params(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Params<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("params as an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((name, value)) = map.next_entry::<String, &RawValue>()? {
            if self.0.len() == MAX_PARAMS {
                return Err(de::Error::custom(format_args!(
                    "over the limit of {MAX_PARAMS} parameters"
                )));
            } else if self.0.iter().any(|(seen, _)| *seen == name) {
                return Err(de::Error::custom(format_args!(
                    "the parameter {name:?} is given twice"
                )));
            }
            self.0.push((name, value));
        }
        Ok(self)
    }
}

impl<'de> Deserialize<'de> for Request {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::from_json(Box::<RawValue>::deserialize(deserializer)?.get())
            .map_err(de::Error::custom)
    }
}

impl Serialize for Request {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut frame = serializer.serialize_map(Some(2))?;
        frame.serialize_entry("method", self.method_name())?;
        frame.serialize_entry("params", &self.params())?;
        frame.end()
    }
}

struct ParamsOf<'a>(&'a Request);

impl Serialize for ParamsOf<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Request { text, method, envelope, others } = self.0;
        let mut params = serializer.serialize_map(None)?;
        match method {
            Method::Agent { session_key, context } => {
                params.serialize_entry("sessionKey", session_key.as_str())?;
                params.serialize_entry("message", text)?;
                context
                    .iter()
                    .try_for_each(|context| params.serialize_entry("extraSystemPrompt", context))?;
            }
            Method::Sibling { to, from, attachments } => {
                params.serialize_entry("to", to)?;
                params.serialize_entry("text", text)?;
                from.iter().try_for_each(|from| params.serialize_entry("from", from))?;
                if !attachments.is_empty() {
                    params.serialize_entry("attachments", attachments)?;
                }
            }
        }
        match envelope {
            Enclosed::Nothing => {}
            Enclosed::Malformed(json, _) => params.serialize_entry("agentEnvelope", json)?,
            Enclosed::Envelope(envelope) => params.serialize_entry("agentEnvelope", envelope)?,
        }
        others.iter().try_for_each(|(name, value)| params.serialize_entry(name, value))?;
        params.end()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(params: &str) -> Option<String> {
        Request::from_json(&format!(r#"{{"method":"agent","params":{{{params}}}}}"#))
            .err()
            .map(|error| error.0)
    }

    #[test]
    fn requests_that_two_readers_could_take_differently_are_refused() {
        for (params, cause) in [
            (r#""message":"a","m\u0065ssage":"b""#, "given twice"),
            (r#""message":"a","sessionKey":"agent:qa:main","agentId":"ops""#, "agentId"),
            (r#""message":"\ud800""#, "params.message"),
        ] {
            assert!(refusal(params).unwrap().contains(cause), "{params}");
        }
    }

    #[test]
    fn an_array_of_requests_is_refused_with_the_way_out() {
        assert!(Request::from_json("[{}]").unwrap_err().0.contains("one by one"));
    }

    #[test]
    fn nesting_is_limited_but_brackets_in_text_are_not() {
        let nested =
            |depth| format!(r#""message":"a","x":{}{}"#, "[".repeat(depth), "]".repeat(depth));
        assert_eq!(refusal(&nested(MAX_DEPTH - 2)), None);
        assert!(refusal(&nested(MAX_DEPTH - 1)).unwrap().contains("128"));
        assert_eq!(refusal(&format!(r#""message":"\"{}""#, "[".repeat(500))), None);
    }
}
