//! The serving side: where calls come in, and what is signed outside any call.

use std::sync::Arc;

use handseal::AgentId;
use handseal_payload::{Provenance, Trust};

use crate::{
    body::{Body, SEND, TASK, Wire},
    call::ServerCall,
    error::{Error, Result, logging},
    host::Host,
    json::Json,
    owners::Owners,
    party::{Mode, Party, handoff_of},
    replies::{Ending, clean_outcome, outgoing, sign_result},
    seal::{Exchange, Seal, check_protocol, put_seal, try_signing},
    text::Cleaner,
};

/// An agent that serves only calls that are signed for it, and signs its replies.
pub struct Server {
    party: Arc<Party>,
    owners: Arc<Owners>,
}

impl Server {
    /// Serves as `agent`, a name or a session key. Fails if that cannot sign.
    pub fn new(host: Arc<dyn Host>, agent: &str, mode: Mode) -> Result<Self> {
        let party = Arc::new(Party::new(host, agent, None, mode));
        party.step(|| try_signing(&party, &party.name))?;
        Ok(Self { owners: Arc::new(Owners::new(party.clone())), party })
    }

    /// Serves as the agent that a card's name gives, so `Report Writer` is `report-writer`.
    pub fn for_card(host: Arc<dyn Host>, name: &str, mode: Mode) -> Result<Self> {
        match AgentId::from_display_name(name) {
            Err(invalid) if mode == Mode::Enforce => Err(invalid.into()),
            id => Self::new(host, id.as_ref().map_or(name, AgentId::as_str), mode),
        }
    }

    /// Checks a call, given its [`HEADER`](crate::HEADER) and the `versions` of A2A that it names.
    ///
    /// Returns the body to handle in its place, which has no seal and whose text is enclosed. There
    /// is no call if, in warn mode, it is to run unguarded. An error is fit to be shown to the caller.
    pub fn admit(
        &self,
        request: Wire,
        header: Option<&str>,
        versions: &[String],
    ) -> Result<(Option<ServerCall>, Wire)> {
        let mut handled = None;
        let call = self.party.step(|| {
            let body = handled.insert(Body::read(&request)?);
            let seal =
                if body.is(SEND) { Seal::take(body) } else { Seal::read(header.unwrap_or("")) };
            check_protocol(versions)?;
            ServerCall::admit(&self.party, &self.owners, body, &seal)
        });
        Ok((call.map_err(Error::for_caller)?, handled.map_or(request, |body| body.wire())))
    }

    /// Signs the result of a task that has ended, given as JSON, though its caller may have gone.
    pub fn finish(&self, task: &str) {
        logging("a task's result could not be signed yet", || {
            let task = Body::parse(TASK, task)?;
            if let Some(owner) = self.owners.of_task(task.task_id())? {
                let id = handoff_of(task.task_id(), &owner);
                sign_result(&self.party, &id, &clean_outcome(&task), Ending::of(&task), false)?;
            }
            Ok(())
        });
    }

    /// An event for a webhook, sealed for its task's owner. Where that fails, the event itself.
    pub fn notification(&self, task: &str, event: Wire) -> Wire {
        let sealed = logging("a push notification could not be signed", || {
            let Some(owner) = self.owners.of_task(task)? else { return Ok(None) };
            let mut body = Body::read(&event)?;
            outgoing(&self.party, &mut body, &owner, &mut Cleaner::default())?;
            let mut exchange = Exchange::new(&self.party, handoff_of(task, &owner));
            let seal =
                exchange.seal(&self.party.agent()?, &body, &owner, &[], &Json::object([]))?;
            put_seal(&mut body, seal);
            Ok(Some(body.wire()))
        });
        sealed.flatten().unwrap_or(event)
    }
}

/// The provenance note for a call that warn mode lets through unguarded.
pub fn unverified_note() -> String {
    Provenance { sender: None, session: None, trust: Trust::Unverified, flags: &[] }.note(true)
}
