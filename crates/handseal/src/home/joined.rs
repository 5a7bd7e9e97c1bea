//! What a joined home remembers in `gateway/`: the address, the rules, and when it last heard.

use std::{
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    time::Duration,
};

use handseal_core::{Clock, Digest, Timestamp, lock};
use handseal_gateway::flow::protocol::sync::Access;
use handseal_identity::{RegistryFault, sha256};
use serde::{Deserialize, Serialize};

use super::{
    versioned::{read, to_json},
    watched::Watched,
};
use crate::{Config, Error};

const FOLDER: &str = "gateway";
const ADDRESS: &str = "address.json";
const CA: &str = "ca.pem";
const ACCESS: &str = "access.json";
const HEARD: &str = "heard.json";
/// A clock may be put back this far, as a time service does, without the keys expiring.
const CLOCK_STEP: Duration = Duration::from_secs(5);

/// Where a gateway is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GatewayAddress {
    /// Its `wss://` URL or, on loopback, its `ws://` one.
    pub url: String,
    /// A PEM file of the only certificates to trust. `None` is the system's roots.
    pub ca: Option<PathBuf>,
}

#[derive(Serialize, Deserialize)]
struct AddressFile {
    url: String,
    /// Whether `ca.pem` stands beside it.
    ca: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct Heard {
    /// When the last sync that succeeded was begun.
    pub(super) heard: Timestamp,
    /// The latest time at which one was tried since, which a clock set back does not undo.
    pub(super) tried: Timestamp,
}

/// The rules on disk, with the hash of their text.
type Rules = Option<Arc<(Digest, Access)>>;

/// The home's own config, the hash of the rules, and the two together.
type Merged = (Arc<Config>, Digest, Arc<Config>);

pub(super) struct Joined {
    folder: PathBuf,
    rules: Watched<Rules>,
    heard: Watched<Option<Heard>>,
    merged: Mutex<Option<Merged>>,
    /// When it had last heard, how long ago that was, and the monotonic time of that reading.
    silence: Mutex<(Timestamp, Duration, Duration)>,
}

impl Joined {
    /// `None` if the home has joined no gateway.
    pub(super) fn of(home: &Path) -> Option<Self> {
        let folder = home.join(FOLDER);
        folder.join(ADDRESS).exists().then(|| Self {
            rules: Watched::new(vec![folder.join(ACCESS)]),
            heard: Watched::new(vec![folder.join(HEARD)]),
            merged: Mutex::default(),
            silence: Mutex::default(),
            folder,
        })
    }

    /// Keeps the certificates too, so that the file which was named can go.
    pub(super) fn save_address(home: &Path, address: &GatewayAddress) -> Result<(), Error> {
        let folder = home.join(FOLDER);
        if let Some(ca) = &address.ca {
            let pem = handseal_fs::read_text(ca)?.ok_or_else(|| Error::NotFound(ca.clone()))?;
            handseal_fs::replace(&folder.join(CA), pem.as_bytes())?;
        }
        let file = AddressFile { url: address.url.trim().into(), ca: address.ca.is_some() };
        Ok(handseal_fs::replace(&folder.join(ADDRESS), &to_json(file))?)
    }

    pub(super) fn address(&self) -> Result<GatewayAddress, Error> {
        let AddressFile { url, ca } = read(&self.folder.join(ADDRESS))?;
        Ok(GatewayAddress { url, ca: ca.then(|| self.folder.join(CA)) })
    }

    /// `own` with the gateway's rules, once there are any.
    pub(super) fn config(&self, own: Arc<Config>) -> Arc<Config> {
        let Some(rules) = self.rules() else { return own };
        let merged = &mut *lock(&self.merged);
        merged.take_if(|(from, id, _)| !Arc::ptr_eq(from, &own) || *id != rules.0);
        let merge = || {
            let config = Config { settings: rules.1.over(&own.settings).into(), ..(*own).clone() };
            (own.clone(), rules.0, config.into())
        };
        merged.get_or_insert_with(merge).2.clone()
    }

    /// Keeps `json`, whose hash is `id`, unless it is there already.
    pub(super) fn save_rules(&self, id: Digest, json: &str) -> Result<(), Error> {
        if self.rules().is_some_and(|rules| rules.0 == id) {
            return Ok(());
        }
        Access::from_json(json).map_err(Error::GatewayRules)?;
        Ok(handseal_fs::replace(&self.folder.join(ACCESS), json.as_bytes())?)
    }

    fn rules(&self) -> Rules {
        self.rules.get(Option::is_some, |_| {
            let json = handseal_fs::read_growing_text(&self.folder.join(ACCESS)).ok()??;
            Some(Arc::new((sha256(json.as_bytes()), Access::from_json(&json).ok()?)))
        })
    }

    /// `None` if it has never heard, or has lost what it heard.
    pub(super) fn heard(&self) -> Option<Heard> {
        self.rules()?;
        self.heard.get(Option::is_some, |_| read(&self.folder.join(HEARD)).ok())
    }

    /// Without a sync to the disk: to lose this only makes the keys expire sooner.
    pub(super) fn save_heard(&self, heard: Heard) -> Result<(), Error> {
        Ok(handseal_fs::replace_unsynced(&self.folder.join(HEARD), &to_json(heard))?)
    }

    /// How long it has not heard: the most that any clock has shown, or counted in this process.
    /// Fails if that is `limit` or more, or cannot be told.
    pub(super) fn silence(
        &self,
        clock: &dyn Clock,
        limit: Duration,
    ) -> Result<Duration, RegistryFault> {
        let expired = |heard| RegistryFault::Expired { heard, limit };
        let Heard { heard, tried } = self.heard().ok_or(expired(None))?;
        let (known, counted, counted_at) = &mut *lock(&self.silence);
        let (now, ticks) = (clock.now(), clock.monotonic());
        if now.after(CLOCK_STEP) < heard {
            return Err(RegistryFault::HeardAhead { heard, now });
        }
        let shown = now.max(tried).max(heard).distance(heard);
        let since = if *known == heard { *counted + (ticks - *counted_at) } else { shown };
        (*known, *counted, *counted_at) = (heard, shown.max(since), ticks);
        if *counted < limit { Ok(*counted) } else { Err(expired(Some(heard))) }
    }
}
