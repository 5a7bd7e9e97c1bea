//! Carries requests to witnesses over HTTP.

use std::{
    io,
    path::PathBuf,
    sync::{OnceLock, mpsc},
    time::Duration,
};

use handseal_flow::{WitnessTransport, WitnessUrl};
use hyper::Method;

use crate::fetcher::{Call, Fetcher};

/// The way to a log's witnesses, for `reach_witnesses`. It needs no runtime of the caller's, and
/// does nothing until a witness is asked.
#[derive(Default)]
pub struct WitnessHttp {
    ca: Option<PathBuf>,
    fetcher: OnceLock<Result<Fetcher, String>>,
}

impl WitnessHttp {
    /// Trusts the system's roots, and the certificates in this PEM file too.
    pub fn with_ca(ca: Option<PathBuf>) -> Self {
        Self { ca, ..Self::default() }
    }
}

impl WitnessTransport for WitnessHttp {
    fn add_checkpoint(
        &self,
        url: &str,
        body: String,
        limit: usize,
        timeout: Duration,
    ) -> io::Result<(u16, Vec<u8>)> {
        let url = url.parse::<WitnessUrl>().map_err(io::Error::other)?.add_checkpoint().clone();
        let open = || Fetcher::with_ca(self.ca.as_deref()).map_err(|error| error.to_string());
        let fetcher =
            self.fetcher.get_or_init(open).as_ref().map_err(|it| io::Error::other(it.clone()))?;
        let (done, answered) = mpsc::channel();
        let call = Call { method: Method::POST, url, body, limit, timeout };
        fetcher.call(call, move |answer| drop(done.send(answer)));
        let (status, body) = answered.recv().map_err(io::Error::other)??;
        Ok((status.as_u16(), body))
    }
}
