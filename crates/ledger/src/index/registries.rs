//! Finds the version of the registry under which a record was logged.

use std::sync::Arc;

use handseal_audit::{LogLine, Record, leaf_hash};
use handseal_identity::{Excerpts, History, RegistryChange, SignedRegistry};

use super::{Lookup, term::Term};
use crate::Error;

/// As many as the steps of one handoff can have been logged under.
const MAX_KEPT: usize = 4;

impl Lookup<'_> {
    /// The registry in force at `cursor`. `latest` spares rebuilding that one from its changes.
    pub(crate) fn registry_at(
        &mut self,
        cursor: u64,
        latest: Option<&SignedRegistry>,
    ) -> Result<Option<Arc<Excerpts>>, Error> {
        let mut cursors = self.cursors(Term::Registry)?;
        cursors.retain(|it| *it < cursor);
        let Some(last) = self.lines_at(&cursors[..cursors.len().min(1)])?.pop() else {
            return Ok(None);
        };
        // A line's hash stands for all the lines before it too.
        let name = leaf_hash(&last.bytes);
        if let Some((_, kept)) = self.index.registries.iter().find(|(it, _)| *it == name) {
            return Ok(Some(kept.clone()));
        }
        let registry = match latest
            .filter(|it| change(&last).is_some_and(|last| last.completes(it)))
        {
            Some(latest) => Some(latest.clone()),
            None => History::rebuild(self.lines_at(&cursors)?.iter().filter_map(change).collect()),
        };
        let registry = registry.map(|registry| Arc::new(Excerpts::new(registry)));
        self.index.registries.truncate(MAX_KEPT - 1);
        self.index.registries.splice(..0, registry.clone().map(|it| (name, it)));
        Ok(registry)
    }
}

fn change(line: &LogLine) -> Option<RegistryChange> {
    Record::parse(&line.bytes).ok()?.detail().ok()
}
