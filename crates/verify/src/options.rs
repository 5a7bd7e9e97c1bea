//! What a verifier was told before it read anything.

use handseal_audit::{ChainKey, Checkpoint, RecordSet};
use handseal_core::{OrgName, Timestamp};
use handseal_identity::{Bundle, Owners, PublicKey, Statement};

use crate::Quorum;

/// What a log is held against.
#[derive(Clone)]
pub(crate) struct VerifyOptions {
    pub(crate) owners: Owners,
    /// False if `owners` is only the key that lies beside the log, which its keeper could have made.
    pub(crate) are_pinned: bool,
    pub(crate) chain_key: Option<ChainKey>,
    /// Statements that bear on records before them: successions and backdated revocations.
    pub(crate) known_statements: Vec<Statement>,
    /// The records that an earlier reading found nothing to vouch for.
    pub(crate) unvouched: RecordSet,
    pub(crate) kept: Vec<Checkpoint>,
    pub(crate) new_since: Option<u64>,
    pub(crate) quorum: Option<Quorum>,
    /// The log must have one of these origins, if there are any.
    pub(crate) origins: Vec<String>,
    pub(crate) now: Timestamp,
    pub(crate) partners: GivenPartners,
}

/// What the auditor knows of other organisations than the keeper's.
#[derive(Clone, Default)]
pub(crate) struct GivenPartners {
    pub(crate) named: Vec<(OrgName, PublicKey)>,
    /// The keys for any organisation that is not named. With none, the keeper's word is taken.
    pub(crate) others: Vec<PublicKey>,
    pub(crate) bundles: Vec<Bundle>,
    /// Bundles from further on in the evidence, which show the way to a key that was given.
    pub(crate) later: Vec<Bundle>,
}

impl GivenPartners {
    pub(crate) fn named_keys(&self, org: &OrgName) -> Vec<PublicKey> {
        self.named.iter().filter(|(name, _)| name == org).map(|(_, key)| *key).collect()
    }

    pub(crate) fn keys(&self, org: &OrgName) -> Vec<PublicKey> {
        Some(self.named_keys(org))
            .filter(|keys| !keys.is_empty())
            .unwrap_or_else(|| self.others.clone())
    }

    /// Whether a key that was given for its organisation signed `bundle`, or a successor of one.
    pub(crate) fn lead_to(&self, bundle: &Bundle) -> bool {
        self.keys(bundle.org()).into_iter().any(|key| bundle.leads_from(key))
    }

    /// The bundles under a key that was given, whose owners succeed that of `earlier`.
    pub(crate) fn following<'a>(&'a self, earlier: &'a Bundle) -> impl Iterator<Item = &'a Bundle> {
        let all = self.bundles.iter().chain(&self.later).filter(|it| it.org() == earlier.org());
        all.filter(|it| self.lead_to(it) && it.leads_from(earlier.statement().owner()))
    }
}

impl VerifyOptions {
    pub(crate) fn pinned(&self) -> Vec<PublicKey> {
        if self.are_pinned { self.owners.keys() } else { Vec::new() }
    }
}
