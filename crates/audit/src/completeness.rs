//! Finds sessions that lack a start, an end or a record in between.

use std::collections::{BTreeMap, HashMap};

use handseal_core::text;

use crate::{CompletenessPass, Finding, records::action};

/// The completeness pass: each session starts, counts up from 0 by one, and ends.
///
/// A chain shows that nothing was taken out of a log. Only a count kept by the writer shows that
/// something never got in.
#[derive(Debug, Default)]
pub struct Completeness {
    sessions: HashMap<String, Session>,
    findings: Vec<Finding>,
    /// The records before this position were pruned, and so may their sessions' ids be used again.
    pruned: u64,
    /// The sessions whose ids were: how many, and how many of those were complete.
    replaced: (u64, u64),
}

/// An event's part in its session.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// It opens the session.
    Start,
    /// It neither opens nor closes it.
    Middle,
    /// It closes the session.
    End,
}

impl Phase {
    /// The part that an event with this action has in its session.
    pub fn of(name: &str) -> Self {
        match name {
            _ if name.eq_ignore_ascii_case(action::SESSION_START) => Self::Start,
            _ if name.eq_ignore_ascii_case(action::SESSION_END) => Self::End,
            _ => Self::Middle,
        }
    }
}

#[derive(Debug, Default)]
struct Session {
    previous: Option<i128>,
    /// The numbers seen, as the first and last of each unbroken run.
    seen: BTreeMap<i128, i128>,
    last_record: u64,
    ended: bool,
    flawed: bool,
}

impl Completeness {
    /// Takes the event at position `record` of the log. `seq` is its number in the session.
    pub fn push(&mut self, record: u64, session_id: &str, phase: Phase, seq: Option<i128>) {
        let is_forgotten = |old: &Session| old.ended && old.last_record < self.pruned;
        if seq == Some(0)
            && self.sessions.get(session_id).is_some_and(is_forgotten)
            && let Some(old) = self.sessions.remove(session_id)
        {
            self.replaced = (self.replaced.0 + 1, self.replaced.1 + u64::from(!old.flawed));
        }
        let mut found = Vec::new();
        let session = self.sessions.entry(session_id.into()).or_insert_with(|| {
            found.extend(
                (phase != Phase::Start)
                    .then(|| ("missing_session_start", "has no start".to_owned())),
            );
            Session::default()
        });
        if let Some(seq) = seq {
            let expected = session.previous.map_or(0, |previous| previous.saturating_add(1));
            if !session.see(seq) {
                found.push(("duplicate", format!("has event {seq} twice")));
            }
            match session.previous.replace(seq) {
                Some(previous) if seq < previous => {
                    found.push(("rewind", format!("goes back from event {previous} to {seq}")))
                }
                _ if seq > expected => found.push((
                    "gap",
                    format!("skips from event {expected} to {seq}, so a write was lost"),
                )),
                _ => {}
            }
        }
        (session.last_record, session.ended) = (record, phase == Phase::End);
        session.flawed |= !found.is_empty();
        self.findings.extend(
            found.into_iter().map(|(issue, what)| finding(issue, record, session_id, &what)),
        );
    }

    /// Takes an event that a prune has carried over, without those before it.
    pub fn resume(&mut self, record: u64, session_id: &str, phase: Phase, seq: Option<i128>) {
        let seen = seq.map(|seq| (0, seq)).into_iter().collect();
        let ended = phase == Phase::End;
        let session = Session { previous: seq, seen, last_record: record, ended, flawed: false };
        self.sessions.insert(session_id.into(), session);
    }

    /// Notes that a prune takes out the records before this position.
    pub fn prune(&mut self, records: u64) {
        self.pruned = self.pruned.max(records);
    }

    /// Keeps a session from counting as complete, since nothing vouches for one of its events.
    pub fn doubt(&mut self, session_id: &str) {
        if let Some(session) = self.sessions.get_mut(session_id) {
            session.flawed = true;
        }
    }

    /// The result, once the log has ended.
    pub fn finish(self) -> CompletenessPass {
        let Self { sessions, findings: mut issues, replaced, .. } = self;
        let unended = sessions.iter().filter(|(_, session)| !session.ended);
        issues.extend(unended.map(|(id, session)| {
            finding("missing_session_end", session.last_record, id, "has no end")
        }));
        issues.sort_by_key(|finding| finding.record);
        let complete = sessions.values().filter(|session| session.ended && !session.flawed);
        CompletenessPass {
            sessions_checked: sessions.len() as u64 + replaced.0,
            sessions_complete: complete.count() as u64 + replaced.1,
            issues,
        }
    }
}

impl Session {
    /// Returns false if `seq` was seen before.
    fn see(&mut self, seq: i128) -> bool {
        match self.seen.range_mut(..=seq).next_back() {
            Some((_, last)) if seq <= *last => return false,
            Some((_, last)) if seq - 1 == *last => *last = seq,
            _ => drop(self.seen.insert(seq, seq)),
        }
        true
    }
}

fn finding(issue: &'static str, record: u64, session_id: &str, what: &str) -> Finding {
    let id = text::clip(session_id, 200);
    Finding::warn(issue, record, format_args!("session {} {what}", text::quoted(&id)))
        .in_session(id)
}

#[cfg(test)]
mod tests {
    use super::{Phase::*, *};

    #[test]
    fn each_flaw_has_its_name() {
        for (events, issues) in [
            (&[(Start, 0), (Middle, 1), (End, 2)][..], &[][..]),
            (&[(Middle, 0), (End, 1)], &["missing_session_start"]),
            (&[(Start, 0)], &["missing_session_end"]),
            (&[(Start, 0), (End, 2)], &["gap"]),
            (&[(Start, 0), (End, 0)], &["duplicate"]),
            (&[(Start, 0), (Middle, 2), (End, 1)], &["gap", "rewind"]),
        ] {
            let mut pass = Completeness::default();
            events.iter().for_each(|&(phase, seq)| pass.push(0, "s", phase, Some(seq)));
            let pass = pass.finish();
            assert_eq!(pass.issues.iter().map(|finding| finding.issue).collect::<Vec<_>>(), issues);
            assert_eq!(pass.sessions_complete, u64::from(issues.is_empty()));
        }
    }
}
