//! A sub-agent's result on its way to the parent: direct, steered or queued.

use std::time::Duration;

use handseal_core::{Digest, SessionKey};
use handseal_identity::{Binding, Envelope, Fault, payload_hash};
use serde_json::value::to_raw_value;

use super::{
    Conversations, Job, Pending, Signing, Timer, Unsent,
    entry::Version,
    idempotency::Spawn,
    keys::KeyIds,
    note::Note,
    queues::{Body, Item},
    runs::{Purpose, Run},
    work::{Refused, returning},
};
use crate::{
    Inspection, Mode, Overflow, QueueMode, Reason, Step, Verdict,
    flow::protocol::{
        compose::MERGE_OVERHEAD,
        encode,
        frame::{Assignment, Cause, Signed, Status, WithSigned},
        receive::ANNOUNCE_LIFE,
        render,
    },
    passed::Passed,
};

const RETRY: Duration = Duration::from_secs(1);
/// Each try is a record in the log, and a clock is not put right in a second.
const RETRY_WHEN_STALE: Duration = Duration::from_secs(60);

impl Conversations {
    pub(super) fn task_ended(
        &mut self,
        key: Digest,
        child: &SessionKey,
        announce: Inspection,
    ) -> Result<(), Refused> {
        let Some((spawn, keys)) = self.spawn(key) else {
            return Ok(());
        };
        if self.queues.is_overfull(&spawn.parent) {
            let cause = "the parent's agent has its limit of 64 MiB of announces waiting";
            let what = format!("an announce was dropped: {cause}");
            self.note(Note::lost(Some(child.agent()), &spawn.parent, what));
            self.fail(key, Cause::new("busy", cause));
            return Err(("busy", cause.into()));
        }
        let Some(parent) = self.session(&spawn.parent) else { return Ok(()) };
        let is_first = self.queues.of(&spawn.parent).all(|(_, item)| item.handed_over);
        let direct =
            is_first && self.is_present(parent.agent()) && self.runs.first_in(&parent).is_none();
        let steer = self.settings.flows.queue_mode == QueueMode::Steer
            && self.steerable_run(&parent).is_some();

        let request = to_raw_value(&announce.request).expect("a request has string keys only");
        let body = Body::Announce { child: child.to_string(), request };
        if direct || steer {
            let id = self.add_item(spawn, body, keys);
            self.check_announce(vec![id], announce, steer);
        } else if !self.enqueue(spawn, body, keys) {
            let cause = "the parent's queue of announces is full";
            self.conclude(key, Status::Error, |answer| {
                answer.reasons = vec![Cause::new("busy", cause)];
            });
            return Err(("busy", cause.into()));
        }
        self.conclude(key, Status::Ok, |_| {});
        Ok(())
    }

    /// Tells the parent, if the message with this idempotency record was a spawn.
    pub(super) fn task_failed(&mut self, key: Digest, cause: &Cause) {
        if let Some((spawn, keys)) = self.spawn(key)
            && self.session(&spawn.parent).is_some()
        {
            self.enqueue(spawn, Body::Failure(cause.message.clone()), keys);
        }
    }

    /// A spawn, and the keys behind what its child has said.
    fn spawn(&self, key: Digest) -> Option<(Spawn, KeyIds)> {
        let record = self.idempotency.get(key)?;
        Some((record.spawn.clone()?, record.reply_keys.clone()))
    }

    fn add_item(&mut self, spawn: Spawn, body: Body, child_keys: KeyIds) -> u64 {
        let Spawn { parent, parent_keys, label, chain, .. } = spawn;
        let id = self.next_id();
        self.queues.insert(
            id,
            Item {
                v: Version::Two,
                parent_keys,
                child_keys,
                parent,
                label,
                chain,
                arrived: self.now,
                body,
                handed_over: false,
                claimed: false,
                unsigned: 0,
            },
        );
        id
    }

    /// Makes an item wait. Returns false if the queue was full and refused it.
    fn enqueue(&mut self, spawn: Spawn, body: Body, child_keys: KeyIds) -> bool {
        let flows = &self.settings.flows;
        let (cap, overflow, debounce) =
            (flows.queue_cap, flows.queue_overflow, Duration::from_millis(flows.queue_debounce_ms));
        let parent = spawn.parent.clone();
        let waiting = self
            .queues
            .of(&parent)
            .filter(|(_, item)| !item.claimed && !matches!(item.body, Body::Summary { .. }));
        let waiting: Vec<_> = waiting.map(|(id, _)| id).collect();
        let id = self.add_item(spawn, body, child_keys);
        let dropped = match overflow {
            _ if waiting.len() < cap => &[][..],
            Overflow::New => &[id],
            Overflow::Old | Overflow::Summarize => &waiting[..=waiting.len() - cap],
        };
        for id in dropped {
            if let Some(item) = self
                .drop_item(*id, "the queue was full")
                .filter(|_| overflow == Overflow::Summarize)
            {
                self.summarise(item, cap);
            }
        }
        self.hold(&parent, debounce);
        !dropped.contains(&id)
    }

    fn summarise(&mut self, mut lost: Item, max_labels: usize) {
        let open = self
            .queues
            .of(&lost.parent)
            .find(|(_, item)| !item.claimed && matches!(item.body, Body::Summary { .. }));
        let open = open.map(|(id, _)| id);
        let id = open.unwrap_or_else(|| self.next_id());
        let summary = self.queues.remove(id);
        lost.parent_keys.add(summary.iter().flat_map(|summary| summary.parent_keys.iter()));
        let (dropped, mut labels) = match summary.map(|summary| summary.body) {
            Some(Body::Summary { dropped, labels }) => (dropped + 1, labels),
            _ => (1, Vec::new()),
        };
        labels.extend(lost.label.filter(|_| labels.len() < max_labels));
        self.queues.insert(
            id,
            Item {
                label: None,
                child_keys: KeyIds::default(),
                arrived: self.now,
                body: Body::Summary { dropped, labels },
                ..lost
            },
        );
    }

    pub(super) fn drop_item(&mut self, id: u64, cause: &str) -> Option<Item> {
        let item = self.queues.remove(id)?;
        let child = if let Body::Announce { child, .. } = &item.body {
            SessionKey::named_agent(child)
        } else {
            None
        };
        let note =
            Note::lost(child.as_ref(), &item.parent, format!("an announce was dropped: {cause}"));
        self.note(item.body.request().iter().fold(note, Note::about));
        Some(item)
    }

    /// Replaces announces that cannot be delivered with the gateway's word that this is so.
    pub(super) fn announces_lost(&mut self, items: &[u64], cause: &str) {
        for id in items {
            // The gateway has no word on the loss of its own word, or that could go on for ever.
            let is_childs = |item: &Item| matches!(item.body, Body::Announce { .. });
            let Some(item) = self.drop_item(*id, cause).filter(is_childs) else { continue };
            let parent = item.parent.clone();
            let body = Body::Failure(format!("its announce was dropped, because {cause}"));
            self.queues.insert(
                *id,
                Item {
                    body,
                    child_keys: KeyIds::default(),
                    claimed: false,
                    handed_over: false,
                    ..item
                },
            );
            self.hold(&parent, Duration::ZERO);
        }
    }

    pub(super) fn requeue(&mut self, items: &[u64]) {
        self.release(items, Duration::from_millis(self.settings.flows.queue_debounce_ms));
    }

    pub(super) fn retry_later(&mut self, items: &[u64]) {
        self.release(items, RETRY);
    }

    fn release(&mut self, items: &[u64], wait: Duration) {
        for id in items {
            self.queues.release(*id).into_iter().for_each(|parent| self.hold(&parent, wait));
        }
    }

    fn hold(&mut self, parent: &str, wait: Duration) {
        self.queues.hold_until(parent, self.now.after(wait));
        self.timers.insert((self.now.after(wait), Timer::Queues));
    }

    pub(super) fn drain_queues(&mut self) {
        for parent in self.queues.parents() {
            let too_old =
                |item: &Item| !item.claimed && item.arrived.after(ANNOUNCE_LIFE) <= self.now;
            let expired: Vec<_> = self
                .queues
                .of(&parent)
                .filter(|(_, item)| too_old(item))
                .map(|(id, _)| id)
                .collect();
            expired.into_iter().for_each(|id| drop(self.drop_item(id, "it had waited for 7 days")));
            if let Some(parent) = self.session(&parent) {
                self.drain_queue(&parent, false);
            }
        }
    }

    /// Sends the next item on its way, if the parent is idle. When a run has just ended, the item
    /// may also get in line, so that a parent which is never idle still hears.
    pub(super) fn drain_queue(&mut self, parent: &SessionKey, run_ended: bool) {
        let items = || self.queues.of(parent.as_str());
        let is_free = self.is_present(parent.agent())
            && (run_ended || self.runs.first_in(parent).is_none())
            && !self.stopping;
        if !is_free
            || !self.queues.is_due(parent.as_str(), self.now)
            || items().any(|(_, item)| item.claimed)
        {
            return;
        }
        let can_go = |item: &Item| match &item.body {
            Body::Announce { child, .. } => {
                self.session(child).is_some_and(|child| self.is_present(child.agent()))
            }
            _ => true,
        };
        // A child that does not sign must not hold up the others.
        let next = items().filter(|(_, item)| can_go(item)).min_by_key(|(_, item)| item.unsigned);
        let Some((first, item)) = next else { return };
        let (kind, text) = match &item.body {
            Body::Announce { child, .. } => {
                if let Some(child) = self.session(child) {
                    self.ask_child(&child, parent);
                }
                return;
            }
            Body::Failure(cause) => {
                let label =
                    item.label.as_ref().map(|label| format!(" {label:?}")).unwrap_or_default();
                ("a sub-agent's failure", format!("Sub-agent task{label} has no result: {cause}"))
            }
            Body::Summary { dropped, labels } => {
                let labels: String = labels.iter().map(|label| format!("\n- {label}")).collect();
                (
                    "an overflow summary",
                    format!(
                        "Sub-agent announces dropped because the queue was full: {dropped}{labels}"
                    ),
                )
            }
        };
        let job = Job(self.next_id());
        self.queues.claim(first);
        self.effects
            .notes
            .push((Some(job), Note::notice(parent.as_str(), kind, payload_hash(&text, None))));
        self.pending.insert(job, Pending::Notice(first, text));
    }

    /// Asks a child to sign its oldest announce again or, in collect mode, as many as fit in one.
    fn ask_child(&mut self, child: &SessionKey, parent: &SessionKey) {
        let own = self.queues.of(parent.as_str()).filter_map(|(id, item)| match &item.body {
            Body::Announce { child: author, request }
                if self.session(author).as_ref() == Some(child) =>
            {
                Some((id, request))
            }
            _ => None,
        });
        let merges = self.settings.flows.queue_mode == QueueMode::Collect;
        let (mut ids, mut announces, mut bytes) = (Vec::new(), Vec::new(), MERGE_OVERHEAD);
        for (id, request) in own {
            bytes += request.get().len();
            if !(ids.is_empty() || (merges && bytes <= self.settings.max_payload_bytes)) {
                break;
            }
            ids.push(id);
            announces.push(request.clone());
        }
        ids.iter().for_each(|id| self.queues.claim(*id));
        self.ask_signature(child, parent, (announces, None), Signing::Announce(ids));
    }

    pub(super) fn check_announce(&mut self, items: Vec<u64>, message: Inspection, steer: bool) {
        let Some(Item { parent, body: Body::Announce { child, .. }, .. }) =
            items.first().and_then(|id| self.queues.get(*id))
        else {
            return;
        };
        let (Some(child), Some(parent)) = (self.session(child), self.session(parent)) else {
            return;
        };
        let message = returning(message, &child, &parent);
        items.iter().for_each(|id| self.queues.claim(*id));
        self.check(message, Step::Announce, Pending::Announce { items, steer });
    }

    pub(super) fn announce_checked(&mut self, items: Vec<u64>, steer: bool, verdict: Verdict) {
        let Verdict { passed, reasons, .. } = verdict;
        let Some(passed) = passed else {
            if reasons.iter().any(|reason| matches!(reason, Reason::Unavailable(_))) {
                return self.retry_later(&items);
            }
            // One of the two clocks is wrong. The child can sign it again once that is put right.
            if matches!(reasons[..], [Reason::Envelope(Fault::Stale { .. })]) {
                return self.release(&items, RETRY_WHEN_STALE);
            }
            let codes: Vec<_> = reasons.iter().map(Reason::code).collect();
            return self.announces_lost(&items, &format!("it was rejected ({})", codes.join(", ")));
        };
        if self.stopping {
            // A run that began now might be cut short. In the queue, they outlive the stop.
            return self.requeue(&items);
        }
        let session = passed.request.session(&self.settings.sessions);
        let into = self.steerable_run(&session).filter(|_| steer);
        let into = into.and_then(|run| Some((run.id, run.chain, run.progress.worker?)));
        let (Some((run, chain, worker)), &[item]) = (into, &items[..]) else {
            return self.start_announce(items, session, *passed);
        };
        let signed = &Signed { request: Some(passed.request.clone()), ..Signed::default() };
        let given = render::assignment(item, Step::Announce, &session, *passed, signed);
        let payload = Assignment { chain: chain.token(run), into: Some(run), ..given };
        self.queues.hand_over(item);
        self.runs.progress(run).into_iter().for_each(|run| run.steered.push(item));
        let frame = encode::event("steer", &WithSigned { payload, signed });
        self.push_revocable(worker, frame, Unsent::Assignment(item));
    }

    pub(super) fn notice_logged(&mut self, item: u64, text: String, logged: bool) {
        match self.queues.get(item).and_then(|item| self.session(&item.parent)) {
            Some(parent) if !self.stopping && (logged || self.settings.mode != Mode::Enforce) => {
                self.start_announce(vec![item], parent.clone(), Passed::gateways_own(parent, text))
            }
            _ => self.retry_later(&[item]),
        }
    }

    fn start_announce(&mut self, ids: Vec<u64>, session: SessionKey, message: Passed) {
        let items = || ids.iter().filter_map(|id| self.queues.get(*id));
        let Some(chain) = items().next().map(|item| item.chain.next()) else { return };
        let mut keys = KeyIds::default();
        items().for_each(|item| keys.add(item.parent_keys.iter().chain(item.child_keys.iter())));
        let binding = message.request.envelope().ok().and_then(Envelope::binding);
        let repeated = items().filter(|_| matches!(binding, Some(Binding::Repeat(_))));
        let earlier = repeated.map(|item| item.body.request()).collect();
        let mut run =
            self.new_run((Step::Announce, session), message, chain, Purpose::Announce(ids), keys);
        run.signed.earlier = earlier;
        self.queue_run(run, None);
    }

    fn steerable_run(&self, session: &SessionKey) -> Option<&Run> {
        self.runs.first_in(session).filter(|run| {
            run.progress
                .worker
                .and_then(|worker| self.peers.get(&worker))
                .is_some_and(|peer| peer.role.steer)
        })
    }
}
