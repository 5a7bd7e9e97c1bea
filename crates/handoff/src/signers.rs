//! Remembers which keys signed each handoff, in one number for each.

use std::collections::HashMap;

use handseal_core::AgentId;
use handseal_identity::PublicKey;

use crate::Record;

/// Lists of signers. Handoffs between the same keys share one, so memory grows with the keys in
/// use and not with the handoffs.
#[derive(Debug, Default)]
pub(crate) struct Signers {
    /// Each list, as the list before its last signer, and that signer.
    lists: Vec<(SignerList, AgentId, PublicKey)>,
    known: HashMap<(SignerList, AgentId, PublicKey), SignerList>,
}

/// Names one list. The default is the empty one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct SignerList(usize);

impl Signers {
    /// `list` with the signer of `record` added.
    pub(crate) fn with(&mut self, list: SignerList, record: &Record) -> SignerList {
        *self.known.entry((list, record.body().author.clone(), record.public_key())).or_insert_with(
            || {
                self.lists.push((list, record.body().author.clone(), record.public_key()));
                SignerList(self.lists.len())
            },
        )
    }

    /// The signers in `list`, the latest first.
    pub(crate) fn of(&self, mut list: SignerList) -> impl Iterator<Item = (&AgentId, PublicKey)> {
        std::iter::from_fn(move || {
            let (before, agent, key) = self.lists.get(list.0.checked_sub(1)?)?;
            list = *before;
            Some((agent, *key))
        })
    }
}
