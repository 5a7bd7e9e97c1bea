//! The part of a registry that a proof shows: some entries, each with its path in the
//! [tree](crate::registry_tree) that the owner signed.
//!
//! ```text
//! {version:2,agents:[{entry,path:{salt,hashes}}],signature:{publicKey,root,signedAt,signature}}
//! ```

use handseal_core::{AgentId, Digest, json::Object};
use serde::{Deserialize, Serialize};

use crate::{
    Entry, PublicKey, RegistryFault, Signature, SignedRegistry,
    registry::{Seal, misshapen, tree_of},
    registry_tree::{Path, Tree, signing_input},
};

/// A whole registry has version 1, so nothing takes an excerpt for one.
const VERSION: u32 = 2;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Excerpt {
    version: u32,
    agents: Vec<Shown>,
    signature: SignedRoot,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Shown {
    entry: Entry,
    path: Path,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct SignedRoot {
    public_key: PublicKey,
    root: Digest,
    signed_at: String,
    signature: Signature,
}

impl SignedRoot {
    fn holds(&self) -> bool {
        self.public_key.verifies(&signing_input(self.root, &self.signed_at), &self.signature)
    }
}

/// A version of the registry, ready to give the excerpts for proofs.
pub struct Excerpts {
    registry: SignedRegistry,
    /// `None` if the owner did not sign it.
    tree: Option<(Tree, SignedRoot)>,
}

impl Excerpts {
    /// Hashes every entry, so keep the result.
    pub fn new(registry: SignedRegistry) -> Self {
        let Seal { public_key, signed_at, signature, tree_signature, .. } = registry.seal.clone();
        let tree = tree_signature.map(|tree_signature| {
            let tree = tree_of(&registry.entries, &signature);
            let root = tree.root();
            (tree, SignedRoot { public_key, root, signed_at, signature: tree_signature })
        });
        Self { registry, tree: tree.filter(|(_, signed)| signed.holds()) }
    }

    /// The JSON that shows these agents' entries, or the whole registry if it has no signed tree.
    pub fn showing(&self, agents: &[&AgentId]) -> String {
        let Some((tree, signed)) = &self.tree else { return self.registry.to_json() };
        let is_wanted = |entry: &&Entry| agents.iter().any(|agent| **agent == *entry.agent_id);
        let shown = self.registry.entries.iter().filter(is_wanted).filter_map(|entry| {
            Some(Shown { entry: entry.clone(), path: tree.path(&entry.agent_id, entry)? })
        });
        crate::json::pretty(&Excerpt {
            version: VERSION,
            agents: shown.collect(),
            signature: signed.clone(),
        })
    }
}

impl SignedRegistry {
    /// Reads what [`Excerpts::showing`] gave. An excerpt lists only some agents, and its
    /// [JSON](Self::to_json) is no registry that a home would take.
    #[doc(hidden)]
    pub fn from_proof(json: &str) -> Result<Self, RegistryFault> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        if !serde_json::from_str(json).is_ok_and(|it: Versioned| it.version == VERSION) {
            return Self::from_json(json);
        }
        let Object(Excerpt { agents, signature: signed, .. }) =
            serde_json::from_str(json).map_err(|error| misshapen(&error))?;
        if agents.iter().any(|Shown { entry, path }| path.root(entry) != signed.root) {
            return Err(RegistryFault::Altered);
        } else if !signed.holds() {
            return Err(RegistryFault::BadSignature);
        }
        let SignedRoot { public_key, root, signed_at, signature } = signed;
        let entries = agents.into_iter().map(|shown| shown.entry).collect();
        Self::dated(entries, Seal::new(public_key, root, signed_at, signature))
    }
}
