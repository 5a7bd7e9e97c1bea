//! The part of a check that needs the keys and nonces, and the verdict that follows once it is logged.

use std::sync::Arc;

use handseal_audit::Outcome;
use handseal_core::{AgentId, Digest, Timestamp};
use handseal_identity::{Claims, Envelope, Fault, Keyring, RegistryFault, Verified, scoped_key_id};
use handseal_policy::Party;
use handseal_replay::{Batch, FirstCopy, Fresh, Guard, Use};

use crate::{
    Disposition, Entry, Inspection, Mode, Reason, Refusal, Settings, Verdict,
    inspection::rejects,
    passed::{Origin, Passed},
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
        keys.ok().and_then(Keyring::org).into_iter().for_each(|org| self.see_from(org));
        let Some(payload) = self.payload else {
            self.reasons.extend(self.check_is_here().err());
            return Decision::unchecked(self);
        };
        let asked = self.route.asked.take().filter(|question| {
            let both = self.request.envelope().ok().zip(keys.ok());
            both.is_some_and(|(it, keys)| it.responds_to(question, self.session.agent(), keys))
        });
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
        let is_barred = is_barred || self.check_is_here().is_err();
        // A reply that is rejected anyway must not be blamed on a rule that it would not need.
        let is_reply = self.route.question.is_some()
            && (proof.is_some() || rejects(self.settings.mode, &reasons));
        let asked = asked.filter(|_| proof.is_some());
        if let (Some(sender), Some(_)) = (&sender, &asked) {
            let asking = self
                .settings
                .policy
                .check(Party::agent(self.session.agent()), Party::agent(sender));
            reasons.extend(asking.err().map(Reason::from));
        } else if let Some(sender) = sender.as_ref().filter(|_| !is_reply && !is_barred) {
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
        self.route.asked = asked;
        Decision { inspection: Self { reasons, ..self }, sender, verified }
    }

    /// The signer, if [`decide`](Self::decide) would find no flaw, given that the nonce is new.
    #[doc(hidden)]
    pub fn preview(self, keys: &Keyring, now: Timestamp) -> Option<AgentId> {
        let Decision { inspection, sender, verified } =
            self.decide(Ok(keys), &mut Batch::new(&Guard::default(), now), now);
        sender.filter(|_| verified && inspection.reasons.is_empty())
    }

    /// For a reply to an unsigned message, which its author must not sign. It passes as unsigned
    /// unless its content is at fault, and leaves no record.
    pub(crate) fn pass_unsigned(mut self) -> Verdict {
        let is_rejected = rejects(self.settings.mode, &self.reasons);
        if !is_rejected {
            self.reasons.push(Fault::Unsigned.into());
        }
        let passed =
            Passed::new(self.request, self.route.connection, Origin::Unverified, &self.reasons);
        let verdict = Verdict::passing(passed, self.reasons, None);
        if is_rejected {
            Verdict { disposition: Disposition::Reject, passed: None, ..verdict }
        } else {
            verdict
        }
    }

    /// Only a gateway can reach a partner's agent, and no host may route one to its own.
    fn check_is_here(&self) -> Result<(), Reason> {
        match self.session.agent() {
            to if to.org().is_some() && self.route.step.is_none() => {
                Err(Reason::Flow(Refusal::Elsewhere(to.clone())))
            }
            _ => Ok(()),
        }
    }

    fn authenticate<'a, 'guard>(
        &'a self,
        payload: Digest,
        keys: Result<&Keyring, &RegistryFault>,
        nonces: &'a mut Batch<'guard>,
        now: Timestamp,
    ) -> Result<(Verified<'a>, Fresh<'a, 'guard>), Reason> {
        self.check_is_here()?;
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
        self.request.check_delivery(
            verified,
            payload,
            &self.session,
            now,
            self.settings.window(),
        )?;
        Ok((verified, nonces.check(nonce_use(envelope))?))
    }
}

/// An envelope's use of its nonce.
#[doc(hidden)]
pub fn nonce_use(envelope: &Envelope) -> Use<'_> {
    let Claims { sender, nonce, timestamp, .. } = envelope.claims();
    // A partner has one floor for all its keys, so that it cannot make us remember any number.
    let key_id =
        sender.org().map_or(envelope.key_id(), |org| scoped_key_id(Some(org), Digest::default()));
    Use { sender, key_id, nonce: nonce.as_str(), timestamp: *timestamp }
}

impl Decision {
    fn unchecked(inspection: Inspection) -> Self {
        let is_known = inspection.request.is_sibling() || inspection.route.connection.is_some();
        let sender = inspection.claimed_sender().filter(|_| is_known);
        Self { inspection, sender, verified: false }
    }

    /// The settings under which it was made.
    pub fn settings(&self) -> &Arc<Settings> {
        &self.inspection.settings
    }

    /// Whether the rules or the mode had a say, as they have for all but the operator's requests.
    pub fn is_under_rules(&self) -> bool {
        self.inspection.is_checked() || self.settings().mode == Mode::Off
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
                Reason::Envelope(_)
                    | Reason::Replay(_)
                    | Reason::Flow(Refusal::NotYours(_) | Refusal::Elsewhere(_))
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
        if rejected {
            let (disposition, delivery, passed) = (Disposition::Reject, None, None);
            return Verdict {
                disposition,
                verified,
                sender,
                reasons,
                audit,
                counted: false,
                delivery,
                passed,
            };
        }
        let origin = match (checked, verified) {
            (false, _) => Origin::Unchecked,
            (true, true) => Origin::Verified,
            (true, false) => Origin::Unverified,
        };
        let verdict =
            Verdict::passing(Passed::new(request, sender, origin, &reasons), reasons, audit);
        if route.step.is_some() { verdict } else { verdict.delivered_to(session) }
    }
}
