use std::sync::Arc;

use handseal_audit::{Outcome, Record};
use handseal_core::{AgentId, SessionKey, Timestamp};

use crate::{
    Error,
    store::{Line, Store},
};

/// Which records to show. The default shows all, damaged lines included.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Filter {
    /// The sender or author, or the recipient.
    pub agent: Option<AgentId>,
    /// The action, in any letter case.
    pub action: Option<String>,
    /// The outcome.
    pub outcome: Option<Outcome>,
    /// The earliest time.
    pub since: Option<Timestamp>,
}

impl Filter {
    fn admits(&self, line: &Line) -> bool {
        *self == Self::default()
            || Record::parse(&line.bytes).is_ok_and(|record| self.matches(&record))
    }

    fn matches(&self, record: &Record<'_>) -> bool {
        self.agent.as_ref().is_none_or(|agent| parties(record).any(|party| party == *agent))
            && self.action.as_ref().is_none_or(|action| action.eq_ignore_ascii_case(&record.action))
            && self.outcome.is_none_or(|outcome| outcome == record.outcome)
            && self.since.is_none_or(|since| record.time >= since)
    }
}

/// The agents that a record's `identity` and `scope` name.
pub(crate) fn parties(record: &Record<'_>) -> impl Iterator<Item = AgentId> {
    let named = |name: &str| {
        SessionKey::named_agent(name)
            .or_else(|| AgentId::exact(name.strip_prefix("sibling:").unwrap_or(name)).ok())
    };
    [&record.identity, &record.scope]
        .map(|name| name.as_deref().and_then(named))
        .into_iter()
        .flatten()
}

/// A reader of the log's newest records. It shows lines as stored, and authenticates nothing.
pub struct Tail {
    store: Arc<dyn Store>,
    filter: Filter,
    /// The cursor of the last line looked at.
    seen: Option<u64>,
}

impl Tail {
    /// A reader of `store` that has seen nothing yet.
    pub fn new(store: Arc<dyn Store>, filter: Filter) -> Self {
        Self { store, filter, seen: None }
    }

    /// The last `count` matching lines, oldest first.
    pub fn last(&mut self, count: usize) -> Result<Vec<Line>, Error> {
        let log = self.store.snapshot()?;
        self.seen = log.read_back().next().transpose()?.map(|line| line.cursor);
        let matching = log
            .read_back()
            .filter(|line| line.as_ref().map_or(true, |line| self.filter.admits(line)));
        let mut lines = matching.take(count).collect::<Result<Vec<_>, _>>()?;
        lines.reverse();
        Ok(lines)
    }

    /// The matching lines added since the last call.
    pub fn more(&mut self) -> Result<Vec<Line>, Error> {
        let (log, mut lines) = (self.store.snapshot()?, Vec::new());
        for line in log.read(self.seen.unwrap_or(0)).skip(usize::from(self.seen.is_some())) {
            let line = line?;
            self.seen = Some(line.cursor);
            lines.extend(self.filter.admits(&line).then_some(line));
        }
        Ok(lines)
    }
}
