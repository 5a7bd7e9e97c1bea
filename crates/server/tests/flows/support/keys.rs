//! Agents' keys, which follow from their names.

use handseal::SigningKey;
use handseal_identity::sha256;

pub(super) fn seed(agent: &str) -> [u8; 32] {
    sha256(format!("flow test key {agent}").as_bytes()).0
}

pub(crate) fn key(agent: &str) -> SigningKey {
    SigningKey::from_seed(&seed(agent))
}
