//! Fetches partners' bundles over HTTP.

use std::{
    error::Error as StdError,
    io,
    path::Path,
    sync::{Arc, OnceLock},
    time::Duration,
};

use handseal_flow::{BundleUrl, Fetch, Fetched, bare_host};
use handseal_tls::Roots;
use http_body_util::{BodyExt, Limited};
use hyper::{Request, StatusCode, client::conn::http1, header::HOST};
use hyper_util::rt::TokioIo;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use crate::{
    Error,
    dial::{dial, runtime},
    tls,
};

/// For the whole of one fetch, so that a server cannot hold it up a byte at a time.
const FETCH_TIME: Duration = Duration::from_secs(10);

/// The way to partners' bundles, for a home. It needs no runtime of the caller's.
#[derive(Default)]
pub struct Fetcher {
    private: Roots,
    /// The system's roots are slow to read, and a short command needs none.
    tls: OnceLock<TlsConnector>,
}

impl Fetcher {
    /// Trusts the system's roots, and the certificates in this PEM file too.
    pub fn with_ca(ca: Option<&Path>) -> Result<Self, Error> {
        Ok(Self {
            private: ca.map(|file| tls::roots(Some(file))).transpose()?.unwrap_or_default(),
            ..Self::default()
        })
    }
}

impl Fetch for Fetcher {
    fn fetch(&self, url: &BundleUrl, limit: usize, done: Fetched) {
        let connector = || Arc::new(handseal_tls::client(self.private.clone().and_system())).into();
        let tls = (url.uri().scheme_str() == Some("https"))
            .then(|| self.tls.get_or_init(connector).clone());
        let (url, runtime) = match runtime() {
            Ok(runtime) => (url.clone(), runtime),
            Err(error) => return done(Err(error)),
        };
        runtime.spawn(async move {
            let body = timeout(FETCH_TIME, get(&url, tls, limit)).await;
            let body = body.unwrap_or_else(|_| Err("it did not answer in 10 s".into()));
            done(body.map_err(|cause| io::Error::other(format!("{url}: {cause}"))));
        });
    }
}

async fn get(
    url: &BundleUrl,
    tls: Option<TlsConnector>,
    limit: usize,
) -> Result<Vec<u8>, Box<dyn StdError + Send + Sync>> {
    let (authority, path) =
        url.uri().authority().zip(url.uri().path_and_query()).ok_or("it has no host")?;
    let port = authority.port_u16().unwrap_or(if tls.is_some() { 443 } else { 80 });
    let stream = dial(bare_host(authority.host()), port, tls.as_ref()).await?;
    let (mut sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
    let request =
        Request::get(path.as_str()).header(HOST, authority.as_str()).body(String::new())?;
    let exchange = async {
        let response = sender.send_request(request).await?;
        match response.status() {
            StatusCode::OK => {
                Ok(Limited::new(response.into_body(), limit).collect().await?.to_bytes().into())
            }
            status if status.is_redirection() => {
                Err(format!("it answers {status}, and no redirect is followed").into())
            }
            status => Err(format!("it answers {status}").into()),
        }
    };
    // The socket closes with this future, however much the server still has to say.
    tokio::select! {
        body = exchange => body,
        Err(error) = connection => Err(error.into()),
    }
}
