//! TLS set-up for both ends of a connection.

use std::{fmt::Display, path::Path, sync::Arc};

use handseal_tls::Roots;
use rustls::{
    ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, pem::PemObject},
    server::ParsedCertificate,
};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use crate::Error;

/// A server's certificate and key.
#[derive(Clone)]
pub struct Tls {
    pub(crate) acceptor: TlsAcceptor,
    leaf: CertificateDer<'static>,
}

impl Tls {
    /// Reads a certificate chain, the server's own first, and its private key.
    pub fn from_pem_files(chain: &Path, key: &Path) -> Result<Self, Error> {
        let chain = handseal_tls::certificates(chain).map_err(unusable(chain))?;
        let leaf = chain[0].clone();
        let private = PrivateKeyDer::from_pem_file(key).map_err(unusable(key))?;
        let config = ServerConfig::builder_with_provider(handseal_tls::provider())
            .with_safe_default_protocol_versions()
            .and_then(|config| config.with_no_client_auth().with_single_cert(chain, private))
            .map_err(unusable(key))?;
        Ok(Self { acceptor: Arc::new(config).into(), leaf })
    }

    pub(crate) fn is_valid_for(&self, host: &str) -> bool {
        let leaf = ParsedCertificate::try_from(&self.leaf).ok();
        leaf.zip(ServerName::try_from(host).ok())
            .is_some_and(|(leaf, name)| rustls::client::verify_server_name(&leaf, &name).is_ok())
    }
}

/// Trusts the certificates in `ca` alone or, with none, the system's.
pub(crate) fn connector(ca: Option<&Path>) -> Result<TlsConnector, Error> {
    Ok(Arc::new(handseal_tls::client(roots(ca)?)).into())
}

pub(crate) fn roots(ca: Option<&Path>) -> Result<Roots, Error> {
    handseal_tls::roots(ca).map_err(unusable(ca.unwrap_or(Path::new("the system's roots"))))
}

fn unusable<Cause: Display>(file: &Path) -> impl Fn(Cause) -> Error {
    |cause| Error::Pem { file: file.into(), cause: cause.to_string() }
}
