//! What a store keeps and carries for gateways, beside the log.

use handseal_audit::StoreError;

/// A name, with its new bytes or none.
pub type Change = (String, Option<Vec<u8>>);

/// A gateway's idempotency keys, replies and waiting announces, as named and encrypted values.
/// One gateway holds it at a time, until it drops it or dies.
pub trait GatewayState: Send {
    /// Every entry. This is called first, and once.
    fn load(&mut self) -> Result<Vec<(String, Vec<u8>)>, StoreError>;

    /// Makes all these changes durably, or none. After an error it is dropped.
    fn write(&mut self, changes: &[Change]) -> Result<(), StoreError>;

    /// Fails if the claim has been lost. This is called several times a second.
    fn check(&mut self) -> Result<(), StoreError> {
        Ok(())
    }
}

/// Takes a packet, and the name that it was sent to.
pub type Receiver = Box<dyn Fn(&str, Vec<u8>) + Send>;

/// Carries encrypted packets between gateways, in order, and keeps none.
pub trait Bus: Send {
    /// Sends a packet to whoever has joined under the name `to`.
    fn send(&mut self, to: &str, packet: &[u8]) -> Result<(), StoreError>;

    /// False once packets no longer arrive.
    fn is_alive(&self) -> bool;
}
