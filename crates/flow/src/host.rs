//! What a gateway and a client need from the program around them. A home provides all of it.

use std::{path::PathBuf, sync::Arc};

use handseal_core::{SessionKey, Timestamp};
use handseal_gateway::{Draft, Mode, Reasons, Request, Reviewed, Settings};
use handseal_identity::{Binding, Nonce, Signer};
use handseal_ledger::{Checker, KeysInForce};

use crate::Error;

/// What a gateway runs on.
pub trait Host {
    /// The checker, for a service that is starting.
    fn checker(&self) -> Result<Checker, Error>;
}

impl Host for Checker {
    fn checker(&self) -> Result<Checker, Error> {
        Ok(self.clone())
    }
}

/// A client's key and settings. Each is asked for at every use, so that it can change.
pub trait Credentials: Send + Sync {
    /// The key: an agent's or, for the operator, an owner's.
    fn signer(&self) -> Result<Arc<dyn Signer>, Error>;

    /// The owners, and the keys that they have signed. Give the same `Arc` until something changes.
    fn keys(&self) -> Arc<KeysInForce>;

    /// Keeps newer keys that a gateway has passed on, as `keys import` takes them. They count for
    /// as long as this client lives in any case.
    fn keep_keys(&self, _exported: &str) -> Result<(), Error> {
        Ok(())
    }

    /// Where to record which messages were taken. With none, the record ends with the client, which
    /// therefore refuses whatever was signed before it was made.
    fn record_folder(&self) -> Option<PathBuf> {
        None
    }

    /// The settings.
    fn settings(&self) -> Arc<Settings>;

    /// The time.
    fn now(&self) -> Timestamp;
}

/// Those of an agent. Being a trait of its own, it keeps an owner's from passing for them.
pub trait AgentCredentials: Credentials {
    /// The session that the agent speaks in.
    fn session(&self) -> &SessionKey;
}

impl dyn Credentials + '_ {
    /// Signs a draft in an agent's session. Refuses what the receiver would reject.
    pub fn sign(&self, from: SessionKey, draft: Draft) -> Result<Request, Error> {
        self.seal(self.review(from, draft)?, None)
    }

    pub(crate) fn review(&self, from: SessionKey, draft: Draft) -> Result<Reviewed, Error> {
        let reviewed = draft.review(from, &self.settings())?;
        if !reviewed.warnings().is_empty() {
            tracing::warn!("the receiver will flag this message: {}", Reasons(reviewed.warnings()));
        }
        Ok(reviewed)
    }

    pub(crate) fn seal(
        &self,
        reviewed: Reviewed,
        binding: Option<Binding>,
    ) -> Result<Request, Error> {
        if self.settings().mode == Mode::Off {
            return Ok(reviewed.unsigned());
        }
        let nonce = binding.map_or_else(Nonce::random, Binding::nonce)?;
        Ok(reviewed.sign_with_nonce(&*self.signer()?, self.now(), nonce)?)
    }
}
