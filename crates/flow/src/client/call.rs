//! The calls that another language makes of a client, as JSON: `{"send":{"to":…,"text":…}}`.

use std::{fmt, time::Duration};

use handseal_core::Code;
use handseal_gateway::Attachment;
use serde::{Deserialize, Deserializer, Serialize, de::Error as _};
use serde_json::{Value, json};

use super::{Client, Message, Task, run::Run};
use crate::Error;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase", deny_unknown_fields)]
pub(super) enum Call {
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
        detail: Value,
    },
}

pub(super) struct Seconds(Duration);

/// What makes a call one from inside a run.
#[derive(Serialize, Deserialize)]
pub(super) struct Scope {
    session: String,
    chain: String,
    handoff: Option<String>,
}

impl Call {
    pub(super) fn read(json: &str) -> Result<Self, Error> {
        // By way of a value, so that no error names a place in a text that the user never saw.
        let value: Value = serde_json::from_str(json).map_err(malformed)?;
        serde_path_to_error::deserialize(value).map_err(malformed)
    }

    pub(super) fn make(
        self,
        client: &Client,
        serve: impl FnOnce() -> Result<(), Error>,
    ) -> Result<Value, Error> {
        let answer = match self {
            Self::Connect {} => {
                client.catch_up();
                return client.connection().map(|_| Value::Null);
            }
            Self::Serve {} => return serve().map(|()| Value::Null),
            Self::Event { action, detail } => return client.event(&action, detail).map(Value::from),
            Self::Send { to, text, context, once, handoff, timeout, idempotency_key } => {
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
            Self::Sibling { to, text, attachments, idempotency_key } => {
                let sibling = Some(attachments.unwrap_or_default());
                client.send_with(Message { sibling, idempotency_key, ..Message::new(to, text) })?
            }
            Self::Spawn { agent, task, label, timeout, idempotency_key } => {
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

impl Scope {
    pub(super) fn of(run: &Run) -> Self {
        let (session, chain) = (run.session_key.clone(), run.chain.clone());
        Self { session, chain, handoff: run.handoff.clone() }
    }

    /// `client`, as the run's own would be.
    pub(super) fn narrow(client: Client, scope: Self) -> Result<Client, Error> {
        let session = Some(client.session_named(&scope.session)?);
        let client = Client { session, ..client }.in_chain(scope.chain);
        Ok(scope.handoff.into_iter().fold(client, Client::in_handoff))
    }
}

pub(super) fn malformed(cause: impl fmt::Display) -> Error {
    Error::Host(Code::Malformed, cause.to_string().into())
}
