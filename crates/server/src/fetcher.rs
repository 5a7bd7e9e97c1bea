//! The HTTP client, which fetches partners' bundles.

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
use hyper::{Method, Request, StatusCode, Uri, client::conn::http1, header::HOST};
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

    /// Begins a request and returns at once. No redirect is followed.
    pub(crate) fn call(&self, call: Call, done: impl FnOnce(io::Result<Answer>) + Send + 'static) {
        let connector = || Arc::new(handseal_tls::client(self.private.clone().and_system())).into();
        let tls = (call.url.scheme_str() == Some("https"))
            .then(|| self.tls.get_or_init(connector).clone());
        let runtime = match runtime() {
            Ok(runtime) => runtime,
            Err(error) => return done(Err(error)),
        };
        runtime.spawn(async move {
            let (url, time) = (call.url.clone(), call.timeout);
            let answer = timeout(time, exchange(call, tls)).await.unwrap_or_else(|_| {
                Err(format!("it did not answer in {:.0} s", time.as_secs_f32()).into())
            });
            done(answer.map_err(|cause| io::Error::other(format!("{url}: {cause}"))));
        });
    }
}

impl Fetch for Fetcher {
    fn fetch(&self, url: &BundleUrl, limit: usize, done: Fetched) {
        let (url, body) = (url.uri().clone(), String::new());
        let call = Call { method: Method::GET, url: url.clone(), body, limit, timeout: FETCH_TIME };
        self.call(call, move |answer| {
            done(answer.and_then(|(status, body)| {
                let hint =
                    if status.is_redirection() { ", and no redirect is followed" } else { "" };
                let failure = || io::Error::other(format!("{url}: it answers {status}{hint}"));
                (status == StatusCode::OK).then_some(body).ok_or_else(failure)
            }));
        });
    }
}

/// A request, with the most bytes and time that its answer may take.
pub(crate) struct Call {
    pub(crate) method: Method,
    pub(crate) url: Uri,
    pub(crate) body: String,
    pub(crate) limit: usize,
    pub(crate) timeout: Duration,
}

type Answer = (StatusCode, Vec<u8>);

async fn exchange(
    Call { method, url, body, limit, .. }: Call,
    tls: Option<TlsConnector>,
) -> Result<Answer, Box<dyn StdError + Send + Sync>> {
    let (authority, path) = url.authority().zip(url.path_and_query()).ok_or("it has no host")?;
    let port = authority.port_u16().unwrap_or(if tls.is_some() { 443 } else { 80 });
    let stream = dial(bare_host(authority.host()), port, tls.as_ref()).await?;
    let (mut sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
    let request = Request::builder().method(method).uri(path.as_str());
    let request = request.header(HOST, authority.as_str()).body(body)?;
    let exchange = async {
        let response = sender.send_request(request).await?;
        let status = response.status();
        match Limited::new(response.into_body(), limit).collect().await {
            Ok(body) => Ok((status, body.to_bytes().into())),
            Err(error) if status == StatusCode::OK => Err(error),
            // A refusal's status says more than the length of its page.
            Err(_) => Ok((status, Vec::new())),
        }
    };
    // The socket closes with this future, however much the server still has to say.
    tokio::select! {
        body = exchange => body,
        Err(error) = connection => Err(error.into()),
    }
}
