use std::{fmt::Display, path::Path, sync::Arc};

use rustls::{
    ClientConfig, RootCertStore, ServerConfig,
    crypto::CryptoProvider,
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
        let chain = certificates(chain)?;
        let leaf = chain[0].clone();
        let private = PrivateKeyDer::from_pem_file(key).map_err(unusable(key))?;
        let config = ServerConfig::builder_with_provider(provider())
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
    let mut roots = RootCertStore::empty();
    match ca {
        Some(file) => certificates(file)?
            .into_iter()
            .try_for_each(|root| roots.add(root))
            .map_err(unusable(file))?,
        None => _ = roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs),
    }
    let config = ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .map_err(|error| Error::Tls(error.to_string()))?;
    Ok(Arc::new(config.with_root_certificates(roots).with_no_client_auth()).into())
}

#[expect(deprecated, reason = "ring lacks post-quantum key exchange, as the threat model says")]
fn provider() -> Arc<CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

/// At least one.
fn certificates(file: &Path) -> Result<Vec<CertificateDer<'static>>, Error> {
    let all: Vec<_> =
        CertificateDer::pem_file_iter(file).and_then(Iterator::collect).map_err(unusable(file))?;
    if all.is_empty() { Err(unusable(file)("it has no certificate in PEM form")) } else { Ok(all) }
}

fn unusable<Cause: Display>(file: &Path) -> impl Fn(Cause) -> Error {
    |cause| Error::Pem { file: file.into(), cause: cause.to_string() }
}
