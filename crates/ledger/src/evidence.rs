//! What a log's keeper gives an outsider: checkpoints, exports and proofs.

use std::{
    collections::{BTreeMap, HashSet},
    path::Path,
    sync::Arc,
};

use handseal_audit::{
    Checkpoint, LogLine, Record, StoreError,
    records::{keys::KeyLog, partner::PartnerRecord},
};
use handseal_core::lock;
use handseal_fs::{Context, MAX_BUNDLE_BYTES};
use handseal_handoff::{
    Body, HandoffId, Logged,
    proof::{FORMAT, Included, PARTNER_VERSION, Proof, VERSION},
};
use handseal_identity::{Fact, Keyring, PartnerChange, PublicKey, SignedRegistry, Statement};
use handseal_store::FileStore;
use serde_json::value::RawValue;

use crate::{
    Error,
    handoffs::query::{find, revocations},
    index::{Index, Lookup, term::Term},
    summary::LogSummary,
};

/// Gives evidence from a log, under a log key that an owner has endorsed. Clones share the log.
#[derive(Clone)]
pub struct Evidence(pub(crate) Arc<Index>);

impl Evidence {
    /// Writes the log, and a checkpoint that covers all of it, into a new or empty folder.
    pub fn export(&self, folder: &Path) -> Result<Checkpoint, Error> {
        if folder.exists() && folder.read_dir().cannot("list", folder)?.next().is_some() {
            return Err(Error::NotEmpty(folder.into()));
        }
        let start = self.0.ledger.own_log()?.own().start;
        let checkpoint = self.checkpoint()?;
        let (log, key) = self.0.ledger.snapshot()?;
        // The checkpoint has to cover the record of the cut.
        if log.own().start != start {
            return self.export(folder);
        }
        // A writer reads only what its cache does not cover, and an export must be sound throughout.
        LogSummary::default().caught_up(&*log, &key)?;
        FileStore::export(&*log, &checkpoint, folder)?;
        Ok(checkpoint)
    }

    /// The text of a small file that proves one handoff's records to whoever has the owner's
    /// public key. It shows the registry, and no other message or handoff.
    pub fn prove(&self, id: &HandoffId) -> Result<String, Error> {
        let checkpoint = self.checkpoint()?;
        let key = lock(&self.0.ledger.state).as_ref().and_then(|state| state.log_key.clone());
        let key = key.filter(|key| checkpoint.is_signed_by(key.public()));
        let key = key.ok_or_else(|| StoreError::new("the log key has just changed: try again"))?;
        let keys = revocations(&self.0.ledger.keys_in_force());
        let (mut proof, registries) =
            self.0.look_up(|lookup| gather(lookup, id, &checkpoint, &keys))?;
        proof.earlier = self.first_cosigned(&proof, &checkpoint)?;
        proof.signature = Some(key.sign(&proof.signing_input(&checkpoint, &registries)));
        match proof.to_json() {
            text if text.len() as u64 > MAX_BUNDLE_BYTES => Err(Error::ProofTooLarge),
            text => Ok(text),
        }
    }
}

/// The unsigned proof, and the registries in it.
fn gather(
    lookup: &mut Lookup<'_>,
    id: &HandoffId,
    checkpoint: &Checkpoint,
    in_force: &Keyring,
) -> Result<(Proof, Vec<SignedRegistry>), Error> {
    let mut lines = [
        lookup.lines(Term::Handoff(id.as_str()), usize::MAX)?,
        lookup.lines(Term::Keys, usize::MAX)?,
    ]
    .concat();
    lines.sort_by_key(|line| line.cursor);
    let (mut keys, mut records, mut registries, mut signers) =
        (Arc::default(), Vec::new(), Vec::new(), Vec::new());
    let (mut partner, mut partners_keys, mut names) = (None, Vec::new(), Vec::new());
    for line in &lines {
        let Some(record) =
            Record::parse(&line.bytes).ok().filter(|record| record.seq < checkpoint.size())
        else {
            continue;
        };
        KeyLog::follow(&mut keys, &record);
        if let Some(step) = Logged::read(&record).and_then(Logged::into_record) {
            let hashes = lookup.prove(record.seq, &line.bytes, checkpoint)?;
            records.push(Included::new(record.seq, &line.bytes, &hashes));
            registries.extend(keys.registry().cloned());
            let Body { author, counterparty, .. } = step.body();
            partner = author.org().or(counterparty.org()).map(str::to_owned);
            // The organisation may have been renamed since.
            let stated = keys.statements().iter().filter(|said| said.is_org() && partner.is_some());
            names = stated.cloned().collect();
            match author.org() {
                Some(_) => partners_keys.push((record.seq, step.public_key())),
                None => signers.push(step.public_key()),
            }
        }
    }
    if records.is_empty() {
        return Err(Error::NoHandoff(id.clone()));
    }
    registries.dedup();
    let bears_on_it = |said: &&Statement| match said.fact() {
        Fact::Retired(_) | Fact::Revoked(_) => signers.contains(&said.key()),
        Fact::LogKey => checkpoint.is_signed_by(said.key()),
        Fact::Org(..) => false,
        _ => true,
    };
    let partners = partner
        .iter()
        .map(|org| partner_records(lookup, org, &partners_keys, checkpoint))
        .next()
        .transpose()?;
    let revoked =
        find(lookup, id, in_force)?.and_then(|found| found.handoff.key_revoked().cloned());
    let proof = Proof {
        revoked_ancestor: revoked.filter(|step| step.interaction_id != *id),
        format: FORMAT.into(),
        version: if partner.is_some() { PARTNER_VERSION } else { VERSION },
        partners: partners.unwrap_or_default(),
        interaction_id: id.clone(),
        records,
        checkpoint: Some(checkpoint.to_string()),
        earlier: Vec::new(),
        registries: registries
            .iter()
            .filter_map(|registry| RawValue::from_string(registry.to_json()).ok())
            .collect(),
        statements: keys.statements().iter().filter(bears_on_it).cloned().chain(names).collect(),
        signature: None,
    };
    Ok((proof, registries))
}

/// The records about `org` that were in force at each of its `steps` and at the end, and the first
/// that revokes each step's key. The last shows the way to the partner's present owner.
fn partner_records(
    lookup: &mut Lookup<'_>,
    org: &str,
    steps: &[(u64, PublicKey)],
    checkpoint: &Checkpoint,
) -> Result<Vec<Included>, Error> {
    // Each record's place, and for a bundle the steps' keys that it revokes. A partner can make many.
    let outline = |line: LogLine| {
        let record = Record::parse(&line.bytes).ok().filter(|it| it.seq < checkpoint.size())?;
        let revoked = match PartnerRecord::read(&record)?.ok()?.change {
            PartnerChange::Statement { .. } => None,
            PartnerChange::Bundle { bundle, .. } => {
                let keys = bundle.revoked().iter().map(|it| it.key);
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
