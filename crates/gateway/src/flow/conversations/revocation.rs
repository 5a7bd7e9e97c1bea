//! Stops all that rests on a revoked key: runs, exchanges, announces and replies that are kept.
//!
//! This runs when the revocations change, and that is enough. Afterwards a revoked key has no
//! connection, and its signature passes no check, so nothing new can come to rest on it.

use std::{collections::HashMap, sync::Arc};

use handseal_core::{Digest, SessionKey};
use handseal_identity::{Partner, Statement, scoped_key_id};

use super::{
    Connection, Conversations, Pending, Signing, Unsent,
    answers::response,
    idempotency::IdempotencyRecord,
    keys::{KeyIds, Revoked},
    losses::loss,
    note::Note,
    runs::{Purpose, Run},
};
use crate::{
    Inspection,
    flow::protocol::{
        encode,
        frame::{Cause, RunId, Status},
        handshake::Peer,
    },
};

impl Conversations {
    /// Takes the statements and partners now in force, and drops what rests on a key that they revoke,
    /// even from the frames that are yet to be sent. The host closes such a key's connections.
    pub fn apply_revocations(&mut self, statements: &[Statement], partners: &[Arc<Partner>]) {
        let revoked = Revoked::by(statements, partners);
        if revoked == self.revoked {
            return;
        }
        self.revoked = revoked;
        let unsent = self.unsent.iter().filter_map(|(at, frame)| match frame {
            Unsent::Assignment(id) => Some((*id, *at)),
            Unsent::Answer(..) => None,
        });
        let unsent: HashMap<_, _> = unsent.collect();
        let sessions = self.drop_revoked_runs(&unsent);
        self.drop_revoked_announces(&unsent);
        self.drop_revoked_announce_steps();
        self.drop_revoked_replies();
        // Only now, or the next in line could be one that is about to be dropped.
        sessions.iter().for_each(|session| self.dispatch(session.agent()));
        self.drain_queues();
    }

    /// Whether the key that `peer` proved is revoked, as of the last statements given.
    pub fn is_revoked(&self, peer: &Peer) -> bool {
        peer.role.agent_id.is_some()
            && self.revoked.has(scoped_key_id(peer.partner(), peer.key.id()))
    }

    /// The keys behind what a connection has sent.
    pub(super) fn keys_of(&self, from: Connection, message: Option<&Inspection>) -> KeyIds {
        let mut keys = KeyIds::default();
        if let Some(peer) = self.peers.get(&from).filter(|peer| peer.role.agent_id.is_some()) {
            let signer =
                message.and_then(|message| Some(message.request.envelope().ok()?.key_id()));
            let scoped = |id| scoped_key_id(peer.partner(), id);
            let (proved, signer) = (scoped(peer.key.id()), signer.map(scoped));
            keys.add(peer.partner().map(|_| scoped(Digest::default())));
            // A signature under a key that is revoked already is for the check to judge.
            keys.add([proved].into_iter().chain(signer.filter(|id| !self.revoked.has(*id))));
        }
        keys
    }

    /// Returns the sessions that had one.
    fn drop_revoked_runs(&mut self, unsent: &HashMap<u64, usize>) -> Vec<SessionKey> {
        let doomed =
            self.runs.iter().filter_map(|run| Some((run.id, self.revoked.cause(&run.keys)?)));
        let mut doomed: Vec<_> = doomed.collect();
        doomed.sort_unstable();
        let mut sessions = Vec::new();
        for (id, cause) in doomed {
            let Some(run) = self.runs.get_mut(id) else { continue };
            sessions.push(run.session.clone());
            let worker = run.progress.worker.filter(|_| !unsent.contains_key(&id));
            if worker.is_none() && !run.progress.is_in_doubt {
                self.drop_revoked_run(id, unsent, &cause);
                continue;
            }
            let (lost, purpose) = (
                loss(run, "was cut short", &cause),
                std::mem::replace(&mut run.purpose, Purpose::Abandoned),
            );
            run.keys = KeyIds::default();
            match worker {
                // It keeps its session until its agent has ended it.
                Some(worker) => self.frames.push((worker, encode::event("cancel", &RunId { id }))),
                None => drop(self.withdraw_run(id, unsent)),
            }
            if let Some(key) = purpose.key() {
                self.conclude(key, Status::Error, |answer| answer.reasons = revoked(&cause));
            }
            // The agent may have acted on them, so they are not given a second time.
            purpose.announces().iter().for_each(|item| drop(self.queues.remove(*item)));
            self.note(lost);
        }
        sessions
    }

    fn drop_revoked_run(&mut self, id: u64, unsent: &HashMap<u64, usize>, cause: &str) {
        let Some(run) = self.withdraw_run(id, unsent) else { return };
        // Each is judged by its own keys.
        self.requeue(run.purpose.announces());
        let advice = format_args!("{cause}; once that agent has a new key, send again");
        self.release_unstarted(&run, Status::Error, vec![Cause::new("revoked", advice)]);
    }

    /// Removes a run that no connection has heard of, with the frames that would tell one.
    fn withdraw_run(&mut self, id: u64, unsent: &HashMap<u64, usize>) -> Option<Run> {
        let run = self.runs.remove(id)?;
        [id].iter().chain(&run.progress.steered).for_each(|id| self.withdraw(unsent.get(id)));
        self.lift_limit(&run);
        self.requeue(&run.progress.steered);
        Some(run)
    }

    fn drop_revoked_announces(&mut self, unsent: &HashMap<u64, usize>) {
        let doomed = self.queues.iter().filter_map(|(id, item)| {
            let of_parent = self.revoked.cause(&item.parent_keys);
            Some((id, of_parent.is_some(), of_parent.or(self.revoked.cause(&item.child_keys))?))
        });
        let mut doomed: Vec<_> = doomed.collect();
        doomed.sort_unstable();
        let is_doomed = |id: &u64| doomed.binary_search_by_key(id, |(id, ..)| *id).is_ok();

        // A signature that was asked for covers all its announces, so the others need a new one.
        let asked = self.signing.extract_if(|_, (_, signing)| {
            matches!(signing, Signing::Announce(items) if items.iter().any(is_doomed))
        });
        for (_, (_, signing)) in asked.collect::<Vec<_>>() {
            if let Signing::Announce(items) = signing {
                self.requeue(&items);
            }
        }
        self.pending.retain(|_, it| !matches!(it, Pending::Notice(item, _) if is_doomed(item)));
        self.effects.notes.retain(|(job, _)| job.is_none_or(|job| self.pending.contains_key(&job)));

        for (id, is_parents, cause) in doomed {
            let parent = self.queues.get(id).and_then(|item| self.session(&item.parent));
            let holder = parent.and_then(|parent| Some(self.runs.first_in(&parent)?.id));
            if let Some(run) = holder.and_then(|run| self.runs.progress(run))
                && let Some(place) = run.steered.iter().position(|item| *item == id)
            {
                run.steered.remove(place);
                let cancel = |worker| (worker, encode::event("cancel", &RunId { id }));
                self.frames.extend(run.worker.map(cancel));
                self.withdraw(unsent.get(&id));
            }
            if is_parents {
                // Whoever held that key set the task and chose its label, so the parent is not told.
                self.drop_item(id, &cause);
            } else {
                self.announces_lost(&[id], &cause);
            }
        }
    }

    /// An announce step quotes what both sides said.
    fn drop_revoked_announce_steps(&mut self) {
        let doomed = self.signing.iter().filter_map(|(id, (_, signing))| match signing {
            Signing::AnnounceStep(exchange, _) => Some((*id, self.revoked.cause(&exchange.keys)?)),
            Signing::Announce(_) => None,
        });
        for (id, cause) in doomed.collect::<Vec<_>>() {
            if let Some((_, Signing::AnnounceStep(exchange, _))) = self.signing.remove(&id) {
                let (agent, what) =
                    (exchange.requester.agent(), format!("an announce step was dropped: {cause}"));
                self.note(Note::lost(Some(agent), exchange.target.as_str(), what));
            }
        }
    }

    /// The record stays, so that a retry starts no second run.
    fn drop_revoked_replies(&mut self) {
        let doomed = self.idempotency.iter().filter(|(_, record)| record.has_recipients_words());
        let doomed: HashMap<Digest, _> =
            doomed.filter_map(|(key, record)| Some((key, self.reply_cause(record)?))).collect();
        for (key, cause) in &doomed {
            if let Some(session) = self.idempotency.drop_reply(*key, revoked(cause)) {
                let agent = self.session(&session).map(|session| session.agent().clone());
                let what = format!("a reply that was kept for retries was dropped: {cause}");
                self.note(Note::lost(agent.as_ref(), &session, what));
            }
        }
        for (at, frame) in &self.unsent {
            if let Unsent::Answer(key, request_id) = frame
                && doomed.contains_key(key)
                && let Some(record) = self.idempotency.get(*key)
                && let Some((_, frame)) = self.frames.get_mut(*at)
            {
                *frame = response(request_id, record, &self.settings.sessions).unwrap_or_default();
            }
        }
    }

    fn reply_cause(&self, record: &IdempotencyRecord) -> Option<String> {
        if !record.reply_keys.is_empty() {
            return self.revoked.cause(&record.reply_keys);
        }
        // Version 1 did not name the key, so it may be any that the agent has had.
        let agent = self.session(&record.session)?.agent().clone();
        self.revoked.has_key_of(&agent).then(|| format!("a key of \"{agent}\" is revoked"))
    }

    /// Empties an unsent frame, so that it is left out and the others keep their places.
    fn withdraw(&mut self, at: Option<&usize>) {
        if let Some((_, frame)) = at.and_then(|at| self.frames.get_mut(*at)) {
            frame.clear();
        }
    }
}

fn revoked(cause: &str) -> Vec<Cause> {
    let advice = "once that agent has a new key, send again with a new idempotency key";
    vec![Cause::new("revoked", format_args!("{cause}; {advice}"))]
}
