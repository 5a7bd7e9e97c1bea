//! The checks that every message passes at a client, whatever it is for.

use std::time::Duration;

use handseal_core::{Digest, OrgName, SessionKey, Timestamp};
use handseal_identity::{Binding, Envelope, Fault, Keyring, Link, Owners, RegistryFault, sha256};

use crate::{
    Mode, Reason, Request, Settings,
    flow::protocol::frame::Signed,
    inspection::rejects,
    passed::{Origin, Passed},
    request::Enclosed,
};

/// How long a message can wait at a gateway, and so how old a client lets one be.
pub const LIFE: Duration = Duration::from_secs(24 * 3600);
/// The same for an announce, which its author signs again.
pub(crate) const ANNOUNCE_LIFE: Duration = Duration::from_secs(7 * 24 * 3600);

/// What a client checks by.
#[derive(Clone, Copy)]
pub struct Recipient<'a> {
    /// Its own settings.
    pub settings: &'a Settings,
    /// The keys that its own owners have signed.
    pub keys: Result<&'a Keyring, &'a RegistryFault>,
    /// Those owners, whose keys are the operator's.
    pub owners: &'a Owners,
    /// Its own clock.
    pub now: Timestamp,
}

/// What a client has to record before it acts on a message, and must not have on record already.
#[derive(Clone, Debug)]
pub struct Once {
    /// The same for each copy, and for each retry that its sender signs.
    pub id: Digest,
    /// When it was signed.
    pub dated: Timestamp,
    /// When no copy can pass any more.
    pub expires: Timestamp,
    /// For a reply, the one send that may fetch it again.
    pub retry: Option<Link>,
}

impl Once {
    pub(super) fn of(envelope: &Envelope, is_operators: bool) -> Self {
        let (claims, binding) = (envelope.claims(), envelope.binding());
        let nonce = binding.map_or_else(|| claims.nonce.to_string(), Binding::stem);
        let sender = if is_operators { "" } else { claims.sender.as_str() };
        // These can be signed again under the same link.
        let life = match binding {
            Some(Binding::Announce(_) | Binding::AnnounceStep(_)) => ANNOUNCE_LIFE,
            _ => LIFE,
        };
        let id = sha256(format!("{sender}:{nonce}").as_bytes());
        Self { id, dated: claims.timestamp, expires: claims.timestamp.after(life), retry: None }
    }
}

/// A message, and what its own bytes show.
pub(super) struct Checked {
    pub(super) request: Request,
    pub(super) session: SessionKey,
    pub(super) author: Author,
    pub(super) reasons: Vec<Reason>,
}

pub(super) enum Author {
    Agent(Envelope),
    Operator(Envelope),
    /// It bears no signature. An operator's older client and the gateway itself write such messages.
    Nobody,
    /// Its signature does not hold.
    Doubtful,
    /// The mode is off.
    Unchecked,
}

impl Recipient<'_> {
    fn org(&self) -> Option<&OrgName> {
        self.keys.ok()?.org()
    }

    /// Has the question that comes with a reply name our agents as we do.
    pub(super) fn see_question(&self, signed: &mut Signed) {
        if let (Some(question), Some(org)) = (&mut signed.question, self.org()) {
            question.see_from(org);
        }
    }

    /// Applies the text rules and checks the signature, as `check` does, but for the window.
    pub(super) fn check(&self, mut request: Request, window: Duration) -> Checked {
        self.org().into_iter().for_each(|org| request.see_from(org));
        let session = request.session(&self.settings.sessions);
        if self.settings.mode == Mode::Off {
            let reasons = Vec::from_iter(request.sibling_too_large());
            return Checked { request, session, author: Author::Unchecked, reasons };
        }
        let is_unsigned = matches!(request.envelope, Enclosed::Nothing);
        // An owner is replaced after a theft, so its predecessor's word is worth no more than nobody's.
        let is_owners =
            |it: &Envelope| self.owners.keys().iter().any(|key| key.id() == it.key_id());
        let operators = request.operator_envelope().filter(|it| is_unsigned && is_owners(it));
        request.drop_operators_envelope();
        if let Some(envelope) = operators {
            let holds = envelope.verify_as_owners(self.owners).and_then(|verified| {
                // The owner may have been replaced since the home last heard.
                if let Some(expiry) = self.keys.err().filter(|fault| fault.is_expiry()) {
                    return Err(Fault::Registry(expiry.clone()));
                }
                request.check_delivery(verified, request.payload_hash(), &session, self.now, window)
            });
            request.drop_routing(false);
            let (author, reasons) = match holds {
                Ok(()) => (Author::Operator(envelope), Vec::new()),
                Err(fault) => (Author::Doubtful, vec![reason(fault)]),
            };
            return Checked { request, session, author, reasons };
        }
        let from = request.envelope().ok().and_then(|it| it.claims().sender_session.as_deref());
        let mut reasons = request.payload_reasons(from, self.settings);
        let author = if is_unsigned {
            // Its attachments would stand outside the boundary, and only agents send peer chat.
            reasons.extend(request.is_sibling().then(|| Fault::Unsigned.into()));
            Author::Nobody
        } else {
            match self.authenticate(&request, &session, window) {
                Ok(envelope) => Author::Agent(envelope.clone()),
                Err(fault) => {
                    reasons.push(reason(fault));
                    Author::Doubtful
                }
            }
        };
        Checked { request, session, author, reasons }
    }

    /// The envelope of an earlier message, if nothing at all is wrong with that.
    pub(super) fn sound(&self, request: &Request, window: Duration) -> Option<Envelope> {
        match self.check(request.clone(), window) {
            Checked { author: Author::Agent(envelope), reasons, .. } if reasons.is_empty() => {
                Some(envelope)
            }
            _ => None,
        }
    }

    fn authenticate<'a>(
        &self,
        request: &'a Request,
        session: &SessionKey,
        window: Duration,
    ) -> Result<&'a Envelope, Fault> {
        let (envelope, keys) =
            (request.envelope()?, self.keys.map_err(|fault| Fault::Registry(fault.clone()))?);
        let verified = envelope.verify(keys)?;
        verified.check_retirement(keys, self.now, LIFE)?;
        request.check_delivery(verified, request.payload_hash(), session, self.now, window)?;
        Ok(envelope)
    }
}

impl Checked {
    /// The message with all its reasons, unless those reject it.
    pub(super) fn conclude(self, mode: Mode) -> Result<(Passed, Vec<Reason>), Vec<Reason>> {
        let Self { request, author, mut reasons, .. } = self;
        if rejects(mode, &reasons) {
            return Err(reasons);
        }
        let is_misplaced = reasons.iter().any(|reason| matches!(reason, Reason::Misplaced(_)));
        let (sender, origin) = match &author {
            Author::Agent(envelope) if !is_misplaced => {
                (Some(envelope.claims().sender.clone()), Origin::Verified)
            }
            Author::Operator(_) if !is_misplaced => (None, Origin::Unchecked),
            Author::Unchecked => (None, Origin::Unchecked),
            _ => (None, Origin::Unverified),
        };
        let is_said = reasons.contains(&Fault::Unsigned.into());
        reasons
            .extend((matches!(author, Author::Nobody) && !is_said).then(|| Fault::Unsigned.into()));
        Ok((Passed::new(request, sender, origin, &reasons), reasons))
    }
}

/// A client's window is not the setting that the fault names.
fn reason(fault: Fault) -> Reason {
    match fault {
        Fault::Stale { timestamp, now, .. } => Reason::Expired(timestamp, now),
        fault => fault.into(),
    }
}
