//! The registry: `{version:1,agents:[{agentId,keyId,publicKey,addedAt}],signature:{…}}`.
//!
//! The owner signs `kolo-agent-registry-v1\n<hash>\n<signedAt>`, where the hash is SHA-256 of the
//! entries as compact JSON, sorted by `agentId`. The owner also signs the root of a
//! [tree](crate::registry_tree) over them, as `signature.treeSignature`.

use std::{ops::Deref, time::Duration};

use handseal_core::{AgentId, Digest, Timestamp, json::Object, text};
use serde::{Deserialize, Serialize};

use crate::{
    Lineage, Owners, PublicKey, RegistryFault, SignError, Signature, Signer, SigningKey, Statement,
    crypto::sha256_json,
    registry_tree::{self, Tree},
};

const ALG: &str = "ed25519";

/// A registry that a trusted owner signed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Registry(SignedRegistry);

/// A registry whose signature holds, whoever made it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SignedRegistry {
    pub(crate) entries: Vec<Entry>,
    pub(crate) seal: Seal,
    signed_at: Timestamp,
}

/// One agent's key, kept as the text that the owner signed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    pub(crate) agent_id: String,
    key_id: String,
    public_key: String,
    added_at: String,
}

#[derive(Clone, Debug, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Seal {
    alg: String,
    key_id: Digest,
    pub(crate) public_key: PublicKey,
    sha256: Digest,
    pub(crate) signed_at: String,
    pub(crate) signature: Signature,
    /// Only proofs rest on it, so it is checked when one is made.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) tree_signature: Option<Signature>,
}

impl Seal {
    pub(crate) fn new(
        public_key: PublicKey,
        sha256: Digest,
        signed_at: String,
        signature: Signature,
    ) -> Self {
        let (alg, key_id) = (ALG.into(), public_key.id());
        Self { alg, key_id, public_key, sha256, signed_at, signature, tree_signature: None }
    }
}

/// A program that knows no tree drops its signature from a copy, which is still the same version.
impl PartialEq for Seal {
    fn eq(&self, other: &Self) -> bool {
        (self.public_key, self.sha256, &self.signed_at, self.signature)
            == (other.public_key, other.sha256, &other.signed_at, other.signature)
    }
}

#[derive(Serialize, Deserialize)]
struct RegistryFile {
    version: u32,
    agents: Vec<Entry>,
    signature: Option<Seal>,
    #[serde(skip_deserializing, skip_serializing_if = "Vec::is_empty")]
    statements: Vec<Statement>,
    #[serde(skip_deserializing, skip_serializing_if = "Vec::is_empty")]
    partners: Vec<Statement>,
}

impl Registry {
    /// Reads a registry file, and trusts it if one of `owners` signed it.
    pub fn from_json(json: &str, owners: &Owners) -> Result<Self, RegistryFault> {
        SignedRegistry::from_json(json)?.trust(owners)
    }

    /// A first registry of these agents. Of two keys for one agent, the later stands.
    pub fn sign<'a>(
        agents: impl IntoIterator<Item = (&'a AgentId, PublicKey)>,
        owner: &SigningKey,
        now: Timestamp,
    ) -> Self {
        Self::try_sign(agents, owner, now).expect("a key in memory always signs")
    }

    /// The same with any signer.
    pub fn try_sign<'a>(
        agents: impl IntoIterator<Item = (&'a AgentId, PublicKey)>,
        owner: &dyn Signer,
        now: Timestamp,
    ) -> Result<Self, SignError> {
        Self::seal(put(Vec::new(), agents, now), owner, now)
    }

    /// The next version, with these agents' keys added or replaced.
    ///
    /// It is dated after this one whatever the clock says, so that the two have an order.
    pub fn with<'a>(
        &self,
        agents: impl IntoIterator<Item = (&'a AgentId, PublicKey)>,
        owner: &dyn Signer,
        now: Timestamp,
    ) -> Result<Self, SignError> {
        Self::seal(put(self.entries.clone(), agents, now), owner, self.next_time(now))
    }

    /// The next version, without this agent.
    pub fn without(
        &self,
        agent: &AgentId,
        owner: &dyn Signer,
        now: Timestamp,
    ) -> Result<Self, SignError> {
        let others = self.entries.iter().filter(|entry| *agent != *entry.agent_id);
        Self::seal(others.cloned().collect(), owner, self.next_time(now))
    }

    fn next_time(&self, now: Timestamp) -> Timestamp {
        now.max(self.signed_at.after(Duration::from_millis(1)))
    }

    fn seal(
        entries: Vec<Entry>,
        owner: &dyn Signer,
        signed_at: Timestamp,
    ) -> Result<Self, SignError> {
        let (sha256, date) = (sha256_json(&sorted(&entries)), signed_at.to_string());
        let input = signing_input(sha256, &date);
        let mut seal = Seal::new(owner.public(), sha256, date, owner.sign(input.as_bytes())?);
        // Under a lock, a key outside the process first gives a blank, from which no salt may come.
        if seal.public_key.verifies(input.as_bytes(), &seal.signature) {
            let root = tree_of(&entries, &seal.signature).root();
            seal.tree_signature =
                Some(owner.sign(&registry_tree::signing_input(root, &seal.signed_at))?);
        }
        Ok(Self(SignedRegistry { entries, seal, signed_at }))
    }
}

impl Deref for Registry {
    type Target = SignedRegistry;

    fn deref(&self) -> &SignedRegistry {
        &self.0
    }
}

impl SignedRegistry {
    /// Reads a registry file and checks its signature, but not who made it.
    pub fn from_json(json: &str) -> Result<Self, RegistryFault> {
        let Object(file): Object<RegistryFile> =
            serde_json::from_str(json).map_err(|error| misshapen(&error))?;
        if file.version != 1 {
            return Err(RegistryFault::Version(file.version));
        }
        Self::check(file.agents, file.signature.ok_or(RegistryFault::Unsigned)?)
    }

    pub(crate) fn check(entries: Vec<Entry>, seal: Seal) -> Result<Self, RegistryFault> {
        let in_order = sorted(&entries);
        if sha256_json(&in_order) != seal.sha256 {
            return Err(RegistryFault::Altered);
        }
        let input = signing_input(seal.sha256, &seal.signed_at);
        if seal.alg != ALG
            || seal.key_id != seal.public_key.id()
            || !seal.public_key.verifies(input.as_bytes(), &seal.signature)
        {
            return Err(RegistryFault::BadSignature);
        }
        if let Some(pair) = in_order.windows(2).find(|pair| pair[0].agent_id == pair[1].agent_id) {
            return Err(RegistryFault::Duplicate(text::clip(&pair[0].agent_id, 64)));
        }
        Self::dated(entries, seal)
    }

    /// For entries whose seal has been checked.
    pub(crate) fn dated(entries: Vec<Entry>, seal: Seal) -> Result<Self, RegistryFault> {
        let signed_at = seal.signed_at.parse();
        let signed_at =
            signed_at.map_err(|error| RegistryFault::Shape(format!("signedAt: {error}")))?;
        Ok(Self { entries, seal, signed_at })
    }

    /// Trusts the registry if one of `owners` signed it.
    pub fn trust(self, owners: &Owners) -> Result<Registry, RegistryFault> {
        let pinned = owners.is_pinned(self.signer());
        self.trust_if(pinned)
    }

    /// Trusts the registry if its signer's word holds for a record of `time`. This is for evidence.
    pub fn trust_at(self, lineage: &Lineage, time: Timestamp) -> Result<Registry, RegistryFault> {
        let trusted = lineage.was_trusted_at(self.signer(), time);
        self.trust_if(trusted)
    }

    fn trust_if(self, trusted: bool) -> Result<Registry, RegistryFault> {
        if trusted { Ok(Registry(self)) } else { Err(RegistryFault::Untrusted(self.signer())) }
    }

    /// The text of the registry file.
    pub fn to_json(&self) -> String {
        self.to_json_with(&[])
    }

    /// The same without white space.
    pub fn to_compact_json(&self) -> String {
        serde_json::to_string(&self.file(&[])).expect("a registry has string keys only")
    }

    /// [`to_json`](Self::to_json) with a further member, `statements`, which [`Statement::list_from_json`] reads.
    pub fn to_json_with(&self, statements: &[Statement]) -> String {
        self.to_json_with_partners(statements, &[])
    }

    /// The same, with the owner's word on each partner as the member `partners`.
    pub fn to_json_with_partners(
        &self,
        statements: &[Statement],
        partners: &[Statement],
    ) -> String {
        crate::json::pretty(&RegistryFile { partners: partners.to_vec(), ..self.file(statements) })
    }

    fn file(&self, statements: &[Statement]) -> RegistryFile {
        let (agents, signature) = (self.entries.clone(), Some(self.seal.clone()));
        RegistryFile {
            version: 1,
            agents,
            signature,
            statements: statements.to_vec(),
            partners: Vec::new(),
        }
    }

    /// The entries, in the order of the file.
    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    /// Each agent with its key, from the entries that are well formed.
    pub fn keys(&self) -> impl Iterator<Item = (AgentId, PublicKey)> {
        self.entries.iter().filter_map(Entry::key)
    }

    /// The key registered for `agent`.
    pub fn key_of(&self, agent: &AgentId) -> Option<PublicKey> {
        let entry = self.entries.iter().find(|entry| *agent == *entry.agent_id)?;
        entry.key().map(|(_, key)| key)
    }

    /// The owner who signed this version.
    pub fn signer(&self) -> PublicKey {
        self.seal.public_key
    }

    /// The file's member `signature`, which fixes the signer, the date and every entry.
    #[doc(hidden)]
    pub fn signature(&self) -> impl Serialize + '_ {
        &self.seal
    }

    /// The date of this version.
    pub fn signed_at(&self) -> Timestamp {
        self.signed_at
    }
}

impl Entry {
    /// The agent and its key. `None` for an entry that is malformed or whose id is not its key's.
    pub fn key(&self) -> Option<(AgentId, PublicKey)> {
        let key: PublicKey = self.public_key.parse().ok()?;
        (self.key_id.parse() == Ok(key.id())).then_some((AgentId::exact(&self.agent_id).ok()?, key))
    }
}

fn put<'a>(
    mut entries: Vec<Entry>,
    agents: impl IntoIterator<Item = (&'a AgentId, PublicKey)>,
    now: Timestamp,
) -> Vec<Entry> {
    entries.extend(agents.into_iter().map(|(agent, key)| Entry {
        agent_id: agent.to_string(),
        key_id: key.id().to_string(),
        public_key: key.to_string(),
        added_at: now.to_string(),
    }));
    let mut seen = std::collections::HashSet::new();
    entries.reverse();
    entries.retain(|entry| seen.insert(entry.agent_id.clone()));
    entries.reverse();
    entries
}

pub(crate) fn misshapen(error: &serde_json::Error) -> RegistryFault {
    RegistryFault::Shape(text::clip(&error.to_string(), 200))
}

pub(crate) fn tree_of(entries: &[Entry], signature: &Signature) -> Tree {
    Tree::new(signature, entries.iter().map(|entry| (&*entry.agent_id, entry)))
}

fn sorted(entries: &[Entry]) -> Vec<&Entry> {
    let mut sorted: Vec<_> = entries.iter().collect();
    sorted.sort_by_key(|entry| &entry.agent_id);
    sorted
}

fn signing_input(hash: Digest, signed_at: &str) -> String {
    format!("kolo-agent-registry-v1\n{hash}\n{signed_at}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_version_is_dated_after_the_old_even_if_the_clock_went_back() {
        let owner = SigningKey::from_seed(&[1; 32]);
        let first = Registry::sign([], &owner, Timestamp(5000));
        assert_eq!(first.with([], &owner, Timestamp(10)).unwrap().signed_at(), Timestamp(5001));
    }

    #[test]
    fn an_agent_listed_twice_spoils_the_registry() {
        let owner = SigningKey::from_seed(&[1; 32]);
        let once = Registry::sign([(&AgentId::main(), owner.public())], &owner, Timestamp(0));
        let twice = Registry::seal([once.entries(), once.entries()].concat(), &owner, Timestamp(0));
        let refused = Err(RegistryFault::Duplicate("main".into()));
        assert_eq!(SignedRegistry::from_json(&twice.unwrap().to_json()), refused);
    }
}
