//! The sender's side: a message is drafted, reviewed and then signed.

use handseal_core::{AgentId, Code, OrgName, SessionKey, Sessions, Timestamp, text};
use handseal_identity::{
    Claims, Envelope, Fault, Link, NoRandomness, Nonce, SignError, Signer, Unsigned,
};

use handseal_policy::Party;

use crate::{
    Attachment, Mode, Reason, Reasons, Refusal, Request, Settings,
    inspection::rejects,
    request::{Enclosed, Method},
};

/// A message that is yet to be signed.
#[derive(Clone, Debug)]
pub struct Draft(Request);

impl Draft {
    /// A message for a session, by the `agent` method.
    pub fn new(to: SessionKey, text: impl Into<String>) -> Self {
        Self::with_context(to, text, None)
    }

    /// The same, with a context. Another agent gets it inside the boundary, with the message.
    pub fn with_context(to: SessionKey, text: impl Into<String>, context: Option<String>) -> Self {
        Self::of(text.into(), Method::Agent { session_key: to.into(), context })
    }

    /// Peer chat, by the `sibling.send` method. The text is trimmed.
    pub fn sibling(to: AgentId, text: &str, attachments: Vec<Attachment>) -> Self {
        Self::of(text::trim(text).into(), Method::Sibling { to, from: None, attachments })
    }

    fn of(text: String, method: Method) -> Self {
        Self(Request { text, method, envelope: Enclosed::Nothing, others: Vec::new() })
    }

    /// Skips the review, for a reply. The gateway knows whether it may return, and it has to learn
    /// of a reply that breaks a rule in order to tell whoever waits.
    pub fn into_reply(self, from: SessionKey, settings: &Settings) -> Reviewed {
        Reviewed::new(self.0, from.into(), settings)
    }

    /// Skips the review, for the operator, to whom no rule applies.
    pub fn into_operators(self, settings: &Settings) -> Reviewed {
        let agent = AgentId::exact("operator").expect("that is a well-formed name");
        Reviewed { is_operators: true, ..Reviewed::new(self.0, agent.into(), settings) }
    }

    /// The recipient, as the log names it.
    pub fn recipient(&self, settings: &Settings) -> String {
        self.0.scope(&self.0.session(&settings.sessions))
    }

    /// Whether it is for an agent of another organisation.
    pub fn is_for_partner(&self, settings: &Settings) -> bool {
        self.0.session(&settings.sessions).agent().org().is_some()
    }

    /// The request with no envelope and no review.
    pub fn unsigned(self) -> Request {
        self.0
    }

    /// Applies the receiver's payload and access rules, and refuses what it would reject.
    pub fn review(
        self,
        from: impl Into<Sender>,
        settings: &Settings,
    ) -> Result<Reviewed, Unsendable> {
        self.review_as(from.into(), false, settings)
    }

    /// The same for a response, which needs only the rule that admits its question.
    pub fn review_response(
        self,
        from: impl Into<Sender>,
        settings: &Settings,
    ) -> Result<Reviewed, Unsendable> {
        self.review_as(from.into(), true, settings)
    }

    fn review_as(
        self,
        from: Sender,
        is_response: bool,
        settings: &Settings,
    ) -> Result<Reviewed, Unsendable> {
        let reviewed = Reviewed::new(self.0, from, settings);
        let Reviewed { request, agent, session, .. } = &reviewed;
        let to = request.session(&settings.sessions);
        let reasons = if settings.mode == Mode::Off {
            Vec::from_iter(request.sibling_too_large())
        } else {
            let access = if is_response {
                settings
                    .policy
                    .check(Party::agent(to.agent()), Party::agent(agent))
                    .err()
                    .map(Reason::from)
            } else {
                request.access_reason((agent, session.as_deref()), &to, settings)
            };
            request
                .payload_reasons(session.as_deref(), settings)
                .into_iter()
                .chain(access)
                .collect()
        };
        if rejects(settings.mode, &reasons) {
            return Err(Unsendable::Rejected(reasons));
        }
        Ok(Reviewed { warnings: reasons, ..reviewed })
    }
}

/// The author of a draft: an agent, speaking in one of its sessions or in none.
#[derive(Clone, Debug)]
pub struct Sender {
    agent: AgentId,
    session: Option<SessionKey>,
}

impl From<AgentId> for Sender {
    fn from(agent: AgentId) -> Self {
        Self { agent, session: None }
    }
}

impl From<SessionKey> for Sender {
    fn from(session: SessionKey) -> Self {
        Self { agent: session.agent().clone(), session: Some(session) }
    }
}

/// A draft that a receiver with the same settings would not reject.
#[derive(Debug)]
pub struct Reviewed {
    request: Request,
    agent: AgentId,
    session: Option<String>,
    recipient: String,
    warnings: Vec<Reason>,
    is_operators: bool,
    is_for_partner: bool,
    org: Option<OrgName>,
}

impl Reviewed {
    fn new(request: Request, Sender { agent, session }: Sender, settings: &Settings) -> Self {
        let (sessions, to) = (&settings.sessions, request.session(&settings.sessions));
        let is_for_partner = to.agent().org().is_some();
        let session = session.filter(|_| !request.is_sibling()).map(|own| {
            // A partner cannot know what our main sessions are called.
            let is_main = is_for_partner && own == sessions.main_of(agent.clone());
            if is_main { Sessions::default().main_of(agent.clone()) } else { own }.into()
        });
        let (recipient, warnings) = (request.scope(&to), Vec::new());
        Self {
            request,
            agent,
            session,
            recipient,
            warnings,
            is_operators: false,
            is_for_partner,
            org: None,
        }
    }

    /// Whether it is for an agent of another organisation, and so is signed only [`in_org`](Self::in_org).
    pub fn is_for_partner(&self) -> bool {
        self.is_for_partner
    }

    /// Names the sender's organisation.
    pub fn in_org(self, org: Option<OrgName>) -> Self {
        Self { org, ..self }
    }

    /// What a receiver in warn mode will flag.
    pub fn warnings(&self) -> &[Reason] {
        &self.warnings
    }

    /// What ties it to this idempotency key.
    #[doc(hidden)]
    pub fn link(&self, idempotency_key: &str) -> Link {
        Link::opening(
            idempotency_key,
            self.session.as_deref(),
            &self.recipient,
            self.request.payload_hash(),
        )
    }

    /// Signs with a new nonce.
    pub fn sign(self, key: &dyn Signer, now: Timestamp) -> Result<Request, Unsendable> {
        self.sign_with_nonce(key, now, Nonce::random()?)
    }

    /// Signs with a nonce of your own, which must be new.
    #[doc(hidden)]
    pub fn sign_with_nonce(
        self,
        key: &dyn Signer,
        now: Timestamp,
        nonce: Nonce,
    ) -> Result<Request, Unsendable> {
        let Self {
            request,
            agent: sender,
            session: sender_session,
            recipient,
            is_operators,
            is_for_partner,
            org,
            ..
        } = self;
        let claims = Claims {
            sender,
            sender_session,
            recipient,
            nonce,
            timestamp: now,
            payload: request.payload_hash(),
        };
        let claims = match &org {
            _ if !is_for_partner => claims,
            Some(org) if !is_operators => claims.in_full(org),
            _ if is_operators => {
                return Err(Unsendable::Rejected(vec![Reason::Flow(Refusal::PartnerUnchecked)]));
            }
            _ => return Err(Unsendable::Rejected(vec![Fault::OtherOrg(None).into()])),
        };
        let mut envelope = Envelope::sign(claims, key).map_err(|cause| match cause {
            Unsigned::Claims(fault) => Unsendable::Rejected(vec![fault.into()]),
            Unsigned::Signer(failure) => failure.into(),
        })?;
        org.iter().for_each(|org| envelope.see_from(org));
        let signed = Request { envelope: Enclosed::Envelope(envelope), ..request };
        Ok(if is_operators { signed.into_operators() } else { signed })
    }

    /// The request with no envelope, as mode off sends it.
    pub fn unsigned(mut self) -> Request {
        if let Method::Sibling { from, .. } = &mut self.request.method {
            *from = Some(self.agent);
        }
        self.request
    }
}

/// Why a draft was not signed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Unsendable {
    /// The receiver would reject it.
    #[error("not signed, since the receiver would reject it: {}", Reasons(.0))]
    Rejected(Vec<Reason>),
    /// No nonce could be drawn.
    #[error(transparent)]
    NoRandomness(#[from] NoRandomness),
    /// The signer failed.
    #[error(transparent)]
    Signer(#[from] SignError),
}

impl Unsendable {
    /// Its stable name: for a rejection, the code of the first reason.
    pub fn code(&self) -> Code {
        match self {
            Self::Rejected(reasons) => {
                reasons.first().map_or(Code::Malformed, |first| Code::Refused(first.code()))
            }
            Self::NoRandomness(_) | Self::Signer(_) => Code::Unavailable,
        }
    }
}
