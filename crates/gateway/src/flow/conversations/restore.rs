//! Takes up where an earlier gateway stopped, from its stored state and from the log.

use std::collections::HashSet;

use handseal_core::Digest;

use super::{
    Conversations, Timer,
    entry::Version,
    idempotency::IdempotencyRecord,
    note::Note,
    queues::{Body, Item},
    runs::Purpose,
    spent::{Half, Logged, RETENTION, half},
    stored::Stored,
};
use crate::flow::protocol::frame::Cause;

const CAUSE: &str = "the gateway restarted";

impl Conversations {
    pub(super) fn restore(&mut self, stored: Stored, log: &mut dyn Iterator<Item = Logged>) {
        let Stored { records, items, runs, mut given, round } = stored;
        let known = HashSet::from_iter(records.iter().map(|(key, _)| half(*key)));
        let has_gone_back = self.recall(log, known, round.map(|round| round.number));
        self.restore_announces(items);
        self.restore_idempotency(records);

        let (mut awaited, mut started) = (HashSet::new(), Vec::new());
        for (id, mut run) in runs {
            run.progress.given = given.remove(&id);
            // An older copy of the state cannot know what has run since.
            run.progress.is_in_doubt = run.progress.given.is_some() || has_gone_back;
            let has_no_record = run.progress.given.as_ref().is_some_and(|it| it.record.is_none());
            started
                .extend((has_no_record || matches!(run.purpose, Purpose::Abandoned)).then_some(id));
            awaited.extend(run.purpose.key());
            run.purpose.announces().iter().for_each(|item| self.queues.claim(*item));
            self.timers.extend(run.deadline.map(|deadline| (deadline, Timer::Run(id))));
            self.runs.restore(run);
        }
        started.into_iter().for_each(|id| self.cut(id, CAUSE));

        let steered = self.queues.iter().filter(|(_, item)| item.handed_over && !item.claimed);
        for id in Vec::from_iter(steered.map(|(id, _)| id)) {
            self.drop_item(id, "the gateway restarted while the parent was running it");
        }
        // Version 1 stored no runs.
        let open =
            self.idempotency.iter().filter(|(key, it)| !it.is_finished() && !awaited.contains(key));
        let mut open = Vec::from_iter(open);
        open.sort_by_key(|(key, _)| *key);
        let lost = |(key, record): (Digest, &IdempotencyRecord)| {
            let what = format!("a run was cut short: {CAUSE}");
            (key, Note::lost(record.sender.as_ref(), &record.session, what))
        };
        for (key, note) in Vec::from_iter(open.into_iter().map(lost)) {
            self.note(note);
            self.fail(key, Cause::new("cut-short", CAUSE));
        }
    }

    /// Learns from the log the idempotency keys that are not `known`. Returns whether the state may
    /// have gone back: the log shows a later write than `round`, or a restore.
    fn recall(
        &mut self,
        log: &mut dyn Iterator<Item = Logged>,
        mut known: HashSet<Half>,
        round: Option<u64>,
    ) -> bool {
        let (mut date, mut newest, mut spent, mut was_restored) = (None, None, Vec::new(), false);
        for Logged { time, sender, session, round: logged, ticket, is_release, is_recovery } in log
        {
            let age = time.max(*date.get_or_insert(self.date.max(time))).distance(time);
            if age > RETENTION {
                break;
            }
            was_restored |= is_recovery && newest.is_none();
            newest = newest.max(logged);
            let Some(ticket) = ticket.filter(|it| known.insert(it.key) && !is_release) else {
                continue;
            };
            if logged == round && newest == round && !was_restored {
                let what =
                    "a message was logged and never accepted: the gateway stopped in between";
                self.note(Note::lost(sender.as_ref(), &session, what).with(Some(ticket)));
            } else {
                spent.push((sender, ticket, self.now.before(age)));
            }
        }
        for (sender, ticket, used) in spent.into_iter().rev() {
            self.idempotency.spent.add(&sender, ticket, used);
        }
        self.serial = self.serial.max(newest.unwrap_or_default());
        if newest > round {
            let what = "the gateway's state is older than its log, so messages that were waiting may be lost";
            self.note(Note::lost(None, "", what));
        }
        newest > round || was_restored
    }

    fn restore_idempotency(&mut self, mut records: Vec<(Digest, IdempotencyRecord)>) {
        records.sort_by_key(|(_, record)| (record.v == Version::One, record.updated));
        for (key, record) in records {
            self.idempotency.insert(key, record, self.now);
        }
    }

    fn restore_announces(&mut self, items: Vec<(u64, Item)>) {
        for (id, mut item) in items {
            if item.v == Version::One {
                // It is dated by another clock, so its wait begins again.
                (item.v, item.arrived) = (Version::Two, self.now);
                item.child_keys
                    .add(item.body.request().and_then(|it| Some(it.envelope().ok()?.key_id())));
            }
            let parent = self.session(&item.parent);
            let is_misnamed = parent.is_none()
                || matches!(&item.body, Body::Announce { child, .. } if self.session(child).is_none());
            item.parent = parent.map_or(item.parent, String::from);
            self.queues.insert(id, item);
            if is_misnamed {
                self.drop_item(id, "its session key names no agent");
            }
        }
    }
}
