//! Seals: what they sign, and where they travel.
//!
//! A seal is the JSON text `{"envelope","tokens","notes"}`. It is one string, as metadata would
//! turn numbers to doubles. The envelope is addressed to the session `agent:NAME:a2a`, and signs:
//!
//! ```text
//! {"after":<see below>,"format":"handseal-a2a-seal-v3","notes":<their SHA-256>,
//!  "sha256":<of the body>,"tokens":[…],"type":<the body's protobuf type>}
//! ```
//!
//! `after` is null in a call, and that call's signature in its first reply. In each later reply it is
//! the SHA-256 of the statement before, so one signature covers the whole stream up to there.

use std::{sync::Arc, time::Duration};

use handseal::{Agent, Draft, Envelope, Home, ReadyAgent};
use handseal_core::json::Object;
use handseal_identity::sha256;
use serde::Deserialize;
use serde_json::value::{RawValue, to_raw_value};

use crate::{
    body::Body,
    carrier::Carrier,
    error::{Error, Result},
    json::{Json, derived_id},
    party::{Party, org_of},
};

/// The extension's URI, and the metadata key of a seal.
pub const EXTENSION: &str = "urn:handseal:a2a:v1";
/// Carries the seal of a call that has no message.
pub const HEADER: &str = "handseal-seal";

/// Signed cards, tasks' ids and tasks' hashes hold the URI, so seals have a version of their own.
const FORMAT: &str = "handseal-a2a-seal-v3";

/// A seal as it was read. Nothing in it is true until [`Exchange::check`] has passed.
#[derive(Deserialize)]
pub(crate) struct Seal {
    pub(crate) envelope: Option<Box<RawValue>>,
    pub(crate) tokens: Vec<String>,
    pub(crate) notes: Json,
}

impl Seal {
    /// A seal that cannot be read counts as none, and is logged as such.
    pub(crate) fn read(text: &str) -> Self {
        match serde_json::from_str(text) {
            Ok(Object(seal @ Self { notes: Json::Object(_), .. })) => seal,
            _ => Self { envelope: None, tokens: Vec::new(), notes: Json::object([]) },
        }
    }

    /// Takes the seal off a body that has a place for one.
    pub(crate) fn take(body: &mut Body) -> Self {
        let Some(field) = field_for_seal(body) else {
            let carrier = body.carrier();
            let seal = Self::read(carrier.get("metadata").text(EXTENSION));
            let taken = carrier.get_mut("metadata").and_then(|all| all.remove(EXTENSION));
            if taken.is_some() && *carrier.get("metadata") == Json::object([]) {
                carrier.remove("metadata");
            }
            return seal;
        };
        let text = body.json.text(field).to_owned();
        let (line, own) = text.split_once('\n').unwrap_or((&text, ""));
        let Some(seal) = line.strip_prefix(&format!("{EXTENSION} ")) else { return Self::read("") };
        *body.json.entry(field) = own.into();
        if own.is_empty() {
            body.json.remove(field);
        }
        Self::read(seal)
    }

    /// Who it claims to be from.
    pub(crate) fn sender(&self) -> String {
        self.envelope.as_deref().map(Claimed::by).unwrap_or_default().sender_agent_id
    }
}

/// Makes a body what its receiver will hash after taking the seal off. One that is passed on may
/// bring its last seal, which goes.
pub(crate) fn make_room_for_seal(body: &mut Body) -> Result<()> {
    let field = field_for_seal(body);
    let name = field.unwrap_or("metadata");
    match (field, body.carrier().get(name)) {
        (_, Json::Null) | (None, Json::Object(_)) | (Some(_), Json::Text(_)) => {}
        _ => return Err(Error::refused("malformed", format!("`{name}` has the wrong type"))),
    }
    put_seal(body, String::new());
    Seal::take(body);
    Ok(())
}

pub(crate) fn put_seal(body: &mut Body, seal: String) {
    match field_for_seal(body) {
        None => *body.carrier().entry("metadata").entry(EXTENSION) = Json::Text(seal),
        Some(field) => {
            let text = format!("{EXTENSION} {seal}\n{}", body.json.text(field));
            *body.json.entry(field) = Json::Text(text);
        }
    }
}

/// These replies have no metadata, so the seal is the first line of a string field.
fn field_for_seal(body: &Body) -> Option<&'static str> {
    match body.kind.as_str() {
        "ListTasksResponse" | "ListTaskPushNotificationConfigsResponse" => Some("nextPageToken"),
        "TaskPushNotificationConfig" => Some("token"),
        "AgentCard" => Some("description"),
        _ => None,
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Claimed {
    sender_agent_id: String,
    signature: String,
}

impl Claimed {
    fn by(envelope: &RawValue) -> Self {
        serde_json::from_str(envelope.get()).unwrap_or_default()
    }
}

/// One call and its replies. Each seal names the one before, so none can be moved or skipped.
pub(crate) struct Exchange {
    party: Arc<Party>,
    pub(crate) handoff: String,
    /// What the next statement names.
    after: Option<String>,
    /// A call between organisations. Its replies need no rule of their own.
    question: Option<Envelope>,
    /// Our agent as it last signed, which saves reading its key for each event.
    ready: Option<ReadyAgent>,
}

impl Exchange {
    pub(crate) fn new(party: &Arc<Party>, handoff: String) -> Self {
        Self { party: party.clone(), handoff, after: None, question: None, ready: None }
    }

    /// Our agent, to [`seal`](Self::seal) with.
    pub(crate) fn agent(&mut self) -> Result<Agent> {
        if let Some(agent) = self.agent_at_once(&self.party.home()?) {
            return Ok(agent);
        }
        let agent = self.party.agent()?;
        self.ready = agent.ready();
        Ok(agent)
    }

    /// The same, if it has sealed before and can again without waiting.
    pub(crate) fn agent_at_once(&self, home: &Home) -> Option<Agent> {
        home.ready_agent(self.ready.as_ref()?)
    }

    pub(crate) fn seal(
        &mut self,
        agent: &Agent,
        body: &Body,
        to: &str,
        tokens: &[String],
        notes: &Json,
    ) -> Result<String> {
        let hashed = body.content();
        let statement = self.statement(body, &hashed, tokens, notes);
        // A refusal is logged, so after one the agent is not ready.
        let ready = self.ready.take();
        let envelope = sign(&self.party, agent, to, &statement, self.question.as_ref())?;
        self.ready = ready;
        self.passed(&hashed, &statement, &envelope)?;
        let (tokens, notes) = (texts(tokens).canonical(), notes.canonical());
        Ok(format!(r#"{{"envelope":{envelope},"tokens":{tokens},"notes":{notes}}}"#))
    }

    /// The signer and its provenance note. Whatever the config's mode, only a flawless seal passes.
    pub(crate) fn check(&mut self, body: &Body, seal: &Seal) -> Result<(String, String)> {
        let (hashed, statement, carrier) = self.present(body, seal);
        let verdict = carrier.check(&self.party.host.checker()?);
        if let Some(reason) = verdict.reasons().first() {
            return Err(Error::refused(reason.code(), reason.to_string()));
        }
        let (Some(signer), Some(envelope)) = (verdict.signer(), &seal.envelope) else {
            return Err(mode_is_off("checked"));
        };
        self.passed(&hashed, &statement, envelope)?;
        let note = verdict.delivery().and_then(|delivery| delivery.context());
        Ok((signer.to_string(), note.unwrap_or_default().into()))
    }

    /// Passes a later reply by all but the rules on nonces, without logging it. It cannot be a replay, as it
    /// goes back to the call's signature.
    ///
    /// Returns what to log within `delay`. With `None` nothing has changed, and [`Self::check`] decides.
    pub(crate) fn preview(
        &mut self,
        home: &Home,
        (body, seal): (&Body, &Seal),
        from: &str,
        delay: Duration,
    ) -> Result<Option<Carrier>> {
        let (hashed, statement, carrier) = self.present(body, seal);
        let signer = home.preview(&carrier.request, self.question.as_mut(), delay);
        let Some(envelope) =
            seal.envelope.as_ref().filter(|_| signer.is_some_and(|it| it == *from))
        else {
            return Ok(None);
        };
        self.passed(&hashed, &statement, envelope)?;
        // A crash may keep it from the log.
        self.party.keep(&self.handoff, "envelope", envelope.get())?;
        Ok(Some(carrier))
    }

    /// The bytes that are hashed for a body, its statement, and the request to check.
    fn present(&self, body: &Body, seal: &Seal) -> (String, String, Carrier) {
        let hashed = body.content();
        let statement = self.statement(body, &hashed, &seal.tokens, &seal.notes);
        // The recipient is never taken from the wire, so a seal for another agent fails.
        let (to, envelope) = (session(&self.party.name), seal.envelope.as_deref());
        let carrier = Carrier::new(&to, &statement, envelope, self.question.clone());
        (hashed, statement, carrier)
    }

    fn statement(&self, body: &Body, hashed: &str, tokens: &[String], notes: &Json) -> String {
        let hash = |text: &str| Json::Text(sha256(text.as_bytes()).to_string());
        Json::object([
            ("after", self.after.clone().map_or(Json::Null, Json::Text)),
            ("format", FORMAT.into()),
            ("notes", hash(&notes.canonical())),
            ("sha256", hash(hashed)),
            ("tokens", texts(tokens)),
            ("type", body.kind.as_str().into()),
        ])
        .canonical()
    }

    fn passed(&mut self, hashed: &str, statement: &str, envelope: &RawValue) -> Result<()> {
        self.after = Some(match self.after {
            Some(_) => sha256(statement.as_bytes()).to_string(),
            None => {
                let claimed = Claimed::by(envelope);
                if org_of(&claimed.sender_agent_id).is_some() {
                    self.question = Envelope::from_json(envelope.get()).ok();
                }
                claimed.signature
            }
        });
        self.party.keep(&self.handoff, "message", hashed)?;
        self.party.keep(&self.handoff, "seal", statement)
    }
}

/// Tries whether the party can sign for `to`. Nothing is logged if it can.
pub(crate) fn try_signing(party: &Party, to: &str) -> Result<()> {
    sign(party, &party.agent()?, to, "a trial", None).map(drop)
}

fn sign(
    party: &Party,
    agent: &Agent,
    to: &str,
    text: &str,
    question: Option<&Envelope>,
) -> Result<Box<RawValue>> {
    let request = match question {
        None => agent.sign(&session(to), text)?,
        Some(question) => {
            agent.sign_response(question, Draft::new(party.home()?.session(&session(to))?, text))?
        }
    };
    let envelope = request.envelope().map_err(|_| mode_is_off("signed"))?;
    Ok(to_raw_value(envelope).expect("an envelope can be written"))
}

/// The id of the task that a call is about, if any. A first message that is sent again names the
/// same one.
pub(crate) fn task_of(request: &Body, sender: &str, to: &str) -> String {
    if request.opens() {
        derived_id([EXTENSION, sender, to, request.json.get("message").text("messageId")])
    } else {
        request.task_id().into()
    }
}

/// The SDKs' translation to A2A 0.3 changes fields, so that no seal would hold.
pub(crate) fn check_protocol(versions: &[String]) -> Result<()> {
    if !versions.is_empty() && versions.iter().all(|version| version.starts_with("0.")) {
        let problem = "A2A 0.3 cannot carry signatures: use a 1.0 interface";
        return Err(Error::refused("old-protocol", problem));
    }
    Ok(())
}

/// Not the main session, whose name each home chooses.
fn session(agent: &str) -> String {
    format!("agent:{agent}:a2a")
}

fn texts(tokens: &[String]) -> Json {
    Json::texts(tokens.iter().map(String::as_str))
}

fn mode_is_off(done: &str) -> Error {
    Error::refused("unsigned", format!("nothing is {done} while the config's mode is off"))
}
