//! Reads the frames that a client sends once it has proved its key.

use std::{ops::ControlFlow, sync::Arc};

use handseal_core::{SessionName, json::Object, text};
use handseal_identity::Keyring;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{
    frame::{Completion, Routing, RunId, Withheld},
    handshake::Peer,
    log::LogCall,
    sync::{self, SyncParams},
};
use crate::{Caller, Inspection, Request, Settings};

const MAX_ID_BYTES: usize = 256;
/// A request with two ids of the greatest length fits.
const MAX_TOKEN_BYTES: usize = 4096;

/// A client's request, with the costly part of its checks done. Make these in parallel.
#[derive(Debug)]
pub struct Incoming {
    pub(crate) id: String,
    pub(crate) call: Result<Call, String>,
}

#[derive(Debug)]
pub(crate) enum Call {
    Send(Box<Inspection>, Routing),
    Refusal(Withheld),
    Log(LogCall),
    Start(u64),
    Finish(Completion<Box<Inspection>>),
    Signed(Completion<Box<Inspection>>),
}

/// Text that cannot be answered, since it has no id. The connection is closed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("not a request frame: {0}")]
pub struct NotAFrame(String);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Frame<'a> {
    r#type: String,
    id: String,
    method: String,
    #[serde(borrow)]
    params: Option<&'a RawValue>,
}

impl<'a> Frame<'a> {
    fn read(frame: &'a str) -> Result<Self, NotAFrame> {
        let Object(head): Object<Self> =
            serde_json::from_str(frame).map_err(|error| NotAFrame(cause(error)))?;
        if head.r#type != "req" || !(1..=MAX_ID_BYTES).contains(&head.id.len()) {
            return Err(NotAFrame(format!(
                "its type must be \"req\", and its id 1 to {MAX_ID_BYTES} bytes"
            )));
        }
        Ok(head)
    }
}

impl SyncParams {
    /// Reads the frame of a client that has come only to sync. Returns its id too.
    pub fn read(frame: &str) -> Result<(String, Result<Self, String>), NotAFrame> {
        let Frame { id, method, params, .. } = Frame::read(frame)?;
        let params = match &*method {
            sync::METHOD => serde_json::from_str(params.map_or("{}", RawValue::get)).map_err(cause),
            _ => Err(format!("this connection takes only {}", sync::METHOD)),
        };
        Ok((id, params))
    }
}

impl Incoming {
    /// Reads a frame from `peer`. See [`Inspection::new`] for `likely_keys`.
    pub fn read(
        frame: &str,
        peer: &Peer,
        settings: &Arc<Settings>,
        likely_keys: Option<&Keyring>,
    ) -> Result<Self, NotAFrame> {
        let head = Frame::read(frame)?;
        let caller = if peer.role.agent_id.is_some() { Caller::Agent } else { Caller::Operator };
        let inspect = |json: &str| {
            Ok(Box::new(Inspection::new(
                Request::from_json(json).map_err(cause)?,
                caller,
                settings.clone(),
                likely_keys,
            )))
        };
        let params = head.params.map_or("{}", RawValue::get);
        let completion = || {
            let Completion::<&RawValue> { id, request, error, refused, steered } =
                serde_json::from_str(params).map_err(cause)?;
            // A reply that cannot be read still ends its run.
            Ok(match request.map(|request| inspect(request.get())).transpose() {
                Ok(request) => Completion { id, request, error, refused, steered },
                Err(malformed) => {
                    Completion { id, request: None, error: Some(malformed), refused, steered }
                }
            })
        };
        let call = match &*head.method {
            "agent" | "sibling.send" => {
                routing(params, peer).and_then(|routing| Ok(Call::Send(inspect(frame)?, routing)))
            }
            "refusal" => serde_json::from_str(params).map(Call::Refusal).map_err(cause),
            "run.start" => {
                serde_json::from_str(params).map(|RunId { id }| Call::Start(id)).map_err(cause)
            }
            "run.finish" => completion().map(Call::Finish),
            "sign.answer" => completion().map(Call::Signed),
            other => match LogCall::read(other, params) {
                Some(call) => call.map(Call::Log).map_err(cause),
                None => Err(format!("there is no method {:?}", text::clip(other, 40))),
            },
        };
        Ok(Self { id: head.id, call })
    }

    /// Its id and its call if that needs only the log, and so is none of the conversations' business.
    pub fn into_log_call(self) -> ControlFlow<(String, LogCall), Self> {
        match self.call {
            Ok(Call::Log(call)) => ControlFlow::Break((self.id, call)),
            call => ControlFlow::Continue(Self { call, ..self }),
        }
    }

    /// The id that a response must bear.
    pub fn id(&self) -> &str {
        &self.id
    }
}

fn routing(params: &str, peer: &Peer) -> Result<Routing, String> {
    let Object(routing): Object<Routing> = serde_json::from_str(params).map_err(cause)?;
    if !(1..=MAX_ID_BYTES).contains(&routing.idempotency_key.len()) {
        return Err(format!("idempotencyKey must be 1 to {MAX_ID_BYTES} bytes"));
    }
    if [routing.timeout_seconds, routing.run_timeout_seconds]
        .into_iter()
        .flatten()
        .any(|seconds| seconds < 0.0)
    {
        return Err("a time-out cannot be negative".into());
    }
    if routing.handoff_request.as_ref().is_some_and(|token| token.len() > MAX_TOKEN_BYTES) {
        return Err(format!("handoffRequest is over the limit of {MAX_TOKEN_BYTES} bytes"));
    }
    if let Some(session) = &routing.from_session {
        let session: SessionName =
            session.parse().map_err(|error| format!("fromSession: {error}"))?;
        if let (Some(named), Some(own)) = (session.agent(), &peer.role.agent_id)
            && named != own
        {
            return Err(format!("fromSession is \"{named}\"'s: name a session of \"{own}\""));
        }
    }
    Ok(routing)
}

fn cause(error: impl std::fmt::Display) -> String {
    text::clip(&error.to_string(), 240)
}
