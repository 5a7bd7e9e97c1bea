//! The calls that another language makes of a client, as JSON: `{"send":{"to":…,"text":…}}`.

use std::time::Duration;

use handseal::{
    Attachment,
    flow::{Client, Error, Message, Task},
};
use serde::{Deserialize, Deserializer, de::Error as _};
use serde_json::{
    value::RawValue,
    {Value, json},
};

/// A call whose arguments have the right types.
pub struct Call(Kind);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase", deny_unknown_fields)]
enum Kind {
    Connect {},
    Serve {},
    Send {
        to: String,
        text: String,
        context: Option<String>,
        once: Option<bool>,
        handoff: Option<bool>,
        timeout: Option<Seconds>,
        idempotency_key: Option<String>,
    },
    Sibling {
        to: String,
        text: String,
        attachments: Option<Vec<Attachment>>,
        idempotency_key: Option<String>,
    },
    Spawn {
        agent: String,
        task: String,
        label: Option<String>,
        timeout: Option<Seconds>,
        idempotency_key: Option<String>,
    },
    Event {
        action: String,
        /// As JSON, which a value would round and reorder.
        #[serde(deserialize_with = "json_text")]
        detail: Box<RawValue>,
    },
}

struct Seconds(Duration);

fn json_text<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Box<RawValue>, D::Error> {
    RawValue::from_string(String::deserialize(from)?).map_err(serde::de::Error::custom)
}

impl Call {
    /// The error names the argument that is wrong.
    pub fn read(json: &str) -> Result<Self, String> {
        // By way of a value, so that no error names a place in a text that the user never saw.
        let value: Value = serde_json::from_str(json).map_err(|cause| cause.to_string())?;
        serde_path_to_error::deserialize(value).map(Self).map_err(|cause| cause.to_string())
    }

    pub(super) fn make(
        self,
        client: &Client,
        serve: impl FnOnce() -> Result<(), Error>,
    ) -> Result<Value, Error> {
        let answer = match self.0 {
            Kind::Connect {} => return client.connect_now().map(|()| Value::Null),
            Kind::Serve {} => return serve().map(|()| Value::Null),
            Kind::Event { action, detail } => {
                return client.event(&action, detail).map(Value::from);
            }
            Kind::Send { to, text, context, once, handoff, timeout, idempotency_key } => {
                let plain = Message::new(to, text);
                client.send_with(Message {
                    context,
                    once: once.unwrap_or(plain.once),
                    handoff: handoff.unwrap_or(plain.handoff),
                    timeout: timeout.map_or(plain.timeout, |it| it.0),
                    idempotency_key,
                    ..plain
                })?
            }
            Kind::Sibling { to, text, attachments, idempotency_key } => {
                let sibling = Some(attachments.unwrap_or_default());
                client.send_with(Message { sibling, idempotency_key, ..Message::new(to, text) })?
            }
            Kind::Spawn { agent, task, label, timeout, idempotency_key } => {
                let timeout = timeout.map(|it| it.0);
                client.spawn(Task { label, timeout, idempotency_key, ..Task::new(agent, task) })?
            }
        };
        Ok(json!({
            "status": answer.status,
            "reply": answer.reply,
            "reasons": answer.reasons,
            "verified": answer.verified.unwrap_or_default(),
            "bound": answer.bound.unwrap_or_default(),
            "idempotencyKey": answer.run_id,
            "handoff": answer.handoff,
            "childSession": answer.child_session_key,
        }))
    }
}

impl<'de> Deserialize<'de> for Seconds {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let span = f64::deserialize(from).ok().and_then(|it| Duration::try_from_secs_f64(it).ok());
        span.map(Self).ok_or_else(|| D::Error::custom("give a finite number, 0 or more"))
    }
}
