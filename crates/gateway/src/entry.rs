//! How a decision is written to the log.

use handseal_audit::{
    Event, Outcome,
    records::{
        action,
        message::{Detail, MAX_SCOPE_CHARS},
    },
};
use handseal_core::{AgentId, text};
use handseal_identity::Envelope;
use serde::Serialize;

use crate::Inspection;

const MAX_REASON_CHARS: usize = 400;

/// A decision as the log holds it: hashes and reasons, never the text.
#[derive(Debug)]
pub struct Entry<'a> {
    action: &'static str,
    outcome: Outcome,
    identity: Option<&'a str>,
    scope: String,
    detail: Detail<&'a Envelope>,
}

impl<'a> Entry<'a> {
    pub(crate) fn new(
        inspection: &'a Inspection,
        sender: Option<&'a AgentId>,
        verified: bool,
        outcome: Outcome,
    ) -> Self {
        let (request, sibling) = (&inspection.request, inspection.request.is_sibling());
        let claimed = request.envelope().ok();
        let signed = claimed.filter(|_| verified);
        let aliased =
            signed.is_some_and(|envelope| envelope.claims().recipient != inspection.scope);
        let reasons =
            inspection.reasons.iter().map(|reason| format!("{}: {reason}", reason.code()));
        Self {
            action: if sibling { action::SIBLING_MESSAGE } else { action::AGENT_MESSAGE },
            outcome,
            identity: sender.map(AgentId::as_str),
            scope: text::clip(&inspection.scope, MAX_SCOPE_CHARS),
            detail: Detail {
                mode: inspection.settings.mode,
                verified,
                claimed_from: sibling.then(|| inspection.claimed_sender()),
                reasons: reasons.map(|reason| text::clip(&reason, MAX_REASON_CHARS)).collect(),
                codes: inspection.reasons.iter().map(|reason| reason.code().into()).collect(),
                step: inspection.route.step,
                question: inspection.route.question.clone(),
                asked: inspection.route.asked.as_ref().filter(|_| verified),
                ticket: inspection.route.ticket.filter(|_| outcome != Outcome::Denied),
                rejected_ticket: inspection.route.ticket.filter(|_| outcome == Outcome::Denied),
                round: inspection.route.round,
                key_id: claimed.map(Envelope::key_id),
                nonce: claimed.map(|envelope| envelope.claims().nonce.clone()),
                sessions: aliased.then(|| inspection.settings.sessions.clone()),
                envelope: signed,
            },
        }
    }

    /// The event to append to the chain.
    pub fn event(&self) -> Event<'_, impl Serialize> {
        let Self { action, outcome, identity, scope, detail } = self;
        Event {
            outcome: *outcome,
            identity: *identity,
            scope: Some(scope),
            ..Event::new(action, detail)
        }
    }
}
