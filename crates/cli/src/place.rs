use std::{
    ffi::OsString,
    path::{self, Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use handseal::{Config, Error, Home, HomeOptions, store::FileStore};
use handseal_postgres::PostgresStore;

use crate::input::{any_path, not_empty};

/// Where the home and its parts are.
#[derive(clap::Args)]
#[command(next_help_heading = "Where things are")]
pub struct Place {
    /// The folder of config, keys and log [default: ~/.handseal]. HANDSEAL_SECRETS moves its private keys
    #[arg(long, global = true, env = "HANDSEAL_HOME", value_name = "DIR", value_parser = any_path())]
    home: Option<PathBuf>,
    /// The config file [default: handseal.json in the home]
    #[arg(long, global = true, env = "HANDSEAL_CONFIG", value_name = "FILE", value_parser = any_path())]
    config: Option<PathBuf>,
    /// Keep the log, nonces and queues in this folder, or at this postgres:// URL
    #[arg(
        long,
        global = true,
        env = "HANDSEAL_STORE",
        hide_env_values = true,
        value_name = "DIR|URL",
        value_parser = any_path()
    )]
    store: Option<PathBuf>,
    #[arg(skip = secrets_variable())]
    secrets: Option<PathBuf>,
}

impl Place {
    /// These places, or those that the command would use. They stay put when the environment or
    /// the working folder changes.
    pub fn settled(
        home: Option<PathBuf>,
        config: Option<PathBuf>,
        store: Option<PathBuf>,
        secrets: Option<PathBuf>,
    ) -> Result<Self> {
        let settle = |given: Option<PathBuf>| match given {
            Some(path) if path != Path::new("") && !is_meant_as_database(&path) => {
                path::absolute(path).map(Some)
            }
            other => Ok(other),
        };
        Ok(Self {
            home: settle(home.or_else(|| variable("HANDSEAL_HOME")))?,
            config: settle(config.or_else(|| variable("HANDSEAL_CONFIG")))?,
            store: settle(store.or_else(|| variable("HANDSEAL_STORE")))?,
            secrets: settle(secrets.or_else(secrets_variable))?,
        })
    }

    pub(crate) fn folder(&self) -> Result<PathBuf> {
        not_empty(self.home.as_ref(), "--home", "HANDSEAL_HOME")?;
        not_empty(self.config.as_ref(), "--config", "HANDSEAL_CONFIG")?;
        not_empty(self.store.as_ref(), "--store", "HANDSEAL_STORE")?;
        let default = || std::env::home_dir().map(|user| user.join(".handseal"));
        self.home.clone().or_else(default).context("there is no home folder: give --home")
    }

    /// The home that they describe, with a store of its own.
    pub fn options(&self) -> Result<HomeOptions> {
        let mut options = Home::at(self.folder()?);
        if let Some(config) = &self.config {
            options = options.config(config);
        }
        if let Some(secrets) = &self.secrets {
            options = options.secrets(secrets);
        }
        Ok(match (self.database(), &self.store) {
            (Some(url), _) => options.store(
                PostgresStore::new(url)?.with_cache_folder(self.folder()?.join("cache/postgres")),
            ),
            // Or the URL, password and all, would become the name of a folder.
            (None, Some(other)) if is_meant_as_database(other) => {
                bail!("--store takes a folder or a postgres:// URL")
            }
            (None, Some(folder)) => options.store(FileStore::new(folder)),
            (None, None) => options,
        })
    }

    fn database(&self) -> Option<&str> {
        self.store.as_ref()?.to_str().filter(|store| PostgresStore::is_url(store))
    }

    /// The variables by which another process, in any folder, finds the same places.
    pub(crate) fn variables(&self) -> Result<Vec<(&'static str, OsString)>> {
        let Self { config, store, secrets, .. } = self;
        let Self { home, config, store, secrets } =
            Self::settled(Some(self.folder()?), config.clone(), store.clone(), secrets.clone())?;
        let names = ["HANDSEAL_HOME", "HANDSEAL_CONFIG", "HANDSEAL_STORE", "HANDSEAL_SECRETS"];
        let places = names.into_iter().zip([home, config, store, secrets]);
        Ok(places.filter_map(|(name, place)| Some((name, place?.into()))).collect())
    }

    pub(crate) fn open(&self) -> Result<Home> {
        Ok(self.options()?.open()?)
    }

    /// Opens the home to read its log, where a wrong folder must not pass for an empty log.
    pub(crate) fn open_to_read(&self) -> Result<Home> {
        let home = self.open()?;
        if let Some(missing) = home
            .store()
            .cache_folder()
            .filter(|folder| !home.store().is_shared() && !folder.is_dir())
        {
            bail!(Error::NotFound(missing.into()));
        }
        let is_bare = *home.config() == Config::default()
            && home.owners().is_ok_and(|owners| owners.pinned().is_empty())
            && home.store().snapshot()?.read(0).next().is_none();
        ensure!(
            !is_bare,
            "{} has no config, owner or log, so it is not a home: check --home",
            self.folder()?.display()
        );
        Ok(home)
    }
}

fn variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).map(PathBuf::from)
}

fn secrets_variable() -> Option<PathBuf> {
    variable("HANDSEAL_SECRETS").filter(|folder| folder != Path::new(""))
}

fn is_meant_as_database(store: &Path) -> bool {
    let store = store.to_string_lossy();
    ["://", "postgres:", "postgresql:", "password="].iter().any(|sign| store.contains(sign))
}
