//! Verifying a home, an export or a proof, and pruning a log.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use handseal::{
    Bundle, Checkpoint, Clock, Error, Home, LedgerError, Pruned, PublicKey, Quorum, Report,
    SystemClock, Verifier, local_time,
};
use handseal_core::text;
use rayon::ThreadPoolBuilder;

/// The report as JSON, and the severity of its worst finding.
pub type Verified = (String, Option<String>);

/// The texts of checkpoints, partners' names with their keys, the texts of bundles, and the witnesses.
pub type Given = (Vec<String>, Vec<(String, String)>, Vec<String>, Witnesses);

/// Their vkeys, the quorum, and the origins that the log may have.
pub type Witnesses = (Vec<String>, Option<usize>, Vec<String>);

/// Prunes a home's log. Records are dropped only where that is asked for in so many words.
pub fn prune(home: &Home, before: &str, archive: Option<&Path>, discard: bool) -> Result<Pruned> {
    if archive.is_some() == discard {
        bail!(Error::Location("give either a folder as `archive`, or `discard`".into()));
    }
    Ok(home.prune(local_time::parse(before)?, archive)?)
}

/// Verifies a home's log, with these archives as its start.
pub fn verify_home(home: &Home, archives: &[PathBuf], given: &Given) -> Result<Verified> {
    verify(home.verifier()?, given, |verifier| home.verify_with_archives(verifier, archives))
}

/// Verifies an export and its archives, or a proof and the other side's.
pub fn verify_paths(paths: &[PathBuf], owners: &[String], given: &Given) -> Result<Verified> {
    let owners = owners.iter().map(|key| match PublicKey::from_pasted(key)? {
        key if key.is_weak() => Err(Error::WeakKey.into()),
        key => anyhow::Ok(key),
    });
    let verifier = Verifier::new(owners.collect::<Result<_, _>>()?, SystemClock.now());
    verify(verifier, given, |verifier| handseal::verify_paths(verifier, paths))
}

fn verify(
    mut verifier: Verifier<'static>,
    (kept, partners, bundles, (witnesses, quorum, origins)): &Given,
    read: impl FnOnce(Verifier<'_>) -> Result<Report, Error> + Send,
) -> Result<Verified> {
    for text in kept {
        verifier = verifier.checkpoint(Checkpoint::parse(text)?);
    }
    for (name, key) in partners {
        verifier = verifier.partner(name.parse()?, PublicKey::from_pasted(key)?);
    }
    for text in bundles {
        verifier = verifier.bundle(Bundle::from_json(text::trim(text)).map_err(LedgerError::from)?);
    }
    if !witnesses.is_empty() || quorum.is_some() {
        let keys = witnesses.iter().map(|vkey| vkey.parse()).collect::<Result<_, _>>()?;
        verifier = verifier.witnesses(Quorum::new(keys, *quorum)?);
    }
    verifier = origins.iter().fold(verifier, |verifier, origin| verifier.origin(origin));
    // Rayon's global pool would have no threads after a fork, and checks would wait for it.
    let report = ThreadPoolBuilder::new().build()?.install(|| read(verifier))?;
    Ok((serde_json::to_string(&report)?, report.severity().map(|worst| worst.to_string())))
}
