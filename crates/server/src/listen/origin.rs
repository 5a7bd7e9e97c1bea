//! Keeps web pages of other sites from reaching the gateway.

use axum::http::{HeaderMap, Uri, header};

use crate::Options;

impl Options {
    /// A browser always names the page's origin. That must be the host and port that it dialled,
    /// and the name must be ours, since anybody can point a name of their own at loopback.
    /// A proxy may not pass on what was dialled, so its name is enough.
    pub(crate) fn allows_origin(&self, headers: &HeaderMap) -> bool {
        let dialled = headers.get(header::HOST).and_then(|host| host.to_str().ok());
        headers.get_all(header::ORIGIN).iter().all(|origin| {
            let origin = Uri::try_from(origin.as_bytes()).unwrap_or_default();
            origin.scheme().and(origin.authority()).is_some_and(|origin| {
                let was_dialled = dialled.is_some_and(|dialled| origin == dialled);
                self.is_proxy(origin.host()) || (was_dialled && self.is_own_host(origin.host()))
            })
        })
    }
}
