//! The two rules for an agent's signature, and checking many signatures at once.
//!
//! Ed25519's libraries disagree on signatures that only a key's holder can craft. What is *admitted*
//! to a log passes ring, and so the others. What is verified *as evidence* follows ZIP 215, which
//! accepts all that ring does, and under which a batch holds exactly when each of its members does.

use std::sync::OnceLock;

use ed25519_zebra::batch::{Item, Verifier};
use rand::{SeedableRng, rngs::StdRng};

use crate::{PublicKey, Signature, random};

/// How a signature is judged. A [weak](PublicKey::is_weak) key signs nothing under either.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Rule {
    /// RFC 8032 without the cofactor, as ring has it.
    #[default]
    Admission,
    /// ZIP 215.
    Evidence,
}

/// The verdict on one signature by one key, under each rule. So its arithmetic can be done ahead of
/// time, and a verdict as evidence never admits it.
#[derive(Clone, Debug, Default)]
pub struct Remembered([OnceLock<bool>; 2]);

impl Remembered {
    /// That of a signature which has just been made in this process.
    pub fn valid() -> Self {
        Self([true.into(), true.into()])
    }

    /// Whether `key` made the signature. `signed` gives that with its input, if it is well formed.
    pub fn holds<Input: AsRef<[u8]>>(
        &self,
        rule: Rule,
        key: PublicKey,
        signed: impl FnOnce() -> Option<(Input, Signature)>,
    ) -> bool {
        let check = || {
            signed().is_some_and(|(input, signature)| match rule {
                Rule::Admission => key.verifies(input.as_ref(), &signature),
                Rule::Evidence => item(key, input.as_ref(), &signature)
                    .is_some_and(|it| it.verify_single().is_ok()),
            })
        };
        *self.0[rule as usize].get_or_init(check)
    }
}

fn item(key: PublicKey, input: &[u8], signature: &Signature) -> Option<Item> {
    (!key.is_weak()).then(|| (key.0.into(), signature.0.into(), input).into())
}

/// Signatures to be verified as evidence together, which is several times faster.
#[derive(Default)]
pub struct Batch<'a>(Vec<(Item, &'a Remembered)>);

impl<'a> Batch<'a> {
    /// Adds one, whose verdict goes to `remembered`.
    pub fn push(
        &mut self,
        key: PublicKey,
        input: &[u8],
        signature: &Signature,
        remembered: &'a Remembered,
    ) {
        self.0.extend(item(key, input, signature).map(|item| (item, remembered)));
    }

    /// Remembers each verdict. If the batch fails, its members are checked singly.
    pub fn verify(self) {
        let mut all = Verifier::new();
        self.0.iter().for_each(|(item, _)| all.queue(item.clone()));
        let all_hold = random().is_ok_and(|seed| all.verify(StdRng::from_seed(seed)).is_ok());
        for (item, remembered) in self.0 {
            let verdict = || all_hold || item.verify_single().is_ok();
            remembered.0[Rule::Evidence as usize].get_or_init(verdict);
        }
    }
}
