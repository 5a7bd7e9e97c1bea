//! What a gateway and a client need from the program around them. A home provides all of it.

use std::{path::PathBuf, sync::Arc};

use handseal_core::{Digest, OrgName, SessionKey, Timestamp};
use handseal_gateway::{Draft, Mode, Reasons, Request, Reviewed, Settings};
use handseal_handoff::{Handoff, HandoffId, Record};
use handseal_identity::{
    Binding, Envelope, Link, Nonce, PartnerUpdate, PublicKey, RegistryFault, Signer,
};
use handseal_ledger::{Checker, KeysInForce};

use crate::{Error, Transport};

/// What a gateway runs on.
pub trait Host {
    /// The checker, for a service that is starting.
    fn checker(&self) -> Result<Checker, Error>;

    /// Where it keeps its keys. With none, an owner can hand in new ones only on a shared store.
    fn key_files(&self) -> Option<Box<dyn KeyFiles>> {
        None
    }
}

/// A gateway's own copy of the keys.
pub trait KeyFiles: Send + Sync {
    /// Keeps and logs what an owner has handed in, as `keys import` takes it.
    fn import(&self, exported: &str) -> Result<(), Error>;

    /// The key that is to sign the log's checkpoints.
    fn log_key(&self) -> Option<PublicKey>;
}

/// A joined home, which takes its keys and access rules from its gateway.
pub trait Follower: Send + Sync {
    /// Takes both in now.
    fn sync(&self, gateway: &dyn Transport) -> Result<(), Error>;

    /// Whether this is the gateway that it follows. Any other may be a partner's.
    fn follows(&self, gateway: &dyn Transport) -> bool;

    /// Whether it is time for a sync.
    fn is_due(&self) -> bool;

    /// Whether work would fail without it: the keys have expired, or its own may have been replaced.
    fn needs_sync(&self) -> bool;

    /// Fails while the keys are too old to admit another's signature.
    fn check_expiry(&self) -> Result<(), RegistryFault>;

    /// Keeps the payload of the event `access`, whose hash is `id`. This is cheap if it has it.
    fn keep_access(&self, id: Digest, json: &str) -> Result<(), Error>;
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

    /// Has [`keys`](Self::keys) catch up with what others have logged of partners, and logs what is
    /// new in these updates. It is called only for messages between organisations.
    fn keep_partners(&self, _updates: Vec<PartnerUpdate>) -> Result<(), Error> {
        Ok(())
    }

    /// Logs the steps of a handoff that goes through a partner's gateway, so that each side's log has them.
    fn keep_steps(&self, _steps: &[Record]) -> Result<(), Error> {
        Ok(())
    }

    /// The handoff as that log has it.
    fn kept_handoff(&self, _id: &HandoffId) -> Option<Handoff> {
        None
    }

    /// Where to record which messages were taken. With none, the record ends with the client, which
    /// therefore refuses whatever was signed before it was made.
    fn record_folder(&self) -> Option<PathBuf> {
        None
    }

    /// For a joined home, the way to keep it in step with the gateway.
    fn follower(&self) -> Option<Arc<dyn Follower>> {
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

    /// Signs a draft as a response to `question`. It needs only the rule that admits the question.
    pub fn sign_response(
        &self,
        from: SessionKey,
        draft: Draft,
        question: &Envelope,
    ) -> Result<Request, Error> {
        let reviewed = draft.review_response(from, &self.settings())?;
        self.seal(reviewed, Some(Binding::Response(Link::answering(question))))
    }

    /// On a shared store, only the log may have the name.
    pub(crate) fn org(&self) -> Option<OrgName> {
        if self.keys().org().is_none() {
            // Whoever needs the name says that there is none.
            let _ = self.keep_partners(Vec::new());
        }
        self.keys().org().cloned()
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
        let org = reviewed.is_for_partner().then(|| self.org()).flatten();
        let nonce = binding.map_or_else(Nonce::random, Binding::nonce)?;
        Ok(reviewed.in_org(org).sign_with_nonce(&*self.signer()?, self.now(), nonce)?)
    }
}
