use std::sync::Arc;

use handseal_core::{AgentId, Digest, SessionKey, Timestamp};
use handseal_identity::{Claims, Envelope, Fault, Keyring, RegistryFault, Verified};
use handseal_replay::{Batch, FirstCopy, Fresh, Use};

use crate::{
    Decision, Mode, Reason, Request, Settings,
    flow::{Refusal, frame::Step},
};

/// Who handed over a request. The host says so; the request cannot.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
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
    payload: Option<Digest>,
    pub(crate) route: Route,
}

/// What a gateway knows about a message that the message cannot say.
#[derive(Debug, Default)]
pub(crate) struct Route {
    /// The agent whose connection it came over.
    pub(crate) connection: Option<AgentId>,
    /// It goes back along an exchange that was allowed, so no access rule applies.
    pub(crate) returning: bool,
    pub(crate) step: Option<Step>,
    /// The gateway's instructions, for the system context.
    pub(crate) note: Option<String>,
    /// Agents' earlier words, which are treated like the sender's own context.
    pub(crate) quoted: Option<String>,
}

impl Inspection {
    /// Applies the payload rules, and does the signature's arithmetic under `likely_keys`.
    ///
    /// Those keys only save time: the ones given to [`decide`](Self::decide) count.
    pub fn new(
        request: Request,
        caller: Caller,
        settings: Arc<Settings>,
        likely_keys: Option<&Keyring>,
    ) -> Self {
        let checked =
            settings.mode != Mode::Off && (caller == Caller::Agent || request.looks_inter_agent());
        let reasons = if checked {
            request.payload_reasons(&settings)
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

    /// Whether the decision depends on keys and nonces, and has to be logged.
    pub fn is_checked(&self) -> bool {
        self.payload.is_some()
    }

    /// The settings under which it is judged.
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// Finishes the checks. A request whose envelope passes them all spends its nonce in `nonces`,
    /// even if it is then rejected for its content or by the policy.
    pub fn decide(
        mut self,
        keys: Result<&Keyring, &RegistryFault>,
        nonces: &mut Batch<'_>,
        now: Timestamp,
    ) -> Decision {
        let Some(payload) = self.payload else { return Decision::unchecked(self) };
        let mut reasons = std::mem::take(&mut self.reasons);
        let proof = self
            .authenticate(payload, keys, nonces, now)
            .map_err(|reason| reasons.push(reason))
            .ok();

        let (sender, session) = match &proof {
            Some((verified, _)) => (
                Some(verified.claims().sender.clone()),
                verified.claims().sender_session.as_deref(),
            ),
            None => (self.claimed_sender(), None),
        };
        // A gateway's own refusal has said it already.
        let is_barred = reasons.iter().any(
            |reason| matches!(reason, Reason::Flow(refusal) if refusal.code() == "not-allowed"),
        );
        if let Some(sender) = sender.as_ref().filter(|_| !self.route.returning && !is_barred) {
            reasons.extend(self.request.access_reason(
                (sender, session),
                &self.session,
                &self.settings,
            ));
        }
        let rejected = rejects(self.settings.mode, &reasons);
        let spent = proof.map(|(_, fresh)| {
            fresh.spend(if rejected { FirstCopy::Rejected } else { FirstCopy::Delivered })
        });
        let verified = spent.is_some();
        Decision::checked(Self { reasons, ..self }, sender, verified)
    }

    pub(crate) fn claimed_sender(&self) -> Option<AgentId> {
        self.route.connection.clone().or_else(|| self.request.claimed_sender())
    }

    pub(crate) fn payload_hash(&self) -> Digest {
        self.payload.unwrap_or_else(|| self.request.payload_hash())
    }

    fn authenticate<'a, 'guard>(
        &'a self,
        payload: Digest,
        keys: Result<&Keyring, &RegistryFault>,
        nonces: &'a mut Batch<'guard>,
        now: Timestamp,
    ) -> Result<(Verified<'a>, Fresh<'a, 'guard>), Reason> {
        let envelope = self.request.envelope()?;
        // Before the nonce, so that whoever overhears a message can neither spend it nor get its reply.
        if let Some(agent) =
            self.route.connection.as_ref().filter(|agent| **agent != envelope.claims().sender)
        {
            return Err(Reason::Flow(Refusal::NotYours(agent.clone())));
        }
        let verified = envelope.verify(keys.map_err(|fault| Fault::Registry(fault.clone()))?)?;
        let names = [self.request.alias().unwrap_or(&self.scope), &self.scope];
        verified.check_delivery(payload, &names, now, self.settings.window())?;
        Ok((verified, nonces.check(nonce_use(envelope))?))
    }
}

pub(crate) fn nonce_use(envelope: &Envelope) -> Use<'_> {
    let Claims { sender, nonce, timestamp, .. } = envelope.claims();
    Use { sender, key_id: envelope.key_id(), nonce: nonce.as_str(), timestamp: *timestamp }
}

/// Whether a receiver in `mode` turns away a message with these reasons.
pub(crate) fn rejects(mode: Mode, reasons: &[Reason]) -> bool {
    reasons.iter().any(|reason| mode == Mode::Enforce || reason.always_rejects())
}
