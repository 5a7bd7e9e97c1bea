//! The way out for a gateway whose stored state cannot be read.

use handseal_gateway::flow::{Note, is_readable};
use handseal_ledger::Checker;

use super::cipher::Cipher;
use crate::Error;

/// Removes the entries of a gateway's state that it could not start with, and logs that. Returns
/// how many there were. The log still knows the idempotency keys among them.
///
/// It does nothing while a gateway runs on the store.
pub fn drop_unreadable_state(checker: &Checker) -> Result<usize, Error> {
    let Some(mut state) = checker.store().claim_gateway_state()? else { return Ok(0) };
    let entries = state.load()?;
    if entries.is_empty() {
        return Ok(0);
    }
    let cipher = Cipher(checker.derive_secret(Cipher::PURPOSE)?);
    let removal = |(name, sealed): (String, _)| {
        let is_sound = cipher.open(&name, sealed).is_some_and(|bytes| is_readable(&name, &bytes));
        (!is_sound).then_some((name, None))
    };
    let removals = Vec::from_iter(entries.into_iter().filter_map(removal));
    if !removals.is_empty() {
        checker.check_batch(Vec::new(), &[Note::unreadable(removals.len())]);
        state.write(&removals)?;
    }
    Ok(removals.len())
}
