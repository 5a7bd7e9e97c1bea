//! The variables that the user's command is given in every run.

use std::{
    collections::BTreeMap,
    env,
    ffi::{OsStr, OsString},
};

const STORE: &str = "HANDSEAL_STORE";

/// How the names start of libpq's variables that find a database or log in to it.
const LIBPQ: [&str; 9] = [
    "PGHOST",
    "PGPORT",
    "PGDATABASE",
    "PGUSER",
    "PGPASS",
    "PGSERVICE",
    "PGOPTIONS",
    "PGSSL",
    "PGOAUTH",
];

pub(super) struct Environment(BTreeMap<OsString, OsString>);

impl Environment {
    /// This process's own, with `places` on top.
    pub(super) fn new(places: Vec<(&'static str, OsString)>) -> Self {
        let places = places.into_iter().map(|(name, value)| (name.into(), value));
        Self(env::vars_os().chain(places).collect())
    }

    /// Takes out libpq's variables and, if the store `is_database`, its URL under any name.
    pub(super) fn withhold_database(&mut self, is_database: bool) {
        let url = self.0.get(OsStr::new(STORE)).filter(|_| is_database);
        let url = url.map(|url| url.to_string_lossy().into_owned());
        self.0.retain(|name, value| {
            !LIBPQ.iter().any(|start| name.as_encoded_bytes().starts_with(start.as_bytes()))
                && url.as_ref().is_none_or(|url| !value.to_string_lossy().contains(url))
        });
    }

    pub(super) fn variables(&self) -> impl Iterator<Item = (&OsString, &OsString)> {
        self.0.iter()
    }
}
