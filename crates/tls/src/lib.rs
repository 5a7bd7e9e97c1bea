//! The rustls set-up that handseal's connections share: ring's cryptography, and whom to trust.
//!
//! ```
//! let config = handseal_tls::client(handseal_tls::roots(None)?);
//! assert!(!config.client_auth_cert_resolver.has_certs());
//! # Ok::<(), std::io::Error>(())
//! ```

mod roots;

use std::{io, path::Path, sync::Arc};

pub use roots::Roots;
use rustls::{
    ClientConfig,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, pem::PemObject},
};

/// A client that trusts these roots, and has no certificate of its own.
pub fn client(roots: Roots) -> ClientConfig {
    roots.client(provider(), rustls::DEFAULT_VERSIONS).expect("ring serves the default versions")
}

/// The certificates in this PEM file alone or, with none, the system's. No error names the file.
pub fn roots(file: Option<&Path>) -> io::Result<Roots> {
    match file {
        Some(file) => Roots::private(certificates(file)?),
        None => Ok(Roots::default().and_system()),
    }
}

/// The certificates in a PEM file, of which there is at least one.
pub fn certificates(file: &Path) -> io::Result<Vec<CertificateDer<'static>>> {
    let read = CertificateDer::pem_file_iter(file).and_then(Iterator::collect);
    let all: Vec<_> = read.map_err(io::Error::other)?;
    if all.is_empty() {
        Err(io::Error::other("it has no certificate in PEM form"))
    } else {
        Ok(all)
    }
}

/// The cryptography of every connection.
#[expect(deprecated, reason = "ring lacks post-quantum key exchange, as the threat model says")]
pub fn provider() -> Arc<CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}
