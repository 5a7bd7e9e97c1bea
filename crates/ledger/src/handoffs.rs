//! Writes handoff records, each judged and appended under one lock, and reads them back.

pub(crate) mod query;

use std::{convert::Infallible, ops::ControlFlow, sync::Arc};

use handseal_audit::{Event, Outcome, records::action};
use handseal_core::{AgentId, OrgName};
use handseal_gateway::flow::Note;
use handseal_handoff::{
    Body, Error as Refusal, Family, Handoff, HandoffId, Kind, Next, Opening, Payload, Reader,
    Record, Reply, Revoked, Summary, ToolName, Violation,
};
use handseal_identity::{Keyring, Signer, SigningKey};
use handseal_payload::{Field, validate_verbatim};
use query::{Found, find, revocations};
use serde_json::json;

use crate::{
    Error, Writer,
    index::{Index, IndexedWriter, Lookup, term::Term},
};

/// The handoffs in a log. Clones share the log.
///
/// Every step can be retried: the same content gives the first record again, and other content is
/// a conflict. But once a handoff rests on a [revoked key](Handoff::key_revoked), it can only be
/// declined or cancelled.
#[derive(Clone)]
pub struct Handoffs(pub(crate) Arc<Index>, pub(crate) Vec<Payload>);

/// The other agent's reply to a step, which can share that step's commit.
#[doc(hidden)]
pub struct FollowUp<'a> {
    pub author: &'a AgentId,
    pub key: &'a dyn Signer,
    pub reply: &'a Reply,
}

/// A step, and its follow-up if that was logged with it.
type Taken = (Record, Option<Record>);

/// A [`FollowUp`] whose key is in this process.
type Then = (AgentId, SigningKey, Reply);

/// The next step, with the handoff so far and its parent.
type Judged = (Next, Option<Handoff>, Option<Handoff>);

impl Handoffs {
    /// Has each step for a partner sign that these [plain texts](Record::texts) are in its content.
    pub fn quoting(self, texts: Vec<Payload>) -> Self {
        Self(self.0, texts)
    }

    /// Opens a handoff in `author`'s name. The policy must let that agent message the other, or
    /// call the tool that `opening` names.
    pub fn request(
        &self,
        author: &AgentId,
        key: &dyn Signer,
        opening: &Opening,
    ) -> Result<Record, Error> {
        Ok(self.request_then(author, key, opening, None)?.0)
    }

    /// The same, and logs `then` with it if that can be done at once.
    #[doc(hidden)]
    pub fn request_then(
        &self,
        author: &AgentId,
        key: &dyn Signer,
        opening: &Opening,
        then: Option<&FollowUp<'_>>,
    ) -> Result<Taken, Error> {
        let (author, opening) = (author.clone(), opening.clone());
        self.take(key, then, move |transaction| {
            let keys = revocations(transaction.writer.keys_in_force());
            let existing = find_any(&mut transaction.lookup(), opening.id.as_ref(), &keys)?;
            let parent = find_any(&mut transaction.lookup(), opening.parent.as_ref(), &keys)?;
            existing.iter().chain(&parent).try_for_each(|it| it.check_keys(Kind::Request))?;
            let writer = &mut transaction.writer;
            let next = opening.prepare(&author, existing.as_ref(), parent.as_ref(), writer.now());
            Ok((
                alert_on(next, writer, existing.as_ref(), &author, Kind::Request)?,
                existing,
                parent,
            ))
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
        Ok(self.reply_then(author, key, id, reply, None)?.0)
    }

    /// The same, and logs `then` with it if that can be done at once.
    #[doc(hidden)]
    pub fn reply_then(
        &self,
        author: &AgentId,
        key: &dyn Signer,
        id: &HandoffId,
        reply: Reply,
        then: Option<&FollowUp<'_>>,
    ) -> Result<Taken, Error> {
        let (author, id, kind) = (author.clone(), id.clone(), reply.kind());
        self.take(key, then, move |transaction| {
            let keys = revocations(transaction.writer.keys_in_force());
            let found = find(&mut transaction.lookup(), &id, &keys)?;
            let Found { handoff, last } = found.ok_or_else(|| Error::NoHandoff(id.clone()))?;
            handoff.check_keys(kind)?;
            let writer = &mut transaction.writer;
            let next = handoff.prepare(&author, reply.clone(), writer.now());
            if let Ok(Next::New(_)) = next {
                check_not_pruned(kind, last, writer)?;
            }
            Ok((alert_on(next, writer, Some(&handoff), &author, kind)?, Some(handoff), None))
        })
    }

    /// Logs the alert, if any, that `author` would cause with this step. Nothing is signed.
    pub fn alert(&self, author: &AgentId, id: &HandoffId, reply: &Reply) -> Result<(), Error> {
        let read = |lookup: &mut Lookup<'_>| find_any(lookup, Some(id), &self.revocations());
        self.0.look_up_and_write(read, |handoff, writer| {
            let Some(handoff) = handoff else { return Ok(()) };
            let next = handoff.prepare(author, reply.clone(), writer.now());
            match alert_on(next, writer, Some(&handoff), author, reply.kind()) {
                Ok(_) | Err(Error::Handoff(_)) => Ok(()),
                Err(error) => Err(error),
            }
        })
    }

    /// Fails unless a result could be logged now, so that work need not be done in vain.
    /// It also fails while the keys have expired, since the requester's may have been revoked.
    pub fn check_open(&self, id: &HandoffId) -> Result<(), Error> {
        self.0.ledger.source.check_expiry()?;
        self.0.look_up_and_write(
            |lookup| find(lookup, id, &self.revocations()),
            |found, writer| {
                let handoff = found.ok_or_else(|| Error::NoHandoff(id.clone()))?.handoff;
                handoff.check_open()?;
                let keys = writer.keys_in_force().keyring.clone()?;
                Ok(keys.check_partner(&handoff.request().body().author)?)
            },
        )
    }

    /// Checks a record made elsewhere, and logs it here. Returns false if it was here already.
    pub fn record(&self, record: &Record) -> Result<bool, Error> {
        record.check_signature()?;
        let (this, record) = (self.clone(), self.as_known(record)?);
        let ControlFlow::<_, Infallible>::Break(is_new) =
            self.0.share(move |it| this.record_in(it, &record).map(ControlFlow::Break))?;
        Ok(is_new)
    }

    fn record_in(
        &self,
        transaction: &mut IndexedWriter<'_>,
        record: &Record,
    ) -> Result<bool, Error> {
        let (body, keys) = (record.body(), revocations(transaction.writer.keys_in_force()));
        let lookup = &mut transaction.lookup();
        let nonce_is_used = !lookup.lines(Term::Nonce(&body.nonce_key()), 1)?.is_empty();
        let (so_far, last) = find(lookup, &body.id, &keys)?.map(|it| (it.handoff, it.last)).unzip();
        let parent = find_any(lookup, record.parent(), &keys)?;
        let writer = &mut transaction.writer;
        self.0.ledger.source.check_expiry()?;
        check_own_key(record, writer)?;
        so_far.iter().chain(&parent).try_for_each(|it| it.check_keys(body.step.kind()))?;
        if so_far.iter().flat_map(Handoff::records).any(|logged| logged.hash() == record.hash()) {
            return Ok(false);
        }
        // First, so that only a registered agent can cause an alert.
        self.verify(record, writer)?;
        if so_far.is_none() {
            check_not_stale(body, writer)?;
        }
        let admitted = Handoff::admits(body, so_far.as_ref(), parent.as_ref());
        let admitted = admitted.and(if nonce_is_used { Err(Violation::Nonce) } else { Ok(()) });
        let admitted = admitted.map_err(Refusal::from);
        alert_on(admitted, writer, so_far.as_ref(), &body.author, body.step.kind())?;
        last.map_or(Ok(()), |last| check_not_pruned(body.step.kind(), last, writer))?;
        self.append(writer, record.clone(), Note::turned_away).map(|_| true)
    }

    /// A record from elsewhere, with the names and the id that it has here.
    pub fn as_known(&self, record: &Record) -> Result<Record, Error> {
        let mut keys = self.0.ledger.keys_in_force();
        if record.body().is_between_orgs() && keys.org().is_none() {
            keys = self.0.ledger.read_keys_in_force()?;
        }
        Ok(record.clone().seen_from(keys.org()))
    }

    /// The id here of a handoff that may be one of ours, written as a partner knows it.
    pub fn own_id(&self, id: HandoffId) -> Result<HandoffId, Error> {
        let keys = id.as_str().contains('@').then(|| self.0.ledger.keys_in_force());
        match keys.and_then(|keys| Some(id.seen_from(keys.org()?))) {
            Some(own) if own != id && !self.has(&id)? => Ok(own),
            _ => Ok(id),
        }
    }

    /// The same for a person, who may also leave out a partner's name. A program must not, since a
    /// partner chooses its own ids.
    pub fn typed_id(&self, id: HandoffId) -> Result<HandoffId, Error> {
        let id = self.own_id(id)?;
        if self.0.ledger.keys_in_force().org().is_none() || self.has(&id)? {
            return Ok(id);
        }
        let mut theirs = self.0.look_up(|lookup| query::at_partners(lookup, &id))?;
        match (theirs.pop_first(), theirs.first()) {
            (Some(one), Some(other)) => Err(Refusal::Malformed(format!(
                "several partners have a handoff {id}: write {one}, {other} or the like"
            ))
            .into()),
            (only, _) => Ok(only.unwrap_or(id)),
        }
    }

    fn has(&self, id: &HandoffId) -> Result<bool, Error> {
        Ok(!self.0.look_up(|lookup| lookup.cursors(Term::Handoff(id.as_str())))?.is_empty())
    }

    /// The handoff with this id.
    pub fn get(&self, id: &HandoffId) -> Result<Handoff, Error> {
        let keys = self.read_revocations()?;
        self.0
            .look_up(|lookup| find_any(lookup, Some(id), &keys))?
            .ok_or_else(|| Error::NoHandoff(id.clone()))
    }

    /// The same, with the tree of its children.
    pub fn family(&self, id: &HandoffId) -> Result<Family, Error> {
        let (keys, now) = (self.read_revocations()?, self.0.ledger.source.clock().now());
        let family =
            self.0.look_up(|lookup| Reader::new(lookup, Revoked::In(&keys), now).family(id))?;
        family.ok_or_else(|| Error::NoHandoff(id.clone()))
    }

    /// Every handoff, in the order of the requests. This reads the whole log.
    pub fn list(&self) -> Result<Vec<Summary>, Error> {
        query::list(&self.0.ledger, &*self.read_revocations()?)
    }

    /// Those that wait for an ack or a result. This reads only what is new since the last call.
    pub fn list_open(&self) -> Result<Vec<Summary>, Error> {
        query::list_open(&self.0, &*self.read_revocations()?)
    }

    /// For use under the store's lock, where the ledger has caught up with the log.
    fn revocations(&self) -> Arc<Keyring> {
        revocations(&self.0.ledger.keys_in_force())
    }

    fn read_revocations(&self) -> Result<Arc<Keyring>, Error> {
        Ok(revocations(&*self.0.ledger.read_keys_in_force()?))
    }

    /// Checks that the record's key is its author's, and may still sign such a step.
    fn verify(&self, record: &Record, writer: &Writer<'_>) -> Result<(), Error> {
        let keys = writer.keys_in_force().keyring.clone()?;
        record.verify(&keys)?;
        let window = self.0.ledger.source.settings().replay_limits().window;
        Ok(record.check_retirement(&keys, writer.now(), window)?)
    }

    /// Takes the step that `judge` works out.
    ///
    /// A key outside the process signs with no lock held, and the step is then judged afresh. It is
    /// signed again only if the handoff or its parent has moved on, which each does a few times.
    fn take(
        &self,
        key: &dyn Signer,
        then: Option<&FollowUp<'_>>,
        judge: impl Fn(&mut IndexedWriter<'_>) -> Result<Judged, Error> + Send + Sync + 'static,
    ) -> Result<Taken, Error> {
        let then = then.and_then(|it| {
            Some((it.author.clone(), it.key.in_memory()?.clone(), it.reply.clone()))
        });
        let (step, mut signed) =
            (Arc::new((self.clone(), key.in_memory().cloned(), then, judge)), None::<Record>);
        loop {
            let step = step.clone();
            let attempt = self.0.share(move |transaction| {
                let (this, key, then, judge) = &*step;
                let (next, so_far, parent) = judge(transaction)?;
                let (so_far, parent, writer) =
                    (so_far.as_ref(), parent.as_ref(), &mut transaction.writer);
                let body = match next {
                    Next::Repeat(first) => {
                        return check_own_key(&first, writer)
                            .map(|()| ControlFlow::Break((first, None)));
                    }
                    Next::New(body) => body,
                };
                let org = writer.keys_in_force().org().cloned();
                let still_fits = |it: &Record| Handoff::admits(it.body(), so_far, parent).is_ok();
                let record = match (key, signed.filter(still_fits)) {
                    (Some(key), _) => this.sign(body, org.as_ref(), key)?,
                    (None, Some(record)) => record,
                    (None, None) => return Ok(ControlFlow::Continue((body, org))),
                };
                let record = this.append(writer, record, Note::refused)?;
                let next =
                    then.as_ref().and_then(|then| this.follow(writer, so_far, &record, then));
                Ok(ControlFlow::Break((record, next)))
            })?;
            match attempt {
                ControlFlow::Break(taken) => return Ok(taken),
                ControlFlow::Continue((body, org)) => {
                    signed = Some(self.sign(body, org.as_ref(), key)?)
                }
            }
        }
    }

    fn sign(&self, body: Body, org: Option<&OrgName>, key: &dyn Signer) -> Result<Record, Error> {
        let body = org.into_iter().try_fold(body, Body::in_full)?;
        Ok(body.try_sign_with_texts(&self.1, key)?.seen_from(org))
    }

    /// Appends `then` after `step`. `None` if it fails: taken alone, it will say why.
    fn follow(
        &self,
        writer: &mut Writer<'_>,
        before: Option<&Handoff>,
        step: &Record,
        (author, key, reply): &Then,
    ) -> Option<Record> {
        let handoff = match before.cloned() {
            Some(mut handoff) => handoff.push(step.clone()).map(|()| handoff),
            None => Handoff::open(step.clone()),
        };
        let next = handoff.ok()?.prepare(author, reply.clone(), writer.now());
        let Ok(Next::New(body)) = next else { return None };
        let record = self.sign(body, writer.keys_in_force().org(), key).ok()?;
        self.append(writer, record, Note::refused).ok()
    }

    /// Appends a record that the rules have admitted, if the registry and the policy allow it.
    ///
    /// A request is judged by the access rules in any mode. The log gets them, and any `refusal`.
    fn append(
        &self,
        writer: &mut Writer<'_>,
        record: Record,
        refusal: fn(&AgentId, &str, &[&'static str]) -> Note,
    ) -> Result<Record, Error> {
        check_own_key(&record, writer)?;
        self.verify(&record, writer)?;
        let body @ Body { author: from, counterparty: to, .. } = record.body();
        if body.step.kind() == Kind::Request {
            check_not_stale(body, writer)?;
            let settings = self.0.ledger.source.settings();
            writer.record_rules(&settings)?;
            let tool = body.step.tool().map(ToolName::as_str);
            if let Err(pair) = settings.policy.check_request(from, to, tool) {
                writer
                    .append(&refusal(from, to.as_str(), &["not-allowed"]).calling(tool).event())?;
                return Err(Error::NotAllowed(pair));
            }
            // Or no answer could be recorded.
            writer.keys_in_force().keyring.clone()?.check_partner(to)?;
        }
        check_words(body)?;
        writer.append(&record.event())?;
        Ok(record)
    }
}

/// The other agent reads a new handoff's id and tool, and a step's reason, so the text rules apply.
/// The verifier does not apply them: a record keeps the verdict under which it was logged.
fn check_words(body: &Body) -> Result<(), Refusal> {
    let checked = match body.step.reason() {
        Some(reason) => validate_verbatim(Field::Other("the reason"), &reason.to_string()),
        None if body.step.kind() == Kind::Request => {
            validate_verbatim(Field::Other("the handoff's id"), body.id.as_str()).and_then(|()| {
                let check = |tool: &ToolName| {
                    validate_verbatim(Field::Other("the tool's name"), tool.as_str())
                };
                body.step.tool().map_or(Ok(()), check)
            })
        }
        None => Ok(()),
    };
    checked.map_err(|fault| Refusal::Malformed(fault.to_string()))
}

/// For a step of a handoff that the log lacks: a prune may have taken that out.
fn check_not_stale(body: &Body, writer: &Writer<'_>) -> Result<(), Refusal> {
    let pruned = writer.pruned();
    if pruned.bars(body.time, writer.now()) {
        Err(Refusal::Stale { date: body.time, until: pruned.before })
    } else {
        Ok(())
    }
}

/// A prune does not carry a finished handoff over, so an accept that came now would be left alone.
fn check_not_pruned(kind: Kind, last: u64, writer: &Writer<'_>) -> Result<(), Refusal> {
    if kind == Kind::Accept && last < writer.pruned().records {
        Err(Refusal::Pruned)
    } else {
        Ok(())
    }
}

/// Not even a decline or a cancel counts under a revoked key.
fn check_own_key(record: &Record, writer: &Writer<'_>) -> Result<(), Error> {
    match record.revoked(&revocations(writer.keys_in_force())) {
        Some(step) => Err(Refusal::from(step).into()),
        None => Ok(()),
    }
}

fn find_any(
    lookup: &mut Lookup<'_>,
    id: Option<&HandoffId>,
    keys: &Keyring,
) -> Result<Option<Handoff>, Error> {
    let Some(id) = id else { return Ok(None) };
    Ok(find(lookup, id, keys)?.map(|found| found.handoff))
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
