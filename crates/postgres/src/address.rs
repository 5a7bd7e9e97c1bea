//! Reads a database URL and its TLS options.

use std::{fmt, net::IpAddr, path::PathBuf, time::Duration};

use handseal_store::StoreError;
use percent_encoding::percent_decode_str;
use rustls::RootCertStore;
use tokio_postgres::{
    Config,
    config::{Host, SslMode, TargetSessionAttrs},
};
use tokio_postgres_rustls::MakeRustlsConnect;

/// Where the database is, and how it is to be trusted. No error repeats any of the URL, since a
/// slip in it can put the password in any part.
pub(crate) struct Address {
    pub(crate) config: Config,
    pub(crate) tls: MakeRustlsConnect,
}

impl Address {
    pub(crate) fn parse(url: &str) -> Result<Self, StoreError> {
        let invalid = || {
            StoreError::permanent(
                "the database URL is not valid: write postgres://user:password@host:port/name, with special characters percent-encoded",
            )
        };
        let (base, query) = url.trim().split_once('?').unwrap_or((url.trim(), ""));
        // The driver takes all before the first `@` for the user, whom the server names in errors.
        if query.contains('@') || base.matches('@').count() > 1 {
            return Err(invalid());
        }
        // The driver knows neither `verify-full` nor `sslrootcert`.
        let (ours, others): (Vec<_>, Vec<_>) = query
            .split('&')
            .partition(|pair| pair.starts_with("sslmode=") || pair.starts_with("sslrootcert="));
        let value = |name| ours.iter().rev().find_map(|pair| pair.strip_prefix(name));
        let mut config: Config =
            format!("{base}?{}", others.join("&")).parse().map_err(|_| invalid())?;

        let is_local = config.get_hosts().iter().all(is_this_machine)
            && config.get_hostaddrs().iter().all(IpAddr::is_loopback);
        let encrypts = match value("sslmode=") {
            Some("disable") => false,
            Some("require" | "verify-ca" | "verify-full") => true,
            // These would let anybody on the way turn TLS off.
            None | Some("prefer" | "allow") => !is_local || value("sslrootcert=").is_some(),
            Some(_) => {
                return Err(StoreError::permanent(
                    "sslmode must be disable, require or verify-full",
                ));
            }
        };
        config.ssl_mode(if encrypts { SslMode::Require } else { SslMode::Disable });
        if let (None, Ok(password)) = (config.get_password(), std::env::var("PGPASSWORD")) {
            config.password(password);
        }
        if config.get_hosts().len() > 1
            && config.get_target_session_attrs() == TargetSessionAttrs::Any
        {
            config
                .target_session_attrs(TargetSessionAttrs::ReadWrite)
                .connect_timeout(Duration::from_secs(1));
        }
        if config.get_application_name().is_none() {
            config.application_name("handseal");
        }
        let file = value("sslrootcert=").filter(|file| *file != "system");
        let file = file.map(|file| PathBuf::from(&*percent_decode_str(file).decode_utf8_lossy()));
        let roots = if encrypts {
            handseal_tls::roots(file.as_deref())
        } else {
            Ok(RootCertStore::empty())
        };
        let roots = roots.map_err(|error| {
            StoreError::permanent(format!("sslrootcert cannot be used: {error}"))
        })?;
        Ok(Self { config, tls: MakeRustlsConnect::new(handseal_tls::client(roots)) })
    }
}

/// The hosts and the database alone: no user, password or option.
impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (config, ports) = (&self.config, self.config.get_ports());
        let hosts = config.get_hosts().iter().enumerate().map(|(at, host)| {
            let port = ports.get(at).or(ports.first()).unwrap_or(&5432);
            match host {
                Host::Tcp(name) => format!("{name}:{port}"),
                Host::Unix(folder) => {
                    format!("{}:{port}", folder.display().to_string().replace('/', "%2F"))
                }
            }
        });
        let database = config.get_dbname().or(config.get_user()).unwrap_or_default();
        write!(f, "postgres://{}/{database}", Vec::from_iter(hosts).join(","))
    }
}

fn is_this_machine(host: &Host) -> bool {
    match host {
        Host::Unix(_) => true,
        Host::Tcp(name) => {
            name.eq_ignore_ascii_case("localhost")
                || name.parse().is_ok_and(|address: IpAddr| address.is_loopback())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tls_is_required_for_any_host_but_this_machine() {
        for (rest, mode) in [
            ("127.0.0.1/db", SslMode::Disable),
            ("localhost/db?sslmode=verify-full", SslMode::Require),
            ("/db?host=/run/postgresql", SslMode::Disable),
            ("db.example/db", SslMode::Require),
            ("db.example/db?application_name=a&sslmode=prefer", SslMode::Require),
            ("localhost,db.example/db", SslMode::Require),
            ("localhost/db?hostaddr=192.0.2.1", SslMode::Require),
            ("db.example/db?sslmode=disable", SslMode::Disable),
        ] {
            assert_eq!(
                Address::parse(&format!("postgres://{rest}")).unwrap().config.get_ssl_mode(),
                mode,
                "{rest}"
            );
        }
    }

    #[test]
    fn an_error_repeats_nothing_of_the_url() {
        for url in [
            "postgres://u:hunter2@host:port/db",
            "postgres://h/db?hunter2=1",
            "postgres://u:p@hunter2@h/db",
            "postgres://h/db?password=hunter2&user=me@h",
        ] {
            let error = Address::parse(url).err().unwrap().to_string();
            assert!(error.contains("not valid") && !error.contains("hunter2"), "{error}");
        }
    }
}
