//! A list of statements that stays cheap to load as keys retire.
//!
//! Every rotation adds a retirement for good, and hardly any is ever needed again. So those are kept
//! packed, and one is unpacked, and its signature checked, only when somebody asks for it:
//!
//! ```text
//! key:32 owner:32 signature:64 at:u64 length:u8 agent        the number is big-endian
//! ```

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, OnceLock},
};

use handseal_core::{Digest, Timestamp};

use crate::{
    PublicKey, RegistryFault, Signature, Statement, sha256,
    statement::{Retirement, Unchecked},
};

/// Statements, whoever made them. Each that it hands out has had its signatures checked.
#[derive(Clone, Debug, Default)]
pub struct Statements {
    /// All but the retirements, in order.
    pub(crate) others: Vec<Statement>,
    pub(crate) retirements: Arc<Retirements>,
}

impl Statements {
    /// The same as [`Statement::list_from_json`], but what is `known` to be a retirement is checked
    /// only when it is asked for.
    pub fn from_json(json: &str, known: &Self) -> Result<Self, RegistryFault> {
        let (known, mut all) = (known.retirements.set(), Self::default());
        for said in Unchecked::list_from_json(json)? {
            if let Some(packed) = said.retirement().map(pack).filter(|it| known.contains(&it[..])) {
                Arc::make_mut(&mut all.retirements).push(&packed, OnceLock::new());
            } else if let Some(said) = said.check() {
                all.push(said);
            } else {
                // That says where the fault is.
                return Statement::list_from_json(json).map(Self::from_iter);
            }
        }
        Ok(all)
    }

    /// Adds one at the end.
    pub fn push(&mut self, said: Statement) {
        match said.retirement().map(pack) {
            Some(packed) => {
                Arc::make_mut(&mut self.retirements).push(&packed, Some(Arc::new(said)).into());
            }
            None => self.others.push(said),
        }
    }

    /// Those that are not retirements, in order.
    pub fn others(&self) -> &[Statement] {
        &self.others
    }

    /// Keeps only some of [those](Self::others).
    pub fn retain_others(&mut self, keep: impl FnMut(&Statement) -> bool) {
        self.others.retain(keep);
    }

    /// The retirements of the key with this id.
    pub fn retirements_of(&self, key_id: Digest) -> impl Iterator<Item = &Statement> {
        let found = self.retirements.index().by_key.get(&key_id);
        found.into_iter().flatten().filter_map(|at| self.retirements.checked(*at))
    }

    /// The retirements by the owners that are `wanted`, in order, less those that `other` has.
    pub fn retirements(&self, wanted: impl Fn(PublicKey) -> bool, other: &Self) -> Vec<&Statement> {
        // A home's file and its log most often have the same, in the same order.
        if Arc::ptr_eq(&self.retirements, &other.retirements)
            || other.retirements.bytes.starts_with(&self.retirements.bytes)
        {
            return Vec::new();
        }
        let mut seen = other.retirements.set();
        let all = self.retirements.unchecked().enumerate();
        all.filter(|(_, (packed, (.., owner, _)))| wanted(*owner) && seen.insert(packed))
            .filter_map(|(at, _)| self.retirements.checked(at))
            .collect()
    }

    /// All of them, with the retirements last.
    pub fn to_vec(&self) -> Vec<Statement> {
        let retirements = self.retirements(|_| true, &Self::default());
        self.others.iter().chain(retirements).cloned().collect()
    }

    /// About how many there are.
    pub fn weight(&self) -> usize {
        self.others.len() + self.retirements.bytes.len() / FIXED_BYTES
    }
}

impl FromIterator<Statement> for Statements {
    fn from_iter<I: IntoIterator<Item = Statement>>(statements: I) -> Self {
        let mut all = Self::default();
        statements.into_iter().for_each(|said| all.push(said));
        all
    }
}

/// The bytes of a packed retirement, but for its agent.
const FIXED_BYTES: usize = 137;

#[derive(Clone, Debug, Default)]
pub(crate) struct Retirements {
    pub(crate) bytes: Vec<u8>,
    hash: OnceLock<Digest>,
    index: OnceLock<Index>,
}

#[derive(Clone, Debug, Default)]
struct Index {
    /// Where each starts, and what its check gave.
    slots: Vec<(usize, Checked)>,
    by_key: HashMap<Digest, Vec<usize>>,
}

type Checked = OnceLock<Option<Arc<Statement>>>;

impl Retirements {
    pub(crate) fn from_bytes(bytes: Vec<u8>) -> Self {
        Self { bytes, ..Self::default() }
    }

    pub(crate) fn hash(&self) -> Digest {
        *self.hash.get_or_init(|| sha256(&self.bytes))
    }

    /// Each as it is packed, and what it claims.
    pub(crate) fn unchecked(&self) -> impl Iterator<Item = (&[u8], Retirement<'_>)> {
        let mut rest = &self.bytes[..];
        std::iter::from_fn(move || {
            let (length, retirement) = unpack(rest)?;
            Some((rest.split_off(..length)?, retirement))
        })
    }

    fn set(&self) -> HashSet<&[u8]> {
        self.unchecked().map(|(packed, _)| packed).collect()
    }

    fn push(&mut self, packed: &[u8], checked: Checked) {
        self.index();
        if let (Some(index), Some((_, (_, key, ..)))) = (self.index.get_mut(), unpack(packed)) {
            index.push(key, self.bytes.len(), checked);
            self.bytes.extend(packed);
            self.hash.take();
        }
    }

    fn checked(&self, at: usize) -> Option<&Statement> {
        let (start, checked) = self.index().slots.get(at)?;
        let check = || Unchecked::from_retirement(unpack(&self.bytes[*start..])?.1)?.check();
        checked.get_or_init(|| check().map(Arc::new)).as_deref()
    }

    fn index(&self) -> &Index {
        self.index.get_or_init(|| {
            let (mut index, mut start) = (Index::default(), 0);
            for (packed, (_, key, ..)) in self.unchecked() {
                index.push(key, start, OnceLock::new());
                start += packed.len();
            }
            index
        })
    }
}

impl Index {
    fn push(&mut self, key: PublicKey, start: usize, checked: Checked) {
        self.by_key.entry(key.id()).or_default().push(self.slots.len());
        self.slots.push((start, checked));
    }
}

fn pack((agent, key, at, owner, signature): Retirement<'_>) -> Vec<u8> {
    let length = u8::try_from(agent.len()).expect("an agent's id is at most 64 bytes");
    [&key.0[..], &owner.0, &signature.0, &at.0.to_be_bytes(), &[length], agent.as_bytes()].concat()
}

/// The first in `bytes`, and its length.
fn unpack(bytes: &[u8]) -> Option<(usize, Retirement<'_>)> {
    let (key, rest) = bytes.split_first_chunk()?;
    let (owner, rest) = rest.split_first_chunk()?;
    let (signature, rest) = rest.split_first_chunk()?;
    let (at, rest) = rest.split_first_chunk()?;
    let (length, rest) = rest.split_first()?;
    let agent = str::from_utf8(rest.get(..usize::from(*length))?).ok()?;
    let at = Timestamp(u64::from_be_bytes(*at));
    let retirement = (agent, PublicKey(*key), at, PublicKey(*owner), Signature(*signature));
    Some((FIXED_BYTES + agent.len(), retirement))
}
