//! Which host names are this gateway's.

use std::net::IpAddr;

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
            || self.is_proxy(host)
            || self.tls.as_ref().is_some_and(|tls| tls.is_valid_for(host))
    }

    pub(crate) fn is_proxy(&self, host: &str) -> bool {
        self.hosts.iter().any(|own| bare(own).eq_ignore_ascii_case(bare(host)))
    }
}
