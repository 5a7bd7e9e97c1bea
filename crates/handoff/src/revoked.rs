//! A step whose key is now revoked, and the handoffs that rest on it.

use std::collections::{HashMap, hash_map::Entry};

use handseal_core::{AgentId, Digest};
use serde::{Deserialize, Serialize};

use crate::{Error, HandoffId};

/// Where a revoked key signed. That handoff and its descendants can only be declined or cancelled.
///
/// The time of the revocation plays no part: nobody knows for certain when a key was stolen.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("key {} of \"{agent}\", which signed a step of handoff {interaction_id}, is revoked", key_id.short())]
#[non_exhaustive]
pub struct RevokedStep {
    /// The handoff with that step: the one that was asked about, or an ancestor.
    pub interaction_id: HandoffId,
    /// The step's author.
    pub agent: AgentId,
    /// The revoked key.
    pub key_id: Digest,
}

impl From<RevokedStep> for Error {
    fn from(step: RevokedStep) -> Self {
        Self::KeyRevoked(step.to_string())
    }
}

/// Gives each descendant of a handoff in `marks` its nearest ancestor's mark, unless it has its
/// own. `parents` holds each child with its parent.
#[doc(hidden)]
pub fn mark_descendants<'a, Mark: Clone>(
    marks: &mut HashMap<&'a HandoffId, Mark>,
    parents: impl Iterator<Item = (&'a HandoffId, &'a HandoffId)>,
) {
    if marks.is_empty() {
        return;
    }
    let mut children = HashMap::<_, Vec<_>>::new();
    parents.for_each(|(child, parent)| children.entry(parent).or_default().push(child));
    let mut unexplored = Vec::from_iter(marks.iter().map(|(id, mark)| (*id, mark.clone())));
    while let Some((parent, mark)) = unexplored.pop() {
        for child in children.remove(parent).unwrap_or_default() {
            if let Entry::Vacant(unmarked) = marks.entry(child) {
                unmarked.insert(mark.clone());
                unexplored.push((child, mark.clone()));
            }
        }
    }
}
