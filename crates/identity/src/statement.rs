//! What an owner says that the registry cannot. A statement is a JSON object with these members,
//! in this order; those that do not apply are left out.
//!
//! ```text
//! version type agentId publicKey at log owner signature countersignature
//! ```
//!
//! The signatures cover `handseal-statement-v1`, a line feed, and the object without them as
//! compact JSON. Version 2 is a [revocation that names its log](Statement::revoked_in).

use handseal_core::{AgentId, Digest, Timestamp, json::Object, text};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};

use crate::{PublicKey, RegistryFault, SignError, Signature, Signer};

const VERSION: u32 = 1;
const WITH_LOG: u32 = 2;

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

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Wire {
    version: u32,
    r#type: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    agent_id: Option<AgentId>,
    public_key: PublicKey,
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

    /// The same statement in another owner's name. A succession stays as it is.
    pub fn restated(&self, owner: &dyn Signer) -> Signed {
        match self.fact {
            Fact::Successor => Ok(self.clone()),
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
        let unreadable = |error: serde_json::Error| {
            RegistryFault::Statements(text::clip(&error.to_string(), 200))
        };
        match serde_json::from_str(json).map_err(unreadable)? {
            Object(List { version: VERSION, statements }) => Ok(statements),
            Object(List { version, .. }) => Err(RegistryFault::Version(version)),
        }
    }

    /// The text of a statements file.
    pub fn list_to_json(statements: &[Self]) -> String {
        crate::json::pretty(&List { version: VERSION, statements: statements.to_vec() })
    }
}

#[derive(Serialize, Deserialize)]
struct List {
    version: u32,
    #[serde(default)]
    statements: Vec<Statement>,
}

impl Wire {
    fn unsigned(
        log: Option<Digest>,
        fact: &Fact,
        public_key: PublicKey,
        at: Timestamp,
        owner: PublicKey,
    ) -> Self {
        let (name, agent) = match fact {
            Fact::Retired(agent) => ("retired", Some(agent)),
            Fact::Revoked(agent) => ("revoked", Some(agent)),
            Fact::LogKey => ("log-key", None),
            Fact::Successor => ("successor", None),
        };
        Self {
            version: if log.is_some() { WITH_LOG } else { VERSION },
            log,
            r#type: name.into(),
            agent_id: agent.cloned(),
            public_key,
            at: at.to_string(),
            owner,
            signature: None,
            countersignature: None,
        }
    }

    fn fact(&self) -> Option<Fact> {
        if self.log.is_some() != (self.version == WITH_LOG) {
            return None;
        }
        match (self.version, &*self.r#type, self.agent_id.clone(), self.countersignature) {
            (VERSION, "retired", Some(agent), None) => Some(Fact::Retired(agent)),
            (VERSION | WITH_LOG, "revoked", Some(agent), None) => Some(Fact::Revoked(agent)),
            (VERSION, "log-key", None, None) => Some(Fact::LogKey),
            (VERSION, "successor", None, Some(_)) => Some(Fact::Successor),
            _ => None,
        }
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
        let Object(wire): Object<Wire> = Object::deserialize(deserializer)?;
        let fact = wire
            .fact()
            .ok_or_else(|| Error::custom("a statement is of a kind that needs a newer handseal"))?;
        let Wire { log, public_key: key, at, owner, signature, countersignature, .. } = wire;
        let at = at.parse().ok().filter(|parsed: &Timestamp| parsed.to_string() == at);
        let at = at.ok_or_else(|| Error::custom("a statement's time is not as it was signed"))?;
        let input = Wire::unsigned(log, &fact, key, at, owner).signing_input();
        let holds = |signature: &Signature| {
            owner.verifies(&input, signature)
                && countersignature.is_none_or(|counter| key.verifies(&input, &counter))
        };
        let signature = signature
            .filter(holds)
            .ok_or_else(|| Error::custom("a statement's signature does not verify"))?;
        Ok(Self { log, fact, key, at, owner, signature, countersignature })
    }
}
