//! A call, a reply or an event, and the bytes that are hashed for it and for a task's outcome.

use crate::{
    error::{Error, Result},
    json::Json,
};

pub(crate) const SEND: &str = "SendMessageRequest";
pub(crate) const CANCEL: &str = "CancelTaskRequest";
pub(crate) const MESSAGE: &str = "Message";
pub(crate) const TASK: &str = "Task";
pub(crate) const STATUS: &str = "TaskStatusUpdateEvent";
pub(crate) const CHUNK: &str = "TaskArtifactUpdateEvent";

const COMPLETED: &str = "TASK_STATE_COMPLETED";

/// A body as an adapter gives it and gets it back.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Wire {
    /// The name of its protobuf type. For a reply that holds one of several, that of the one.
    pub kind: String,
    /// Protobuf's JSON for it, without unknown fields. It may hold `NaN` and `Infinity`.
    pub json: String,
}

impl Wire {
    /// A body of this type.
    pub fn new(kind: impl Into<String>, json: impl Into<String>) -> Self {
        Self { kind: kind.into(), json: json.into() }
    }
}

/// Whether a task in this state, named as in protobuf's JSON, has ended.
pub fn is_final(state: &str) -> bool {
    [COMPLETED, "TASK_STATE_FAILED", "TASK_STATE_CANCELED", "TASK_STATE_REJECTED"].contains(&state)
}

#[derive(Clone, Debug)]
pub(crate) struct Body {
    pub(crate) kind: String,
    pub(crate) json: Json,
}

impl Body {
    pub(crate) fn new(kind: &str, json: Json) -> Self {
        Self { kind: kind.into(), json }
    }

    pub(crate) fn empty_task() -> Self {
        Self::new(TASK, Json::object([]))
    }

    pub(crate) fn read(Wire { kind, json }: &Wire) -> Result<Self> {
        Self::parse(kind, json)
    }

    pub(crate) fn parse(kind: &str, json: &str) -> Result<Self> {
        let malformed =
            |why| Error::refused("malformed", format!("a value cannot be signed: {why}"));
        let json = Json::read(json).map_err(|cause| malformed(cause.to_string()))?;
        if !matches!(json, Json::Object(_)) {
            return Err(malformed("the body has no form as a JSON object".into()));
        }
        let mut body = Self::new(kind, json);
        body.write_times(1);
        Ok(body)
    }

    /// Cuts its times to what JavaScript's gRPC can carry.
    pub(crate) fn cut_to_milliseconds(&mut self) {
        self.write_times(1_000_000);
    }

    fn write_times(&mut self, unit_in_nanoseconds: i32) {
        visit(&mut self.json, &mut |holder, _| {
            for name in ["timestamp", "statusTimestampAfter"] {
                if let Ok(time) = holder.text(name).parse() {
                    *holder.entry(name) = Json::Text(protobuf_time(time, unit_in_nanoseconds));
                }
            }
        });
    }

    pub(crate) fn wire(&self) -> Wire {
        Wire::new(&self.kind, self.json.exact())
    }

    pub(crate) fn is(&self, kind: &str) -> bool {
        self.kind == kind
    }

    pub(crate) fn is_event(&self) -> bool {
        [MESSAGE, TASK, STATUS, CHUNK].contains(&self.kind.as_str())
    }

    /// Whether it is an event of a stream that goes on after it.
    pub(crate) fn is_interim(&self) -> bool {
        (self.is(CHUNK) || self.is(STATUS)) && !self.ends_turn()
    }

    /// Whether it is the first message of a task.
    pub(crate) fn opens(&self) -> bool {
        self.is(SEND) && self.json.get("message").text("taskId").is_empty()
    }

    /// The task that it names, if any. A message that is sent names its own.
    pub(crate) fn task_id(&self) -> &str {
        let named = if self.is(SEND) { self.json.get("message") } else { &self.json };
        if named.text("taskId").is_empty() { named.text("id") } else { named.text("taskId") }
    }

    fn state(&self) -> &str {
        self.json.get("status").text("state")
    }

    pub(crate) fn is_final(&self) -> bool {
        is_final(self.state())
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.state() != COMPLETED
    }

    /// Whether the agent has finished, or waits for its caller.
    pub(crate) fn ends_turn(&self) -> bool {
        self.is_final()
            || ["TASK_STATE_INPUT_REQUIRED", "TASK_STATE_AUTH_REQUIRED"].contains(&self.state())
    }

    pub(crate) fn appends(&self) -> bool {
        self.json.is_set("append")
    }

    /// The part of it whose metadata holds the seal, if it has metadata at all.
    pub(crate) fn carrier(&mut self) -> &mut Json {
        if self.is(SEND) { self.json.entry("message") } else { &mut self.json }
    }

    /// Every field of a body that has no seal on it, but the tenant, which transports fill in.
    pub(crate) fn content(&self) -> String {
        self.clone().into_content()
    }

    /// The same without a copy, for a task that may be long.
    pub(crate) fn into_content(self) -> String {
        let mut body = self;
        body.json.remove("tenant");
        // Taking a seal off leaves empty metadata where there may have been none.
        if *body.carrier().get("metadata") == Json::object([]) {
            body.carrier().remove("metadata");
        }
        // JavaScript's SDK reads a part whose data is null as one that has no content.
        visit(&mut body.json, &mut |holder, _| {
            for part in holder.items_mut("parts") {
                if !["text", "raw", "url"].iter().any(|name| part.has(name)) {
                    part.entry("data");
                }
            }
        });
        body.json.canonical()
    }

    /// What a task's handoff has as its result: the same if it was streamed, returned or fetched.
    pub(crate) fn outcome(&self) -> Self {
        let mut outcome = Json::object([("status", Json::object([]))]);
        for name in ["id", "status", "artifacts"].into_iter().filter(|name| self.json.has(name)) {
            *outcome.entry(name) = self.json.get(name).clone();
        }
        Self::new(TASK, outcome)
    }

    /// Brings this task up to date with an event of its stream.
    pub(crate) fn follow(&mut self, event: &Self) {
        match event.kind.as_str() {
            TASK => self.json = event.json.clone(),
            STATUS => {
                *self.json.entry("id") = event.task_id().into();
                *self.json.entry("status") = event.json.get("status").clone();
            }
            CHUNK => self.add(event.json.get("artifact"), event.appends()),
            _ => {}
        }
    }

    fn add(&mut self, chunk: &Json, appends: bool) {
        let is_it = |known: &&mut Json| known.text("artifactId") == chunk.text("artifactId");
        match self.json.items_mut("artifacts").iter_mut().find(is_it) {
            Some(artifact) if appends => {
                for part in chunk.items("parts") {
                    artifact.push("parts", part.clone());
                }
                if let Json::Object(added) = chunk.get("metadata") {
                    for (name, value) in added {
                        *artifact.entry("metadata").entry(name) = value.clone();
                    }
                }
            }
            Some(artifact) => *artifact = chunk.clone(),
            // The stream began after the first chunk, so its last seal brings the outcome.
            None if appends => {}
            None => self.json.push("artifacts", chunk.clone()),
        }
    }
}

/// Calls `each` with the body and with each task, status, message and artifact in it, and says
/// whether that is an artifact. Metadata and data are the user's, and are not looked into.
pub(crate) fn visit(json: &mut Json, each: &mut impl FnMut(&mut Json, bool)) {
    each(json, false);
    for name in ["message", "status", "tasks", "artifact", "artifacts", "history"] {
        let held = match json.get_mut(name) {
            Some(Json::List(items)) => items,
            Some(one @ Json::Object(_)) => std::slice::from_mut(one),
            _ => continue,
        };
        for inner in held {
            if name.starts_with("artifact") { each(inner, true) } else { visit(inner, each) }
        }
    }
}

/// The text of each message and artifact in a handoff's task or result, its parts joined.
pub(crate) fn plain_texts(hashed: &str) -> Vec<String> {
    // A server can state a result that is no task. Its hash is then all that is signed.
    let body: Json = serde_json::from_str(hashed).unwrap_or_default();
    let messages = [&body, body.get("message"), body.get("status").get("message")];
    (messages.into_iter().chain(body.items("artifacts")))
        .map(|holder| String::from_iter(holder.items("parts").iter().map(|it| it.text("text"))))
        .filter(|text| !text.is_empty())
        .collect()
}

/// In UTC, with 0, 3, 6 or 9 digits after the point. JavaScript always writes 3.
fn protobuf_time(time: jiff::Timestamp, unit_in_nanoseconds: i32) -> String {
    let nanoseconds = time.subsec_nanosecond() / unit_in_nanoseconds * unit_in_nanoseconds;
    let is_enough = |digits: &usize| nanoseconds % 10_i32.pow(9 - *digits as u32) == 0;
    format!("{time:.*}", [0, 3, 6].into_iter().find(is_enough).unwrap_or(9))
}
