//! Which host names are this gateway's.

use handseal_flow::{bare_host as bare, is_loopback};

use crate::Options;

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
