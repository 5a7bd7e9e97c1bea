//! Cleans the texts in a body for their author, and encloses them for their reader.
//!
//! Each text part of a message is a text. All the text parts of an artifact are one text, as a
//! stored task does not show which of them were chunks.

use std::collections::{HashMap, HashSet};

use handseal_payload::{Enclosure, clean, clean_chunk};

use crate::{
    body::{Body, visit},
    error::Result,
    json::Json,
    party::Party,
};

/// The parts of a message or an artifact whose text is not empty.
pub(crate) fn texts(holder: &mut Json) -> impl Iterator<Item = &mut String> {
    holder.items_mut("parts").iter_mut().filter_map(|part| match part.get_mut("text") {
        Some(Json::Text(text)) if !text.is_empty() => Some(text),
        _ => None,
    })
}

pub(crate) fn has_text(artifact: &Json) -> bool {
    artifact.items("parts").iter().any(|part| !part.text("text").is_empty())
}

/// Removes a terminal's escapes from what an agent sends, even those that a chunk's end cuts.
#[derive(Default)]
pub(crate) struct Cleaner {
    unfinished: HashMap<String, String>,
}

impl Cleaner {
    pub(crate) fn clean(&mut self, body: &mut Body) {
        let appends = body.appends();
        visit(&mut body.json, &mut |holder, is_artifact| {
            if !is_artifact {
                return texts(holder).for_each(|text| *text = clean(text).into_owned());
            }
            let rest = self.unfinished.entry(holder.text("artifactId").into()).or_default();
            if !appends {
                rest.clear();
            }
            for text in texts(holder) {
                let joined = format!("{rest}{text}");
                let (cleaned, unfinished) = clean_chunk(&joined);
                (*text, *rest) = (cleaned.into_owned(), unfinished.into());
            }
        });
    }
}

/// Applies the text rules to the bodies of one call, and the boundary too if it `wraps`.
pub(crate) struct Boundaries {
    signer: String,
    wraps: bool,
    open: HashMap<String, Enclosure>,
    failed: HashSet<String>,
}

impl Boundaries {
    pub(crate) fn new(signer: &str, wraps: bool) -> Self {
        Self { signer: signer.into(), wraps, open: HashMap::new(), failed: HashSet::new() }
    }

    pub(crate) fn any_open(&self) -> bool {
        !self.open.is_empty()
    }

    /// For a call, which fails as a whole.
    pub(crate) fn enclose_call(mut self, party: &Party, body: &mut Body) -> Result<()> {
        self.enclose(party, body, false, |done| done)
    }

    /// `continues` says that more may be appended to the body's artifacts. Each text is a step of
    /// its own, so that in warn mode one that fails passes as it came.
    pub(crate) fn enclose_reply(
        &mut self,
        party: &Party,
        body: &mut Body,
        continues: bool,
    ) -> Result<()> {
        self.enclose(party, body, continues, |done| party.step(|| done).map(drop))
    }

    /// Gives up on an artifact, and puts what was held back in front of this chunk.
    pub(crate) fn release(&mut self, artifact: &mut Json) {
        let id = artifact.text("artifactId").to_owned();
        if let Some(enclosure) = self.open.remove(&id)
            && self.wraps
            && !enclosure.held().is_empty()
            && let Some(first) = places_for_text(artifact).first_mut()
        {
            first.insert_str(0, enclosure.held());
        }
        self.failed.insert(id);
    }

    fn enclose(
        &mut self,
        party: &Party,
        body: &mut Body,
        continues: bool,
        judge: impl Fn(Result<()>) -> Result<()>,
    ) -> Result<()> {
        let (appends, mut done) = (body.appends(), Ok(()));
        visit(&mut body.json, &mut |holder, is_artifact| {
            if done.is_ok() && is_artifact {
                done = judge(self.enclose_artifact(party, holder, appends, !continues));
            } else if done.is_ok() {
                done = texts(holder).try_for_each(|text| judge(self.enclose_text(party, text)));
            }
        });
        done
    }

    fn enclose_text(&self, party: &Party, text: &mut String) -> Result<()> {
        let enclosed = party.home()?.enclose(&self.signer, text)?;
        if self.wraps {
            *text = enclosed;
        }
        Ok(())
    }

    fn enclose_artifact(
        &mut self,
        party: &Party,
        artifact: &mut Json,
        appends: bool,
        last: bool,
    ) -> Result<()> {
        let id = artifact.text("artifactId").to_owned();
        if !appends {
            self.open.remove(&id);
            self.failed.remove(&id);
        }
        let closes = last && self.open.contains_key(&id);
        if self.failed.contains(&id) || !(has_text(artifact) || closes) {
            return Ok(());
        }
        self.push(party, &id, artifact, last).inspect_err(|_| self.release(artifact))?;
        if last {
            self.open.remove(&id);
        }
        Ok(())
    }

    fn push(&mut self, party: &Party, id: &str, artifact: &mut Json, last: bool) -> Result<()> {
        let enclosure = match self.open.get_mut(id) {
            Some(enclosure) => enclosure,
            None => self.open.entry(id.into()).or_insert(party.home()?.enclosure(&self.signer)?),
        };
        let places = if self.wraps { places_for_text(artifact) } else { texts(artifact).collect() };
        let chunks = Vec::from_iter(places.iter().map(|text| text.as_str()));
        let enclosed = enclosure.push_parts(&chunks, last)?;
        if self.wraps {
            places.into_iter().zip(enclosed).for_each(|(place, text)| *place = text);
        }
        Ok(())
    }
}

/// The parts with text. Failing those, an empty one, to carry the end of a boundary.
fn places_for_text(artifact: &mut Json) -> Vec<&mut String> {
    if has_text(artifact) {
        return texts(artifact).collect();
    }
    if !artifact.items("parts").iter().any(|part| part.has("text")) {
        artifact.push("parts", Json::object([("text", "".into())]));
    }
    let mut parts = artifact.items_mut("parts").iter_mut().rev();
    Vec::from_iter(parts.find_map(|part| match part.get_mut("text") {
        Some(Json::Text(text)) => Some(text),
        _ => None,
    }))
}
