//! `handseal serve`: runs a gateway on the network.

use std::{
    net::{SocketAddr, ToSocketAddrs},
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result};
use handseal::{Mode, flow::Gateway};
use handseal_server::{Limits, Options, Publisher, Server, Tls};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::org::Life;
use crate::{
    Exit, Location,
    network::{self, Certificates},
    output::say,
};

/// File descriptors that connections must leave for the log, the keys and the runtime.
const OWN_FILES: u64 = 128;

/// Run a gateway, which checks, logs and carries messages between connected agents
#[derive(clap::Args)]
#[command(after_help = "Example:\n  handseal serve --listen 127.0.0.1:18789")]
pub(crate) struct Serve {
    /// HOST:PORT, where port 0 picks a free one. Any address but loopback needs TLS
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:18789", value_parser = address)]
    listen: SocketAddr,
    /// The certificate chain, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// Its private key, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// A name that clients dial, at a proxy that ends TLS. Can repeat
    #[arg(long, value_name = "NAME", value_parser = host)]
    host: Vec<String>,
    /// Serve /metrics at this HOST:PORT, in plain HTTP [default: at --listen, unless that has TLS]
    #[arg(long, value_name = "ADDR", value_parser = address)]
    metrics: Option<SocketAddr>,
    /// Serve this organisation's bundle at /.well-known/handseal. It shows every agent's name to anybody
    #[arg(long)]
    publish: bool,
    #[command(flatten)]
    life: Life,
    #[command(flatten)]
    certificates: Certificates,
}

impl Serve {
    pub(super) fn run(self, location: &Location) -> Result<Exit> {
        let home = location.open()?;
        let _following = network::Following::start(&home)?;
        let _polling = network::Following::partners(&home, &self.certificates)?;
        let _witnessing = network::Following::witnesses(&home, &self.certificates)?;
        let publish = self.publish.then(|| {
            let issue = home.publisher(self.life.span());
            Arc::new(move || issue().map_err(|error| error.to_string())) as Publisher
        });
        let tls = self.tls_cert.zip(self.tls_key);
        let tls = tls.map(|(chain, key)| Tls::from_pem_files(&chain, &key)).transpose()?;
        let mut options = Options {
            listen: self.listen,
            tls,
            hosts: self.host,
            metrics: self.metrics,
            publish: publish.clone(),
            ..Options::default()
        };
        options.limits.connections = make_room(options.limits)?;
        let server = Server::bind(Gateway::start(&home)?, options)?;
        let mode = home.config().settings.mode;
        if mode != Mode::Enforce {
            tracing::warn!(%mode, "messages that fail their checks will be delivered");
        }
        if let Some(key) = home.unendorsed_log_key() {
            tracing::warn!(
                "this gateway signs no checkpoints until the owner runs `handseal keys add --log --public {key} --gateway URL`"
            );
        }
        if let Some(Err(cause)) = publish.map(|issue| issue()) {
            tracing::warn!("no bundle is published yet: {cause}");
        }
        let runtime = tokio::runtime::Runtime::new()?;
        let ended = runtime.block_on(async {
            let stop = network::stop_signal()?;
            say!("listening on {}", server.url())?;
            if let Some(address) = server.metrics_addr() {
                // Whoever started this may have read the first line and left.
                let _ = say!("metrics on http://{address}/metrics");
            }
            server.run(stop).await?;
            Ok(Exit::Done)
        });
        // A proof of a key may be waiting for a store that is stuck.
        runtime.shutdown_timeout(Duration::from_secs(1));
        ended
    }
}

/// Raises the limit on open files, and says how many of the `wanted` connections fit under it.
/// With more, idle sockets could keep the log from being opened.
fn make_room(wanted: Limits) -> Result<u32> {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let files = (u64::from(wanted.sockets()) + OWN_FILES).min(maximum.unwrap_or(u64::MAX));
    if current.is_some_and(|current| current < files) {
        setrlimit(Resource::Nofile, Rlimit { current: Some(files), maximum })
            .context("cannot raise the limit on open files")?;
    }
    let room = files.saturating_sub(OWN_FILES).max(files / 2);
    let fits = |&connections: &u32| u64::from(Limits { connections, ..wanted }.sockets()) <= room;
    let connections = (1..=wanted.connections).rfind(fits).unwrap_or(1);
    if connections < wanted.connections {
        tracing::warn!(connections, "`ulimit -n` leaves room for fewer connections than usual");
    }
    Ok(connections)
}

fn address(text: &str) -> Result<SocketAddr> {
    let found = text.to_socket_addrs().ok().and_then(|all| all.min_by_key(SocketAddr::is_ipv6));
    found.context("give HOST:PORT, such as 127.0.0.1:18789")
}

fn host(text: &str) -> Result<String> {
    let is_name = !text.is_empty() && !text.contains('/') && text.matches(':').count() != 1;
    is_name.then(|| text.into()).context("give the name alone, with no scheme or port")
}
