//! The records that handseal itself writes: their action names, and the shape of their details.

pub mod action;
pub mod claim;
pub mod event;
pub mod keys;
pub mod message;
pub mod partner;
pub mod policy;
pub mod prune;
pub mod recovery;
pub mod rejections;
pub mod undelivered;
pub mod witness;

use crate::Record;

/// What a record is that only a newer handseal can have written, if it is one. It may be a new
/// kind of revocation, so neither a writer nor a verifier may pass over it.
pub fn unsupported(record: &Record<'_>) -> Option<String> {
    let name = || handseal_core::text::clip(&record.action, 80);
    if action::is_unknown(&record.action) {
        Some(format!("has the action {:?}", name()))
    } else {
        let is_new_kind = keys::KeyEvent::is_of_unknown_kind(record)
            || record.action == action::PARTNER && partner::Part::read(record).is_none()
            || record.action == action::PRUNE && prune::Prune::read(record).is_none()
            || record.action == action::CUT && prune::Cut::read(record).is_none();
        is_new_kind.then(|| format!("is a new kind of {:?}", name()))
    }
}
