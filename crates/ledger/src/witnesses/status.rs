//! Where each witness stands: what the log says, and what it last answered.
//!
//! Answers are kept in a cache of the store, since neither an idle log nor a witness that is down
//! is to add a record a minute.

use std::collections::BTreeMap;

use handseal_audit::{ChainKey, Existed, Log};
use handseal_core::lock;
use serde::{Deserialize, Serialize};

use super::{
    logged::LoggedWitness,
    witness::{Witness, WitnessProblem},
};
use crate::{Error, Ledger, cache, summary::LogSummary};

const CACHE_FILE: cache::Name = cache::Name("cache/witnesses.json", 1);

/// A witness's last cosignature, and what was wrong with its last answer.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Answer {
    pub(super) cosigned: Option<Existed>,
    pub(super) problem: Option<WitnessProblem>,
}

/// By the position of the record that added the witness.
pub(super) type Answers = BTreeMap<u64, Answer>;

pub(super) fn read(ledger: &Ledger) -> Result<Vec<Witness>, Error> {
    let (log, key, summary) = snapshot(ledger)?;
    let answers = load(ledger, &*log, &key, &summary)?;
    Ok(describe(ledger, &summary, &answers))
}

/// Adds `new` to the answers that any process has had.
pub(super) fn save(ledger: &Ledger, new: Answers) -> Result<(), Error> {
    let (log, key, summary) = snapshot(ledger)?;
    let mut answers = load(ledger, &*log, &key, &summary)?;
    for (added, Answer { cosigned, problem }) in new {
        let known = answers.entry(added).or_default();
        *known = Answer { cosigned: latest(known.cosigned, cosigned), problem };
    }
    answers.retain(|added, _| summary.witnesses.all.iter().any(|it| it.added.0 == *added));
    cache::save(&*ledger.store, CACHE_FILE, &key, summary.position, &answers);
    describe(ledger, &summary, &answers);
    Ok(())
}

/// Reads on from where this process's writer stands, and does not hold that up.
fn snapshot(ledger: &Ledger) -> Result<(Box<dyn Log + '_>, ChainKey, LogSummary), Error> {
    let known = lock(&ledger.state).as_ref().map(|state| state.summary.clone());
    let (log, key) = ledger.snapshot()?;
    let from = match known {
        Some(known) if known.position.is_in(&*log)? => known,
        _ => ledger.cached_summary(&key, &*log)?,
    };
    let summary = from.caught_up(&*log, &key)?;
    Ok((log, key, summary))
}

fn load(
    ledger: &Ledger,
    log: &dyn Log,
    key: &ChainKey,
    summary: &LogSummary,
) -> Result<Answers, Error> {
    if summary.witnesses.all.is_empty() {
        return Ok(Answers::new());
    }
    Ok(cache::load(&*ledger.store, CACHE_FILE, key, log)?.unwrap_or_default().1)
}

fn describe(ledger: &Ledger, summary: &LogSummary, answers: &Answers) -> Vec<Witness> {
    let substance = summary.witnesses.substance(summary.tree.size());
    let one = |logged: &LoggedWitness| {
        let Answer { cosigned, problem } =
            answers.get(&logged.added.0).cloned().unwrap_or_default();
        let cosigned = latest(logged.cosigned, cosigned);
        let size = cosigned.map(|cosigned| cosigned.records);
        let fork = logged.fork.as_ref().filter(|(at, ..)| size <= Some(*at));
        Witness {
            name: logged.vkey.name().into(),
            vkey: logged.vkey.clone(),
            url: logged.url.clone(),
            added_at: logged.added.1,
            size,
            cosigned_at: cosigned.map(|cosigned| cosigned.by),
            behind: size < Some(substance),
            problem: fork.map(|(.., message)| WitnessProblem::Fork(message.clone())).or(problem),
        }
    };
    let all = Vec::from_iter(summary.witnesses.all.iter().map(one));
    lock(&ledger.last_witnesses).clone_from(&all);
    all
}

fn latest(old: Option<Existed>, new: Option<Existed>) -> Option<Existed> {
    old.into_iter().chain(new).max_by_key(|cosigned| cosigned.records)
}
