//! Signing and checking that never wait, for the many small events of a stream.

use std::{
    ptr,
    sync::{Arc, Weak},
    time::Duration,
};

use handseal_core::{AgentId, SessionKey};
use handseal_gateway::{Caller, Inspection, Request, Settings};
use handseal_identity::{Envelope, Signer};
use handseal_ledger::{KeySource, KeysInForce};

use super::{
    Home,
    agent::{Agent, KeyFile},
};

/// An agent whose key is in memory, with the rules and keys of one moment. It keeps no home open.
#[doc(hidden)]
pub struct ReadyAgent {
    session: SessionKey,
    key: KeyFile,
    settings: Weak<Settings>,
    keys: Weak<KeysInForce>,
}

impl Agent {
    /// What [`Home::ready_agent`] takes. `None` if the key is outside the process.
    #[doc(hidden)]
    pub fn ready(&self) -> Option<ReadyAgent> {
        self.local_key()?.in_memory()?;
        Some(ReadyAgent {
            session: self.session().clone(),
            key: self.key.clone(),
            settings: Arc::downgrade(&self.home.checker.settings()),
            keys: Arc::downgrade(&self.home.checker.keys_in_force()),
        })
    }
}

impl Home {
    /// The agent again, unless its key, the rules or the keys in force have changed. For whomever it
    /// signed then, it can sign now without waiting.
    #[doc(hidden)]
    pub fn ready_agent(&self, then: &ReadyAgent) -> Option<Agent> {
        let agent = self.agent_with(then.session.clone(), then.key.clone());
        let now = agent.ready()?;
        let is_same = ptr::eq(now.settings.as_ptr(), then.settings.as_ptr())
            && ptr::eq(now.keys.as_ptr(), then.keys.as_ptr());
        is_same.then_some(agent)
    }

    /// The signer of a request, or of a response to `question`, that a check would pass without a
    /// flaw both now and after `delay`, if its nonce is new.
    ///
    /// This is no verdict: it spends no nonce and logs nothing, and takes the keys from the log as
    /// it was last read. The caller must know by other means that the request is no replay.
    #[doc(hidden)]
    pub fn preview(
        &self,
        request: &str,
        question: Option<&mut Envelope>,
        delay: Duration,
    ) -> Option<AgentId> {
        let (settings, now) = (self.checker.settings(), self.checker.now());
        self.files.check_expiry().ok()?;
        let keys = self.checker.keys_in_force().keyring.clone().ok()?;
        let fits = request.len() <= settings.max_request_bytes();
        let request = fits.then(|| Request::from_json(request))?.ok()?;
        if request.envelope().ok()?.claims().timestamp.after(settings.window()) < now.after(delay) {
            return None;
        }
        let mut inspection = Inspection::new(request, Caller::Agent, settings, Some(&keys));
        if let Some(question) = question {
            keys.org().into_iter().for_each(|org| question.see_from(org));
            // On the original, so that the arithmetic is done once for all its responses.
            let _remembered = question.verify(&keys);
            inspection = inspection.responding_to(question.clone());
        }
        inspection.preview(&keys, now)
    }
}
