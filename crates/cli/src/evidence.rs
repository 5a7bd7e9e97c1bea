//! The options by which `verify` and `report` choose what to verify, and whom to trust.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use handseal::{
    Bundle, Clock, Observer, PartnerKey, PublicKey, Quorum, Report, SystemClock, Verifier,
    WitnessKey,
};
use handseal_airtrust as airtrust;
use serde::Serialize;

use crate::{Location, input, output};

/// What to verify, if not this home's log.
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("given").multiple(true))]
pub(crate) struct Evidence {
    /// Trust this owner's public key, and verify PATH with no home and no secret. Can repeat
    #[arg(long, value_name = "KEY", requires = "given", allow_hyphen_values = true, value_parser = PublicKey::from_pasted)]
    owner: Vec<PublicKey>,
    /// An export and its archives, or some of those; or a proof, with the other side's to compare
    #[arg(requires = "owner", group = "given")]
    path: Vec<PathBuf>,
    /// A folder that `prune` wrote, to verify as the start of the log. Can repeat
    #[arg(long, value_name = "DIR", num_args = 1.., group = "given")]
    archive: Vec<PathBuf>,
    /// Fail whatever claims to be this organisation's, and does not lead to this owner's key. Can repeat
    #[arg(long, value_name = "NAME=KEY")]
    partner: Vec<PartnerKey>,
    /// A later bundle of either side, whose revocations count too. Can repeat
    #[arg(long, value_name = "FILE")]
    bundle: Vec<PathBuf>,
    /// A checkpoint kept elsewhere, which the log must extend. Can repeat
    #[arg(long, value_name = "FILE")]
    checkpoint: Vec<PathBuf>,
    /// The same, and findings that already held then do not set the exit status, unless integrity fails
    #[arg(long, value_name = "CHECKPOINT")]
    new_since: Option<PathBuf>,
    /// Fail evidence that this witness has not cosigned, and say by when its records existed. Can repeat
    #[arg(long, value_name = "VKEY")]
    witness: Vec<WitnessKey>,
    /// How many of those witnesses are enough [default: all]
    #[arg(long, value_name = "N", requires = "witness")]
    quorum: Option<usize>,
    /// Fail a log with any other origin, the first line of its checkpoints. Repeat it for two proofs
    #[arg(long, value_name = "ORIGIN")]
    origin: Vec<String>,
    /// Verify an air-trust store, read-only
    #[arg(long, value_name = "FILE", conflicts_with_all = ["owner", "given", "partner", "bundle", "checkpoint", "new_since", "witness", "origin"])]
    db: Option<PathBuf>,
    /// Its chain key [default: AIR_TRUST_KEY, else ~/.air-trust/signing.key]
    #[arg(long, value_name = "TEXT", requires = "db", allow_hyphen_values = true)]
    key: Option<String>,
    /// A file that holds its chain key
    #[arg(long, value_name = "FILE", requires = "db", conflicts_with = "key")]
    key_file: Option<PathBuf>,
    /// Its agents' public keys [default: ~/.air-trust/keys]
    #[arg(long, value_name = "DIR", requires = "db")]
    keys: Option<PathBuf>,
}

/// The result, which serialises as its source has it.
#[derive(Serialize)]
#[serde(untagged)]
pub(crate) enum Verified {
    Ours(Report),
    AirTrust(airtrust::Verification),
}

impl Verified {
    pub(crate) fn report(&self) -> &Report {
        match self {
            Self::Ours(report) | Self::AirTrust(airtrust::Verification { report, .. }) => report,
        }
    }
}

impl Evidence {
    /// The export, proof or air-trust store. `None` for a home.
    pub(crate) fn path(&self) -> Option<&Path> {
        let archive = self.archive.first().filter(|_| !self.owner.is_empty());
        self.db.as_ref().or(self.path.first()).or(archive).map(PathBuf::as_path)
    }

    /// Every file and folder that the options name.
    pub(crate) fn inputs(&self) -> impl Iterator<Item = &PathBuf> {
        let Self { path, archive, bundle, checkpoint, new_since, db, key_file, keys, .. } = self;
        path.iter()
            .chain(archive)
            .chain(bundle)
            .chain(checkpoint)
            .chain([new_since, db, key_file, keys].into_iter().flatten())
    }

    /// An air-trust store shows `observer` nothing.
    pub(crate) fn verify(
        &self,
        location: &Location,
        observer: Option<&mut dyn Observer>,
    ) -> Result<Verified> {
        match (&self.db, self.path()) {
            (Some(db), _) => self.air_trust(db),
            (_, Some(_)) => {
                let verifier =
                    Verifier::new(self.owner.iter().copied().collect(), SystemClock.now());
                let verifier = self.configure(verifier, observer)?;
                Ok(Verified::Ours(handseal::verify_paths(
                    verifier,
                    &[&self.path[..], &self.archive].concat(),
                )?))
            }
            (None, None) => {
                let home = location.open_to_read()?;
                let verifier = self.configure(home.verifier()?, observer)?;
                Ok(Verified::Ours(home.verify_with_archives(verifier, &self.archive)?))
            }
        }
    }

    fn configure<'a>(
        &self,
        mut verifier: Verifier<'a>,
        observer: Option<&'a mut dyn Observer>,
    ) -> Result<Verifier<'a>> {
        if !self.witness.is_empty() {
            verifier = verifier.witnesses(Quorum::new(self.witness.clone(), self.quorum)?);
        }
        verifier = self.origin.iter().fold(verifier, |verifier, origin| verifier.origin(origin));
        for file in &self.checkpoint {
            verifier = verifier.checkpoint(input::checkpoint(file)?);
        }
        for PartnerKey { org, owner } in &self.partner {
            verifier = verifier.partner(org.clone(), *owner);
        }
        for file in &self.bundle {
            let bundle = Bundle::from_json(&input::text(file)?);
            verifier = verifier.bundle(bundle.with_context(|| file.display().to_string())?);
        }
        if let Some(file) = &self.new_since {
            verifier = verifier.new_since(input::checkpoint(file)?);
        }
        Ok(observer.into_iter().fold(verifier.progress(output::progress()), Verifier::observe))
    }

    fn air_trust(&self, db: &Path) -> Result<Verified> {
        let key = match (self.key.clone().filter(|key| !key.is_empty()), &self.key_file) {
            (Some(key), _) => key,
            (None, Some(file)) => airtrust::read_key_file(file)?,
            (None, None) => airtrust::default_key()?,
        };
        let mut verifier = airtrust::Verifier::new(&key).progress(output::progress());
        if let Some(folder) = self.keys.clone().or_else(airtrust::default_keys_folder) {
            verifier = verifier.keys(folder);
        }
        Ok(Verified::AirTrust(verifier.verify(db)?))
    }
}
