//! What a client goes by when it checks a message: its keys, with those that a gateway has passed
//! on, and its record of what it has taken.

use std::sync::{Arc, Mutex};

use handseal_core::{AgentId, Digest, Timestamp, lock};
use handseal_gateway::{
    Reason, Request,
    flow::protocol::receive::{Once, Recipient},
};
use handseal_identity::{
    Claims, Fault, Keyring, PartnerFault, PartnerUpdate, RegistryFault, sha256,
};
use handseal_ledger::KeysInForce;

use super::record::Record;
use crate::{Credentials, Error, Follower, Transport};

/// Shared by a client, its clones and its connections.
pub(super) struct Trust {
    pub(super) credentials: Box<dyn Credentials>,
    pub(super) follower: Option<Arc<dyn Follower>>,
    /// Whether the gateway is the one that a joined home takes its rules from.
    pub(super) follows: bool,
    /// Whether the gateway runs in this process.
    pub(super) is_local: bool,
    /// The rules that the gateway last passed on, with their hash.
    access: Mutex<Option<Arc<(Digest, String)>>>,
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
    pub(super) fn new(
        credentials: Box<dyn Credentials>,
        agent: Option<AgentId>,
        gateway: &dyn Transport,
    ) -> Self {
        let (offers, followed, record, access) = Default::default();
        let (made, follower) = (credentials.now(), credentials.follower());
        let follows = follower.as_ref().is_some_and(|home| home.follows(gateway));
        Self {
            made,
            follower,
            follows,
            access,
            credentials,
            agent,
            offers,
            is_local: gateway.url().is_none(),
            followed,
            record,
        }
    }

    /// Logs the updates that `take` gives, and reads what others have logged.
    pub(super) fn keep_partners(&self, take: impl FnOnce() -> Vec<PartnerUpdate>) {
        // So that a run on another thread waits for the updates that this one has taken.
        let _alone = lock(&self.followed);
        if let Err(error) = self.credentials.keep_partners(take()) {
            tracing::warn!("the partners are as this home last read them: {error}");
        }
    }

    /// Whether `request` is under a key that its partner's bundle lacks, and a fetch could bring.
    pub(super) fn awaits_key(&self, request: &Request) -> bool {
        let (Ok(envelope), Ok(keys)) = (request.envelope(), self.keys().keyring.clone()) else {
            return false;
        };
        let Claims { sender, timestamp, .. } = envelope.claims();
        let is_polled = |org| keys.partner(org).is_ok_and(|it| it.url().is_some());
        let found = keys.key(sender, envelope.key_id(), *timestamp);
        matches!(found, Err(Fault::Partner(PartnerFault::UnknownKey(..))))
            && sender.org().is_some_and(is_polled)
    }

    pub(super) fn offer(&self, exported: String) {
        lock(&self.offers).push(exported);
    }

    pub(super) fn offer_access(&self, json: &str) {
        *lock(&self.access) = Some((sha256(json.as_bytes()), json.to_owned()).into());
    }

    /// Has a joined home ask the gateway. What an earlier connection passed on is then out of date.
    pub(super) fn sync(&self, gateway: &dyn Transport) -> Option<()> {
        let (follower, earlier) =
            (self.follower.as_ref().filter(|_| self.follows)?, lock(&self.access).clone());
        follower.sync(gateway).ok()?;
        lock(&self.access).take_if(|last| earlier.is_some_and(|it| Arc::ptr_eq(&it, last)));
        Some(())
    }

    /// Gives a joined home the rules that were passed on. It does so before each use, since another
    /// process of the home may have written older ones.
    pub(super) fn keep_access(&self) {
        let Some(follower) = &self.follower else { return };
        let offered = lock(&self.access).clone();
        if let Some(Err(error)) = offered.map(|it| follower.keep_access(it.0, &it.1)) {
            tracing::warn!("the gateway's access rules were not taken in: {error}");
        }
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

    /// The agents' keys, unless they have expired.
    pub(super) fn keyring(&self) -> Result<Arc<Keyring>, RegistryFault> {
        self.follower.iter().try_for_each(|home| home.check_expiry())?;
        self.keys().keyring.clone()
    }

    pub(super) fn check<T>(&self, check: impl FnOnce(Recipient<'_>) -> T) -> T {
        self.keep_access();
        let expiry = self.follower.as_ref().and_then(|home| home.check_expiry().err());
        let (keys, settings, now) =
            (self.keys(), &*self.credentials.settings(), self.credentials.now());
        let keyring = expiry.as_ref().map_or(keys.keyring.as_deref(), Err);
        check(Recipient { settings, keys: keyring, owners: &keys.owners, now })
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
