//! The part of a registry that a proof shows: some entries, each with its path in the
//! [tree](crate::registry_tree) that the owner signed.
//!
//! ```text
//! {version:2,agents:[{entry,path:{salt,hashes}}],signature:{publicKey,root,signedAt,signature}}
//! ```

use std::collections::BTreeSet;

use handseal_core::{AgentId, Digest, json::Object};
use serde::{Deserialize, Serialize};

use crate::{
    Entry, PublicKey, RegistryFault, Signature, SignedRegistry,
    entries::Entries,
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
    /// Hashes every entry, unless it is given the [`tree`](Self::tree) of this very version.
    pub fn new(registry: SignedRegistry, tree: Option<Vec<u8>>) -> Self {
        let Seal { public_key, signed_at, signature, tree_signature, .. } = registry.seal.clone();
        let tree = tree_signature.map(|tree_signature| {
            let tree = match tree {
                Some(hashes) => Tree::from_bytes(&signature, registry.size(), hashes),
                None => tree_of(&registry.entries, &signature),
            };
            let root = tree.root();
            (tree, SignedRoot { public_key, root, signed_at, signature: tree_signature })
        });
        Self { registry, tree: tree.filter(|(_, signed)| signed.holds()) }
    }

    /// The hashes of its tree, if the owner signed one.
    pub fn tree(&self) -> Option<&[u8]> {
        self.tree.as_ref().map(|(tree, _)| tree.bytes())
    }

    /// The JSON that shows these agents' entries, or the whole registry if it has no signed tree.
    pub fn showing(&self, agents: &[&AgentId]) -> String {
        let Some((tree, signed)) = &self.tree else { return self.registry.to_json() };
        let shown = BTreeSet::from_iter(agents).into_iter().filter_map(|agent| {
            let entry = self.registry.entries.get(agent)?;
            Some(Shown { path: tree.path(agent.as_str(), entry.to_json().as_bytes())?, entry })
        });
        crate::json::pretty(&Excerpt {
            version: VERSION,
            agents: shown.collect(),
            signature: signed.clone(),
        })
    }
}

impl SignedRegistry {
    /// The entries in the JSON that [`from_proof`](Self::from_proof) reads, in the order that it has.
    #[doc(hidden)]
    pub fn entries_in_proof(json: &str) -> Vec<Entry> {
        #[derive(Deserialize)]
        #[serde(untagged)]
        enum Listed {
            Whole(Entry),
            Shown { entry: Entry },
        }
        #[derive(Default, Deserialize)]
        struct List {
            agents: Vec<Listed>,
        }
        let List { agents } = serde_json::from_str(json).unwrap_or_default();
        agents.into_iter().map(|(Listed::Whole(entry) | Listed::Shown { entry })| entry).collect()
    }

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
        if agents
            .iter()
            .any(|Shown { entry, path }| path.root(entry.to_json().as_bytes()) != signed.root)
        {
            return Err(RegistryFault::Altered);
        } else if !signed.holds() {
            return Err(RegistryFault::BadSignature);
        }
        let SignedRoot { public_key, root, signed_at, signature } = signed;
        let entries = Vec::from_iter(agents.into_iter().map(|shown| shown.entry));
        Self::dated(Entries::new(&entries), Seal::new(public_key, root, signed_at, signature))
    }
}
