//! Where a partner's bundle is published and what brings it, and where a witness is asked.

use std::{fmt, io, net::IpAddr, str::FromStr};

use http::Uri;

/// Where `serve --publish` has the bundle.
pub const BUNDLE_PATH: &str = "/.well-known/handseal";
const ADD_CHECKPOINT: &str = "/add-checkpoint";
const MAX_URL_BYTES: usize = 2048;
const ADVICE: &str = "give a URL such as https://agents.example.com, with no user or password";

/// Takes a response's body, or why there is none.
pub type Fetched = Box<dyn FnOnce(io::Result<Vec<u8>>) + Send>;

/// Brings partners' bundles. `handseal-server` has one for HTTPS.
pub trait Fetch: Send + Sync {
    /// Begins a GET and returns at once. It must follow no redirect, read at most `limit` bytes,
    /// and call `done` within a few seconds.
    fn fetch(&self, url: &BundleUrl, limit: usize, done: Fetched);
}

/// An `https://` URL, or an `http://` one on loopback. With no path, it means [`BUNDLE_PATH`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BundleUrl(Uri);

impl BundleUrl {
    /// The whole URL.
    pub fn uri(&self) -> &Uri {
        &self.0
    }
}

impl FromStr for BundleUrl {
    type Err = &'static str;

    fn from_str(typed: &str) -> Result<Self, Self::Err> {
        let (server, path) = split(typed)?;
        let path = if path == "/" { BUNDLE_PATH } else { &path };
        format!("{server}{path}").parse().map(Self).map_err(|_| ADVICE)
    }
}

impl fmt::Display for BundleUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// What comes before a witness's `/add-checkpoint`: an `https://` URL, or an `http://` one on loopback.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WitnessUrl(Uri);

impl WitnessUrl {
    /// Where checkpoints are posted.
    pub fn add_checkpoint(&self) -> &Uri {
        &self.0
    }
}

impl FromStr for WitnessUrl {
    type Err = &'static str;

    fn from_str(typed: &str) -> Result<Self, Self::Err> {
        let (server, path) = split(typed)?;
        if path.contains('?') {
            return Err("give a witness's URL with no query: the log shows it to auditors");
        }
        let mut prefix = &*path;
        while let Some(shorter) = prefix.strip_suffix('/').or(prefix.strip_suffix(ADD_CHECKPOINT)) {
            prefix = shorter;
        }
        format!("{server}{prefix}{ADD_CHECKPOINT}").parse().map(Self).map_err(|_| ADVICE)
    }
}

impl fmt::Display for WitnessUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let whole = self.0.to_string();
        f.pad(whole.strip_suffix(ADD_CHECKPOINT).unwrap_or(&whole))
    }
}

/// A URL's scheme and authority, and the rest.
fn split(typed: &str) -> Result<(String, String), &'static str> {
    let url: Uri =
        typed.trim().parse().ok().filter(|_| typed.len() <= MAX_URL_BYTES).ok_or(ADVICE)?;
    let authority = url.authority().filter(|it| it.port().is_some() || it.as_str() == it.host());
    let authority = authority.filter(|it| !it.as_str().contains('@')).ok_or(ADVICE)?;
    let scheme = match url.scheme_str() {
        Some("https") => "https",
        Some("http") if is_loopback(bare_host(authority.host())) => "http",
        Some("http") => return Err("http:// is for loopback alone: write https://"),
        _ => return Err(ADVICE),
    };
    let path = url.path_and_query().map_or("/", |it| it.as_str());
    Ok((format!("{scheme}://{authority}"), path.into()))
}

/// An IPv6 address loses the brackets that it has in a URL.
pub fn bare_host(host: &str) -> &str {
    host.strip_prefix('[').and_then(|host| host.strip_suffix(']')).unwrap_or(host)
}

/// Whether a name or an address is this machine's alone.
pub fn is_loopback(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost") || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}
