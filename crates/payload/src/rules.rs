//! Applies each text rule to a message and its context.

use crate::{Fault, Field, role_marker, role_token, scan};

/// The size limit to use when none is configured: 256 KiB.
pub const DEFAULT_MAX_BYTES: usize = 262_144;

/// Returns the first fault of each kind, in the order of [`Fault`]'s variants. No fault means
/// that the text is acceptable.
///
/// The message is searched before the context, and `max_bytes` limits their combined length.
#[must_use]
pub fn validate(message: &str, context: Option<&str>, max_bytes: usize) -> Vec<Fault> {
    let context = context.unwrap_or_default();
    let first = |find: fn(&str) -> Option<(usize, char)>| {
        [(Field::Message, message), (Field::Context, context)].into_iter().find_map(
            |(field, text)| {
                let (at, character) = find(text)?;
                Some((field, character, text[..at].chars().count()))
            },
        )
    };

    let mut faults = Vec::new();
    if message.is_empty() {
        faults.push(Fault::Empty);
    }
    let bytes = message.len() + context.len();
    if bytes > max_bytes {
        faults.push(Fault::TooLarge { bytes, limit: max_bytes });
    }
    if let Some((field, character, offset)) = first(scan::first_control) {
        faults.push(Fault::ControlChars { field, character, offset });
    }
    if let Some((field, character, offset)) = first(role_token::find) {
        faults.push(Fault::RoleToken { field, character, offset });
    }
    if let Some((field, character, offset)) = first(role_marker::find) {
        faults.push(Fault::RoleMarker { field, character, offset });
    }
    faults
}
