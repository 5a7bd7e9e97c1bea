//! The options that every command takes.

use std::path::PathBuf;

use handseal::Location;

use crate::input::any_path;

/// Where the home and its parts are.
#[derive(clap::Args)]
#[command(next_help_heading = "Where things are")]
pub(crate) struct LocationArgs {
    /// The folder of config, keys and log [env: HANDSEAL_HOME] [default: ~/.handseal]. HANDSEAL_SECRETS moves its private keys
    #[arg(long, global = true, value_name = "DIR", value_parser = any_path())]
    home: Option<PathBuf>,
    /// The config file [env: HANDSEAL_CONFIG] [default: handseal.json in the home]
    #[arg(long, global = true, value_name = "FILE", value_parser = any_path())]
    config: Option<PathBuf>,
    /// Keep the log, nonces and queues in this folder, or at this postgres:// URL [env: HANDSEAL_STORE]
    #[arg(long, global = true, value_name = "DIR|URL", value_parser = any_path())]
    store: Option<PathBuf>,
}

impl From<LocationArgs> for Location {
    fn from(LocationArgs { home, config, store }: LocationArgs) -> Self {
        Self { home, config, store, secrets: None }.or_environment()
    }
}
