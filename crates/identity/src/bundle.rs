//! The bundle, in which an organisation tells its partners its agents' keys.
//!
//! ```text
//! {format,version,statement,keys:{agents,retired,revoked,successions},renewal:{counter,expiresAt,signature}}
//! ```
//!
//! The owner's `statement` has the hash of `keys` as compact JSON. The key that it names signs
//! `handseal-renewal-v1`, a line feed, and `[statement,counter,expiresAt]` as compact JSON.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use handseal_core::{AgentId, Digest, OrgName, Timestamp, json::Object, text};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_json::value::RawValue;

use crate::{
    BundleFault, Fact, PublicKey, Signature, SigningKey, Statement, agent_keys::AgentKeys,
    crypto::sha256_json,
};

const FORMAT: &str = "handseal-bundle";
const VERSION: u32 = 1;
/// Each costs a receiver two checks of a signature.
const MAX_SUCCESSIONS: usize = 256;
/// Older ones are left out, so that rotations never make a bundle outgrow its limit.
const MAX_RETIRED: usize = 1500;

/// A bundle whose signatures hold, whoever made them.
#[derive(Clone, Debug)]
pub struct Bundle {
    org: OrgName,
    statement: Statement,
    pub(crate) keys: Arc<BundleKeys>,
    renewal: Renewal,
}

/// What an owner says of its agents' keys.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BundleKeys {
    pub(crate) agents: BTreeMap<AgentId, PublicKey>,
    pub(crate) retired: Vec<EndedKey>,
    pub(crate) revoked: Vec<EndedKey>,
    #[serde(deserialize_with = "few_statements")]
    successions: Vec<Statement>,
}

/// A key that was retired or revoked.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct EndedKey {
    /// Whose it was, as its own organisation writes that.
    pub agent: AgentId,
    /// The key.
    pub key: PublicKey,
    /// When it ended.
    #[serde(deserialize_with = "exact_time")]
    pub at: Timestamp,
}

/// Says that an owner's statement is still its latest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Renewal {
    /// When it was issued, in milliseconds.
    pub counter: u64,
    #[serde(deserialize_with = "exact_time")]
    expires_at: Timestamp,
    signature: Signature,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Wire {
    format: String,
    version: u32,
    statement: Statement,
    keys: Arc<BundleKeys>,
    renewal: Renewal,
}

impl Bundle {
    /// The most bytes in one. That is some 5,000 agents, and half of a log's record.
    pub const MAX_BYTES: usize = 512 << 10;
    /// How long a bundle lasts unless its issuer says otherwise.
    pub const DEFAULT_LIFE: Duration = Duration::from_secs(86_400);
    /// The longest that a receiver believes one.
    pub const MAX_LIFE: Duration = Duration::from_secs(7 * 86_400);

    /// Renews an owner's `statement` of `keys`. Fails unless it is about those, and names `renewer`.
    pub fn issue(
        statement: Statement,
        keys: BundleKeys,
        renewer: &SigningKey,
        now: Timestamp,
        life: Duration,
    ) -> Result<Self, BundleFault> {
        let (counter, expires_at) = (now.0, now.after(life).min(Timestamp::LATEST));
        let signature = renewer.sign(&signing_input(&statement, counter, expires_at));
        Self::check(statement, keys.into(), Renewal { counter, expires_at, signature })
    }

    /// Reads a bundle, and checks its signatures.
    pub fn from_json(json: &str) -> Result<Self, BundleFault> {
        #[derive(Deserialize)]
        struct Head {
            format: String,
            version: u32,
        }
        let malformed =
            |error: serde_json::Error| BundleFault::Malformed(text::clip(&error.to_string(), 200));
        if json.len() > Self::MAX_BYTES {
            return Err(BundleFault::TooLarge);
        }
        match serde_json::from_str(json) {
            Ok(Object(Head { format, version: VERSION })) if format == FORMAT => {}
            Ok(Object(Head { format, version })) if format == FORMAT => {
                return Err(BundleFault::Version(version));
            }
            Err(error) if json.contains(FORMAT) => return Err(malformed(error)),
            _ => return Err(BundleFault::NotABundle),
        }
        let Wire { statement, keys, renewal, .. } =
            serde_json::from_str(json).map_err(malformed)?;
        Self::check(statement, keys, renewal)
    }

    fn check(
        statement: Statement,
        keys: Arc<BundleKeys>,
        renewal: Renewal,
    ) -> Result<Self, BundleFault> {
        let org = match statement.fact() {
            Fact::Org(org, hash) if *hash == keys.hash() => org.clone(),
            _ => return Err(BundleFault::Altered),
        };
        let ended = keys.retired.iter().chain(&keys.revoked).map(|ended| &ended.agent);
        if let Some(agent) = keys.agents.keys().chain(ended).find(|agent| agent.org().is_some()) {
            return Err(BundleFault::Malformed(format!(
                "it lists \"{agent}\", and can speak only for its own agents"
            )));
        } else if line_to(statement.owner(), &keys.successions) != keys.successions {
            return Err(BundleFault::Malformed("its successions do not lead to its owner".into()));
        }
        let bundle = Self { org, statement, keys, renewal }.renewed(renewal)?;
        let fits = bundle.to_json().len() < Self::MAX_BYTES
            && bundle.successions().len() <= MAX_SUCCESSIONS;
        fits.then_some(bundle).ok_or(BundleFault::TooLarge)
    }

    /// The same keys under another renewal, if that is theirs.
    pub fn renewed(&self, renewal: Renewal) -> Result<Self, BundleFault> {
        let input = signing_input(&self.statement, renewal.counter, renewal.expires_at);
        let holds = self.statement.key().verifies(&input, &renewal.signature);
        holds.then(|| Self { renewal, ..self.clone() }).ok_or(BundleFault::BadRenewal)
    }

    /// The bundle as one line of JSON.
    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("a bundle has string keys only")
    }

    /// Whose it claims to be.
    pub fn org(&self) -> &OrgName {
        &self.org
    }

    /// The owner's statement.
    pub fn statement(&self) -> &Statement {
        &self.statement
    }

    /// Its renewal.
    pub fn renewal(&self) -> Renewal {
        self.renewal
    }

    /// When it was issued.
    pub fn issued_at(&self) -> Timestamp {
        Timestamp(self.renewal.counter)
    }

    /// When a receiver stops believing it.
    pub fn expires_at(&self) -> Timestamp {
        self.renewal.expires_at.min(self.issued_at().after(Self::MAX_LIFE))
    }

    /// The successions that lead to its owner.
    pub fn successions(&self) -> &[Statement] {
        &self.keys.successions
    }

    /// Whether `owner` signed it, or a successor of that key.
    pub fn leads_from(&self, owner: PublicKey) -> bool {
        self.statement.owner() == owner
            || self.successions().iter().any(|said| said.owner() == owner)
    }

    /// Fails unless it is the bundle of `org`, and leads from `owner`.
    pub fn check_is_of(&self, org: &OrgName, owner: PublicKey) -> Result<(), BundleFault> {
        if self.org != *org {
            return Err(BundleFault::OtherOrg(self.org.clone(), org.clone()));
        }
        let untrusted = || BundleFault::Untrusted(org.clone(), self.statement.owner());
        self.leads_from(owner).then_some(()).ok_or_else(untrusted)
    }

    /// The agents that have a key, without their organisation.
    pub fn agents(&self) -> impl Iterator<Item = &AgentId> {
        self.keys.agents.keys()
    }

    /// The keys that it revokes.
    pub fn revoked(&self) -> &[EndedKey] {
        &self.keys.revoked
    }

    /// Whether it has `key` for `agent`, as current, retired or revoked.
    pub fn lists(&self, agent: &AgentId, key: PublicKey) -> bool {
        let (BundleKeys { agents, retired, revoked, .. }, agent) =
            (&*self.keys, agent.seen_from(&self.org));
        agents.get(&agent) == Some(&key)
            || retired.iter().chain(revoked).any(|it| it.key == key && it.agent == agent)
    }
}

impl BundleKeys {
    pub(crate) fn new(keys: &AgentKeys, owner: PublicKey, statements: &[Statement]) -> Self {
        let latest = |ended: &HashMap<Digest, (AgentId, PublicKey, Timestamp)>, most| {
            let mut all =
                Vec::from_iter(ended.values().cloned().map(|(agent, key, at)| EndedKey {
                    agent,
                    key,
                    at,
                }));
            all.sort_by_key(|ended| Reverse((ended.at, ended.key)));
            all.truncate(most);
            all.sort();
            all
        };
        Self {
            agents: keys.listed().into_iter().collect(),
            retired: latest(&keys.all_retired(), MAX_RETIRED),
            revoked: latest(&keys.revoked, usize::MAX),
            successions: line_to(owner, statements),
        }
    }

    /// What an owner's statement says of them.
    pub fn hash(&self) -> Digest {
        sha256_json(self)
    }
}

/// The successions that lead to `owner`, the earliest first. No key has two turns.
fn line_to(owner: PublicKey, statements: &[Statement]) -> Vec<Statement> {
    let mut owners = vec![owner];
    let mut line = Vec::from_iter(std::iter::from_fn(|| {
        let leads_on = |said: &&Statement| {
            *said.fact() == Fact::Successor
                && owners.last() == Some(&said.key())
                && !owners.contains(&said.owner())
        };
        let earlier = statements.iter().find(leads_on)?;
        owners.push(earlier.owner());
        Some(earlier.clone())
    }));
    line.reverse();
    line
}

/// Counts them first, since to read one is to check its signatures.
fn few_statements<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<Statement>, D::Error> {
    let all = Vec::<Box<RawValue>>::deserialize(from)?;
    if all.len() > MAX_SUCCESSIONS {
        return Err(de::Error::custom(format_args!(
            "over the limit of {MAX_SUCCESSIONS} successions"
        )));
    }
    all.iter().map(|json| serde_json::from_str(json.get()).map_err(de::Error::custom)).collect()
}

/// Only the spelling that was signed is read.
fn exact_time<'de, D: Deserializer<'de>>(from: D) -> Result<Timestamp, D::Error> {
    let text = String::deserialize(from)?;
    let time = text.parse().ok().filter(|time: &Timestamp| time.to_string() == text);
    time.ok_or_else(|| de::Error::custom("a time is not as it was signed"))
}

fn signing_input(statement: &Statement, counter: u64, expires_at: Timestamp) -> Vec<u8> {
    let fields = serde_json::to_string(&(statement, counter, expires_at));
    format!("handseal-renewal-v1\n{}", fields.expect("a statement has string keys only"))
        .into_bytes()
}

impl Serialize for Bundle {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self { statement, keys, renewal, .. } = self.clone();
        Wire { format: FORMAT.into(), version: VERSION, statement, keys, renewal }
            .serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Bundle {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::from_json(Box::<RawValue>::deserialize(deserializer)?.get())
            .map_err(de::Error::custom)
    }
}
