//! Which statements a home's file and its exports hold.

use std::collections::{HashMap, HashSet};

use handseal_identity::{Fact, PublicKey, Statement};

/// These statements once each, less those that a later one [replaces](Statement::replaces), or that
/// a replaced owner made and a later owner has made
/// again. Otherwise each rotation of the owner would add a copy of them all. The log keeps every one.
pub(super) fn without_superseded<'a>(
    statements: impl IntoIterator<Item = &'a Statement>,
) -> Vec<Statement> {
    let mut seen = HashSet::new();
    let mut kept = Vec::from_iter(statements.into_iter().filter(|said| seen.insert(*said)));
    let successions = kept.iter().filter(|said| *said.fact() == Fact::Successor);
    let successions = Vec::from_iter(successions.copied());
    let claim = |said: &'a Statement| (said.fact(), said.key(), said.at());
    let by_owner = HashSet::<_>::from_iter(kept.iter().map(|said| (said.owner(), claim(said))));
    let heirs = HashMap::<_, _>::from_iter(
        successions.iter().map(|it| (it.owner(), heirs(it.owner(), &successions))),
    );
    let namings = Vec::from_iter(kept.iter().copied().filter(|said| said.is_org()));
    kept.retain(|said| !namings.iter().any(|later| later.replaces(said)));
    kept.retain(|said| {
        let has_restated = |heir: &PublicKey| by_owner.contains(&(*heir, claim(said)));
        *said.fact() == Fact::Successor
            || !heirs.get(&said.owner()).is_some_and(|heirs| heirs.iter().any(has_restated))
    });
    kept.into_iter().cloned().collect()
}

/// The owners that followed `owner`, by each one's first succession, as a later one counts for
/// nothing. None if they lead in a circle, since all would then drop their copies.
fn heirs(owner: PublicKey, successions: &[&Statement]) -> Vec<PublicKey> {
    let (mut heirs, mut last) = (Vec::new(), owner);
    while let Some(succession) = successions.iter().find(|said| said.owner() == last) {
        last = succession.key();
        if heirs.contains(&last) {
            return Vec::new();
        }
        heirs.push(last);
    }
    heirs
}
