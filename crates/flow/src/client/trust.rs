//! What a client goes by when it checks a message: its keys, with those that a gateway has passed
//! on, and its record of what it has taken.

use std::sync::{Arc, Mutex};

use handseal_core::{AgentId, Timestamp, lock};
use handseal_gateway::{
    Reason,
    flow::protocol::receive::{Once, Recipient},
};
use handseal_ledger::KeysInForce;

use super::record::Record;
use crate::{Credentials, Error};

/// Shared by a client, its clones and its connections.
pub(super) struct Trust {
    pub(super) credentials: Box<dyn Credentials>,
    agent: Option<AgentId>,
    made: Timestamp,
    /// Exports from a gateway that are yet to be looked at. Apart, so that no socket waits for a disk.
    offers: Mutex<Vec<String>>,
    followed: Mutex<Option<Followed>>,
    record: Mutex<Option<Arc<Record>>>,
}

/// Keys that the credentials lacked when they were `own`.
struct Followed {
    own: Arc<KeysInForce>,
    merged: Arc<KeysInForce>,
}

impl Trust {
    pub(super) fn new(credentials: Box<dyn Credentials>, agent: Option<AgentId>) -> Self {
        let (offers, followed, record) = Default::default();
        Self { made: credentials.now(), credentials, agent, offers, followed, record }
    }

    pub(super) fn offer(&self, exported: String) {
        lock(&self.offers).push(exported);
    }

    /// The credentials' keys, with all that has been offered on the word of their owners.
    pub(super) fn keys(&self) -> Arc<KeysInForce> {
        let followed = &mut *lock(&self.followed);
        let (own, offers) = (self.credentials.keys(), std::mem::take(&mut *lock(&self.offers)));
        let earlier = match followed.take() {
            Some(same) if offers.is_empty() && Arc::ptr_eq(&same.own, &own) => {
                return followed.insert(same).merged.clone();
            }
            None if offers.is_empty() => return own,
            other => other.and_then(|other| other.merged.export().ok()),
        };
        let mut merged = own.clone();
        for exported in earlier.iter().chain(&offers) {
            match merged.with_export(exported, self.credentials.now()) {
                Ok(keys) => merged = keys.into(),
                Err(fault) => {
                    tracing::warn!("the keys that the gateway passed on do not count: {fault}")
                }
            }
        }
        if merged.fingerprint() == own.fingerprint() {
            return own;
        }
        if !offers.is_empty()
            && let Ok(exported) = merged.export()
            && let Err(error) = self.credentials.keep_keys(&exported)
        {
            tracing::warn!(
                "the keys that the gateway passed on count only until this process ends: {error}"
            );
        }
        followed.insert(Followed { own, merged }).merged.clone()
    }

    pub(super) fn check<T>(&self, check: impl FnOnce(Recipient<'_>) -> T) -> T {
        let (keys, settings, now) =
            (self.keys(), &*self.credentials.settings(), self.credentials.now());
        check(Recipient { settings, keys: keys.keyring.as_deref(), owners: &keys.owners, now })
    }

    /// Opened on first use, since most clients that only send never need it.
    pub(super) fn record(&self) -> Result<Arc<Record>, Error> {
        let record = &mut *lock(&self.record);
        if let Some(open) = record {
            return Ok(open.clone());
        }
        // No agent's name starts like this.
        let name = self.agent.as_ref().map_or("_operator", AgentId::as_str);
        let path =
            self.credentials.record_folder().map(|folder| folder.join(format!("{name}.jsonl")));
        Ok(record.insert(Record::open(path, self.made)?.into()).clone())
    }

    /// Records a message, unless it was taken before.
    pub(super) fn take(&self, once: Vec<Once>) -> Result<(), Reason> {
        let record = self.record().map_err(|error| Reason::Unavailable(error.to_string()))?;
        record.take(once, self.credentials.now())
    }
}
