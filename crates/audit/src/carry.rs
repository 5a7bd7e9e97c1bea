//! Which records outlast a prune, apart from handoffs. Writer and verifier both decide by this.

use std::collections::HashMap;

use handseal_core::{Digest, OrgName};

use crate::{
    Outcome, Phase, Record,
    records::{
        action, claim::Claim, keys::KeyEvent, partner::Part, policy::PolicyRecord,
        recovery::Recovery,
    },
};

/// How many rules a writer remembers, and so may name without their text. It is room for gateways
/// that share a log and take turns under different configs.
pub const KNOWN_RULES: usize = 8;

/// Follows a log from its first record, and says which records the later ones depend on.
#[derive(Default)]
pub struct Carry {
    lasting: Vec<u64>,
    recovery: Option<u64>,
    store: Option<u64>,
    renewals: HashMap<OrgName, u64>,
    /// The last rules first: their id, the records of their text, and the last to put them in force.
    rules: Vec<(Digest, Vec<u64>, u64)>,
    pieces: Vec<u64>,
    /// Each event session's last event, and whether that ended it.
    sessions: HashMap<String, (u64, bool)>,
}

impl Carry {
    /// Whether a record can change the verdict on earlier ones, so that an archive of those needs it.
    pub fn reaches_back(record: &Record<'_>) -> bool {
        [action::STATEMENT, action::CUT].contains(&&*record.action)
            || Part::read(record).is_some_and(|(_, part)| !matches!(part, Part::Renewal(_)))
    }

    /// Takes the next record.
    pub fn push(&mut self, record: &Record<'_>) {
        let at = record.seq;
        let is_claim = record.identity.is_none()
            && action::reserved_prefix(&record.action).is_none()
            && record.detail().is_ok_and(|claim: Claim| !claim.until_pruned);
        let is_witness = record.action == action::WITNESS && record.outcome == Outcome::Ok;
        // The first record names the log.
        if at == 0 || is_claim || is_witness || KeyEvent::is_action(&record.action) {
            self.lasting.push(at);
        }
        match Part::read(record) {
            Some((org, Part::Renewal(_))) => drop(self.renewals.insert(org, at)),
            Some(_) => self.lasting.push(at),
            None => {}
        }
        if let Some(Ok(rules)) = PolicyRecord::read(record) {
            self.push_rules(at, &rules);
        } else if Recovery::read(record).is_some() {
            self.recovery = Some(at);
        } else if record.action == action::STORE {
            self.store = Some(at);
        } else if let Some(id) = &record.session_id {
            self.sessions.insert(id.clone(), (at, Phase::of(&record.action) == Phase::End));
        }
    }

    fn push_rules(&mut self, at: u64, record: &PolicyRecord) {
        match record {
            PolicyRecord::Part(_, 0, _) => self.pieces = vec![at],
            PolicyRecord::Part(..) => self.pieces.push(at),
            PolicyRecord::InForce(rules, json) => {
                let earlier = self.rules.extract_if(.., |(id, ..)| *id == rules.id).next();
                let mut text = std::mem::take(&mut self.pieces);
                match earlier {
                    Some((_, known, _)) if json.is_none() && text.is_empty() => text = known,
                    _ => text.push(at),
                }
                self.rules.insert(0, (rules.id, text, at));
                self.rules.truncate(KNOWN_RULES);
            }
        }
    }

    /// The positions of the records that have to stay, in no order.
    pub fn records(&self) -> impl Iterator<Item = u64> {
        let rules = self.rules.iter().flat_map(|(_, text, last)| text.iter().chain([last]));
        let unended = self.sessions.values().filter(|(_, ended)| !ended).map(|(at, _)| at);
        let latest = self.recovery.iter().chain(&self.store).chain(self.renewals.values());
        self.lasting.iter().chain(latest).chain(rules).chain(&self.pieces).chain(unended).copied()
    }

    /// The position of an event session's last event, ended or not.
    pub fn session(&self, id: &str) -> Option<u64> {
        self.sessions.get(id).map(|(at, _)| *at)
    }
}
