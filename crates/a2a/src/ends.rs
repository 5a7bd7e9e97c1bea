//! Tells a caller where each streamed artifact ends, so that it can close the boundary there.
//!
//! Many executors never set `lastChunk`. The end of such an artifact shows only in a later event,
//! and a client's interceptor can add none, so the server sends an empty chunk to carry the closing
//! marker.

use std::{collections::VecDeque, time::Duration};

use crate::{
    body::{Body, CHUNK, TASK, Wire},
    json::Json,
    text::has_text,
};

/// How long a first chunk waits to learn whether it is the whole artifact, as most are.
pub const LOOKAHEAD: Duration = Duration::from_millis(200);

/// What has happened in a server's stream.
#[derive(Debug)]
pub enum Next {
    /// An event has come. With a status that [is final](crate::is_final), give the stored task.
    Event(Wire, Option<String>),
    /// Nothing has been given out for the [`LOOKAHEAD`], and an event is held.
    Quiet,
    /// The stream has ended, or failed.
    End,
}

/// An event, and what its seal notes of it.
pub(crate) struct Noted {
    pub(crate) body: Body,
    pub(crate) stored: Option<String>,
    /// More may be appended to its artifacts.
    pub(crate) open: bool,
    /// It is ours, and no part of the task.
    pub(crate) added: bool,
}

impl Noted {
    pub(crate) fn new(body: Body, stored: Option<String>) -> Self {
        Self { body, stored, open: false, added: false }
    }
}

#[derive(Default)]
pub(crate) struct Ends {
    held: VecDeque<Noted>,
    /// For each artifact with an open boundary, the chunk that would close it.
    closers: Vec<Body>,
}

impl Ends {
    pub(crate) fn holds(&self) -> bool {
        !self.held.is_empty()
    }

    /// These three each give the events that can now be sent.
    pub(crate) fn push(&mut self, event: Noted) -> Vec<Noted> {
        self.held.push_back(event);
        self.release(|| None)
    }

    pub(crate) fn quiet(&mut self) -> Vec<Noted> {
        let mut first = Some(true);
        self.release(|| first.take())
    }

    pub(crate) fn end(&mut self) -> Vec<Noted> {
        let mut ready = self.release(|| Some(false));
        ready.extend(self.closers.drain(..).map(added));
        ready
    }

    /// `guess` says whether a first chunk goes on, where the held events do not show it.
    fn release(&mut self, mut guess: impl FnMut() -> Option<bool>) -> Vec<Noted> {
        let mut ready = Vec::new();
        while let Some(mut event) = self.held.pop_front() {
            let Some(open) = self.continues(&event.body).or_else(&mut guess) else {
                self.held.push_front(event);
                break;
            };
            let body = &event.body;
            ready.extend(self.closers.extract_if(.., |it| ends(body, artifact_id(it))).map(added));
            let chunk = Some(body.json.get("artifact")).filter(|_| body.is(CHUNK));
            for artifact in body.json.items("artifacts").iter().chain(chunk) {
                let id = artifact.text("artifactId");
                if !open {
                    self.closers.retain(|closer| artifact_id(closer) != id);
                } else if has_text(artifact) && self.closers.iter().all(|it| artifact_id(it) != id)
                {
                    self.closers.push(closer(body, id));
                }
            }
            event.open = open;
            ready.push(event);
        }
        ready
    }

    fn continues(&self, event: &Body) -> Option<bool> {
        if event.is(TASK) {
            return Some(!event.json.items("artifacts").is_empty() && !event.ends_turn());
        }
        if !event.is(CHUNK) || event.json.is_set("lastChunk") {
            return Some(false);
        }
        if event.appends() || !has_text(event.json.get("artifact")) {
            return Some(true);
        }
        let id = artifact_id(event);
        let mut later = self.held.iter().map(|later| &later.body);
        later.find(|it| ends(it, id) || is_about(it, id)).map(|it| !ends(it, id))
    }
}

fn artifact_id(chunk: &Body) -> &str {
    chunk.json.get("artifact").text("artifactId")
}

fn is_about(event: &Body, id: &str) -> bool {
    event.is(CHUNK) && artifact_id(event) == id
}

/// Whether nothing more can be appended in this turn to the text that the artifact has.
fn ends(event: &Body, id: &str) -> bool {
    event.is(TASK) || event.ends_turn() || (is_about(event, id) && !event.appends())
}

fn closer(event: &Body, id: &str) -> Body {
    // As in protobuf's JSON, an empty field is left out.
    let set = |(name, text): (&'static str, &str)| (!text.is_empty()).then(|| (name, text.into()));
    let mut artifact = Json::object(set(("artifactId", id)));
    artifact.push("parts", Json::object([("text", "".into())]));
    let ids = [("taskId", event.task_id()), ("contextId", event.json.text("contextId"))];
    let rest = [("artifact", artifact), ("append", Json::Bool(true))];
    Body::new(CHUNK, Json::object(ids.into_iter().filter_map(set).chain(rest)))
}

fn added(closer: Body) -> Noted {
    Noted { added: true, ..Noted::new(closer, None) }
}
