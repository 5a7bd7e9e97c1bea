//! Writes handoff records, each judged and appended under one lock, and reads them back.

pub(crate) mod query;

use std::sync::Arc;

use handseal_audit::{Event, Outcome, records::action};
use handseal_core::AgentId;
use handseal_handoff::{
    Error as Refusal, Handoff, HandoffId, Kind, Next, Opening, Record, Reply, Summary, Violation,
};
use handseal_identity::Signer;
use handseal_policy::Party;
use query::{Family, find};
use serde_json::json;

use crate::{
    Error, Writer,
    index::{Index, Lookup, term::Term},
};

/// The handoffs in a log. Clones share the log.
///
/// Every step can be retried: the same content gives the first record again, and other content is
/// a conflict.
#[derive(Clone)]
pub struct Handoffs(pub(crate) Arc<Index>);

impl Handoffs {
    /// Opens a handoff in `author`'s name. The policy must let that agent message the other.
    pub fn request(
        &self,
        author: &AgentId,
        key: &dyn Signer,
        opening: &Opening,
    ) -> Result<Record, Error> {
        let read = |lookup: &mut Lookup<'_>| {
            Ok((find_any(lookup, opening.id.as_ref())?, find_any(lookup, opening.parent.as_ref())?))
        };
        self.0.look_up_and_write(read, |(existing, parent), writer| {
            let next = opening.prepare(author, existing.as_ref(), parent.as_ref(), writer.now());
            let next = alert_on(next, writer, existing.as_ref(), author, Kind::Request)?;
            self.take(next, key, writer)
        })
    }

    /// Takes the next step of a handoff in `author`'s name.
    pub fn reply(
        &self,
        author: &AgentId,
        key: &dyn Signer,
        id: &HandoffId,
        reply: Reply,
    ) -> Result<Record, Error> {
        self.0.look_up_and_write(
            |lookup| find(lookup, id),
            |found, writer| {
                let handoff = found.ok_or_else(|| Error::NoHandoff(id.clone()))?.handoff;
                let (kind, next) = (reply.kind(), handoff.prepare(author, reply, writer.now()));
                let next = alert_on(next, writer, Some(&handoff), author, kind)?;
                self.take(next, key, writer)
            },
        )
    }

    /// Checks a record made elsewhere, and logs it here. Returns false if it was here already.
    pub fn record(&self, record: &Record) -> Result<bool, Error> {
        record.check_signature()?;
        let body = record.body();
        let read = |lookup: &mut Lookup<'_>| {
            let nonce_is_used = !lookup.lines(Term::Nonce(body.nonce.as_str()), 1)?.is_empty();
            Ok((
                find_any(lookup, Some(&body.id))?,
                find_any(lookup, record.parent())?,
                nonce_is_used,
            ))
        };
        self.0.look_up_and_write(read, |(so_far, parent, nonce_is_used), writer| {
            if so_far.iter().flat_map(Handoff::records).any(|logged| logged.hash() == record.hash())
            {
                return Ok(false);
            }
            // First, so that only a registered agent can cause an alert.
            record.verify(&*writer.keys_in_force().keyring.clone()?)?;
            let admitted = Handoff::admits(body, so_far.as_ref(), parent.as_ref());
            let admitted = admitted.and(if nonce_is_used { Err(Violation::Nonce) } else { Ok(()) });
            alert_on(
                admitted.map_err(Refusal::from),
                writer,
                so_far.as_ref(),
                &body.author,
                body.step.kind(),
            )?;
            self.append(writer, record.clone()).map(|_| true)
        })
    }

    /// The handoff with this id.
    pub fn get(&self, id: &HandoffId) -> Result<Handoff, Error> {
        self.0
            .look_up(|lookup| find_any(lookup, Some(id)))?
            .ok_or_else(|| Error::NoHandoff(id.clone()))
    }

    /// The same, with the tree of its children.
    pub fn family(&self, id: &HandoffId) -> Result<Family, Error> {
        self.0.look_up(|lookup| query::family_of(lookup, id, self.0.ledger.source.clock().now()))
    }

    /// Every handoff, in the order of the requests. This reads the whole log.
    pub fn list(&self) -> Result<Vec<Summary>, Error> {
        query::list(&self.0.ledger)
    }

    fn take(&self, next: Next, key: &dyn Signer, writer: &mut Writer<'_>) -> Result<Record, Error> {
        match next {
            Next::Repeat(first) => Ok(first),
            Next::New(body) => self.append(writer, body.try_sign(key)?),
        }
    }

    /// Appends a record that the rules have admitted, if the registry and the policy allow it.
    fn append(&self, writer: &mut Writer<'_>, record: Record) -> Result<Record, Error> {
        record.verify(&*writer.keys_in_force().keyring.clone()?)?;
        let body = record.body();
        if body.step.kind() == Kind::Request {
            let (from, to) = (Party::agent(&body.author), Party::agent(&body.counterparty));
            self.0.ledger.source.settings().policy.check(from, to).map_err(Error::NotAllowed)?;
        }
        writer.append(&record.event())?;
        Ok(record)
    }
}

fn find_any(lookup: &mut Lookup<'_>, id: Option<&HandoffId>) -> Result<Option<Handoff>, Error> {
    let Some(id) = id else { return Ok(None) };
    Ok(find(lookup, id)?.map(|found| found.handoff))
}

/// Passes `judged` on, after logging an alert if it is a disagreement about content.
fn alert_on<T>(
    judged: Result<T, Refusal>,
    writer: &mut Writer<'_>,
    handoff: Option<&Handoff>,
    agent: &AgentId,
    kind: Kind,
) -> Result<T, Error> {
    if let (Err(Refusal::Violation(violation)), Some(handoff)) = (&judged, handoff)
        && violation.is_alarming()
    {
        let request = handoff.request().body();
        let other = if *agent == request.author { &request.counterparty } else { &request.author };
        let detail = json!({
            "interaction_id": handoff.id(),
            "step": kind.to_string(),
            "issue": violation.issue(),
            "message": violation.to_string(),
        });
        let (identity, scope) = (Some(agent.as_str()), Some(other.as_str()));
        writer.append(&Event {
            outcome: Outcome::Denied,
            identity,
            scope,
            ..Event::new(action::HANDOFF_ALERT, &detail)
        })?;
    }
    Ok(judged?)
}
