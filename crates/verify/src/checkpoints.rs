//! Checks that checkpoints match the log, and that endorsed keys signed them.

use std::ops::Range;

use handseal_audit::{Checkpoint, Evidence, Finding, Gap, InvalidCheckpoint, RecordSet, Tree};
use handseal_core::Digest;
use handseal_identity::PublicKey;

use crate::options::VerifyOptions;

/// Holds the log against its own checkpoint, and against those kept elsewhere.
pub(crate) struct Checkpoints {
    claims: Vec<Claim>,
    unreadable: Option<InvalidCheckpoint>,
    tree: Tree,
    /// The positions of the records that are all there.
    own: Range<u64>,
}

/// The keys that trusted owners have endorsed.
pub(crate) struct LogKeys {
    /// Those whose checkpoint makes records count as verified.
    pub(crate) vouching: Vec<PublicKey>,
    /// The log must still extend what was kept from the time of any of these.
    pub(crate) ever: Vec<PublicKey>,
}

struct Claim {
    checkpoint: Checkpoint,
    is_kept: bool,
    /// The log's root at the checkpoint's size, once it has got that far.
    root: Option<Digest>,
}

impl Checkpoints {
    pub(crate) fn new(own: Option<&[u8]>, kept: &[Checkpoint], records: Range<u64>) -> Self {
        let own = own.map(|note| Checkpoint::parse(&String::from_utf8_lossy(note))).transpose();
        let all = own
            .iter()
            .flatten()
            .map(|own| (own, false))
            .chain(kept.iter().map(|kept| (kept, true)));
        let tree = Tree::default();
        let claims = all.map(|(checkpoint, is_kept)| Claim {
            checkpoint: checkpoint.clone(),
            is_kept,
            root: (checkpoint.size() == 0).then(|| tree.root()),
        });
        Self { claims: claims.collect(), unreadable: own.err(), tree, own: records }
    }

    /// The most records that any of them claims to cover.
    pub(crate) fn reach(&self) -> Option<u64> {
        self.claims.iter().map(|claim| claim.checkpoint.size()).max()
    }

    /// The tree of the records so far.
    pub(crate) fn tree(&self) -> &Tree {
        &self.tree
    }

    /// Those whose records are the log's, whoever signed them.
    pub(crate) fn extended(&self) -> impl Iterator<Item = &Checkpoint> {
        let matching = self.claims.iter().filter(|it| it.root == Some(it.checkpoint.root()));
        matching.map(|claim| &claim.checkpoint)
    }

    pub(crate) fn push(&mut self, leaf: Digest) {
        self.tree.push(leaf);
        self.note_root();
    }

    pub(crate) fn push_gap(&mut self, gap: &Gap) {
        self.tree.push_gap(gap);
        self.note_root();
    }

    fn note_root(&mut self) {
        for claim in
            self.claims.iter_mut().filter(|claim| claim.checkpoint.size() == self.tree.size())
        {
            claim.root = Some(self.tree.root());
        }
    }

    /// The records that nothing vouches for. `authentic_but` are those whose MACs or places are
    /// wrong, if the chain key was there to tell.
    pub(crate) fn unvouched(
        &self,
        log_keys: &LogKeys,
        authentic_but: Option<RecordSet>,
    ) -> RecordSet {
        let records = self.tree.size();
        // If no damaged line explains a mismatch, the log may have been written anew with its keys.
        let shows_rewrite = |claim: &&Claim| {
            let Claim { checkpoint, is_kept, root } = claim;
            let mut damaged = authentic_but.iter().flat_map(RecordSet::ranges);
            root.is_some_and(|root| root != checkpoint.root())
                && (*is_kept || log_keys.ever.iter().any(|key| checkpoint.is_signed_by(*key)))
                && damaged.all(|run| run.start >= checkpoint.size())
        };
        let rewritten =
            self.claims.iter().filter(shows_rewrite).map(|it| it.checkpoint.size()).min();
        let holds = |claim: &&Claim| {
            rewritten.is_none_or(|size| claim.is_kept && claim.checkpoint.size() < size)
                && claim.judge(records, &self.own, log_keys) == Ok(true)
        };
        let covered = self.claims.iter().filter(holds).map(|it| it.checkpoint.size()).max();
        let covered = covered.unwrap_or(0);
        match authentic_but.filter(|_| rewritten.is_none()) {
            Some(damaged) => damaged.ranges().map(|run| run.start.max(covered)..run.end).collect(),
            None => std::iter::once(covered..records).collect(),
        }
    }

    pub(crate) fn finish(
        self,
        options: &VerifyOptions,
        log_keys: &LogKeys,
        notes: &mut Vec<String>,
    ) -> (Evidence, Vec<Finding>) {
        let (records, chain_key) = (self.tree.size(), options.chain_key.is_some());
        let mut findings = Vec::from_iter(
            self.unreadable.map(|cause| Finding::fail("checkpoint_invalid", records, cause)),
        );
        let mut checkpoints = Vec::new();
        for claim in &self.claims {
            match claim.judge(records, &self.own, log_keys) {
                Ok(true) => checkpoints.push(claim.checkpoint.size()),
                Ok(false) => {}
                Err(finding) => findings.push(finding),
            }
        }
        let covered = checkpoints.iter().copied().max();
        let beyond = records - covered.unwrap_or(0);
        match (covered, chain_key) {
            (None, _) if !findings.is_empty() => {}
            (None, false) => findings.push(Finding::fail("checkpoint_missing", 0, "there is no file named `checkpoint`, and without the chain key nothing else vouches for these records")),
            (None, true) => notes.push("There is no checkpoint, so a missing tail cannot be ruled out.".into()),
            (Some(size), false) if beyond > 0 => {
                findings.push(Finding::warn("beyond_checkpoint", size, format_args!("{beyond} records lie beyond the checkpoint, and were not verified")));
            }
            (Some(size), _) => notes.push(format!("A signed checkpoint covers {size} records, and {beyond} lie beyond it.")),
        }
        for kept in options.kept.iter().filter(|_| findings.is_empty()) {
            notes.push(format!(
                "The log extends the checkpoint of {} records that was kept elsewhere.",
                kept.size()
            ));
        }
        notes.push(checked_with(options));
        (
            Evidence {
                chain_key,
                owners: options.pinned(),
                checkpoints,
                records_beyond_checkpoint: beyond,
                start: self.own.start,
                end: (self.own.end != u64::MAX).then_some(self.own.end),
                ..Evidence::default()
            },
            findings,
        )
    }
}

pub(crate) fn checked_with(options: &VerifyOptions) -> String {
    let owners: Vec<_> = options.pinned().iter().map(PublicKey::to_string).collect();
    let signatures = match &owners[..] {
        [] => "No owner is pinned, so nothing here is shown to be authentic".into(),
        owners => format!("Signatures were checked against the owner key {}", owners.join(" or ")),
    };
    let macs = if options.chain_key.is_some() {
        "MACs were checked with the chain key"
    } else {
        "MACs were not checked, as that takes the chain key"
    };
    format!("{signatures}; {macs}.")
}

pub(crate) fn unendorsed(name: &str, at: u64) -> Finding {
    Finding::fail(
        "checkpoint_invalid",
        at,
        format_args!("{name} is not signed by a log key that a trusted owner has endorsed"),
    )
}

impl Claim {
    /// Fails unless the log extends it. Returns whether it also vouches for the records.
    fn judge(&self, records: u64, own: &Range<u64>, log_keys: &LogKeys) -> Result<bool, Finding> {
        let (Self { checkpoint, is_kept, root }, size) = (self, self.checkpoint.size());
        let name = if *is_kept { "the checkpoint kept elsewhere" } else { "the log's checkpoint" };
        let is_signed_by =
            |keys: &[PublicKey]| keys.iter().any(|key| checkpoint.is_signed_by(*key));
        match root {
            None if *is_kept && size < own.start => Err(Finding::warn(
                "checkpoint_unchecked",
                own.start,
                format_args!(
                    "{name} covers {size} records, and the log is pruned up to {}: give the archives from there on too",
                    own.start
                ),
            )),
            None if *is_kept && size > own.end => Err(Finding::warn(
                "checkpoint_unchecked",
                own.end,
                format_args!(
                    "{name} covers {size} records, and the archive ends at {}: give the later parts too",
                    own.end
                ),
            )),
            None => Err(Finding::fail(
                "log_truncated",
                records,
                format_args!(
                    "{name} covers {size} records, but the log has {records}: it was cut or rolled back"
                ),
            )),
            Some(root) if *root != checkpoint.root() => Err(Finding::fail(
                "checkpoint_mismatch",
                size.saturating_sub(1),
                format_args!(
                    "the first {size} records are not those that {name} covers: they were changed, or it is another log's"
                ),
            )),
            Some(_) if is_signed_by(&log_keys.vouching) => Ok(true),
            Some(_) if *is_kept && is_signed_by(&log_keys.ever) => Ok(false),
            Some(_) => Err(unendorsed(name, size.saturating_sub(1))),
        }
    }
}
