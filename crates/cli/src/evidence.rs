use std::path::PathBuf;

use anyhow::Result;
use handseal::Report;
use handseal_airtrust as airtrust;
use serde::Serialize;

use crate::{Place, output};

/// What to verify, if not this home's log.
#[derive(clap::Args)]
pub(crate) struct Evidence {
    /// Verify an air-trust store, read-only
    #[arg(long, value_name = "FILE")]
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
    pub(crate) fn verify(&self, place: &Place) -> Result<Verified> {
        let Some(db) = &self.db else {
            let home = place.open_to_read()?;
            return Ok(Verified::Ours(
                home.verifier()?.progress(output::progress()).verify(home.store())?,
            ));
        };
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
