//! libpq's connection parameters: from the URL, or else the service file, or else the environment.

use std::{
    collections::HashMap,
    ffi::{OsStr, OsString},
    os::unix::ffi::{OsStrExt, OsStringExt},
    path::{self, Path, PathBuf},
    time::Duration,
};

use handseal_store::StoreError;

use crate::{service, url::Pairs};
use Takes::{Anything, Nothing, Number, OneOf};

/// Reads an environment variable.
pub(crate) type Environment<'a> = &'a dyn Fn(&str) -> Option<OsString>;

enum Takes {
    Anything,
    Number,
    OneOf(&'static [&'static str]),
    /// It asks for something that handseal cannot do, and must not pretend to.
    Nothing,
}

const FLAG: Takes = OneOf(&["0", "1"]);
const TLS_VERSION: Takes = OneOf(&["TLSv1", "TLSv1.1", "TLSv1.2", "TLSv1.3"]);
const SSL_MODE: Takes =
    OneOf(&["disable", "allow", "prefer", "require", "verify-ca", "verify-full"]);
const SESSION: Takes =
    OneOf(&["any", "read-write", "read-only", "primary", "standby", "prefer-standby"]);

/// Each parameter, its variable if it has one, and its values.
const ALL: &[(&str, &str, Takes)] = &[
    ("host", "PGHOST", Anything),
    ("hostaddr", "PGHOSTADDR", Anything),
    ("port", "PGPORT", Anything),
    ("dbname", "PGDATABASE", Anything),
    ("user", "PGUSER", Anything),
    ("password", "PGPASSWORD", Anything),
    ("passfile", "PGPASSFILE", Anything),
    ("service", "PGSERVICE", Anything),
    ("options", "PGOPTIONS", Anything),
    ("application_name", "PGAPPNAME", Anything),
    ("fallback_application_name", "", Anything),
    ("connect_timeout", "PGCONNECT_TIMEOUT", Number),
    ("target_session_attrs", "PGTARGETSESSIONATTRS", SESSION),
    ("load_balance_hosts", "PGLOADBALANCEHOSTS", OneOf(&["disable", "random"])),
    ("keepalives", "", Number),
    ("keepalives_idle", "", Number),
    ("keepalives_interval", "", Number),
    ("keepalives_count", "", Number),
    // The driver's name for the one above.
    ("keepalives_retries", "", Number),
    ("tcp_user_timeout", "", Number),
    ("channel_binding", "PGCHANNELBINDING", OneOf(&["disable", "prefer", "require"])),
    ("sslmode", "PGSSLMODE", SSL_MODE),
    ("ssl", "", OneOf(&["true"])),
    ("requiressl", "PGREQUIRESSL", FLAG),
    ("sslnegotiation", "PGSSLNEGOTIATION", OneOf(&["postgres", "direct"])),
    ("sslrootcert", "PGSSLROOTCERT", Anything),
    ("sslcert", "PGSSLCERT", Anything),
    ("sslkey", "PGSSLKEY", Anything),
    ("sslcertmode", "PGSSLCERTMODE", OneOf(&["disable", "allow"])),
    ("sslsni", "PGSSLSNI", FLAG),
    ("ssl_min_protocol_version", "PGSSLMINPROTOCOLVERSION", TLS_VERSION),
    ("ssl_max_protocol_version", "PGSSLMAXPROTOCOLVERSION", OneOf(&["TLSv1.2", "TLSv1.3"])),
    // These have no effect, as in a libpq that was built without GSSAPI or compression.
    ("gssencmode", "PGGSSENCMODE", OneOf(&["disable", "prefer"])),
    ("gssdelegation", "", Anything),
    ("gsslib", "", Anything),
    ("krbsrvname", "", Anything),
    ("sslcompression", "", Anything),
    ("client_encoding", "", Anything),
    ("min_protocol_version", "PGMINPROTOCOLVERSION", OneOf(&["3.0"])),
    ("max_protocol_version", "", Anything),
    ("require_auth", "PGREQUIREAUTH", Nothing),
    ("requirepeer", "PGREQUIREPEER", Nothing),
    ("sslcrl", "PGSSLCRL", Nothing),
    ("sslcrldir", "PGSSLCRLDIR", Nothing),
    ("sslpassword", "", Nothing),
];

pub(crate) fn is_known(name: &str) -> bool {
    ALL.iter().any(|(known, ..)| *known == name)
}

/// Checked values. An empty one counts as not given.
pub(crate) struct Parameters {
    /// Each with what the user called it: the parameter, or its variable.
    values: HashMap<&'static str, (&'static str, Vec<u8>)>,
    home: Option<PathBuf>,
    /// Files are read for each connection, by when the process may be in another folder.
    working_folder: PathBuf,
}

impl Parameters {
    pub(crate) fn gather(url: &Pairs, variable: Environment) -> Result<Self, StoreError> {
        let variable = |name: &str| variable(name).filter(|value| !value.is_empty());
        let last = |pairs: &Pairs, name: &str| {
            let found = pairs.iter().rfind(|(key, value)| key == name && !value.is_empty());
            found.map(|(_, value)| value.clone())
        };
        let home = variable("HOME").map(PathBuf::from).or_else(std::env::home_dir);
        let files = [
            variable("PGSERVICEFILE")
                .map(PathBuf::from)
                .or_else(|| Some(home.as_ref()?.join(".pg_service.conf"))),
            variable("PGSYSCONFDIR").map(|folder| Path::new(&folder).join("pg_service.conf")),
        ];
        let service = last(url, "service").or_else(|| Some(variable("PGSERVICE")?.into_vec()));
        let service = match service.as_deref().map(String::from_utf8_lossy) {
            Some(name) => service::find(&name, files.into_iter().flatten(), is_known)?,
            None => Pairs::new(),
        };

        let mut values = HashMap::new();
        for &(name, fallback, ref takes) in ALL {
            let (called, value) = match last(url, name).or_else(|| last(&service, name)) {
                Some(value) => (name, value),
                None if fallback.is_empty() => continue,
                None => match variable(fallback) {
                    Some(value) => (fallback, value.into_vec()),
                    None => continue,
                },
            };
            takes.check(called, &String::from_utf8_lossy(&value))?;
            values.insert(name, (called, value));
        }
        Ok(Self { values, home, working_folder: path::absolute(".").unwrap_or_default() })
    }

    /// What to call a parameter in an error.
    pub(crate) fn called(&self, name: &'static str) -> &'static str {
        self.values.get(name).map_or(name, |(called, _)| called)
    }

    pub(crate) fn bytes(&self, name: &str) -> Option<&[u8]> {
        self.values.get(name).map(|(_, value)| value.as_slice())
    }

    pub(crate) fn text(&self, name: &str) -> Option<String> {
        self.bytes(name).map(|value| String::from_utf8_lossy(value).into())
    }

    pub(crate) fn is(&self, name: &str, value: &str) -> bool {
        self.bytes(name) == Some(value.as_bytes())
    }

    /// A number, if it is above 0.
    pub(crate) fn count(&self, name: &str) -> Option<u32> {
        self.text(name)?.trim().parse().ok().filter(|count| *count > 0)
    }

    pub(crate) fn seconds(&self, name: &str) -> Option<Duration> {
        self.count(name).map(|count| Duration::from_secs(count.into()))
    }

    /// The file that a parameter names, or else `default` in the user's home, if that exists.
    pub(crate) fn file(&self, name: &str, default: &str) -> Option<PathBuf> {
        match self.bytes(name) {
            Some(file) => Some(self.working_folder.join(OsStr::from_bytes(file))),
            None => Some(self.home.as_ref()?.join(default)).filter(|file| file.exists()),
        }
    }
}

impl Takes {
    fn check(&self, called: &str, value: &str) -> Result<(), StoreError> {
        let fault = match self {
            Number if value.trim().parse::<i32>().is_err() => "must be a whole number".into(),
            OneOf(values) if !values.contains(&value) => {
                format!("must be one of the values that handseal supports: {}", values.join(", "))
            }
            Nothing => "is not supported by handseal: leave it out".into(),
            _ => return Ok(()),
        };
        Err(StoreError::permanent(format!("{called} {fault}")))
    }
}
