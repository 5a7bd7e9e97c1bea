//! What a gateway and a client need from the program around them. A home provides all of it.

use std::sync::Arc;

use handseal_core::{SessionKey, Timestamp};
use handseal_gateway::{Draft, Mode, Reasons, Request, Reviewed, Settings};
use handseal_identity::{Keyring, Signer};
use handseal_ledger::Checker;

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

    /// The agents' keys in force. By these an agent recognises what it signed with an earlier key.
    fn keyring(&self) -> Result<Arc<Keyring>, Error>;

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
        let settings = self.settings();
        let reviewed = draft.review(from, &settings)?;
        if !reviewed.warnings().is_empty() {
            tracing::warn!("the receiver will flag this message: {}", Reasons(reviewed.warnings()));
        }
        self.seal(reviewed, settings.mode)
    }

    pub(crate) fn seal(&self, reviewed: Reviewed, mode: Mode) -> Result<Request, Error> {
        match mode {
            Mode::Off => Ok(reviewed.unsigned()),
            _ => Ok(reviewed.sign(&*self.signer()?, self.now())?),
        }
    }
}
