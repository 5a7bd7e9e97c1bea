//! What is known of one partner, and which bundle may follow the one that is held.

use std::{
    cmp::Ordering,
    collections::HashMap,
    fmt,
    sync::{
        Arc,
        atomic::{self, AtomicBool},
    },
    time::Duration,
};

use handseal_core::{AgentId, Digest, OrgName, Timestamp};
use serde::{Deserialize, Serialize};

use crate::{
    Bundle, BundleFault, EndedKey, Fact, Fault, PartnerFault, PublicKey, Renewal, Statement,
    agent_keys::AgentKeys, sha256,
};

/// How far ahead of ours a partner's clock may be. A counter beyond that would shut out honest ones.
const CLOCK_TOLERANCE: Duration = Duration::from_secs(300);
/// At their longest, so many take 180 KB, and fit a log's record beside a bundle.
const MAX_KEPT: usize = 1000;

/// Where a [`Keyring`](crate::Keyring) finds partners.
pub trait PartnerSource: fmt::Debug + Send + Sync {
    /// The partner, or former partner, with this name.
    fn get(&self, org: &str) -> Result<Arc<Partner>, PartnerFault>;

    /// The time by which bundles expire. A verifier has none, since expiry voids no evidence.
    fn now(&self) -> Option<Timestamp>;
}

/// Our owner's word on an organisation, and the last bundle that was accepted from it.
#[derive(Clone, Debug)]
pub struct Partner {
    org: OrgName,
    statement: Statement,
    bundle: Option<Bundle>,
    /// Under the agents' full names, with the revocations that were kept from earlier bundles.
    pub(crate) keys: Arc<AgentKeys>,
    has_missed: Arc<AtomicBool>,
}

/// One change to a [`Partner`], as the log holds it.
#[derive(Clone, Debug, Serialize)]
#[serde(untagged)]
#[expect(missing_docs, reason = "the fields are described with their variants")]
pub enum PartnerChange {
    /// Our owner added or removed it.
    Statement { statement: Box<Statement> },
    /// It has other keys. `kept` are the earlier revocations that its bundle lacks.
    Bundle {
        bundle: Box<Bundle>,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        kept: Vec<EndedKey>,
    },
    /// It has the same keys for longer.
    Renewal { renewal: Renewal },
}

/// What one home tells another of a partner. Each part is signed, so anybody may carry it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PartnerUpdate {
    /// Our owner's word.
    pub statement: Statement,
    /// The partner's bundle.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bundle: Option<Bundle>,
}

impl Partner {
    /// How long a reply or a run at a gateway waits for a bundle that has its key.
    pub const NEW_KEY_WAIT: Duration = Duration::from_secs(6);

    /// A partner with no bundle yet. `None` if `statement` is about no partner.
    pub fn new(statement: Statement) -> Option<Self> {
        let (bundle, keys, has_missed) = Default::default();
        Some(Self { org: statement.partner()?.clone(), statement, bundle, keys, has_missed })
    }

    /// Its name.
    pub fn org(&self) -> &OrgName {
        &self.org
    }

    /// Our owner's last word on it, whose key is the one that was pinned.
    pub fn statement(&self) -> &Statement {
        &self.statement
    }

    /// Whether that word is that it is no longer a partner.
    pub fn is_removed(&self) -> bool {
        matches!(self.statement.fact(), Fact::PartnerRemoved(_))
    }

    /// Where its bundle is published.
    pub fn url(&self) -> Option<&str> {
        if let Fact::Partner(_, url) = self.statement.fact() { url.as_deref() } else { None }
    }

    /// The last bundle, unless another owner has been pinned since.
    pub fn bundle(&self) -> Option<&Bundle> {
        self.bundle.as_ref().filter(|held| held.leads_from(self.statement.key()))
    }

    /// Each key that it has ever revoked, with the earliest time that it gave.
    pub fn revoked(&self) -> impl Iterator<Item = (PublicKey, Timestamp)> {
        self.keys.revoked.values().map(|(_, key, since)| (*key, *since))
    }

    /// Fails if it is refused as a whole. With no `now`, its bundle never expires.
    pub fn check(&self, now: Option<Timestamp>) -> Result<(), PartnerFault> {
        let org = || self.org.clone();
        match (self.bundle(), now) {
            _ if self.is_removed() => Err(PartnerFault::Unknown(self.org.to_string())),
            (None, _) => Err(PartnerFault::NoBundle(org())),
            (Some(bundle), Some(now)) if now >= bundle.expires_at() => {
                Err(PartnerFault::Expired(org(), bundle.expires_at()))
            }
            (Some(bundle), Some(now)) if bundle.issued_at() > now.after(CLOCK_TOLERANCE) => {
                Err(PartnerFault::Ahead(org(), bundle.issued_at(), now))
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn key(
        &self,
        agent: &AgentId,
        key_id: Digest,
        dated: Timestamp,
    ) -> Result<PublicKey, Fault> {
        self.keys.key(agent, key_id, dated).map_err(|fault| match fault {
            Fault::UnknownKey { agent, .. } | Fault::UnknownSender(agent) => {
                self.has_missed.store(true, atomic::Ordering::Relaxed);
                PartnerFault::UnknownKey(agent, key_id).into()
            }
            fault => fault,
        })
    }

    /// Whether, since the last call, it was asked for a key that a newer bundle might have.
    pub fn take_miss(&self) -> bool {
        self.has_missed.swap(false, atomic::Ordering::Relaxed)
    }

    /// What accepting `bundle` would change, if anything. With no `now`, its dates are not judged.
    pub fn judge(
        &self,
        bundle: &Bundle,
        now: Option<Timestamp>,
    ) -> Result<Option<PartnerChange>, BundleFault> {
        let (owner, counter) = (bundle.statement().owner(), bundle.renewal().counter);
        if self.is_removed() || *bundle.org() != self.org {
            return Err(BundleFault::NotAPartner(bundle.org().clone()));
        }
        bundle.check_is_of(&self.org, self.statement.key())?;
        if let Some(now) = now.filter(|now| bundle.issued_at() > now.after(CLOCK_TOLERANCE)) {
            return Err(BundleFault::Ahead(bundle.issued_at(), now));
        } else if let Some(now) = now.filter(|now| *now >= bundle.expires_at()) {
            return Err(BundleFault::Expired(bundle.expires_at(), now));
        }
        let is_ahead = |date| now.is_some_and(|now| date > now.after(CLOCK_TOLERANCE));
        match self.bundle().map(|held| (held, held.statement())) {
            Some((held, said)) if said == bundle.statement() => {
                // One that was accepted on a fast clock must not shut out the honest ones after it.
                return match counter.cmp(&held.renewal().counter) {
                    _ if held.renewal() == bundle.renewal() => Ok(None),
                    Ordering::Equal => Err(BundleFault::Equivocal),
                    Ordering::Less if !is_ahead(held.issued_at()) => {
                        Err(BundleFault::RolledBack(bundle.issued_at(), held.issued_at()))
                    }
                    _ => Ok(Some(PartnerChange::Renewal { renewal: bundle.renewal() })),
                };
            }
            Some((_, said)) if !bundle.leads_from(said.owner()) => {
                return Err(BundleFault::Replaced(owner));
            }
            Some((held, said)) if said.owner() == owner => {
                match bundle.statement().at().cmp(&said.at()) {
                    // A date from a fast clock must not shut out what its owner says after a restore.
                    Ordering::Less if is_ahead(said.at()) && counter > held.renewal().counter => {}
                    Ordering::Less => {
                        return Err(BundleFault::OlderKeys(bundle.statement().at(), said.at()));
                    }
                    Ordering::Equal => return Err(BundleFault::Equivocal),
                    Ordering::Greater => {}
                }
            }
            _ => {}
        }
        match self.revocations_not_in(bundle) {
            kept if kept.len() > MAX_KEPT => Err(BundleFault::DropsRevocations(kept.len())),
            kept => Ok(Some(PartnerChange::Bundle { bundle: bundle.clone().into(), kept })),
        }
    }

    /// The revocations to keep beside `next`: those that it leaves out, or dates later.
    pub fn revocations_not_in(&self, next: &Bundle) -> Vec<EndedKey> {
        let Some(held) = &self.bundle else { return Vec::new() };
        let stays =
            HashMap::<_, _>::from_iter(next.revoked().iter().map(|ended| (ended.key, ended.at)));
        let lacked = self
            .keys
            .revoked
            .values()
            .filter(|(_, key, at)| stays.get(key).is_none_or(|new| new > at));
        let as_listed = |(agent, key, at): &(AgentId, _, _)| EndedKey {
            agent: agent.seen_from(&self.org),
            key: *key,
            at: *at,
        };
        let mut kept = Vec::from_iter(lacked.map(as_listed));
        kept.sort();
        // So many are a thief's doing, and must not shut out the owner that replaces the stolen one.
        let is_successors = held.statement().owner() != next.statement().owner();
        if kept.len() > MAX_KEPT && is_successors { Vec::new() } else { kept }
    }

    /// This partner after a change that was accepted.
    pub fn with(&self, change: PartnerChange) -> Result<Self, BundleFault> {
        match change {
            PartnerChange::Statement { statement } => {
                Ok(Self { statement: *statement, ..self.clone() })
            }
            PartnerChange::Renewal { renewal } => {
                let bundle =
                    self.bundle.as_ref().ok_or(BundleFault::BadRenewal)?.renewed(renewal)?;
                Ok(Self { bundle: Some(bundle), ..self.clone() })
            }
            PartnerChange::Bundle { bundle, kept } => {
                let (listed, mut keys) = (&bundle.keys, AgentKeys::default());
                let full = |agent: &AgentId| agent.in_full(&self.org);
                keys.set_current(listed.agents.iter().map(|(agent, key)| (full(agent), *key)));
                listed.retired.iter().for_each(|it| keys.retire(full(&it.agent), it.key, it.at));
                listed
                    .revoked
                    .iter()
                    .chain(&kept)
                    .for_each(|it| keys.revoke(full(&it.agent), it.key, it.at));
                Ok(Self { bundle: Some(*bundle), keys: keys.into(), ..self.clone() })
            }
        }
    }

    /// What to tell another home of it.
    pub fn update(&self) -> PartnerUpdate {
        PartnerUpdate {
            statement: self.statement.clone(),
            bundle: self.bundle().filter(|_| !self.is_removed()).cloned(),
        }
    }
}

/// A key's id, made one organisation's own, so that what a partner says of a key binds only itself.
/// `None` is our organisation. The id of zeros stands for all of a partner's keys.
pub fn scoped_key_id(org: Option<&str>, key_id: Digest) -> Digest {
    org.map_or(key_id, |org| sha256(&[org.as_bytes(), b"\n", &key_id.0].concat()))
}
