//! Finds the version of the registry under which a record was logged.

use std::sync::Arc;

use handseal_audit::{LogLine, Record, leaf_hash};
use handseal_core::Digest;
use handseal_identity::{Excerpts, History, RegistryChange, SignedRegistry};
use handseal_store::Store;

use super::{
    Lookup,
    term::{Posting, Term},
};
use crate::{Error, cache};

/// As many as the steps of one handoff can have been logged under.
const MAX_KEPT: usize = 4;

/// The tree of the last large registry that a proof needed.
const TREE: &str = "cache/registry-tree-1";
/// The tree of a smaller one is hashed in a tenth of a millisecond.
const MIN_CACHED_ENTRIES: usize = 200;

impl Lookup<'_> {
    /// The registry in force at `cursor`. `latest` spares rebuilding that one from its changes.
    pub(crate) fn registry_at(
        &mut self,
        store: &dyn Store,
        cursor: u64,
        latest: Option<&SignedRegistry>,
    ) -> Result<Option<Arc<Excerpts>>, Error> {
        let newest = cursor.saturating_sub(1);
        let last = self.or_rebuilt(|lookup| Ok(lookup.postings_to(Term::Registry, newest, 1)))?;
        let Some(last) = self.lines_at(&Vec::from_iter(last.iter().map(Posting::cursor)))?.pop()
        else {
            return Ok(None);
        };
        // A line's hash stands for all the lines before it too.
        let name = leaf_hash(&last.bytes);
        if let Some((_, kept)) = self.index.registries.iter().find(|(it, _)| *it == name) {
            return Ok(Some(kept.clone()));
        }
        let registry =
            match latest.filter(|it| change(&last).is_some_and(|last| last.completes(it))) {
                Some(latest) => Some(latest.clone()),
                None => {
                    let mut cursors = self.cursors(Term::Registry)?;
                    cursors.retain(|it| *it < cursor);
                    History::rebuild(self.lines_at(&cursors)?.iter().filter_map(change).collect())
                }
            };
        let registry = registry.map(|registry| Arc::new(self.excerpts(store, name, registry)));
        self.index.registries.truncate(MAX_KEPT - 1);
        self.index.registries.splice(..0, registry.clone().map(|it| (name, it)));
        Ok(registry)
    }

    fn excerpts(&self, store: &dyn Store, name: Digest, registry: SignedRegistry) -> Excerpts {
        if registry.size() < MIN_CACHED_ENTRIES {
            return Excerpts::new(registry, None);
        }
        // Under this key, the tree of another version is taken for a damaged one.
        let key = self.key.derive(&format!("{TREE} {name}"));
        let cached = store.load_cache(TREE).and_then(|bytes| key.unseal(bytes));
        let is_cached = cached.is_some();
        let excerpts = Excerpts::new(registry, cached);
        if let Some(mut tree) = excerpts.tree().filter(|_| !is_cached).map(<[u8]>::to_vec) {
            key.seal(&mut tree);
            cache::save_bytes(store, TREE, &tree);
        }
        excerpts
    }
}

fn change(line: &LogLine) -> Option<RegistryChange> {
    Record::parse(&line.bytes).ok()?.detail().ok()
}
