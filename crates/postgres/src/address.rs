//! Where the database is: its hosts, and the name by which a home remembers it.

use std::{fmt, net::IpAddr, path::Path, sync::atomic::AtomicUsize};

use handseal_store::StoreError;

use crate::{
    parameters::{self, Environment, Parameters},
    tls::Encryption,
    url::{self, Pairs},
};

const DEFAULT_PORT: u16 = 5432;

/// A URL, with all that the service file and the environment add to it.
pub struct Address {
    /// The hosts and the database alone: no user, password or option.
    pub(crate) name: String,
    /// There is at least one.
    pub(crate) hosts: Vec<Host>,
    /// The host that took the last connection.
    pub(crate) current: AtomicUsize,
    pub(crate) encryption: Encryption,
    pub(crate) parameters: Parameters,
}

pub(crate) struct Host {
    /// A name, an IP address, or the folder of a socket.
    pub(crate) name: String,
    /// Where to connect, in place of looking the name up.
    pub(crate) ip: Option<IpAddr>,
    pub(crate) port: u16,
}

impl Address {
    /// Connects to nothing.
    pub fn parse(url: &str, environment: Environment) -> Result<Self, StoreError> {
        let url = url::parse(url, parameters::is_known)?;
        let parameters = Parameters::gather(&url, environment)?;
        let hosts = hosts(&parameters)?;
        Ok(Self {
            name: name(&url, &parameters, &hosts),
            encryption: Encryption::choose(&parameters, hosts.iter().all(Host::is_this_machine))?,
            current: AtomicUsize::new(0),
            hosts,
            parameters,
        })
    }
}

impl Host {
    pub(crate) fn is_socket(&self) -> bool {
        self.ip.is_none() && self.name.starts_with('/')
    }

    /// Its name in the password file.
    pub(crate) fn passfile_name(&self) -> &str {
        if self.name == default_socket_folder() { "localhost" } else { &self.name }
    }

    fn is_this_machine(&self) -> bool {
        let has_local_name = self.name.starts_with('/')
            || self.name.eq_ignore_ascii_case("localhost")
            || self.name.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
        has_local_name && self.ip.is_none_or(|ip| ip.is_loopback())
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.name.replace('/', "%2F"), self.port)
    }
}

/// libpq's is chosen when it is built: the first by Linux distributions, the second by PostgreSQL.
fn default_socket_folder() -> &'static str {
    Some("/var/run/postgresql").filter(|folder| Path::new(folder).is_dir()).unwrap_or("/tmp")
}

fn hosts(parameters: &Parameters) -> Result<Vec<Host>, StoreError> {
    let [names, ips, ports] = ["host", "hostaddr", "port"].map(|name| {
        let list = parameters.text(name);
        Vec::from_iter(list.iter().flat_map(|list| list.split(',')).map(|it| it.trim().to_owned()))
    });
    let must =
        |name, what| StoreError::permanent(format!("{} must {what}", parameters.called(name)));
    let count = names.len().max(ips.len()).max(1);
    if !names.is_empty() && !ips.is_empty() && names.len() != ips.len() {
        return Err(must("hostaddr", "have one address for each host"));
    }
    if ports.len() > 1 && ports.len() != count {
        return Err(must("port", "have one number, or one for each host"));
    }
    let host = |at: usize| {
        let [name, ip, port] = [names.get(at), ips.get(at), ports.get(at).or(ports.first())]
            .map(|item| item.map(String::as_str).filter(|item| !item.is_empty()));
        let port = port.map_or(Ok(DEFAULT_PORT), str::parse);
        Ok(Host {
            name: name.or(ip).unwrap_or(default_socket_folder()).into(),
            ip: ip.map(str::parse).transpose().map_err(|_| must("hostaddr", "be an IP address"))?,
            port: port.map_err(|_| must("port", "be a number up to 65535"))?,
        })
    };
    (0..count).map(host).collect()
}

/// Homes have stored this, so what a URL is called must never change. That is why it leaves out
/// `hostaddr`, and lists a host that a later `host=` overrides.
fn name(url: &Pairs, parameters: &Parameters, hosts: &[Host]) -> String {
    let written = |name: &str| {
        let values = url.iter().filter(|(key, _)| key == name);
        Vec::from_iter(values.map(|(_, value)| String::from_utf8_lossy(value)))
    };
    let (names, ports) = (written("host"), written("port").join(","));
    let has_only_ips = parameters.bytes("host").is_none() && hosts.iter().any(|it| it.ip.is_some());
    let listed: Vec<_> = if names.len() > 1 || has_only_ips {
        let ports = Vec::from_iter(ports.split(',').map(|it| it.parse().unwrap_or(DEFAULT_PORT)));
        let names = names.iter().flat_map(|names| names.split(',')).enumerate();
        let port = |at: usize| *ports.get(at).or(ports.first()).unwrap_or(&DEFAULT_PORT);
        names
            .map(|(at, name)| Host { name: name.into(), ip: None, port: port(at) }.to_string())
            .collect()
    } else {
        hosts.iter().map(Host::to_string).collect()
    };
    let database = parameters.text("dbname").or(parameters.text("user")).unwrap_or_default();
    format!("postgres://{}/{database}", listed.join(","))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `variables` are `NAME=value`, with spaces between.
    fn parse(rest: &str, variables: &str) -> Result<Address, StoreError> {
        Address::parse(&format!("postgres://{rest}"), &|name| {
            let all = variables.split(' ').chain(["HOME=/nonexistent"]);
            all.filter_map(|it| it.split_once('=')).find(|it| it.0 == name).map(|it| it.1.into())
        })
    }

    #[test]
    fn tls_is_required_for_any_host_but_this_machine() {
        use Encryption::{Never, Preferred, Required};
        for (rest, variables, expected) in [
            ("127.0.0.1/db", "", Never),
            ("localhost/db?sslmode=verify-full", "", Required),
            ("localhost/db", "PGSSLMODE=verify-full", Required),
            ("localhost/db?sslrootcert=file", "", Required),
            ("localhost/db", "PGSSLROOTCERT=file", Preferred),
            ("localhost/db", "PGSSLROOTCERT=system", Required),
            ("/db?host=/run/postgresql", "", Never),
            ("db.example/db", "", Required),
            ("/db", "PGHOST=db.example PGSSLMODE=allow", Required),
            ("db.example/db?application_name=a&sslmode=prefer", "", Required),
            ("localhost,db.example/db", "", Required),
            ("localhost/db?hostaddr=192.0.2.1", "", Required),
            ("localhost/db", "PGHOSTADDR=192.0.2.1", Required),
            ("db.example/db?sslmode=disable", "PGSSLMODE=require", Never),
        ] {
            assert_eq!(parse(rest, variables).unwrap().encryption, expected, "{rest} {variables}");
        }
    }

    #[test]
    fn a_url_keeps_the_name_that_homes_have_stored() {
        for (rest, name) in [
            ("me:a/b@DB.example/my%20db?sslmode=require", "DB.example:5432/my db"),
            ("me@a:1,[::1],c:3", "a:1,::1:5432,c:3/me"),
            ("a", "a:5432/"),
            ("a/db?dbname=other", "a:5432/other"),
            ("%2Frun%2Fpg:1/db", "%2Frun%2Fpg:1/db"),
            ("/db?host=/run/pg&port=1", "%2Frun%2Fpg:1/db"),
            ("a:1/db?host=/run/pg", "a:1,%2Frun%2Fpg:1/db"),
            ("a/db?host=b&port=2", "a:5432,b:2/db"),
            ("/db?hostaddr=127.0.0.1&port=1", "/db"),
        ] {
            assert_eq!(parse(rest, "").unwrap().name, format!("postgres://{name}"));
        }
    }

    #[test]
    fn the_query_overrides_the_hosts_and_the_url_overrides_the_environment() {
        for (rest, expected) in [
            ("", "env:9"),
            ("a/db", "a:9"),
            (":1/db", "env:1"),
            ("a:1/db?port=2", "a:2"),
            ("a/db?host=b,c&port=1,2", "b:1 c:2"),
            ("a,b/db?port=1&user=me@here", "a:1 b:1"),
        ] {
            let hosts = parse(rest, "PGHOST=env PGPORT=9").unwrap().hosts;
            assert_eq!(Vec::from_iter(hosts.iter().map(Host::to_string)).join(" "), expected);
        }
    }

    #[test]
    fn an_error_names_the_parameter_and_repeats_no_value() {
        for (rest, variables, named) in [
            ("u:hunter@host:port/db", "", "not valid"),
            ("u:hunter/db", "", "not valid"),
            ("u:p@hunter@h/db", "", "not valid"),
            ("u:1?hunter=x@h/db", "", "not valid"),
            ("h/db?password=a&hunter=b", "", "not valid"),
            ("h/db?sslmod=hunter", "", "unknown parameter, sslmod"),
            ("h/db?port=hunter", "", "port must"),
            ("h/db?port=1,2", "", "port must"),
            ("h/db?connect_timeout=hunter", "", "connect_timeout must"),
            ("h/db?gssencmode=require", "", "gssencmode must"),
            ("h/db?sslpassword=hunter", "", "sslpassword is not supported"),
            ("h/db?sslmode=disable&sslnegotiation=direct", "", "sslnegotiation needs TLS"),
            ("h/db", "PGSSLMODE=hunter", "PGSSLMODE must"),
            ("h/db", "PGSSLCRL=hunter", "PGSSLCRL is not supported"),
            ("h/db", "PGSERVICE=hunter", "PGSERVICE"),
        ] {
            let error = parse(rest, variables).err().unwrap().to_string();
            assert!(error.contains(named) && !error.contains("hunter"), "{rest}: {error}");
        }
    }
}
