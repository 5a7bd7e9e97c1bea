//! Questions to the log.

use anyhow::Result;
use handseal::{Filter, Home, local_time, store::LogLine};
use serde::Deserialize;

use crate::agent_id;

const DEFAULT_COUNT: usize = 20;

/// Which records are wanted. See [`Filter`].
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Query {
    /// An agent's name.
    pub agent: Option<String>,
    /// An action.
    pub action: Option<String>,
    /// `ok`, `flagged` or `denied`.
    pub outcome: Option<String>,
    /// A time, or a span before now.
    pub since: Option<String>,
}

/// The last `count` matching lines: by default 20, or all that are `since` then. With each, whether it
/// is an event that its agent has signed.
pub fn tail(home: &Home, count: Option<usize>, query: Query) -> Result<Vec<(bool, Vec<u8>)>> {
    let count = count.or(query.since.is_none().then_some(DEFAULT_COUNT));
    let mut tail = home.tail(Filter {
        agent: agent_id(query.agent.as_deref())?,
        action: query.action,
        outcome: query.outcome.map(|name| serde_json::from_value(name.into())).transpose()?,
        since: query.since.as_deref().map(local_time::parse).transpose()?,
    });
    let mut lines = count.map(|count| tail.last(count)).transpose()?.unwrap_or_default();
    if count.is_none() {
        tail.all(|line| -> Result<()> {
            lines.push(line.clone());
            Ok(())
        })?;
    }
    Ok(lines
        .into_iter()
        .map(|LogLine { bytes, .. }| (home.is_signed_event(&bytes), bytes))
        .collect())
}
