//! A message that has passed a check, and the words in which its recipient gets it.

use handseal_core::{AgentId, SessionKey};
use handseal_payload::{Content, Provenance, Trust};
use serde::{Deserialize, Serialize};

use crate::{Attachment, Delivery, Reason, Request, request::Method};

/// A request as it was sent, with what the check found. A gateway keeps messages in this form.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Passed {
    pub(crate) request: Request,
    pub(crate) sender: Option<AgentId>,
    pub(crate) origin: Origin,
    /// The codes of the checks that failed.
    pub(crate) flags: Vec<String>,
}

/// What is known of who wrote a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Origin {
    Verified,
    Unverified,
    /// The gateway says that it is its own. It quotes agents' labels, so it is wrapped like theirs.
    Gateway,
    /// The operator's own, or the mode is off. It is passed on as it is.
    Unchecked,
}

impl Passed {
    pub(crate) fn new(
        mut request: Request,
        sender: Option<AgentId>,
        origin: Origin,
        reasons: &[Reason],
    ) -> Self {
        // Warn mode must not deliver unsigned attachments under a verified sender's name.
        request.drop_routing(origin == Origin::Unchecked);
        let flags = reasons.iter().map(|reason| reason.code().into()).collect();
        Self { request, sender, origin, flags }
    }

    pub(crate) fn gateways_own(session: SessionKey, text: String) -> Self {
        Self::new(Request::plain(session, text), None, Origin::Gateway, &[])
    }

    /// Adds the boundary and the provenance note. `quoted` is treated like the sender's own context,
    /// and `instructions` are for the system context.
    pub(crate) fn deliver(
        self,
        session: SessionKey,
        quoted: Option<String>,
        instructions: Option<String>,
    ) -> Delivery {
        let Self { request, sender, origin, flags } = self;
        let signed = request.envelope().ok().filter(|_| origin == Origin::Verified);
        let sender_session = signed.and_then(|envelope| envelope.claims().sender_session.clone());
        let unsigned = request.unsigned_attachments().unwrap_or_default();
        let (context, mut attachments) = match request.method {
            Method::Agent { context, .. } => (context, unsigned),
            Method::Sibling { attachments, .. } => (None, attachments),
        };
        let (mut message, mut context) = (request.text, paragraphs(context, quoted));
        let trust = match origin {
            Origin::Verified => Some(Trust::Verified),
            Origin::Unverified => Some(Trust::Unverified),
            Origin::Gateway => Some(Trust::Gateway),
            Origin::Unchecked => None,
        };
        let is_own = origin == Origin::Verified && sender.as_ref() == Some(session.agent());
        let wrapped = trust.is_some() && !is_own;
        if let Some(trust) = trust {
            let (sender, session) =
                (sender.as_ref().map(AgentId::as_str), sender_session.as_deref());
            let flags = &Vec::from_iter(flags.iter().map(String::as_str));
            let provenance = Provenance { sender, session, trust, flags };
            attachments.iter_mut().for_each(Attachment::rewrite_markers);
            if wrapped {
                // Another agent's context moves inside, and never reaches the system context.
                message = provenance.wrap(&Content::new(&message, context.take().as_deref()));
            }
            context = paragraphs(context, Some(provenance.note(wrapped)));
        }
        let context = paragraphs(context, instructions);
        Delivery { session, message, context, attachments, wrapped, sender_session }
    }
}

fn paragraphs(first: Option<String>, second: Option<String>) -> Option<String> {
    match (first, second) {
        (Some(first), Some(second)) if !first.is_empty() => Some(format!("{first}\n\n{second}")),
        (first, second) => second.or(first),
    }
}
