//! The pass over partners: whose word each signer's key rests on, and what was revoked later.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::{Arc, Mutex},
};

use handseal_audit::{
    Finding, IntegrityPass, Malformed, Report, Vouched,
    records::{
        message::{Contradiction, LoggedMessage},
        partner::PartnerRecord,
    },
};
use handseal_core::{AgentId, Digest, OrgName, Timestamp, lock};
use handseal_handoff::{HandoffId, Pass, Record};
use handseal_identity::{
    Bundle, Claims, Partner, PartnerChange, PartnerFault, PartnerSource, PublicKey, TrustedKeys,
    scoped_key_id,
};

use crate::{
    messages::Messages,
    options::{GivenPartners, VerifyOptions},
};

/// The partners as of the record that is being judged.
#[derive(Debug, Default)]
struct Table(Mutex<HashMap<OrgName, Arc<Partner>>>);

impl PartnerSource for Table {
    fn get(&self, org: &str) -> Result<Arc<Partner>, PartnerFault> {
        lock(&self.0).get(org).cloned().ok_or_else(|| PartnerFault::Unknown(org.into()))
    }

    fn now(&self) -> Option<Timestamp> {
        None
    }
}

/// A record whose signature holds.
pub(crate) struct Signed {
    pub(crate) at: u64,
    pub(crate) time: Timestamp,
    pub(crate) handoff: Option<HandoffId>,
}

/// When a key is said to be revoked from, and where and when the log heard of that.
type Revocation = (Timestamp, Option<(u64, Timestamp)>);

pub(crate) struct PartnersPass {
    given: GivenPartners,
    owners: Vec<PublicKey>,
    /// Whether several were given to an outsider, who may have meant some for partners.
    may_mean_partners: bool,
    table: Arc<Table>,
    signers: BTreeSet<Vouched>,
    /// By the signer's full name, and its key. Only a partner or a given bundle can revoke these.
    uses: BTreeMap<(AgentId, PublicKey), Vec<Signed>>,
    /// By scoped id.
    revoked: HashMap<Digest, Revocation>,
    /// For each organisation, the first bundle that follows a key which was given.
    first_given: HashMap<OrgName, Bundle>,
    has_doubted: bool,
}

impl PartnersPass {
    pub(crate) fn new(options: &VerifyOptions, keys: &mut TrustedKeys) -> Self {
        let (signers, uses, revoked, first_given) = Default::default();
        let (given, owners, table) =
            (options.partners.clone(), options.pinned(), Arc::<Table>::default());
        keys.set_partners(table.clone());
        let may_mean_partners = options.chain_key.is_none() && owners.len() > 1;
        Self {
            given,
            owners,
            may_mean_partners,
            table,
            signers,
            uses,
            revoked,
            first_given,
            has_doubted: false,
        }
    }

    /// Takes a `registry.partner` record. `is_owner` says whether a key could speak for us then.
    pub(crate) fn take(
        &mut self,
        (at, time): (u64, Timestamp),
        record: Result<PartnerRecord, Malformed>,
        is_owner: impl Fn(PublicKey) -> bool,
    ) -> Result<(), Finding> {
        let malformed =
            |cause: &dyn std::fmt::Display| Finding::fail("malformed_record", at, cause);
        let untrusted = |what| Finding::fail("untrusted_owner", at, what);
        let PartnerRecord { org, mut change, .. } = record.map_err(|cause| malformed(&cause))?;
        let (known, mut judged) = (self.table.get(org.as_str()).ok(), Ok(()));
        let before = match (&mut change, known) {
            (PartnerChange::Statement { statement }, _) if !is_owner(statement.owner()) => {
                return Err(untrusted(format!(
                    "this statement is signed by {}, which is not a trusted owner",
                    statement.owner()
                )));
            }
            (PartnerChange::Statement { statement }, None) => {
                Partner::new((**statement).clone()).map(Arc::new)
            }
            (PartnerChange::Bundle { bundle, kept }, Some(known)) => {
                let owner = bundle.statement().owner();
                if !bundle.leads_from(known.statement().key()) {
                    return Err(untrusted(format!(
                        "this bundle is signed by {owner}, which the owner had not pinned for \"{org}\""
                    )));
                }
                // The keeper's own list could leave one out.
                *kept = known.revocations_not_in(bundle);
                self.revoke(bundle, Some((at, time)));
                if self.given.lead_to(bundle) {
                    self.first_given.entry(org.clone()).or_insert_with(|| (**bundle).clone());
                } else if !self.given.keys(&org).is_empty()
                    && self.given.following(bundle).next().is_none()
                {
                    self.has_doubted = true;
                    judged = Err(untrusted(format!(
                        "this bundle of \"{org}\" is signed by {owner}, which does not lead to the key given for it. If its owner was rotated since, give a later bundle with --bundle"
                    )));
                }
                Some(known)
            }
            (_, known) => known,
        };
        let before =
            before.ok_or_else(|| malformed(&format_args!("\"{org}\" was not a partner")))?;
        let after = before.with(change).map_err(|cause| malformed(&cause))?;
        lock(&self.table.0).insert(org, after.into());
        judged
    }

    fn revoke(&mut self, bundle: &Bundle, logged: Option<(u64, Timestamp)>) {
        for ended in bundle.revoked() {
            let id = scoped_key_id(Some(bundle.org().as_str()), ended.key.id());
            let known = self.revoked.entry(id).or_insert((ended.at, logged));
            if ended.at < known.0 {
                *known = (ended.at, logged);
            }
        }
    }

    /// Takes a record that the keys in force admit. Fails if the auditor's keys do not.
    pub(crate) fn vouch(
        &mut self,
        signed: Signed,
        agent: &AgentId,
        key: PublicKey,
        keys: &TrustedKeys,
    ) -> Result<(), String> {
        let Some(org) = agent.org() else {
            if let (Some(org), Some(owner)) = (keys.keyring().org(), keys.registry_signer()) {
                let (agent, named) = (agent.in_full(org), self.given.named_keys(org));
                let is_theirs = |key: &PublicKey| {
                    self.owners.contains(key) && keys.lineage.are_related(*key, owner)
                };
                if !named.is_empty() && !named.iter().any(is_theirs) {
                    return Err(format!(
                        "this log calls itself \"{org}\", and its owner is not the key given for that name"
                    ));
                }
                if !self.given.bundles.is_empty() {
                    self.uses.entry((agent.clone(), key)).or_default().push(signed);
                }
                self.signers.insert(Vouched { agent, owner, given: !self.owners.is_empty() });
            }
            return Ok(());
        };
        let partner = self.table.get(org).map_err(|fault| fault.to_string())?;
        let Some(bundle) = partner.bundle() else { return Ok(()) };
        let owner = bundle.statement().owner();
        let given = if self.given.keys(partner.org()).is_empty() {
            // The keeper could succeed its own key with one of a home that it has made up.
            self.owners.iter().any(|key| bundle.leads_from(*key) && !keys.is_keepers(*key))
        // An owner is replaced after a theft, so its successor has to know the key too.
        } else if self.given.lead_to(bundle)
            || self.given.following(bundle).any(|later| later.lists(agent, key))
        {
            true
        } else {
            return Err(format!(
                "the key of \"{agent}\" is on the word of {owner}, and not of the key given for \"{org}\""
            ));
        };
        self.uses.entry((agent.clone(), key)).or_default().push(signed);
        self.signers.insert(Vouched { agent: agent.clone(), owner, given });
        Ok(())
    }

    /// The same for a step, whose failure goes to `handoffs`. Returns whether it passed.
    pub(crate) fn vouch_for_step(
        &mut self,
        (at, time): (u64, Timestamp),
        step: &Record,
        keys: &TrustedKeys,
        handoffs: &mut Pass,
    ) -> bool {
        let signed = Signed { at, time, handoff: Some(step.id().clone()) };
        let vouched = self.vouch(signed, &step.body().author, step.public_key(), keys);
        vouched.map_err(|cause| handoffs.fail(at, step.id(), "unknown_key", &cause)).is_ok()
    }

    /// The same for a message that `messages` has just found valid.
    pub(crate) fn vouch_for_message(
        &mut self,
        (at, time): (u64, Timestamp),
        message: &Result<LoggedMessage, Contradiction>,
        keys: &TrustedKeys,
        messages: &mut Messages,
    ) -> bool {
        let keyring = keys.current();
        if keyring.org().is_some()
            && let Some(envelope) = message.iter().find_map(LoggedMessage::envelope)
            && let Claims { sender, timestamp, .. } = envelope.claims()
            && let Ok(key) = keyring.key(sender, envelope.key_id(), *timestamp)
            && let Err(cause) = self.vouch(Signed { at, time, handoff: None }, sender, key, keys)
        {
            messages.fail_last(Finding::fail("unknown_key", at, cause));
            return false;
        }
        true
    }

    /// The bundles that came too late, and with which the evidence has to be read again.
    pub(crate) fn late_bundles(&self) -> Vec<Bundle> {
        let is_needed = self.has_doubted && self.given.later.is_empty();
        self.first_given.values().filter(|_| is_needed).cloned().collect()
    }

    /// Takes in the auditor's bundles. Returns a finding for each that is not its organisation's.
    pub(crate) fn take_given_bundles(
        &mut self,
        keys: &TrustedKeys,
        now: Timestamp,
    ) -> Vec<Finding> {
        let mut findings = Vec::new();
        for bundle in std::mem::take(&mut self.given.bundles) {
            let (org, owner) = (bundle.org(), bundle.statement().owner());
            let mut earlier = bundle.successions().iter().map(|said| said.owner()).chain([owner]);
            let is_theirs = if keys.keyring().org() == Some(org) {
                earlier.any(|key| keys.lineage.was_trusted_at(key, now))
            } else if self.given.keys(org).is_empty() {
                self.table.get(org.as_str()).is_ok_and(|it| bundle.leads_from(it.statement().key()))
            } else {
                self.given.lead_to(&bundle)
            };
            if is_theirs {
                self.revoke(&bundle, None);
                self.given.bundles.push(bundle);
            } else {
                let what = format_args!(
                    "the given bundle of \"{org}\" is signed by {owner}, which neither --partner nor the evidence leads to"
                );
                findings.push(Finding::fail("untrusted_owner", 0, what));
            }
        }
        findings
    }

    /// The scoped ids of the keys that were revoked among the first so many records or, with no
    /// number, anywhere.
    pub(crate) fn revoked(&self, records: Option<u64>) -> impl Iterator<Item = Digest> {
        let counts = move |logged: &Option<(u64, _)>| {
            records.is_none_or(|end| logged.is_some_and(|(at, _)| at < end))
        };
        self.revoked.iter().filter(move |(_, (_, logged))| counts(logged)).map(|(id, _)| *id)
    }

    /// A finding for each partner that is only the keeper's word, where several owners were given.
    /// It fails if one of those is nobody's, since that may be the key that the partner really has.
    fn unverified(&self, keys: &TrustedKeys) -> Vec<Finding> {
        let partners = lock(&self.table.0);
        let bundles = Vec::from_iter(partners.values().filter_map(|it| it.bundle()));
        let is_used =
            |key: &PublicKey| keys.is_keepers(*key) || bundles.iter().any(|it| it.leads_from(*key));
        let finding = if self.owners.iter().all(is_used) { Finding::warn } else { Finding::fail };
        let doubted = self.signers.iter().filter(|it| !it.given && self.may_mean_partners);
        let doubt = |org| {
            finding(
                "partner_unverified",
                0,
                format!(
                    "none of the given keys vouches for the agents of \"{org}\", but only the keeper: give --partner {org}=KEY"
                ),
            )
        };
        BTreeSet::from_iter(doubted.filter_map(|it| it.agent.org()))
            .into_iter()
            .map(doubt)
            .collect()
    }

    /// Adds the signers, and the warnings about their keys, to a report that is otherwise complete.
    pub(crate) fn finish(self, keys: &TrustedKeys, report: &mut Report) {
        let issues = [std::mem::take(&mut report.integrity.issues), self.unverified(keys)].concat();
        report.integrity = IntegrityPass::new(report.integrity.records, issues);
        for ((agent, key), uses) in &self.uses {
            let revocation = self.revoked.get(&scoped_key_id(agent.org(), key.id()));
            let is_later = |it: &&Bundle| {
                agent.org() == Some(it.org().as_str()) && it.issued_at() > uses[0].time
            };
            let is_unlisted =
                self.given.bundles.iter().filter(is_later).any(|it| !it.lists(agent, *key));
            for (number, Signed { at, time, handoff }) in uses.iter().enumerate() {
                let whose = format!("key {} of \"{agent}\"", key.id().short());
                let mut finding = match revocation.filter(|(since, _)| since < time) {
                    Some((since, logged)) => {
                        let heard = logged.map_or("in the given bundle".into(), |(at, time)| {
                            format!("in record {at}, on {time}")
                        });
                        let what = format_args!(
                            "it was logged at {time}, and {whose} was later revoked as of {since}, {heard}"
                        );
                        let mut finding = Finding::warn("key_revoked", *at, what);
                        finding.old =
                            logged.zip(report.new_since).is_some_and(|((at, _), end)| at < end);
                        finding
                    }
                    None if is_unlisted && number == 0 => Finding::warn(
                        "partner_key_unlisted",
                        *at,
                        format_args!("the given bundle does not know {whose}, which signed this"),
                    ),
                    None => continue,
                };
                finding.interaction_id = handoff.as_ref().map(ToString::to_string);
                if handoff.is_some() {
                    &mut report.handoffs.issues
                } else {
                    &mut report.messages.issues
                }
                .push(finding);
            }
        }
        report.handoffs.issues.sort_by_key(|finding| finding.record);
        report.messages.issues.sort_by_key(|finding| finding.record);
        report.signers = self.signers.into_iter().collect();
    }
}

/// Warns where the auditor has given a key, and the evidence does not rest on it.
pub(crate) fn warn_of_silent_partners(options: &VerifyOptions, report: &mut Report) {
    let signed =
        |org: &OrgName| report.signers.iter().any(|it| it.agent.org() == Some(org.as_str()));
    let named = BTreeSet::from_iter(options.partners.named.iter().map(|(org, _)| org));
    let silent = named.into_iter().filter(|org| !signed(org)).map(|org| {
        Finding::warn(
            "partner_silent",
            0,
            format_args!(
                "no agent of \"{org}\" has a valid signature here, so none of this is its word"
            ),
        )
    });
    let findings = Vec::from_iter(silent);
    report.integrity.issues.extend(findings);
}
