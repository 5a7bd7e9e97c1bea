//! What an owner says that the registry cannot. A statement is a JSON object with these members,
//! in this order; those that do not apply are left out.
//!
//! ```text
//! version type agentId org publicKey url sha256 at log owner signature countersignature
//! ```
//!
//! The signatures cover `handseal-statement-v1`, a line feed, and the object without them as
//! compact JSON. Version 2 is a [revocation that names its log](Statement::revoked_in).
//! Version 3 is about an organisation.

use handseal_core::{AgentId, Digest, OrgName, Timestamp, json::Object, text};
use serde::{
    Deserialize, Deserializer, Serialize, Serializer,
    de::{DeserializeOwned, Error},
};

use crate::{PublicKey, RegistryFault, SignError, Signature, Signer};

const VERSION: u32 = 1;
const WITH_LOG: u32 = 2;
const WITH_ORG: u32 = 3;

const BAD_SIGNATURE: &str = "a statement's signature does not verify";

type Signed = Result<Statement, SignError>;

/// What is stated about a key.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Fact {
    /// It was this agent's, and still verifies what is dated by the statement's time.
    Retired(AgentId),
    /// It was this agent's, and nothing logged after the statement's time can be trusted.
    Revoked(AgentId),
    /// It signs checkpoints.
    LogKey,
    /// It succeeds the owner key that signs the statement, and signs it too.
    Successor,
    /// It may renew the bundle of our organisation, which has this name, and keys with this hash.
    Org(OrgName, Digest),
    /// It is the owner of this partner, whose bundle is at this URL.
    Partner(OrgName, Option<String>),
    /// It was the owner of this organisation, which is no longer a partner.
    PartnerRemoved(OrgName),
}

/// A statement whose signatures hold, whoever made them.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Statement {
    log: Option<Digest>,
    fact: Fact,
    key: PublicKey,
    at: Timestamp,
    owner: PublicKey,
    signature: Signature,
    countersignature: Option<Signature>,
}

#[derive(PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Wire {
    version: u32,
    r#type: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    agent_id: Option<AgentId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    org: Option<OrgName>,
    public_key: PublicKey,
    #[serde(skip_serializing_if = "Option::is_none")]
    url: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    sha256: Option<Digest>,
    /// Text, since only the spelling that was signed is read.
    at: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    log: Option<Digest>,
    owner: PublicKey,
    #[serde(skip_serializing_if = "Option::is_none")]
    signature: Option<Signature>,
    #[serde(skip_serializing_if = "Option::is_none")]
    countersignature: Option<Signature>,
}

impl Statement {
    /// States that `agent`'s `key` retired at `at`.
    pub fn retired(agent: AgentId, key: PublicKey, at: Timestamp, owner: &dyn Signer) -> Signed {
        Self::sign(None, Fact::Retired(agent), key, at, owner)
    }

    /// States that `agent`'s `key` is revoked as of `at`.
    pub fn revoked(agent: AgentId, key: PublicKey, at: Timestamp, owner: &dyn Signer) -> Signed {
        Self::sign(None, Fact::Revoked(agent), key, at, owner)
    }

    /// The same, made on a clock that is behind the log whose first record has the hash `log`.
    /// There it holds from its own place, and so fails no earlier record. Other logs go by `now`.
    pub fn revoked_in(
        log: Digest,
        agent: AgentId,
        key: PublicKey,
        now: Timestamp,
        owner: &dyn Signer,
    ) -> Signed {
        Self::sign(Some(log), Fact::Revoked(agent), key, now, owner)
    }

    /// States that `key` signs checkpoints.
    pub fn log_key(key: PublicKey, now: Timestamp, owner: &dyn Signer) -> Signed {
        Self::sign(None, Fact::LogKey, key, now, owner)
    }

    /// Names our organisation, the hash of its bundle's `keys`, and the key that may renew that.
    pub fn org(
        name: OrgName,
        keys: Digest,
        renewer: PublicKey,
        at: Timestamp,
        owner: &dyn Signer,
    ) -> Signed {
        Self::sign(None, Fact::Org(name, keys), renewer, at, owner)
    }

    /// States that `key` is the owner of the partner `name`.
    pub fn partner_added(
        name: OrgName,
        key: PublicKey,
        url: Option<String>,
        at: Timestamp,
        owner: &dyn Signer,
    ) -> Signed {
        Self::sign(None, Fact::Partner(name, url), key, at, owner)
    }

    /// States that `name`, whose owner was `key`, is no longer a partner.
    pub fn partner_removed(
        name: OrgName,
        key: PublicKey,
        at: Timestamp,
        owner: &dyn Signer,
    ) -> Signed {
        Self::sign(None, Fact::PartnerRemoved(name), key, at, owner)
    }

    /// States that `next` succeeds `owner`. Both sign.
    pub fn succession(owner: &dyn Signer, next: &dyn Signer, now: Timestamp) -> Signed {
        let input = Wire::unsigned(None, &Fact::Successor, next.public(), now, owner.public())
            .signing_input();
        let countersignature = Some(next.sign(&input)?);
        Ok(Self {
            countersignature,
            ..Self::sign(None, Fact::Successor, next.public(), now, owner)?
        })
    }

    /// The same statement in another owner's name. A succession stays as it is, and one about a
    /// partner is dated just after this, so that it counts in its place.
    pub fn restated(&self, owner: &dyn Signer) -> Signed {
        match self.fact {
            Fact::Successor => Ok(self.clone()),
            Fact::Partner(..) | Fact::PartnerRemoved(_) => {
                Self::sign(None, self.fact.clone(), self.key, Timestamp(self.at.0 + 1), owner)
            }
            _ => Self::sign(self.log, self.fact.clone(), self.key, self.at, owner),
        }
    }

    fn sign(
        log: Option<Digest>,
        fact: Fact,
        key: PublicKey,
        at: Timestamp,
        owner: &dyn Signer,
    ) -> Signed {
        let input = Wire::unsigned(log, &fact, key, at, owner.public()).signing_input();
        let signature = owner.sign(&input)?;
        Ok(Self { log, fact, key, at, owner: owner.public(), signature, countersignature: None })
    }

    /// What is stated.
    pub fn fact(&self) -> &Fact {
        &self.fact
    }

    pub(crate) fn retirement(&self) -> Option<Retirement<'_>> {
        let Fact::Retired(agent) = &self.fact else { return None };
        Some((agent.as_str(), self.key, self.at, self.owner, self.signature))
    }

    /// The partner that it adds or removes.
    pub fn partner(&self) -> Option<&OrgName> {
        if let Fact::Partner(org, _) | Fact::PartnerRemoved(org) = &self.fact {
            Some(org)
        } else {
            None
        }
    }

    /// Whether it names our organisation.
    pub fn is_org(&self) -> bool {
        matches!(self.fact, Fact::Org(..))
    }

    /// Whether both name our organisation for one owner, and this is the later.
    pub fn replaces(&self, other: &Self) -> bool {
        self.is_org()
            && other.is_org()
            && self.owner == other.owner
            && (self.at, self.signature.0) > (other.at, other.signature.0)
    }

    /// The key that it is about.
    pub fn key(&self) -> PublicKey {
        self.key
    }

    /// The time from which it holds.
    pub fn at(&self) -> Timestamp {
        self.at
    }

    /// The hash of the first record of the one log in which its time does not count.
    pub fn log(&self) -> Option<Digest> {
        self.log
    }

    /// For a revocation: the time after which nothing can be trusted in the log with this first record.
    pub fn revokes_after(&self, first_leaf: Option<Digest>) -> Option<Timestamp> {
        let goes_by_place = self.log.is_some() && self.log == first_leaf;
        (matches!(self.fact, Fact::Revoked(_)) && !goes_by_place).then_some(self.at)
    }

    /// Whether JSON is a statement of a version and type that this handseal reads, signed or not.
    pub fn is_of_known_kind(json: &str) -> bool {
        serde_json::from_str(json).is_ok_and(|wire: Wire| wire.fact().is_some())
    }

    /// Who states it.
    pub fn owner(&self) -> PublicKey {
        self.owner
    }

    /// Reads the member `statements` of a JSON object with `version` 1. Without it, there are none.
    pub fn list_from_json(json: &str) -> Result<Vec<Self>, RegistryFault> {
        List::read(json)
    }

    /// The text of a statements file.
    pub fn list_to_json(statements: &[Self]) -> String {
        crate::json::pretty(&List { version: VERSION, statements: statements.to_vec() })
    }
}

/// What reads as a statement, with its signatures yet to be checked.
#[derive(Clone, Debug)]
pub(crate) struct Unchecked(Statement);

/// All that a retirement has: its agent, key, time, owner and signature.
pub(crate) type Retirement<'a> = (&'a str, PublicKey, Timestamp, PublicKey, Signature);

impl Unchecked {
    pub(crate) fn list_from_json(json: &str) -> Result<Vec<Self>, RegistryFault> {
        List::read(json)
    }

    pub(crate) fn from_retirement(
        (agent, key, at, owner, signature): Retirement<'_>,
    ) -> Option<Self> {
        let fact = Fact::Retired(AgentId::exact(agent).ok()?);
        Some(Self(Statement { log: None, fact, key, at, owner, signature, countersignature: None }))
    }

    pub(crate) fn retirement(&self) -> Option<Retirement<'_>> {
        self.0.retirement()
    }

    pub(crate) fn check(self) -> Option<Statement> {
        let Statement { log, ref fact, key, at, owner, signature, countersignature } = self.0;
        let input = Wire::unsigned(log, fact, key, at, owner).signing_input();
        let holds = owner.verifies(&input, &signature)
            && countersignature.is_none_or(|counter| key.verifies(&input, &counter));
        holds.then_some(self.0)
    }
}

#[derive(Serialize, Deserialize)]
struct List<T> {
    version: u32,
    #[serde(default = "Vec::new")]
    statements: Vec<T>,
}

impl<T: DeserializeOwned> List<T> {
    fn read(json: &str) -> Result<Vec<T>, RegistryFault> {
        let unreadable = |error: serde_json::Error| {
            RegistryFault::Statements(text::clip(&error.to_string(), 200))
        };
        match serde_json::from_str(json).map_err(unreadable)? {
            Object(Self { version: VERSION, statements }) => Ok(statements),
            Object(Self { version, .. }) => Err(RegistryFault::Version(version)),
        }
    }
}

impl Wire {
    fn unsigned(
        log: Option<Digest>,
        fact: &Fact,
        public_key: PublicKey,
        at: Timestamp,
        owner: PublicKey,
    ) -> Self {
        let (name, agent, org) = match fact {
            Fact::Retired(agent) => ("retired", Some(agent), None),
            Fact::Revoked(agent) => ("revoked", Some(agent), None),
            Fact::LogKey => ("log-key", None, None),
            Fact::Successor => ("successor", None, None),
            Fact::Org(org, _) => ("org", None, Some(org)),
            Fact::Partner(org, _) => ("partner", None, Some(org)),
            Fact::PartnerRemoved(org) => ("partner-removed", None, Some(org)),
        };
        Self {
            version: org.map(|_| WITH_ORG).or(log.map(|_| WITH_LOG)).unwrap_or(VERSION),
            log,
            r#type: name.into(),
            agent_id: agent.cloned(),
            org: org.cloned(),
            public_key,
            url: if let Fact::Partner(_, url) = fact { url.clone() } else { None },
            sha256: if let Fact::Org(_, keys) = fact { Some(*keys) } else { None },
            at: at.to_string(),
            owner,
            signature: None,
            countersignature: None,
        }
    }

    /// `None` unless it has just the version and the members of its type.
    fn fact(&self) -> Option<Fact> {
        let agent = || self.agent_id.clone().filter(|agent| agent.org().is_none());
        let fact = match &*self.r#type {
            "retired" => Fact::Retired(agent()?),
            "revoked" => Fact::Revoked(agent()?),
            "log-key" => Fact::LogKey,
            "successor" => Fact::Successor,
            "org" => Fact::Org(self.org.clone()?, self.sha256?),
            "partner" => Fact::Partner(self.org.clone()?, self.url.clone()),
            "partner-removed" => Fact::PartnerRemoved(self.org.clone()?),
            _ => return None,
        };
        let log = self.log.filter(|_| matches!(fact, Fact::Revoked(_)));
        let expected = Self {
            at: self.at.clone(),
            signature: self.signature,
            countersignature: if fact == Fact::Successor {
                Some(self.countersignature?)
            } else {
                None
            },
            ..Self::unsigned(log, &fact, self.public_key, Timestamp::default(), self.owner)
        };
        (expected == *self).then_some(fact)
    }

    fn signing_input(&self) -> Vec<u8> {
        [
            &b"handseal-statement-v1\n"[..],
            &serde_json::to_vec(self).expect("a statement has string keys only"),
        ]
        .concat()
    }
}

impl Serialize for Statement {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let unsigned = Wire::unsigned(self.log, &self.fact, self.key, self.at, self.owner);
        Wire {
            signature: Some(self.signature),
            countersignature: self.countersignature,
            ..unsigned
        }
        .serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Statement {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Unchecked::deserialize(deserializer)?.check().ok_or_else(|| Error::custom(BAD_SIGNATURE))
    }
}

impl<'de> Deserialize<'de> for Unchecked {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Object(wire): Object<Wire> = Object::deserialize(deserializer)?;
        let fact = wire
            .fact()
            .ok_or_else(|| Error::custom("a statement is of a kind that needs a newer handseal"))?;
        let Wire { log, public_key: key, at, owner, signature, countersignature, .. } = wire;
        let at = at.parse().ok().filter(|parsed: &Timestamp| parsed.to_string() == at);
        let at = at.ok_or_else(|| Error::custom("a statement's time is not as it was signed"))?;
        let signature = signature.ok_or_else(|| Error::custom(BAD_SIGNATURE))?;
        Ok(Self(Statement { log, fact, key, at, owner, signature, countersignature }))
    }
}
