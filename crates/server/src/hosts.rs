//! Which host names are this gateway's.

use std::net::IpAddr;

use axum::http::{HeaderMap, Uri, header};

use crate::Options;

/// An IPv6 address loses the brackets that it has in a URL.
pub(crate) fn bare(host: &str) -> &str {
    host.strip_prefix('[').and_then(|host| host.strip_suffix(']')).unwrap_or(host)
}

pub(crate) fn is_loopback(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost") || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

impl Options {
    pub(crate) fn is_own_host(&self, host: &str) -> bool {
        let host = bare(host);
        (self.listen.ip().is_loopback() && is_loopback(host))
            || self.hosts.iter().any(|own| bare(own).eq_ignore_ascii_case(host))
            || self.tls.as_ref().is_some_and(|tls| tls.is_valid_for(host))
    }

    /// A browser always names the page's origin. That must be the host and port that it dialled,
    /// and the name must be ours, since anybody can point a name of their own at loopback.
    pub(crate) fn allows_origin(&self, headers: &HeaderMap) -> bool {
        let dialled = headers.get(header::HOST).and_then(|host| host.to_str().ok());
        headers.get_all(header::ORIGIN).iter().all(|origin| {
            let origin = Uri::try_from(origin.as_bytes()).unwrap_or_default();
            origin.scheme().and(origin.authority()).zip(dialled).is_some_and(|(origin, dialled)| {
                origin == dialled && self.is_own_host(origin.host())
            })
        })
    }
}
