//! The registry: `{version:1,agents:[{agentId,keyId,publicKey,addedAt}],signature:{…}}`.
//!
//! The owner signs `kolo-agent-registry-v1\n<hash>\n<signedAt>`, where the hash is SHA-256 of the
//! entries as compact JSON, sorted by `agentId`. The owner also signs the root of a
//! [tree](crate::registry_tree) over them, as `signature.treeSignature`.

use std::{collections::BTreeMap, ops::Deref, sync::Arc, time::Duration};

use handseal_core::{AgentId, Digest, Timestamp, json::Object, text};
use serde::{Deserialize, Serialize};

use crate::{
    Entry, Lineage, Owners, PublicKey, RegistryFault, SignError, Signature, Signer, SigningKey,
    Statement,
    entries::{Entries, agent_id},
    registry_tree::{self, Tree},
    sha256,
};

const ALG: &str = "ed25519";

/// A registry that a trusted owner signed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Registry(SignedRegistry);

/// A registry whose signature holds, whoever made it. It is cheap to clone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SignedRegistry {
    pub(crate) entries: Arc<Entries>,
    pub(crate) seal: Seal,
    signed_at: Timestamp,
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
        Self::seal(put(&Entries::default(), agents, now), owner, now)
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
        Self::seal(put(&self.entries, agents, now), owner, self.next_time(now))
    }

    /// The next version, without this agent.
    pub fn without(
        &self,
        agent: &AgentId,
        owner: &dyn Signer,
        now: Timestamp,
    ) -> Result<Self, SignError> {
        Self::seal(self.entries.changed([agent.as_str()], &[]), owner, self.next_time(now))
    }

    fn next_time(&self, now: Timestamp) -> Timestamp {
        now.max(self.signed_at.after(Duration::from_millis(1)))
    }

    fn seal(entries: Entries, owner: &dyn Signer, signed_at: Timestamp) -> Result<Self, SignError> {
        let (sha256, date) = (sha256(entries.json().as_bytes()), signed_at.to_string());
        let input = signing_input(sha256, &date);
        let mut seal = Seal::new(owner.public(), sha256, date, owner.sign(input.as_bytes())?);
        // Under a lock, a key outside the process first gives a blank, from which no salt may come.
        if seal.public_key.verifies(input.as_bytes(), &seal.signature) {
            let root = tree_of(&entries, &seal.signature).root();
            seal.tree_signature =
                Some(owner.sign(&registry_tree::signing_input(root, &seal.signed_at))?);
        }
        Ok(Self(SignedRegistry { entries: entries.into(), seal, signed_at }))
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
        Self::check(Entries::new(&file.agents), file.signature.ok_or(RegistryFault::Unsigned)?)
    }

    pub(crate) fn check(entries: Entries, seal: Seal) -> Result<Self, RegistryFault> {
        if sha256(entries.json().as_bytes()) != seal.sha256 {
            return Err(RegistryFault::Altered);
        }
        let input = signing_input(seal.sha256, &seal.signed_at);
        if seal.alg != ALG
            || seal.key_id != seal.public_key.id()
            || !seal.public_key.verifies(input.as_bytes(), &seal.signature)
        {
            return Err(RegistryFault::BadSignature);
        }
        if let Some(twice) = entries.duplicate() {
            return Err(RegistryFault::Duplicate(text::clip(&twice, 64)));
        }
        Self::dated(entries, seal)
    }

    /// For entries whose seal has been checked.
    pub(crate) fn dated(entries: Entries, seal: Seal) -> Result<Self, RegistryFault> {
        let signed_at = seal.signed_at.parse();
        let signed_at =
            signed_at.map_err(|error| RegistryFault::Shape(format!("signedAt: {error}")))?;
        Ok(Self { entries: entries.into(), seal, signed_at })
    }

    /// The same version with this signature of its tree, which a copy may have or lack.
    pub(crate) fn with_tree_signature(&self, tree_signature: Option<Signature>) -> Self {
        Self { seal: Seal { tree_signature, ..self.seal.clone() }, ..self.clone() }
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
        let (agents, signature) = (self.entries.iter().collect(), Some(self.seal.clone()));
        RegistryFile {
            version: 1,
            agents,
            signature,
            statements: statements.to_vec(),
            partners: Vec::new(),
        }
    }

    /// The number of entries.
    pub fn size(&self) -> usize {
        self.entries.len()
    }

    /// Each agent with its key, sorted by agent, from the entries that are well formed.
    pub fn keys(&self) -> impl Iterator<Item = (AgentId, PublicKey)> {
        self.entries.iter().filter_map(|entry| entry.key())
    }

    /// The key registered for `agent`.
    pub fn key_of(&self, agent: &AgentId) -> Option<PublicKey> {
        self.entries.key(agent).map(|(_, key)| key)
    }

    /// The entries that are new since `earlier`, and those that are gone, each sorted by agent.
    pub fn changes_since(&self, earlier: Option<&Self>) -> (Vec<Entry>, Vec<Entry>) {
        self.entries.differences(earlier.map_or(&Entries::default(), |it| &it.entries))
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

fn put<'a>(
    entries: &Entries,
    agents: impl IntoIterator<Item = (&'a AgentId, PublicKey)>,
    now: Timestamp,
) -> Entries {
    let agents = BTreeMap::from_iter(agents);
    let added = Vec::from_iter(agents.iter().map(|(agent, key)| Entry::new(agent, *key, now)));
    entries.changed(agents.keys().map(|agent| agent.as_str()), &added)
}

pub(crate) fn misshapen(error: &serde_json::Error) -> RegistryFault {
    RegistryFault::Shape(text::clip(&error.to_string(), 200))
}

pub(crate) fn tree_of(entries: &Entries, signature: &Signature) -> Tree {
    Tree::new(signature, entries.texts().map(|entry| (agent_id(entry), entry.as_bytes())))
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
        let again = once.entries.changed([], &Vec::from_iter(once.entries.iter()));
        let twice = Registry::seal(again, &owner, Timestamp(0));
        let refused = Err(RegistryFault::Duplicate("main".into()));
        assert_eq!(SignedRegistry::from_json(&twice.unwrap().to_json()), refused);
    }
}
