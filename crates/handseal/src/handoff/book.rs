//! Writes handoff records. Each is judged and appended under one lock.

use handseal_audit::{Event, Outcome};
use handseal_core::AgentId;
use handseal_handoff::{
    Error as Refusal, Handoff, HandoffId, Kind, Next, Opening, Record, Reply, Violation,
};
use handseal_policy::Party;
use serde_json::json;

use super::{Result, view::find};
use crate::{
    Agent, Error, Home,
    index::{Lookup, Term},
    ledger::Writer,
};

/// The action that records a step refused because the two agents disagree about content.
pub(crate) const ALERT_ACTION: &str = "handoff.alert";

impl Agent {
    /// [`request`](Self::request) with an id, a parent, a deadline or a hop budget.
    pub fn request_with(&self, opening: &Opening) -> Result<Record> {
        let key = self.key()?;
        let read = |lookup: &mut Lookup<'_>| {
            Ok((find_any(lookup, opening.id.as_ref())?, find_any(lookup, opening.parent.as_ref())?))
        };
        self.home.ledger.look_up_and_write(read, |(existing, parent), writer| {
            let next = opening.prepare(self.id(), existing.as_ref(), parent.as_ref(), writer.now());
            match alert_on(next, writer, existing.as_ref(), self.id(), Kind::Request)? {
                Next::Repeat(first) => Ok(first),
                Next::New(body) => self.home.append(writer, body.sign(&key)),
            }
        })
    }

    pub(super) fn reply(&self, id: &HandoffId, reply: Reply) -> Result<Record> {
        // Outside the lock, which a first use of the key takes too. A refusal says more, so it goes first.
        let key = self.key();
        self.home.ledger.look_up_and_write(
            |lookup| find(lookup, id),
            |found, writer| {
                let (handoff, kind) =
                    (found.ok_or_else(|| Error::NoHandoff(id.clone()))?.handoff, reply.kind());
                let next = handoff.prepare(self.id(), reply, writer.now());
                match next {
                    Err(refusal @ Refusal::Violation(Violation::Parties { .. })) => {
                        Err(refusal.into())
                    }
                    next => {
                        match (key?, alert_on(next, writer, Some(&handoff), self.id(), kind)?) {
                            (_, Next::Repeat(first)) => Ok(first),
                            (key, Next::New(body)) => self.home.append(writer, body.sign(&key)),
                        }
                    }
                }
            },
        )
    }
}

impl Home {
    /// Checks a record made in another home, and logs it here. Returns false if it was here already.
    pub fn record(&self, record: &Record) -> Result<bool> {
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
        self.ledger.look_up_and_write(read, |(so_far, parent, nonce_is_used), writer| {
            if so_far.iter().flat_map(Handoff::records).any(|logged| logged.hash() == record.hash())
            {
                return Ok(false);
            }
            // First, so that only a registered agent can cause an alert.
            record.verify(&*writer.keys_in_force()?)?;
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

    /// Appends a record that the rules have admitted, if the registry and the policy allow it.
    fn append(&self, writer: &mut Writer<'_>, record: Record) -> Result<Record> {
        record.verify(&*writer.keys_in_force()?)?;
        let body = record.body();
        if body.step.kind() == Kind::Request {
            self.config()
                .settings
                .policy
                .check(Party::agent(&body.author), Party::agent(&body.counterparty))?;
        }
        writer.append(&record.event())?;
        Ok(record)
    }
}

fn find_any(lookup: &mut Lookup<'_>, id: Option<&HandoffId>) -> Result<Option<Handoff>> {
    Ok(id.map(|id| find(lookup, id)).transpose()?.flatten().map(|found| found.handoff))
}

/// Passes `judged` on, after logging an alert if it is a disagreement about content.
fn alert_on<T>(
    judged: std::result::Result<T, Refusal>,
    writer: &mut Writer<'_>,
    handoff: Option<&Handoff>,
    agent: &AgentId,
    kind: Kind,
) -> Result<T> {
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
            ..Event::new(ALERT_ACTION, &detail)
        })?;
    }
    Ok(judged?)
}
