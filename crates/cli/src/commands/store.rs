//! `handseal store`: moves a log to another store.

use std::path::PathBuf;

use anyhow::Result;
use handseal::store::FileStore;

use crate::{Exit, Location, output::say};

/// Move a log into PostgreSQL
#[derive(clap::Subcommand)]
#[command(
    after_help = "Example:\n  handseal --store postgres://handseal@db.example/handseal store import"
)]
pub(crate) enum Store {
    /// Move the home's log and live nonces into the empty database that --store names
    #[command(
        after_help = "Example:\n  handseal --store postgres://handseal@db.example/handseal store import"
    )]
    Import {
        /// The folder that holds the log, if it is not the home
        #[arg(long, value_name = "DIR")]
        from: Option<PathBuf>,
    },
}

impl Store {
    pub(super) fn run(self, location: &Location) -> Result<Exit> {
        let (Self::Import { from }, home) = (self, location.open()?);
        let folder = from.map_or_else(|| location.folder(), Ok)?;
        anyhow::ensure!(folder.is_dir(), handseal::Error::NotFound(folder));
        say!(
            "Moved {} records. From now on, give --store or HANDSEAL_STORE.",
            home.import_store(&FileStore::new(folder))?
        )?;
        Ok(Exit::Done)
    }
}
