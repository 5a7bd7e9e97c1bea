//! Applies each text rule to a message, and to the other text that goes with one.

use std::borrow::Cow;

use crate::{Fault, Field, name, role_marker, role_token, scan};

/// The size limit to use when none is configured: 256 KiB.
pub const DEFAULT_MAX_BYTES: usize = 262_144;

/// Returns the first fault of each kind, in the order of [`Fault`]'s variants. No fault means
/// that the text is acceptable.
///
/// The message is searched before the context, and `max_bytes` limits their combined length.
#[must_use]
pub fn validate(message: &str, context: Option<&str>, max_bytes: usize) -> Vec<Fault> {
    let context = context.unwrap_or_default();
    let mut faults = Vec::new();
    if message.is_empty() {
        faults.push(Fault::Empty);
    }
    let bytes = message.len() + context.len();
    if bytes > max_bytes {
        faults.push(Fault::TooLarge { bytes, limit: max_bytes });
    }
    faults.extend(validate_fields(&[(Field::Message, message), (Field::Context, context)]));
    faults
}

/// Applies the rules on characters, and none on size. Returns the first fault of each kind.
#[must_use]
pub fn validate_fields(fields: &[(Field, &str)]) -> Vec<Fault> {
    let first = |find: fn(&str) -> Option<(usize, char)>| {
        fields.iter().find_map(|&(field, text)| {
            let (at, character) = find(text)?;
            Some((field, character, text[..at].chars().count()))
        })
    };
    let mut faults = Vec::new();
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

/// Applies the rules to text that is passed on exactly as it is, such as a session key. As it
/// cannot be rewritten, it must not spell the boundary's name either.
pub fn validate_verbatim(field: Field, text: &str) -> Result<(), Fault> {
    match validate_fields(&[(field, text)]).into_iter().next() {
        Some(fault) => Err(fault),
        None if matches!(name::rewrite(text), Cow::Owned(_)) => Err(Fault::BoundaryName { field }),
        None => Ok(()),
    }
}

/// Brings text that cannot be refused, such as an error that quotes a sender, within the rules.
///
/// If it breaks one, its brackets, bars, controls and invisibles become `?`. The boundary's name is
/// rewritten in any case.
#[must_use]
pub fn sanitize(text: &str) -> String {
    if validate_fields(&[(Field::Message, text)]).is_empty() {
        return name::rewrite(text).into_owned();
    }
    let is_syntax = |c: char| "<>[]|｜".contains(c) || c.is_control() || scan::is_invisible(c);
    name::rewrite(&text.replace(is_syntax, "?")).into_owned()
}
