//! Questions to the log.

use anyhow::{Result, ensure};
use handseal::{Filter, Home, local_time, store::LogLine};
use handseal_audit::Record;
use serde::Deserialize;

use crate::agent_id;

const DEFAULT_COUNT: usize = 20;

/// Which records are wanted. See [`Filter`].
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Query {
    /// An agent's name.
    pub agent: Option<String>,
    /// The sender's or the author's.
    pub from: Option<String>,
    /// The recipient's.
    pub to: Option<String>,
    /// An action.
    pub action: Option<String>,
    /// `ok`, `flagged` or `denied`.
    pub outcome: Option<String>,
    /// A time, or a span before now.
    pub since: Option<String>,
    /// The same.
    pub until: Option<String>,
    /// A reason code.
    pub reason: Option<String>,
    /// A gateway's `runId`.
    pub run: Option<String>,
    /// The number of the record after which to resume, or -1.
    pub after: Option<i64>,
}

/// A stored line: whether it is an event that its agent has signed, its reason codes, and its bytes.
pub type Line = (bool, Vec<String>, Vec<u8>);

/// The last `count` matching lines, or the first that are `after` a record. By default that is 20,
/// or all with `since`, `after` or `run`.
pub fn tail(home: &Home, count: Option<usize>, query: Query) -> Result<Vec<Line>> {
    ensure!(query.after.is_none_or(|seq| seq >= -1), "`after` is a record's number, or -1");
    let is_whole = query.since.is_some() || query.run.is_some();
    let time = |typed: Option<String>| typed.as_deref().map(local_time::parse).transpose();
    let mut tail = home.tail(Filter {
        agent: agent_id(query.agent.as_deref())?,
        from: agent_id(query.from.as_deref())?,
        to: agent_id(query.to.as_deref())?,
        action: query.action,
        outcome: query.outcome.map(|name| serde_json::from_value(name.into())).transpose()?,
        reason: query.reason,
        since: time(query.since)?,
        until: time(query.until)?,
        run: query.run,
    });
    let mut lines = Vec::new();
    let take = |LogLine { bytes, .. }: &LogLine| -> Result<()> {
        let codes = Record::parse(bytes).map(|record| record.codes()).unwrap_or_default();
        lines.push((home.is_signed_event(bytes), codes, bytes.clone()));
        Ok(())
    };
    match (query.after, count) {
        (Some(seq), _) => tail.after(seq.try_into().ok(), count.unwrap_or(usize::MAX), take),
        (None, None) if is_whole => tail.all(take),
        (None, _) => tail.last(count.unwrap_or(DEFAULT_COUNT))?.iter().try_for_each(take),
    }?;
    Ok(lines)
}
