//! Where a home and its parts are. This is the only reader of the variables that say so.

use std::{
    env,
    ffi::{OsStr, OsString},
    path::{self, Path, PathBuf},
};

use handseal_fs::Context;
use handseal_store::FileStore;

use crate::{Config, Error, Home, HomeOptions};

const VARIABLES: [&str; 4] =
    ["HANDSEAL_HOME", "HANDSEAL_CONFIG", "HANDSEAL_STORE", "HANDSEAL_SECRETS"];

/// Where a home and its parts are, as a user gives them to the command or to a binding.
#[derive(Clone, Default)]
pub struct Location {
    /// The folder. The default is `~/.handseal`.
    pub home: Option<PathBuf>,
    /// The config file, if it is not in the home.
    pub config: Option<PathBuf>,
    /// A folder or a `postgres://` URL for the log, if that is not in the home.
    pub store: Option<PathBuf>,
    /// The folder of private keys, if it is not in the home.
    pub secrets: Option<PathBuf>,
}

impl Location {
    /// Takes what is not given from `HANDSEAL_HOME`, `_CONFIG`, `_STORE` and `_SECRETS`.
    pub fn or_environment(self) -> Self {
        let [home, config, store, secrets] =
            VARIABLES.map(|name| env::var_os(name).map(PathBuf::from));
        Self {
            home: self.home.or(home),
            config: self.config.or(config),
            store: self.store.or(store),
            secrets: self.secrets.or(secrets.filter(|folder| folder != Path::new(""))),
        }
    }

    /// The same places, named so that they stay put when the working folder changes.
    pub fn absolute(&self) -> Result<Self, Error> {
        let absolute = |given: Option<PathBuf>| match given {
            Some(path) if !is_meant_as_database(&path) => {
                path::absolute(&path).cannot("find", &path).map(Some)
            }
            other => Ok(other),
        };
        let Self { config, store, secrets, .. } = self.clone();
        let [home, config, store, secrets] =
            [Some(self.folder()?), config, store, secrets].map(absolute);
        Ok(Self { home: home?, config: config?, store: store?, secrets: secrets? })
    }

    /// The variables by which another process, in any folder, finds the same places.
    pub fn variables(&self) -> Result<Vec<(&'static str, OsString)>, Error> {
        let Self { home, config, store, secrets } = self.absolute()?;
        let places = VARIABLES.into_iter().zip([home, config, store, secrets]);
        Ok(places.filter_map(|(name, place)| Some((name, place?.into()))).collect())
    }

    /// The home's folder.
    pub fn folder(&self) -> Result<PathBuf, Error> {
        let given = [("--home", &self.home), ("--config", &self.config), ("--store", &self.store)];
        for ((option, value), variable) in given.into_iter().zip(VARIABLES) {
            Self::not_empty(value.as_ref(), option, variable)?;
        }
        let default = || env::home_dir().map(|user| user.join(".handseal"));
        self.home
            .clone()
            .or_else(default)
            .ok_or(Error::Location("there is no home folder: give --home".into()))
    }

    /// The home that this describes, with a store of its own.
    pub fn options(&self) -> Result<HomeOptions, Error> {
        let mut options = Home::at(self.folder()?);
        if let Some(config) = &self.config {
            options = options.config(config);
        }
        if let Some(secrets) = &self.secrets {
            options = options.secrets(secrets);
        }
        let Some(store) = &self.store else { return Ok(options) };
        #[cfg(feature = "postgres")]
        if let Some(url) =
            store.to_str().filter(|url| handseal_postgres::PostgresStore::is_url(url))
        {
            let database = handseal_postgres::PostgresStore::new(url)
                .map_err(|cause| Error::Location(cause.to_string()))?;
            return Ok(
                options.store(database.with_cache_folder(self.folder()?.join("cache/postgres")))
            );
        }
        // Or the URL, password and all, would become the name of a folder.
        if is_meant_as_database(store) {
            let database =
                if cfg!(feature = "postgres") { "or" } else { "or, with the feature `postgres`," };
            return Err(Error::Location(format!(
                "--store takes a folder {database} a postgres:// URL"
            )));
        }
        Ok(options.store(FileStore::new(store)))
    }

    /// Opens the home.
    pub fn open(&self) -> Result<Home, Error> {
        self.options()?.open()
    }

    /// Opens the home to read its log, where a wrong folder must not pass for an empty log.
    pub fn open_to_read(&self) -> Result<Home, Error> {
        let home = self.open()?;
        if let Some(missing) = home.store().folder().filter(|folder| !folder.is_dir()) {
            return Err(Error::NotFound(missing.into()));
        }
        let is_bare = *home.config() == Config::default()
            && home.owners().is_ok_and(|owners| owners.pinned().is_empty())
            && home.store().snapshot()?.read(0).next().is_none();
        if is_bare {
            let folder = self.folder()?;
            return Err(Error::Location(format!(
                "{} has no config, owner or log, so it is not a home: check --home",
                folder.display()
            )));
        }
        Ok(home)
    }

    /// An empty value is most often a script's mistake, and the default might be another home or log.
    #[doc(hidden)]
    pub fn not_empty(
        value: Option<impl AsRef<OsStr>>,
        option: &str,
        variable: &str,
    ) -> Result<(), Error> {
        if value.is_none_or(|value| !value.as_ref().is_empty()) {
            return Ok(());
        }
        Err(Error::Location(match env::var_os(variable) {
            Some(value) if value.is_empty() => {
                format!("{variable} is empty: give it a value, or unset it")
            }
            _ => format!("{option} is empty: give it a value, or leave it out"),
        }))
    }
}

fn is_meant_as_database(store: &Path) -> bool {
    let store = store.to_string_lossy();
    ["://", "postgres:", "postgresql:", "password="].iter().any(|sign| store.contains(sign))
}
