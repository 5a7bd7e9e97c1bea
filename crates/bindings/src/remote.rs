//! The gateway that a call was given.

use std::path::PathBuf;

use anyhow::Result;
use handseal::{Error, GatewayAddress, Home};
use handseal_server::WebSocket;
use serde::Deserialize;

/// A gateway, as far as it was given.
#[derive(Default, Deserialize)]
pub struct Remote {
    /// Its URL.
    pub url: Option<String>,
    /// The file of certificates to trust for it.
    pub ca: Option<PathBuf>,
}

impl Remote {
    /// The way to this gateway, or else to the one that the home has joined.
    pub fn socket(&self, home: &Home) -> Result<WebSocket> {
        let GatewayAddress { url, ca } = home.gateway_or(self.url.clone(), self.ca.clone())?;
        Ok(WebSocket::with_ca(&url, ca.as_deref())?)
    }

    /// Runs `change`. In an owner's home that was given a gateway, it returns once that has logged it.
    pub(crate) fn make<T>(
        &self,
        home: &Home,
        revokes: bool,
        change: impl FnOnce() -> Result<T, Error>,
    ) -> Result<T> {
        let socket = self.url.is_some().then(|| self.socket(home)).transpose()?;
        let (changed, published) = home.change_keys_here_or_at(socket.as_ref(), revokes, change)?;
        if let Some(key) = published.and_then(|published| published.unendorsed_log_key) {
            tracing::warn!(
                "the gateway signs no checkpoints until you call keys_add_log or keysAddLog with public \"{key}\""
            );
        }
        Ok(changed)
    }
}
