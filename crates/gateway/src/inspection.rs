//! The part of a check that needs no shared state, and so can run in parallel.

use std::sync::Arc;

use handseal_core::{AgentId, Digest, OrgName, SessionKey};
use handseal_identity::{Envelope, Keyring, Nonce};

use crate::{Mode, Reason, Request, Settings, Step};

/// Who handed over a request. The host says so; the request cannot.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Caller {
    /// Anybody but the operator. Every request is checked.
    #[default]
    Agent,
    /// The operator, whose own requests pass unchecked. One that bears the marks of an agent's
    /// message is still checked.
    Operator,
}

/// A request on which all the work that needs no shared state has been done.
#[derive(Debug)]
pub struct Inspection {
    pub(crate) request: Request,
    pub(crate) settings: Arc<Settings>,
    pub(crate) session: SessionKey,
    pub(crate) scope: String,
    pub(crate) reasons: Vec<Reason>,
    /// The content's hash, unless the request is exempt from checks.
    pub(crate) payload: Option<Digest>,
    pub(crate) route: Route,
}

/// What a gateway knows about a message that the message cannot say.
#[derive(Debug, Default)]
pub(crate) struct Route {
    /// The agent whose connection it came over.
    pub(crate) connection: Option<AgentId>,
    pub(crate) step: Option<Step>,
    /// The logged message that its nonce says it answers. Such a reply needs no rule of its own.
    pub(crate) question: Option<Nonce>,
    /// Outside a gateway, the recipient's own message to which the host awaits a response.
    pub(crate) asked: Option<Envelope>,
    /// These two are for the log: see its `Detail`.
    pub(crate) ticket: Option<Digest>,
    pub(crate) round: Option<u64>,
}

impl Inspection {
    /// Applies the payload rules, and does the signature's arithmetic under `likely_keys`.
    ///
    /// Those keys only save time: the ones given to [`decide`](Self::decide) count.
    pub fn new(
        mut request: Request,
        caller: Caller,
        settings: Arc<Settings>,
        likely_keys: Option<&Keyring>,
    ) -> Self {
        likely_keys.and_then(Keyring::org).into_iter().for_each(|org| request.see_from(org));
        let checked =
            settings.mode != Mode::Off && (caller == Caller::Agent || request.looks_inter_agent());
        let reasons = if checked {
            let claims = request.envelope().ok().map(Envelope::claims);
            request.payload_reasons(claims.and_then(|it| it.sender_session.as_deref()), &settings)
        } else {
            let unreadable = request.unsigned_attachments().err().map(Reason::from);
            Vec::from_iter(request.sibling_too_large().or(unreadable))
        };
        if let (true, Ok(envelope), Some(keys)) = (checked, request.envelope(), likely_keys) {
            let _remembered = envelope.verify(keys);
        }
        let session = request.session(&settings.sessions);
        let (scope, payload) = (request.scope(&session), checked.then(|| request.payload_hash()));
        Self { request, settings, session, scope, reasons, payload, route: Route::default() }
    }

    /// Awaits a response to `question`, which the recipient signed. One that is signed as that needs
    /// only the rule that admits the question.
    pub fn responding_to(mut self, question: Envelope) -> Self {
        self.route.asked = Some(question);
        self
    }

    /// Names our own agents as we do. The likely keys may not have known the organisation's name.
    pub(crate) fn see_from(&mut self, org: &OrgName) {
        self.route.asked.iter_mut().for_each(|question| question.see_from(org));
        if self.request.is_between_orgs() {
            self.request.see_from(org);
            self.session = self.request.session(&self.settings.sessions);
            self.scope = self.request.scope(&self.session);
        }
    }

    /// Whether it is signed in `session`, or in none.
    pub(crate) fn is_signed_in(&self, session: &SessionKey) -> bool {
        let signed =
            self.request.envelope().ok().and_then(|it| it.claims().sender_session.as_deref());
        // Between organisations a main session is `main`, whatever it is called here.
        let resolves = |key| {
            self.request.is_between_orgs()
                && self.settings.sessions.resolve(key).as_ref() == Ok(session)
        };
        signed.is_none_or(|key| key == session.as_str() || resolves(key))
    }

    /// Whether the decision depends on keys and nonces, and has to be logged.
    pub fn is_checked(&self) -> bool {
        self.payload.is_some()
    }

    /// The envelope that it came with, whether or not that holds.
    #[doc(hidden)]
    pub fn envelope(&self) -> Option<&Envelope> {
        self.request.envelope().ok()
    }

    /// The settings under which it is judged.
    pub fn settings(&self) -> &Arc<Settings> {
        &self.settings
    }

    pub(crate) fn claimed_sender(&self) -> Option<AgentId> {
        self.route.connection.clone().or_else(|| self.request.claimed_sender())
    }

    pub(crate) fn payload_hash(&self) -> Digest {
        self.payload.unwrap_or_else(|| self.request.payload_hash())
    }
}

/// Whether a receiver in `mode` turns away a message with these reasons.
pub(crate) fn rejects(mode: Mode, reasons: &[Reason]) -> bool {
    reasons.iter().any(|reason| mode == Mode::Enforce || reason.always_rejects())
}
