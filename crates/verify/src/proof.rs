//! Verifies the proof of one handoff, or of one other record.

use handseal_audit::{
    Checkpoint, Evidence, Finding, IntegrityPass, Malformed, Record, RecordSet, Report, Severity,
    leaf_hash, records::partner::PartnerRecord,
};
use handseal_core::{Digest, OrgName, Timestamp, text};
use handseal_handoff::{
    Logged, Pass,
    proof::{FORMAT, Included, Proof, VERSION},
};
use handseal_identity::{
    Fact, Lineage, Owners, PartnerChange, PublicKey, Registry, RegistryFault, SignedRegistry,
    Statement, TrustedKeys,
};

use crate::{
    Observer, Seen, SeenLine, Unreadable, Verifier,
    causes::revoked_by,
    checkpoints::{checked_with, unendorsed},
    comparison::{Judged, compare},
    earlier,
    lone_record::LoneRecord,
    observer::show_to,
    options::VerifyOptions,
    partners::{PartnersPass, warn_of_silent_partners},
};

impl Verifier<'_> {
    /// Verifies the text of a proof.
    pub fn verify_proof(mut self, text: &str) -> Result<Report, Unreadable> {
        let mut report = self.read_proof(text, false)?.report;
        warn_of_silent_partners(&self.options, &mut report);
        Ok(report)
    }

    /// Verifies two proofs of one handoff, such as one from each side, and says whether they agree.
    /// If not, the report names the agent that signed both stories. An error has the proof's place.
    pub fn verify_proofs(mut self, texts: [&str; 2]) -> Result<Report, (usize, Unreadable)> {
        let mut read = |at: usize| self.read_proof(texts[at], true).map_err(|cause| (at, cause));
        let mut report = compare(read(0)?, read(1)?);
        warn_of_silent_partners(&self.options, &mut report);
        Ok(report)
    }

    fn read_proof(&mut self, text: &str, is_compared: bool) -> Result<Judged, Unreadable> {
        let damaged = |cause: &str| {
            let finding =
                Finding::fail("malformed_record", 0, format_args!("the proof is damaged: {cause}"));
            let report =
                Report { integrity: IntegrityPass::new(0, vec![finding]), ..Report::default() };
            Judged { report, steps: Vec::new() }
        };
        Ok(match serde_json::from_str::<Proof>(text) {
            Ok(proof) if proof.format == FORMAT && proof.version > VERSION => {
                return Err(Unreadable::Version(proof.version));
            }
            Ok(proof) if !proof.is_well_formed() => {
                damaged("it has no records, or no known format")
            }
            Ok(proof) if is_compared && proof.interaction_id.is_none() => {
                return Err(Unreadable::NotHandoff);
            }
            Ok(proof) => judge(&proof, &self.options.for_proof(&proof), &mut self.observers),
            // A log's file can hold hashes too.
            Err(_)
                if !text.contains(FORMAT) && !text.contains("\"hashes\"")
                    || Unreadable::is_log_file(text) =>
            {
                return Err(Unreadable::other_file(text));
            }
            Err(cause) if cause.is_data() => damaged(&text::clip(&cause.to_string(), 200)),
            Err(cause) => return Err(Unreadable::Proof(cause.to_string())),
        })
    }
}

impl VerifyOptions {
    /// The options for one proof. If it is from a named partner's log, the two sides change places.
    fn for_proof(&self, proof: &Proof) -> Self {
        let mut options = self.clone();
        let owners_if_keeper = |(org, _): &(OrgName, _)| {
            let owners = Owners::from_iter(self.partners.named_keys(org));
            let (keys, _) = trusted(proof, owners.clone(), self.now);
            (keys.keyring().org() == Some(org)).then_some(owners)
        };
        if let Some(keepers) = self.partners.named.iter().find_map(owners_if_keeper) {
            (options.owners, options.partners.others) = (keepers, self.owners.keys());
        }
        let bundles = proof.partners.iter().filter_map(|included| {
            match partner_record(included)?.1.ok()?.change {
                PartnerChange::Bundle { bundle, .. } => Some(*bundle),
                _ => None,
            }
        });
        options.partners.later.extend(bundles);
        options
    }
}

/// The proof's statements that count under `owners`, and the keys that they give.
fn trusted(proof: &Proof, owners: Owners, now: Timestamp) -> (TrustedKeys, Vec<Statement>) {
    let lineage = Lineage::after(owners, &proof.statements, now);
    let counts = |said: &&Statement| lineage.was_trusted_at(said.owner(), now);
    let stated = Vec::from_iter(proof.statements.iter().filter(counts).cloned());
    // A proof does not show where in the log a statement stands, so a revocation goes by its time.
    let mut keys = TrustedKeys::for_evidence(lineage, &stated);
    for said in stated.iter().filter(|said| !matches!(said.fact(), Fact::Revoked(_))) {
        keys.state(said);
    }
    (keys, stated)
}

fn judge(proof: &Proof, options: &VerifyOptions, observers: &mut [&mut dyn Observer]) -> Judged {
    let mut findings = Vec::new();
    let (mut keys, stated) = trusted(proof, options.owners.clone(), options.now);
    let (mut listed, mut registries) = (Vec::new(), Vec::new());
    for json in &proof.registries {
        let signed = SignedRegistry::from_proof(json.get());
        listed.extend(signed.iter().cloned());
        match signed.and_then(|it| it.trust_at(&keys.lineage, options.now)) {
            Ok(registry) => registries.push(registry),
            Err(RegistryFault::Untrusted(owner)) => {
                let what = format_args!(
                    "the registry is signed by {owner}, to which no given key leads. If that owner has been replaced since, ask for a new proof"
                );
                findings.push(Finding::fail("untrusted_owner", 0, what));
            }
            Err(fault) => findings.push(Finding::fail("untrusted_owner", 0, fault)),
        }
    }
    let (mut partners, about_keys) = (PartnersPass::new(options, &mut keys), findings.len());
    let checkpoint = checkpoint(proof, &keys);
    findings.extend(checkpoint.clone().err());
    if let Ok((checkpoint, log_key)) = &checkpoint {
        findings.extend(check_signature(proof, checkpoint, &listed, *log_key).err());
    }
    let checkpoint = checkpoint.ok().map(|(checkpoint, _)| checkpoint);
    let is_own =
        |log: &Digest| checkpoint.iter().any(|it| it.origin() == Checkpoint::origin_of(*log));
    keys.enter_log(stated.iter().filter_map(Statement::log).find(is_own));
    let mut dating = Vec::new();
    let witnesses = checkpoint
        .as_ref()
        .and_then(|own| earlier::judge(proof, own, options, &mut findings, &mut dating));

    // A record in the log is not enough: a revocation of its key may have been taken out.
    let is_whole = findings[about_keys..].iter().all(|it| it.severity < Severity::Fail);
    let mut vouched = Vec::new();
    for registry in &registries {
        show_to(observers, (0, registry.signed_at()), Seen::Registry(registry), is_whole);
    }
    for said in &stated {
        show_to(observers, (0, said.at()), Seen::Statement(said), is_whole);
    }
    let (mut pass, mut next, mut notes, mut steps) = (Pass::default(), 0, Vec::new(), Vec::new());
    let (mut lone, mut lines) = (LoneRecord::default(), Vec::from_iter(&proof.records));
    for line in &proof.partners {
        lines.insert(lines.partition_point(|it| it.index < line.index), line);
    }
    for included in lines {
        let at = included.index;
        let is_lone = proof.interaction_id.is_none() && at == proof.records[0].index;
        let record = line_of(included).filter(|it| is_lone && Logged::read(it).is_none());
        let partner = partner_record(included).filter(|_| !is_lone);
        let step = read(proof, included).filter(|_| proof.interaction_id.is_some());
        if at < next || partner.is_none() && step.is_none() && record.is_none() {
            findings.push(Finding::fail(
                "malformed_record",
                at,
                "the line is not this proof's next record",
            ));
            continue;
        }
        next = at.saturating_add(1);
        let is_covered = checkpoint.as_ref().is_some_and(|it| included.is_in(it));
        if checkpoint.is_some() && !is_covered {
            findings.push(Finding::fail(
                "checkpoint_mismatch",
                at,
                "the record is not in the log that the checkpoint covers",
            ));
        }
        let is_vouched = is_covered && is_whole;
        vouched.extend(is_vouched.then_some(at));
        let leaf = leaf_hash(included.line.as_bytes());
        let line = SeenLine { at, leaf, is_vouched, text: Some(&included.line) };
        observers.iter_mut().for_each(|observer| observer.see_line(line));
        if let Some((time, record)) = partner {
            let is_owner = |key| keys.lineage.was_trusted_at(key, options.now);
            findings.extend(partners.take((at, time), record, is_owner).err());
        }
        if let Some(record) = record {
            registries.last().into_iter().for_each(|registry| keys.set_registry(registry));
            let show = |seen: Seen<'_>| show_to(observers, (at, record.time), seen, is_vouched);
            notes.extend(lone.judge(&record, is_vouched, &mut keys, &mut partners, show));
        }
        let Some((time, logged)) = step else { continue };
        if let Some(registry) = registry_for(&logged, &registries) {
            keys.set_registry(registry);
        }
        let valid = pass.push(at, &logged, keys.at(time)) && is_vouched;
        if let Logged::Record(record, _) = &logged {
            let valid = valid && partners.vouch_for_step((at, time), record, &keys, &mut pass);
            show_to(observers, (at, time), Seen::Handoff { record, valid }, is_vouched);
            steps.extend(valid.then(|| (at, (**record).clone())));
            let body = record.body();
            notes.extend(valid.then(|| {
                let (id, kind) = (&body.id, body.step.kind());
                format!(
                    "Record {at}, {time}: {kind} of handoff {id}, by {} to {}.",
                    body.author, body.counterparty
                )
            }));
        }
    }
    let checkpoints = Vec::from_iter(checkpoint.as_ref().map(Checkpoint::size));
    let scope = match proof.interaction_id {
        Some(_) => {
            "A proof says nothing of what was logged after its checkpoint, what a parent handoff was about, or what the access rules were."
        }
        None => {
            "This proof says nothing of any other record, such as the message that a reply answers, or of what the access rules were."
        }
    };
    findings.extend(partners.take_given_bundles(&keys, options.now));
    let mut revoked = revoked_by(stated.iter());
    revoked.extend(partners.revoked(None));
    let mut handoffs = pass.finish(options.now, &revoked, None);
    let held = proof.records.iter().chain(&proof.partners).map(|included| included.index);
    let unvouched = RecordSet::from_iter(held.filter(|at| vouched.binary_search(at).is_err()));
    if !is_whole || !unvouched.is_empty() {
        handoffs.handoffs_valid = 0;
    }
    if let (Some(step), Some(id)) = (&proof.revoked_ancestor, &proof.interaction_id) {
        let message = format_args!("handoff {id} rests on a revoked key: {step}");
        handoffs.issues.push(Finding::warn("key_revoked", proof.records[0].index, message));
        handoffs.key_revoked.insert(id.as_str().into());
        handoffs.handoffs_valid = 0;
    }
    let mut report = Report {
        integrity: IntegrityPass::new(proof.records.len() as u64, findings),
        handoffs,
        witnesses,
        evidence: Some(Evidence {
            owners: options.owners.keys(),
            checkpoints,
            unvouched,
            ..Evidence::default()
        }),
        notes: notes
            .into_iter()
            .chain(dating)
            .chain([scope.into(), checked_with(options)])
            .collect(),
        ..lone.finish()
    };
    partners.finish(&keys, &mut report);
    Judged { report, steps }
}

/// The proof's checkpoint, and the endorsed key that signed it.
fn checkpoint(proof: &Proof, keys: &TrustedKeys) -> Result<(Checkpoint, PublicKey), Finding> {
    let note = proof
        .checkpoint
        .as_deref()
        .ok_or_else(|| Finding::fail("checkpoint_missing", 0, "the proof has no checkpoint"))?;
    let checkpoint =
        Checkpoint::parse(note).map_err(|cause| Finding::fail("checkpoint_invalid", 0, cause))?;
    match keys.log_keys().into_iter().find(|key| checkpoint.is_signed_by(*key)) {
        Some(key) => Ok((checkpoint, key)),
        None => Err(unendorsed("the proof's checkpoint", 0)),
    }
}

/// Checks that nothing has been taken out of the proof since the log key signed it.
fn check_signature(
    proof: &Proof,
    checkpoint: &Checkpoint,
    registries: &[SignedRegistry],
    log_key: PublicKey,
) -> Result<(), Finding> {
    let is_later = |included: &Included| {
        Record::parse(included.line.as_bytes()).is_ok_and(|line| line.version > 1)
    };
    let cause = match (proof.version, &proof.signature) {
        (1, None) if proof.revoked_ancestor.is_none() && !proof.records.iter().any(is_later) => {
            return Err(Finding::warn(
                "proof_unsigned",
                0,
                "a proof of version 1 cannot show that no revocation or step was taken out of it: ask for a new one",
            ));
        }
        (1, _) => "the proof claims version 1, but a later handseal made it",
        (_, Some(signature))
            if log_key.verifies(&proof.signing_input(checkpoint, registries), signature) =>
        {
            return Ok(());
        }
        _ => {
            "the log key did not sign what the proof lists: something in it was removed, added or changed"
        }
    };
    Err(Finding::fail("proof_invalid", 0, format_args!("{cause}. Ask for a new one")))
}

fn line_of(included: &Included) -> Option<Record<'_>> {
    Record::parse(included.line.as_bytes()).ok().filter(|line| line.seq == included.index)
}

fn partner_record(included: &Included) -> Option<(Timestamp, Result<PartnerRecord, Malformed>)> {
    let line = line_of(included)?;
    Some((line.time, PartnerRecord::read(&line)?))
}

fn read(proof: &Proof, included: &Included) -> Option<(Timestamp, Logged)> {
    let line = line_of(included)?;
    let is_other = |logged: &Logged| matches!(logged, Logged::Record(record, _) if Some(record.id()) != proof.interaction_id.as_ref());
    Logged::read(&line).filter(|logged| !is_other(logged)).map(|logged| (line.time, logged))
}

/// The registry that lists a record's key or, if none does, the last.
fn registry_for<'a>(logged: &Logged, registries: &'a [Registry]) -> Option<&'a Registry> {
    let Logged::Record(record, _) = logged else { return registries.last() };
    let lists_it =
        |registry: &&Registry| registry.key_of(&record.body().author) == Some(record.public_key());
    registries.iter().find(lists_it).or(registries.last())
}
