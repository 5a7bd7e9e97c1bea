//! Binds a socket, and accepts connections until it is told to stop.

use std::{
    net::SocketAddr,
    sync::Arc,
    thread::{self, JoinHandle},
    time::Duration,
};

use axum::Router;
use handseal_flow::Gateway;
use hyper::{
    Request,
    server::conn::http1,
    service::{Service, service_fn},
};
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::{Semaphore, oneshot},
    task::spawn_blocking,
    time::{Instant, sleep, timeout, timeout_at},
};
use tokio_rustls::TlsAcceptor;

use super::{
    connection::Connection,
    http,
    places::Places,
    pre_auth::PreAuthStream,
    state::{End, Shared, Tally},
};
use crate::{
    Error, Options, Tls,
    socket::{CLOSE_TIME, Stream},
};

/// How long to wait when `accept` fails, as it does while there are no file descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// A gateway with a socket to listen on.
pub struct Server {
    socket: std::net::TcpListener,
    metrics: Option<std::net::TcpListener>,
    shared: Arc<Shared>,
}

impl Server {
    /// Binds the address. Clients can dial from now on, and are answered once the server runs.
    pub fn bind(gateway: Gateway, mut options: Options) -> Result<Self, Error> {
        let address = options.listen;
        if !address.ip().is_loopback() && options.tls.is_none() {
            return Err(Error::NeedsTls(address));
        }
        options.limits = options.limits.usable()?;
        let backlog = options.limits.sockets();
        let socket = listen(&mut options.listen, backlog)?;
        let metrics = options.metrics.as_mut().map(|at| listen(at, backlog)).transpose()?;
        let shared = Shared {
            gateway,
            places: Places::new(&options.limits).into(),
            in_flight: Semaphore::new(options.limits.in_flight_bytes as usize).into(),
            options,
            closed: Tally::default(),
            publishing: Arc::default(),
        };
        Ok(Self { socket, metrics, shared: shared.into() })
    }

    /// The address, with the port that was picked.
    pub fn local_addr(&self) -> SocketAddr {
        self.shared.options.listen
    }

    /// [`Options::metrics`], with the port that was picked.
    pub fn metrics_addr(&self) -> Option<SocketAddr> {
        self.shared.options.metrics
    }

    /// The address as a `ws://` or `wss://` URL.
    pub fn url(&self) -> String {
        let scheme = if self.shared.options.tls.is_some() { "wss" } else { "ws" };
        format!("{scheme}://{}", self.local_addr())
    }

    /// Serves until `shutdown` completes. Then it [stops](Gateway::stop) the gateway, and returns
    /// once clients have been told.
    pub async fn run(self, shutdown: impl Future<Output = ()>) -> Result<(), Error> {
        let Self { socket, metrics, shared } = self;
        let Options { listen: address, limits, .. } = shared.options;
        let register = |socket| {
            TcpListener::from_std(socket).map_err(|cause| Error::Listen { address, cause })
        };
        let (listener, metrics) = (register(socket)?, metrics.map(register).transpose()?);
        let monitors = async {
            match metrics {
                Some(listener) => accept(listener, None, http::metrics_router(), &shared).await,
                None => std::future::pending().await,
            }
        };
        let (tls, router) = (shared.options.tls.as_ref(), http::router(&shared.options));
        tokio::select! {
            () = accept(listener, tls, router, &shared) => {}
            () = monitors => {}
            () = shutdown => tracing::info!("stopping"),
        }
        let gateway = shared.gateway.clone();
        let _ = spawn_blocking(move || gateway.stop(limits.grace)).await;
        let _ = timeout(CLOSE_TIME, shared.places.all_free()).await;
        Ok(())
    }

    /// Runs the server on threads of its own, for a host that has no tokio runtime.
    pub fn spawn(self) -> Result<Background, Error> {
        let (address, url, (stop, stopped)) = (self.local_addr(), self.url(), oneshot::channel());
        let serve = move || {
            tokio::runtime::Runtime::new()
                .map_err(Error::Runtime)
                .and_then(|runtime| {
                    let ended = runtime.block_on(self.run(async { _ = stopped.await }));
                    // A proof of a key may be waiting for a store that is stuck.
                    runtime.shutdown_timeout(CLOSE_TIME);
                    ended
                })
                .unwrap_or_else(|error| tracing::error!(%error, "the server ended"));
        };
        let thread = thread::Builder::new().name("handseal-server".into()).spawn(serve);
        Ok(Background { address, url, running: Some((stop, thread.map_err(Error::Runtime)?)) })
    }
}

/// A server on threads of its own. Dropping this stops it and its gateway, and waits for that.
#[must_use = "the server stops when this is dropped"]
pub struct Background {
    address: SocketAddr,
    url: String,
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl Background {
    /// See [`Server::local_addr`].
    pub fn local_addr(&self) -> SocketAddr {
        self.address
    }

    /// See [`Server::url`].
    pub fn url(&self) -> &str {
        &self.url
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

/// Puts the port that was picked into `address`.
fn listen(address: &mut SocketAddr, backlog: u32) -> Result<std::net::TcpListener, Error> {
    let listener = std::net::TcpListener::bind(*address).and_then(|listener| {
        listener.set_nonblocking(true)?;
        // After a restart all clients come back at once, and std leaves room for only 128.
        socket2::SockRef::from(&listener).listen(backlog.try_into().unwrap_or(i32::MAX))?;
        *address = listener.local_addr()?;
        Ok(listener)
    });
    listener.map_err(|cause| Error::Listen { address: *address, cause })
}

async fn accept(listener: TcpListener, tls: Option<&Tls>, router: Router, shared: &Arc<Shared>) {
    loop {
        let (stream, peer) = match listener.accept().await {
            Ok(accepted) => accepted,
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                sleep(ACCEPT_PAUSE).await;
                continue;
            }
        };
        let place = shared.places.enter(peer, |evicted| shared.ended(evicted, End::Full)).await;
        let deadline = Instant::now() + shared.options.limits.admission_time;
        let connection =
            Connection { shared: shared.clone(), peer, deadline, admitted: Arc::default(), place };
        let (connection, router) = (Arc::new(connection), router.clone());
        let tls = tls.map(|tls| tls.acceptor.clone());
        tokio::spawn(async move {
            let serve = timeout_at(deadline, serve_http(stream, tls, &connection, router));
            if let Some(served) = connection.place.unless_evicted(serve).await
                && let Err(end) = served.unwrap_or(Err(End::Late))
            {
                connection.shared.ended(peer, end);
            }
        });
    }
}

/// Returns when the socket is closed, or has become a WebSocket with a task of its own.
async fn serve_http(
    stream: TcpStream,
    tls: Option<TlsAcceptor>,
    connection: &Arc<Connection>,
    router: Router,
) -> Result<(), End> {
    stream.set_nodelay(true).map_err(|_| End::Left)?;
    let stream: Box<dyn Stream> = match tls {
        Some(tls) => Box::new(tls.accept(stream).await.map_err(|_| End::Tls)?),
        None => Box::new(stream),
    };
    let stream = TokioIo::new(PreAuthStream::new(stream, connection.admitted.clone()));
    let router = TowerToHyperService::new(router);
    let service = service_fn(|mut request: Request<_>| {
        request.extensions_mut().insert(connection.clone());
        router.call(request)
    });
    let served = http1::Builder::new().serve_connection(stream, service).with_upgrades().await;
    served.map_err(|_| End::Left)
}
