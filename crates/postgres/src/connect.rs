//! Tries the hosts in turn, each with a deadline of its own, until one is of the kind wanted.

use std::{
    error::Error as _, future::poll_fn, io, net::IpAddr, sync::atomic::Ordering::Relaxed,
    time::Duration,
};

use handseal_store::StoreError;
use rustls::CertificateError;
use tokio::{net::lookup_host, sync::mpsc, time::timeout};
use tokio_postgres::{
    AsyncMessage, Client, Config, Connection, Error, NoTls, Notification, Socket,
    config::{ChannelBinding, SslMode, SslNegotiation},
    tls::TlsStream,
};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::{
    address::{Address, Host},
    failure::{Failure, limited},
    parameters::Parameters,
    passfile,
    tls::{self, Encryption},
};

/// The default `connect_timeout`. libpq's, which is for ever, would hang a gateway.
const PATIENCE: Duration = Duration::from_secs(3);

/// The server gives up on a wait just before the client would. It also drops a client that freezes
/// in the middle of an answer, whose session never counts as idle and so would keep its locks.
const SETTINGS: &str = "SET lock_timeout = '4s'; SET tcp_user_timeout = '10s'";
const KIND: &str = "SELECT pg_is_in_recovery(), current_setting('transaction_read_only') = 'on'";

pub(crate) type Notifications = mpsc::UnboundedReceiver<Notification>;
type Connected = (Client, Notifications);

pub(crate) async fn connect(address: &Address) -> Result<Connected, Failure> {
    let Address { hosts, parameters, .. } = address;
    let mut order = Vec::from_iter(hosts.iter().enumerate());
    if parameters.is("load_balance_hosts", "random") {
        fastrand::shuffle(&mut order);
    } else {
        // A silent host then costs a process one wait, and not one for each connection.
        order.rotate_left(address.current.load(Relaxed));
    }
    let kind = parameters.text("target_session_attrs");
    let kinds = match kind.as_deref() {
        Some("prefer-standby") => vec!["standby", "any"],
        Some(kind) => vec![kind],
        None if hosts.len() > 1 => vec!["read-write"],
        None => vec!["any"],
    };
    let mut failures = Vec::new();
    for kind in kinds {
        failures.clear();
        for &(at, host) in &order {
            match (Attempt { address, host, kind }).run().await {
                Ok(connected) => {
                    address.current.store(at, Relaxed);
                    return Ok(connected);
                }
                Err(causes) => failures.extend(causes.into_iter().map(|cause| (host, cause))),
            }
        }
    }
    Err(summary(failures, hosts.len() > 1))
}

/// One error that tells what became of each attempt.
fn summary(failures: Vec<(&Host, Failure)>, names_hosts: bool) -> Failure {
    let waited = failures.iter().any(|(_, failure)| failure.is_silence());
    let (mut lines, mut is_permanent) = (Vec::new(), false);
    for (host, failure) in failures {
        let error = StoreError::from(failure);
        is_permanent |= error.is_permanent();
        lines.push(if names_hosts { format!("{host}: {error}") } else { error.to_string() });
    }
    lines.dedup();
    let wrap = if is_permanent { StoreError::permanent } else { StoreError::new };
    Failure::Explained { error: wrap(lines.join("; ")), waited }
}

struct Attempt<'a> {
    address: &'a Address,
    host: &'a Host,
    /// A value of `target_session_attrs`.
    kind: &'a str,
}

impl Attempt<'_> {
    /// Tries each of the host's addresses.
    async fn run(&self) -> Result<Connected, Vec<Failure>> {
        let ways: &[bool] = match self.address.encryption {
            _ if self.host.is_socket() => &[false],
            Encryption::Never => &[false],
            Encryption::Preferred => &[true, false],
            Encryption::Required => &[true],
        };
        let mut failures = Vec::new();
        for ip in self.ips().await.map_err(|failure| vec![failure])? {
            for &encrypts in ways {
                let failure = match self.open(ip, encrypts).await {
                    Ok(connected) => return Ok(connected),
                    Err(failure) => failure,
                };
                let is_silent = failure.is_silence();
                failures.push(failure);
                if is_silent {
                    break;
                }
            }
        }
        Err(failures)
    }

    fn patience(&self) -> Duration {
        self.address.parameters.seconds("connect_timeout").unwrap_or(PATIENCE)
    }

    /// A socket has one address, which is `None`.
    async fn ips(&self) -> Result<Vec<Option<IpAddr>>, Failure> {
        let Host { name, ip, port } = self.host;
        if ip.is_some() || self.host.is_socket() {
            return Ok(vec![*ip]);
        }
        let found = timeout(self.patience(), lookup_host((name.as_str(), *port))).await;
        let found = found
            .map_err(|_| Failure::Silent)?
            .map_err(|error| StoreError::new(format!("the database cannot be reached: {error}")))?;
        Ok(found.map(|found| Some(found.ip())).collect())
    }

    async fn open(&self, ip: Option<IpAddr>, encrypts: bool) -> Result<Connected, Failure> {
        let parameters = &self.address.parameters;
        let mut config = config(parameters);
        config.host(&self.host.name).port(self.host.port);
        if let Some(ip) = ip {
            config.hostaddr(ip);
        }
        let password = self.password();
        if let Ok(password) = &password {
            config.password(password);
        }
        let tls = if encrypts { Some(tls::client(parameters)?) } else { None };
        config.ssl_mode(if encrypts { SslMode::Require } else { SslMode::Disable });

        let opened = limited(self.patience(), async {
            let (client, notifications) = match tls {
                Some(tls) => drive(config.connect(MakeRustlsConnect::new(tls)).await?),
                None => drive(config.connect(NoTls).await?),
            };
            client.batch_execute(SETTINGS).await?;
            Ok(self.is_of_kind(&client).await?.then_some((client, notifications)))
        });
        match opened.await {
            Ok(Some(connected)) => Ok(connected),
            Ok(None) => Err(Failure::from(StoreError::new(format!(
                "the database is not \"{}\", as {} asks",
                self.kind,
                parameters.called("target_session_attrs")
            )))),
            Err(Failure::Driver(error)) => Err(self.with_advice(error, password.err())),
            Err(failure) => Err(failure),
        }
    }

    async fn is_of_kind(&self, db: &Client) -> Result<bool, Error> {
        if self.kind == "any" {
            return Ok(true);
        }
        let row = db.query_typed_one(KIND, &[]).await?;
        let (is_standby, is_read_only): (bool, bool) = (row.try_get(0)?, row.try_get(1)?);
        Ok(match self.kind {
            "primary" => !is_standby,
            "standby" => is_standby,
            "read-only" => is_read_only,
            _ => !is_read_only,
        })
    }

    /// The password, or what to say if the server turns out to want one.
    fn password(&self) -> Result<Vec<u8>, String> {
        let parameters = &self.address.parameters;
        if let Some(password) = parameters.bytes("password") {
            return Ok(password.into());
        }
        let file = parameters
            .file("passfile", ".pgpass")
            .ok_or("give it in the URL, in PGPASSWORD or in ~/.pgpass")?;
        let called =
            parameters.bytes("passfile").map_or("~/.pgpass", |_| parameters.called("passfile"));
        let user = parameters.text("user").or_else(|| whoami::username().ok()).unwrap_or_default();
        let database = parameters.text("dbname").unwrap_or_else(|| user.clone());
        let port = self.host.port.to_string();
        passfile::find(&file, [self.host.passfile_name(), &port, &database, &user])
            .map_err(|error| format!("{called} cannot be used: {error}"))?
            .ok_or_else(|| format!("no line of {called} matches"))
    }

    /// Adds the parameter to look at, where the driver's words do not show it.
    fn with_advice(&self, error: Error, no_password: Option<String>) -> Failure {
        let cause = error.source();
        let io = cause.and_then(|cause| cause.downcast_ref::<io::Error>());
        let is_direct = self.address.parameters.is("sslnegotiation", "direct");
        let advice = match io.and_then(|io| io.get_ref()?.downcast_ref::<rustls::Error>()) {
            Some(rustls::Error::InvalidCertificate(CertificateError::NotValidForNameContext {
                ..
            })) => Some("sslmode=verify-ca with sslrootcert=FILE accepts any name".into()),
            Some(rustls::Error::InvalidCertificate(_) | rustls::Error::Other(_)) => {
                Some("every sslmode verifies the certificate, against sslrootcert=FILE".into())
            }
            _ if is_direct
                && io.is_some_and(|io| io.kind() != io::ErrorKind::ConnectionRefused) =>
            {
                Some("sslnegotiation=direct needs PostgreSQL 17 or later, with TLS".into())
            }
            // The driver has no other sign of this.
            _ => {
                no_password.filter(|_| cause.is_some_and(|it| it.to_string() == "password missing"))
            }
        };
        let Some(advice) = advice else { return Failure::Driver(error) };
        let error = StoreError::from(Failure::Driver(error));
        let wrap = if error.is_permanent() { StoreError::permanent } else { StoreError::new };
        wrap(format!("{error} ({advice})")).into()
    }
}

/// What is the same for every host.
fn config(parameters: &Parameters) -> Config {
    let mut config = Config::new();
    if let Some(user) = parameters.text("user") {
        config.user(user);
    }
    if let Some(dbname) = parameters.text("dbname") {
        config.dbname(dbname);
    }
    if let Some(options) = parameters.text("options") {
        config.options(options);
    }
    // By this name, those who wait for the log's lock can tell who has it.
    let name = parameters.text("application_name").or(parameters.text("fallback_application_name"));
    config.application_name(name.unwrap_or_else(|| {
        let machine = whoami::hostname().unwrap_or_default();
        format!("handseal process {} on {machine}", std::process::id())
    }));
    if parameters.is("sslnegotiation", "direct") {
        config.ssl_negotiation(SslNegotiation::Direct);
    }
    config.channel_binding(match parameters.text("channel_binding").as_deref() {
        Some("disable") => ChannelBinding::Disable,
        Some("require") => ChannelBinding::Require,
        _ => ChannelBinding::Prefer,
    });
    config.keepalives(!parameters.is("keepalives", "0"));
    if let Some(idle) = parameters.seconds("keepalives_idle") {
        config.keepalives_idle(idle);
    }
    if let Some(interval) = parameters.seconds("keepalives_interval") {
        config.keepalives_interval(interval);
    }
    if let Some(count) =
        parameters.count("keepalives_count").or(parameters.count("keepalives_retries"))
    {
        config.keepalives_retries(count);
    }
    if let Some(millis) = parameters.count("tcp_user_timeout") {
        config.tcp_user_timeout(Duration::from_millis(millis.into()));
    }
    config
}

/// Runs the connection whenever its runtime runs.
fn drive(
    (client, mut connection): (Client, Connection<Socket, impl TlsStream + Unpin + Send + 'static>),
) -> Connected {
    let (notified, notifications) = mpsc::unbounded_channel();
    tokio::spawn(async move {
        while let Some(Ok(message)) = poll_fn(|context| connection.poll_message(context)).await {
            if let AsyncMessage::Notification(notification) = message {
                let _ = notified.send(notification);
            }
        }
    });
    (client, notifications)
}
