//! The part of a check that needs the keys and nonces, and the verdict that follows once it is logged.

use handseal_audit::Outcome;
use handseal_core::{AgentId, Digest, Timestamp};
use handseal_identity::{Claims, Envelope, Fault, Keyring, RegistryFault, Verified};
use handseal_payload::{Content, Provenance, Trust};
use handseal_replay::{Batch, FirstCopy, Fresh, Use};

use crate::{
    Attachment, Delivery, Disposition, Entry, Inspection, Mode, Reason, Refusal, Verdict,
    inspection::rejects, request::Method,
};

/// What is to happen to a request, before the log has it.
#[derive(Debug)]
pub struct Decision {
    inspection: Inspection,
    sender: Option<AgentId>,
    verified: bool,
}

impl Inspection {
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
        Decision { inspection: Self { reasons, ..self }, sender, verified }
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
        let keys = keys.map_err(|fault| Fault::Registry(fault.clone()))?;
        let verified = envelope.verify(keys)?;
        verified.check_retirement(keys, now, self.settings.window())?;
        let names = [self.request.alias().unwrap_or(&self.scope), &self.scope];
        verified.check_delivery(payload, &names, now, self.settings.window())?;
        Ok((verified, nonces.check(nonce_use(envelope))?))
    }
}

/// An envelope's use of its nonce.
#[doc(hidden)]
pub fn nonce_use(envelope: &Envelope) -> Use<'_> {
    let Claims { sender, nonce, timestamp, .. } = envelope.claims();
    Use { sender, key_id: envelope.key_id(), nonce: nonce.as_str(), timestamp: *timestamp }
}

impl Decision {
    fn unchecked(inspection: Inspection) -> Self {
        let is_known = inspection.request.is_sibling() || inspection.route.connection.is_some();
        let sender = inspection.claimed_sender().filter(|_| is_known);
        Self { inspection, sender, verified: false }
    }

    /// What to log. A request that was not checked leaves no record.
    pub fn entry(&self) -> Option<Entry<'_>> {
        Some(Entry::new(&self.inspection, self.sender.as_ref(), self.verified, self.outcome()?))
    }

    /// The verdict, once the entry is durable.
    pub fn logged(self) -> Verdict {
        let audit = self.outcome();
        self.release(audit)
    }

    /// For a rejection that spent no nonce, the code of the check that its envelope failed. Anybody
    /// can cause any number of these: a copy of a signed message needs no key either.
    pub fn unauthenticated(&self) -> Option<&'static str> {
        if self.verified || self.outcome() != Some(Outcome::Denied) {
            return None;
        }
        let is_envelopes = |reason: &&Reason| {
            matches!(
                reason,
                Reason::Envelope(_) | Reason::Replay(_) | Reason::Flow(Refusal::NotYours(_))
            )
        };
        self.inspection.reasons.iter().rfind(is_envelopes).map(Reason::code)
    }

    /// The verdict when an [`unauthenticated`](Self::unauthenticated) request gets no entry.
    pub fn counted(self) -> Verdict {
        Verdict { counted: true, ..self.release(None) }
    }

    /// The verdict when the entry could not be stored: enforce rejects, and warn delivers flagged.
    pub fn unlogged(mut self, cause: &str) -> Verdict {
        if self.inspection.is_checked() {
            self.inspection.reasons.push(Reason::Unavailable(cause.into()));
            // Under enforce the nonce is not spent, so the last step was not passed.
            self.verified &= self.inspection.settings.mode != Mode::Enforce;
        }
        self.release(None)
    }

    fn is_rejected(&self) -> bool {
        rejects(self.inspection.settings.mode, &self.inspection.reasons)
    }

    fn outcome(&self) -> Option<Outcome> {
        self.inspection.is_checked().then(|| match self.inspection.reasons[..] {
            [] => Outcome::Ok,
            _ if self.is_rejected() => Outcome::Denied,
            _ => Outcome::Flagged,
        })
    }

    fn release(self, audit: Option<Outcome>) -> Verdict {
        let (rejected, checked) = (self.is_rejected(), self.inspection.is_checked());
        let Self {
            inspection: Inspection { request, session, reasons, route, .. },
            sender,
            verified,
        } = self;
        let mut verdict = Verdict {
            disposition: Disposition::Reject,
            verified,
            sender,
            reasons,
            audit,
            counted: false,
            delivery: None,
        };
        if rejected {
            return verdict;
        }
        let wrapped = checked && !(verified && verdict.sender.as_ref() == Some(session.agent()));
        let signed = request.envelope().ok().filter(|_| verified);
        let sender_session = signed.and_then(|envelope| envelope.claims().sender_session.clone());
        // Warn mode must not deliver them under a verified sender's name.
        let passed = (!checked).then(|| request.unsigned_attachments().ok()).flatten();
        let (context, attachments) = match request.method {
            Method::Agent { context, .. } => (context, passed.unwrap_or_default()),
            Method::Sibling { attachments, .. } => (None, attachments),
        };
        let context = paragraphs(context, route.quoted);
        let mut delivery = Delivery {
            session,
            message: request.text,
            context,
            attachments,
            wrapped,
            sender_session,
        };
        if checked {
            mark(&mut delivery, &verdict);
        }
        delivery.context = paragraphs(delivery.context.take(), route.note);
        verdict.disposition = if checked { Disposition::Deliver } else { Disposition::Pass };
        Verdict { delivery: Some(delivery), ..verdict }
    }
}

/// Adds the boundary and the note. Another agent's context moves inside the boundary, so that it
/// never reaches the recipient's system context.
fn mark(delivery: &mut Delivery, verdict: &Verdict) {
    let flags: Vec<_> = verdict.reasons.iter().map(Reason::code).collect();
    let provenance = Provenance {
        sender: verdict.sender.as_ref().map(AgentId::as_str),
        session: delivery.sender_session.as_deref(),
        trust: if verdict.verified { Trust::Verified } else { Trust::Unverified },
        flags: &flags,
    };
    delivery.attachments.iter_mut().for_each(Attachment::rewrite_markers);
    let note = provenance.note(delivery.wrapped);
    if delivery.wrapped {
        delivery.message =
            provenance.wrap(&Content::new(&delivery.message, delivery.context.take().as_deref()));
    }
    delivery.context = paragraphs(delivery.context.take(), Some(note));
}

fn paragraphs(first: Option<String>, second: Option<String>) -> Option<String> {
    match (first, second) {
        (Some(first), Some(second)) if !first.is_empty() => Some(format!("{first}\n\n{second}")),
        (first, second) => second.or(first),
    }
}
