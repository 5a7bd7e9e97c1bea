//! Pages of one caller's tasks. A store cannot filter by sender, so its own pages do not serve.

use std::cmp::Reverse;

use base64::{Engine, engine::general_purpose::URL_SAFE};

use crate::error::{Error, Result};

/// What [`paginate`] chose.
#[derive(Debug, PartialEq, Eq)]
pub struct Page {
    /// Positions in the given tasks, newest first. Any beyond the page's size only shows that
    /// there is more.
    pub chosen: Vec<usize>,
    /// The next page's token, or an empty text if there is none.
    pub token: String,
}

/// Chooses the page after `token` from `tasks`, each an id and the timestamp of its status.
///
/// To go through a store in bounded memory, call it again with those that it chose and some more.
pub fn paginate(tasks: &[(String, String)], token: &str, size: usize) -> Result<Page> {
    let invalid = || Error::refused("malformed", format!("Invalid page token: {token}"));
    let after = (!token.is_empty()).then(|| read(token).ok_or_else(invalid)).transpose()?;
    let position = |&at: &usize| {
        let (id, time) = &tasks[at];
        (time.parse().map_or(0, jiff::Timestamp::as_nanosecond), id.clone())
    };
    let is_later = |at: &usize| after.as_ref().is_none_or(|after| position(at) < *after);
    let mut chosen = Vec::from_iter((0..tasks.len()).filter(is_later));
    chosen.sort_by_cached_key(|at| Reverse(position(at)));
    chosen.truncate(size.saturating_add(1));
    let last =
        size.checked_sub(1).and_then(|last| chosen.get(last)).filter(|_| chosen.len() > size);
    let token = last.map(position).map(|(time, id)| URL_SAFE.encode(format!("{time} {id}")));
    Ok(Page { chosen, token: token.unwrap_or_default() })
}

fn read(token: &str) -> Option<(i128, String)> {
    let text = String::from_utf8(URL_SAFE.decode(token).ok()?).ok()?;
    let (time, id) = text.split_once(' ')?;
    Some((time.parse().ok()?, id.into()))
}
