//! How keys and access rules pass between a gateway and the homes around it.

use std::collections::BTreeMap;

use handseal_core::{OrgName, Sessions, Timestamp};
use handseal_identity::{Owners, PublicKey, Statement};
use handseal_policy::Policy;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json, value::RawValue};

use crate::{InvalidSettings, Settings};

/// The one call of a connection that was opened with [`SyncOnly`].
pub const METHOD: &str = "keys.sync";

/// In `connect`, asks for a connection that makes one [`METHOD`] call, and carries no message.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SyncOnly {
    /// For an owner whom the gateway may not know yet, the statements that lead to its key.
    /// They stay JSON, since to read one is to check its signatures, and a stranger may send many.
    #[serde(default)]
    successions: Vec<Value>,
}

impl SyncOnly {
    /// With these successions, the earliest first.
    pub fn new(successions: &[Statement]) -> Self {
        Self { successions: successions.iter().map(|said| json!(said)).collect() }
    }

    /// Whether the successions lead from one of `owners` to `key`. The first false one ends it.
    pub(super) fn leads_to(&self, key: PublicKey, mut owners: Owners) -> bool {
        for json in &self.successions {
            if PublicKey::deserialize(&json["owner"]).is_ok_and(|owner| owners.is_pinned(owner)) {
                let said = Statement::deserialize(json);
                if said.map_or(true, |said| owners.follow(&[said], Timestamp::default()).is_empty())
                {
                    return false;
                }
            }
        }
        owners.is_pinned(key)
    }
}

/// The parameters of the call.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct SyncParams {
    /// From the operator, an export for the gateway to log.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub keys: Option<Box<RawValue>>,
    /// Asks for what the gateway has of partners and the client lacks, and gives the reverse.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub partners: Option<PartnerOffer>,
}

/// The dates of our owner's statement on a partner and of the partner's own, and its bundle's counter.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PartnerVersion(pub u64, pub u64, pub u64);

/// One side of an exchange of partners.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct PartnerOffer {
    /// What it has.
    pub have: BTreeMap<OrgName, PartnerVersion>,
    /// Updates for the other side. They stay JSON, so that one which cannot be read spoils no other.
    pub give: Vec<Box<RawValue>>,
}

/// The response to the call.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Synced {
    /// The keys that the gateway has logged, as an export. `None` before the first registry.
    pub keys: Option<Box<RawValue>>,
    /// Its [`Access`].
    pub access: Box<RawValue>,
    /// Its window, which bounds how far ahead a retirement may be dated.
    pub max_age_seconds: u64,
    /// Its log key, while no owner endorses that.
    pub unendorsed_log_key: Option<PublicKey>,
    /// Its partners. It gives some only if it was asked.
    #[serde(default)]
    pub partners: PartnerOffer,
}

/// What a joined home takes from its gateway's config: the payload of the event `access`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Access {
    version: u32,
    policy: Policy,
    sessions: Sessions,
    max_payload_bytes: usize,
}

impl Access {
    /// That part of `settings`, as JSON.
    pub fn json_of(settings: &Settings) -> Box<RawValue> {
        let Settings { policy, sessions, max_payload_bytes, .. } = settings.clone();
        let access = Self { version: 1, policy, sessions, max_payload_bytes };
        serde_json::value::to_raw_value(&access).expect("settings have string keys only")
    }

    /// Reads it, and says what is wrong if it cannot be used.
    pub fn from_json(json: &str) -> Result<Self, String> {
        let access: Self = serde_json::from_str(json).map_err(|error| error.to_string())?;
        if access.version != 1 {
            return Err(format!("version {} needs a newer handseal", access.version));
        }
        let checked = access.over(&Settings::default()).validated();
        checked.map(|_| access).map_err(|error: InvalidSettings| error.to_string())
    }

    /// `own` with this in place of its own. The mode and the window stay.
    pub fn over(&self, own: &Settings) -> Settings {
        let Self { policy, sessions, max_payload_bytes, .. } = self.clone();
        Settings { policy, sessions, max_payload_bytes, ..own.clone() }
    }
}
