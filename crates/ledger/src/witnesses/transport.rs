//! What carries a request to a witness.

use std::{io, time::Duration};

/// Reaches witnesses. `handseal-server` has one for HTTPS.
pub trait WitnessTransport: Send + Sync {
    /// POSTs `body` to `/add-checkpoint` under `url`, and gives the answer's status and body. It must
    /// follow no redirect, read at most `limit` bytes, and return within `timeout`.
    fn add_checkpoint(
        &self,
        url: &str,
        body: String,
        limit: usize,
        timeout: Duration,
    ) -> io::Result<(u16, Vec<u8>)>;
}
