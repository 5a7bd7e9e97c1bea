//! Gathers what a proof lists: the records, and no more of the keys than it takes to judge them.

use std::collections::{BTreeMap, HashMap, HashSet};

use handseal_audit::{
    Checkpoint, LogLine, Record, StoreError,
    records::{event::LoggedEvent, message::LoggedMessage, partner::PartnerRecord},
};
use handseal_core::{AgentId, Digest};
use handseal_handoff::{
    HandoffId, Logged,
    proof::{FORMAT, Included, Proof, VERSION},
};
use handseal_identity::{Fact, PartnerChange, PublicKey, SignedRegistry, Statement};
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::{
    Error, KeysInForce,
    handoffs::query::{find, revocations},
    index::{Lookup, term::Term},
};

/// What is to be proved.
#[derive(Clone, Copy)]
pub(crate) enum Subject<'a> {
    Handoff(&'a HandoffId),
    Record(u64),
}

/// An agent's signature on one of a proof's records.
struct Signed {
    seq: u64,
    cursor: u64,
    agent: AgentId,
    key_id: Digest,
    /// The other organisation, if the record passed between two.
    partner: Option<String>,
}

impl Signed {
    fn read(record: &Record<'_>, cursor: u64) -> Option<Self> {
        let key_id = if let Some(message) = LoggedMessage::read(record) {
            message.ok()?.envelope()?.key_id()
        } else if let Some(step) = Logged::read(record) {
            step.into_record()?.public_key().id()
        } else {
            LoggedEvent::read(record)?.signed?.ok()?.public_key.id()
        };
        let parties = [record.sender(), record.recipient()];
        let partner = parties.iter().flatten().find_map(AgentId::org).map(str::to_owned);
        Some(Self { seq: record.seq, cursor, agent: record.sender()?, key_id, partner })
    }
}

/// The unsigned proof, and the registries in it.
pub(crate) fn gather(
    lookup: &mut Lookup<'_>,
    subject: Subject<'_>,
    checkpoint: &Checkpoint,
    keys: &KeysInForce,
) -> Result<(Proof, Vec<SignedRegistry>), Error> {
    let (id, lines) = match subject {
        Subject::Handoff(id) => (Some(id), lookup.lines(Term::Handoff(id.as_str()), usize::MAX)?),
        Subject::Record(seq) if seq >= checkpoint.size() => {
            return Err(Error::NoRecord { seq, records: checkpoint.size() });
        }
        Subject::Record(seq) => {
            let line = lookup.record(seq)?.ok_or(Error::RecordPruned(seq))?;
            if let Some(step) = Logged::step_in(&line) {
                return gather(lookup, Subject::Handoff(step.id()), checkpoint, keys);
            }
            (None, vec![line])
        }
    };
    let (mut records, mut signed) = (Vec::new(), Vec::new());
    for line in &lines {
        let Some(record) = Record::parse(&line.bytes).ok().filter(|it| it.seq < checkpoint.size())
        else {
            continue;
        };
        let signature = Signed::read(&record, line.cursor);
        if id.is_none() || signature.is_some() {
            let hashes = lookup.prove(record.seq, &line.bytes, checkpoint)?;
            records.push(Included::new(record.seq, &line.bytes, &hashes));
            signed.extend(signature);
        }
    }
    let revoked_ancestor = match id {
        Some(id) if records.is_empty() => return Err(Error::NoHandoff(id.clone())),
        Some(id) => find(lookup, id, &revocations(keys))?
            .and_then(|found| found.handoff.key_revoked().cloned())
            .filter(|step| step.interaction_id != *id),
        None => None,
    };

    let (own, theirs): (Vec<_>, Vec<_>) = signed.iter().partition(|it| it.agent.org().is_none());
    let (agents, mut registries) = (Vec::from_iter(own.iter().map(|it| &it.agent)), Vec::new());
    for Signed { cursor, .. } in &signed {
        let registry =
            lookup.registry_at(&*keys.partners.store, *cursor, keys.logged.registry())?;
        registries.extend(registry.map(|registry| registry.showing(&agents)));
    }
    registries.dedup();
    let bears_on_it = |said: &&Statement| match said.fact() {
        Fact::Revoked(_) => own.iter().any(|it| it.key_id == said.key().id()),
        Fact::LogKey => checkpoint.is_signed_by(said.key()),
        Fact::Org(..) => false,
        _ => true,
    };
    let (stated, mut seen) = (keys.logged.statements(), HashSet::new());
    let retired = own.iter().filter(|it| seen.insert(it.key_id));
    let retired = retired.flat_map(|it| stated.retirements_of(it.key_id));
    let mut statements =
        Vec::from_iter(stated.others().iter().filter(bears_on_it).chain(retired).cloned());
    let mut partners = Vec::new();
    if let Some(Signed { partner: Some(org), cursor, .. }) = signed.last() {
        let steps = Vec::from_iter(theirs.iter().map(|it| (it.seq, it.key_id)));
        partners = partner_records(lookup, org, &steps, checkpoint)?;
        statements.extend(org_statements(lookup, *cursor)?);
    }
    let listed = registries.iter().map(|json| SignedRegistry::from_proof(json));
    let listed = listed.collect::<Result<_, _>>()?;
    let proof = Proof {
        format: FORMAT.into(),
        version: VERSION,
        interaction_id: id.cloned(),
        records,
        partners,
        checkpoint: Some(checkpoint.to_string()),
        earlier: Vec::new(),
        registries: registries.into_iter().flat_map(RawValue::from_string).collect(),
        statements,
        revoked_ancestor,
        signature: None,
    };
    Ok((proof, listed))
}

/// Each owner's last word before `cursor` on the organisation's name, which may have changed since.
fn org_statements(lookup: &mut Lookup<'_>, cursor: u64) -> Result<Vec<Statement>, Error> {
    // There is one for each change of keys, and to read it whole is to check its signature.
    #[derive(Deserialize)]
    struct Stated {
        owner: PublicKey,
    }
    let lines = lookup.lines(Term::Org, usize::MAX)?;
    let earlier = lines.iter().filter(|line| line.cursor < cursor);
    let mut last = HashMap::new();
    for record in earlier.filter_map(|line| Record::parse(&line.bytes).ok()) {
        last.extend(record.detail().ok().map(|Stated { owner }| (owner, record)));
    }
    let in_order = BTreeMap::from_iter(last.into_values().map(|record| (record.seq, record)));
    Ok(in_order.values().filter_map(|record| record.detail().ok()).collect())
}

/// The records about `org` that were in force at each of its `steps` and at the end, and the first
/// that revokes each step's key. The last shows the way to the partner's present owner.
fn partner_records(
    lookup: &mut Lookup<'_>,
    org: &str,
    steps: &[(u64, Digest)],
    checkpoint: &Checkpoint,
) -> Result<Vec<Included>, Error> {
    // Each record's place, and for a bundle the steps' keys that it revokes. A partner can make many.
    let outline = |line: LogLine| {
        let record = Record::parse(&line.bytes).ok().filter(|it| it.seq < checkpoint.size())?;
        let revoked = match PartnerRecord::read(&record)?.ok()?.change {
            PartnerChange::Statement { .. } => None,
            PartnerChange::Bundle { bundle, .. } => {
                let keys = bundle.revoked().iter().map(|it| it.key.id());
                Some(Vec::from_iter(keys.filter(|key| steps.iter().any(|(_, it)| it == key))))
            }
            PartnerChange::Renewal { .. } => return None,
        };
        Some(((record.seq, line.cursor), revoked))
    };
    let (mut statements, mut bundles, mut wanted) = (Vec::new(), Vec::new(), BTreeMap::new());
    let mut points = Vec::from_iter(steps.iter().map(|(seq, _)| *seq).chain([checkpoint.size()]));
    let mut seen = HashSet::new();
    for (place, revoked) in
        lookup.map_lines(Term::Partner(org), usize::MAX, outline)?.into_iter().flatten()
    {
        if revoked.is_some() { &mut bundles } else { &mut statements }.push(place);
        points.extend(
            revoked.into_iter().flatten().filter(|key| seen.insert(*key)).map(|_| place.0 + 1),
        );
    }
    for point in points {
        let last = |all: &[(u64, _)], before| all.iter().rfind(|(seq, _)| *seq < before).copied();
        let bundle = last(&bundles, point);
        // A bundle is judged by the pin under which it was logged.
        let pin = bundle.and_then(|(seq, _)| last(&statements, seq));
        wanted.extend([last(&statements, point), bundle, pin].into_iter().flatten());
    }
    let include = |(seq, cursor)| {
        let line = lookup.log.read(cursor).next().transpose()?;
        let line =
            line.ok_or_else(|| StoreError::new("the log changed while it was being read"))?;
        Ok(Included::new(seq, &line.bytes, &lookup.prove(seq, &line.bytes, checkpoint)?))
    };
    wanted.into_iter().map(include).collect()
}
