//! Answers questions from an export or an archive, with no home and no secret.

use std::{
    collections::{HashMap, HashSet},
    path::{Path, PathBuf},
    sync::Arc,
};

use handseal_audit::{Record, numbered, records::keys::KeyEvent};
use handseal_handoff::{
    Family, HandoffId, Listing, Logged, Reader, Revoked, ScannedSteps, Summary,
};
use handseal_store::{FileStore, Log, Store};

use crate::{
    Error, Filter, Finding, PublicKey, Report, Severity, Tail, Timestamp, Verifier, verify_path,
};

/// An export or an archive whose records are those that its checkpoint covers. It is only read.
pub struct LogFolder {
    path: PathBuf,
    store: Arc<FileStore>,
    /// The cursor of the first line that the checkpoint does not cover.
    end: u64,
    now: Timestamp,
    report: Report,
    /// The names of the failures, by record and by handoff.
    of_records: HashMap<u64, Vec<&'static str>>,
    of_handoffs: HashMap<String, Vec<&'static str>>,
}

impl LogFolder {
    /// Verifies the folder, and fails if its integrity does. Deadlines are judged by `now`.
    ///
    /// With no `owners` it goes by those that the log itself names. That exposes any change, unless
    /// the whole log was written and signed anew.
    pub fn open(path: &Path, owners: &[PublicKey], now: Timestamp) -> Result<Self, Error> {
        if path.is_file() {
            let advice = "is a file: give the folder of an export or an archive. For a proof, run `handseal verify`";
            return Err(Error::Location(format!("{} {advice}", path.display())));
        }
        let store = Arc::new(FileStore::exported(path));
        let log = store.snapshot()?;
        let trusted = if owners.is_empty() { named_owners(&*log)? } else { owners.to_vec() };
        let verifier = Verifier::new(trusted.into_iter().collect(), now).pinned(!owners.is_empty());
        let report = verify_path(verifier, path)?;
        if let Some(finding) = report.integrity.issues.iter().find(|it| is_failure(it)) {
            return Err(Error::Unverified { path: path.into(), finding: finding.clone().into() });
        }
        // From the front, since the verifier stops at a torn line and does not count what follows.
        let covered = report.evidence.iter().flat_map(|it| &it.checkpoints).max().copied();
        let first_beyond = numbered(log.read(0))
            .find(|line| !line.as_ref().is_ok_and(|(at, _)| Some(at.start) < covered))
            .transpose()?;
        drop(log);
        let (mut of_records, mut of_handoffs) =
            (HashMap::<_, Vec<_>>::new(), HashMap::<_, Vec<_>>::new());
        for Finding { issue, record, interaction_id, .. } in
            report.findings().filter(|it| is_failure(it))
        {
            of_records.entry(*record).or_default().push(*issue);
            if let Some(id) = interaction_id {
                of_handoffs.entry(id.clone()).or_default().push(*issue);
            }
        }
        let end = first_beyond.map_or(u64::MAX, |(_, line)| line.cursor);
        Ok(Self { path: path.into(), store, end, now, report, of_records, of_handoffs })
    }

    /// What the verifier found. Single records can fail, such as those under a revoked key.
    pub fn report(&self) -> &Report {
        &self.report
    }

    /// The names of the failures that were found in this record.
    pub fn failures(&self, seq: u64) -> &[&'static str] {
        self.of_records.get(&seq).map_or(&[], Vec::as_slice)
    }

    /// A reader of its records.
    pub fn tail(&self, filter: Filter) -> Tail {
        Tail::of_copy(self.store.clone(), self.end, filter)
    }

    /// Every handoff, in the order of the requests.
    pub fn handoffs(&self) -> Result<Vec<Summary>, Error> {
        let mut listing = Listing::new(self.revoked(), self.now);
        for line in self.store.snapshot()?.read(0) {
            let line = line?;
            Logged::step_in(&line)
                .filter(|_| line.cursor < self.end)
                .iter()
                .for_each(|it| listing.push(it));
        }
        let mut handoffs = listing.finish();
        handoffs.iter_mut().for_each(|summary| self.mark(summary));
        Ok(handoffs)
    }

    /// The handoff with this id, and the tree of its children. The id of a partner's handoff may
    /// lack the partner's name, if only one has such a handoff.
    pub fn handoff_family(&self, id: &HandoffId) -> Result<Family, Error> {
        let log = self.store.snapshot()?;
        let mut steps = ScannedSteps::new(&*log, self.end)?;
        let is_theirs = |it: &&HandoffId| {
            it.as_str().rsplit_once('@').is_some_and(|(own, _)| own == id.as_str())
        };
        let meant = match Vec::from_iter(steps.ids().filter(is_theirs))[..] {
            [only] if steps.ids().all(|it| it != id) => only.clone(),
            _ => id.clone(),
        };
        let family = Reader::new(&mut steps, self.revoked(), self.now).family(&meant)?;
        let mut family =
            family.ok_or_else(|| Error::NotInFolder { path: self.path.clone(), id: meant })?;
        let mut unmarked = vec![&mut family];
        while let Some(Family { summary, children, .. }) = unmarked.pop() {
            self.mark(summary);
            unmarked.extend(children);
        }
        Ok(family)
    }

    fn revoked(&self) -> Revoked<'_> {
        Revoked::Ids(&self.report.handoffs.revoked_keys)
    }

    fn mark(&self, summary: &mut Summary) {
        summary.failures =
            self.of_handoffs.get(summary.interaction_id.as_str()).cloned().unwrap_or_default();
    }
}

fn is_failure(finding: &Finding) -> bool {
    finding.severity == Severity::Fail
}

/// All that have signed a registry or a statement in this log.
fn named_owners(log: &dyn Log) -> Result<Vec<PublicKey>, Error> {
    let mut owners = HashSet::new();
    for line in log.read(0) {
        owners.extend(match Record::parse(&line?.bytes).ok().as_ref().and_then(KeyEvent::read) {
            Some(Ok(KeyEvent::Registry(change))) => change.signer(),
            Some(Ok(KeyEvent::Statement(statement))) => Some(statement.owner()),
            _ => None,
        });
    }
    Ok(Vec::from_iter(owners))
}
