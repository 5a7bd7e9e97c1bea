//! Whether a connection is encrypted, whom it trusts, and the certificate that it shows.
//!
//! This is stricter than libpq in one way: no mode encrypts without verifying, and none but
//! `disable` lets a connection leave this machine in the clear.

use std::{
    fmt::Display,
    fs, io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use handseal_store::StoreError;
use rustls::{
    ClientConfig, Error, InconsistentKeys,
    pki_types::{PrivateKeyDer, pem::PemObject},
    sign::{CertifiedKey, SigningKey, SingleCertAndKey},
    version::{TLS12, TLS13},
};

use crate::parameters::Parameters;

/// For connections over TCP. As with libpq, those over a Unix socket are never encrypted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Encryption {
    Never,
    /// Tried first. This is only for this machine.
    Preferred,
    Required,
}

impl Encryption {
    pub(crate) fn choose(parameters: &Parameters, is_local: bool) -> Result<Self, StoreError> {
        let needs = [
            ("sslnegotiation", "direct"),
            ("channel_binding", "require"),
            ("requiressl", "1"),
            ("ssl", "true"),
        ];
        let need = needs.iter().find(|(name, value)| parameters.is(name, value));
        // A variable may be meant for another server. The URL is about this one.
        let names_root = parameters.bytes("sslrootcert").is_some()
            && parameters.called("sslrootcert") == "sslrootcert";
        // As in libpq, where this implies `verify-full`.
        let names_root = names_root || parameters.is("sslrootcert", "system");
        Ok(match (parameters.text("sslmode").as_deref(), need) {
            (Some("disable"), Some((name, _))) => {
                let [name, mode] = [name, "sslmode"].map(|name| parameters.called(name));
                return Err(StoreError::permanent(format!(
                    "{name} needs TLS, which {mode} disables"
                )));
            }
            (Some("disable"), None) => Self::Never,
            (Some("require" | "verify-ca" | "verify-full"), _) | (_, Some(_)) => Self::Required,
            // Otherwise anybody on the way could turn TLS off.
            _ if !is_local || names_root => Self::Required,
            _ if root_file(parameters).or(certificate_file(parameters)).is_some() => {
                Self::Preferred
            }
            _ => Self::Never,
        })
    }
}

/// Reads the files anew, so that a renewed certificate needs no restart.
pub(crate) fn client(parameters: &Parameters) -> Result<ClientConfig, StoreError> {
    let file = root_file(parameters).filter(|_| !parameters.is("sslrootcert", "system"));
    let roots = handseal_tls::roots(file.as_deref())
        .map_err(|error| unusable(parameters, "sslrootcert", error))?;
    let roots = match file {
        Some(_) if parameters.is("sslmode", "verify-ca") => roots.for_any_name(),
        // A file that happens to be in the user's home takes no trust away.
        Some(_) if parameters.bytes("sslrootcert").is_none() => roots.and_system(),
        _ => roots,
    };
    let versions = [
        (!parameters.is("ssl_min_protocol_version", "TLSv1.3")).then_some(&TLS12),
        (!parameters.is("ssl_max_protocol_version", "TLSv1.2")).then_some(&TLS13),
    ];
    let mut config = roots
        .client(handseal_tls::provider(), &Vec::from_iter(versions.into_iter().flatten()))
        .map_err(|error| unusable(parameters, "ssl_max_protocol_version", error))?;
    // A server takes `sslnegotiation=direct` only with this.
    config.alpn_protocols = vec![b"postgresql".into()];
    config.enable_sni = !parameters.is("sslsni", "0");
    if let Some(file) = certificate_file(parameters) {
        let identity = identity(parameters, &file)?;
        config.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(identity));
    }
    Ok(config)
}

fn root_file(parameters: &Parameters) -> Option<PathBuf> {
    parameters.file("sslrootcert", ".postgresql/root.crt")
}

fn certificate_file(parameters: &Parameters) -> Option<PathBuf> {
    let file = parameters.file("sslcert", ".postgresql/postgresql.crt");
    file.filter(|_| !parameters.is("sslcertmode", "disable"))
}

fn identity(parameters: &Parameters, certificate: &Path) -> Result<CertifiedKey, StoreError> {
    let chain = handseal_tls::certificates(certificate)
        .map_err(|error| unusable(parameters, "sslcert", error))?;
    let key = parameters
        .file("sslkey", ".postgresql/postgresql.key")
        .ok_or_else(|| io::Error::other("there is a client certificate, but no key was given"))
        .and_then(|file| read_key(&file))
        .map_err(|error| unusable(parameters, "sslkey", error))?;
    let identity = CertifiedKey::new(chain, key);
    // rustls cannot read the version 1 certificates of `openssl x509 -req`, but the server can.
    match identity.keys_match() {
        Err(Error::InconsistentKeys(InconsistentKeys::KeyMismatch)) => {
            Err(unusable(parameters, "sslkey", "it is not the key of the client certificate"))
        }
        _ => Ok(identity),
    }
}

fn read_key(file: &Path) -> io::Result<Arc<dyn SigningKey>> {
    let metadata = fs::metadata(file)?;
    // libpq's rule, by which root may share a key with a group.
    if metadata.mode() & if metadata.uid() == 0 { 0o037 } else { 0o077 } != 0 {
        return Err(io::Error::other("others can get at it, so chmod it to 600"));
    }
    // The parser's own error may quote a line of the key.
    let key = PrivateKeyDer::from_pem_slice(&fs::read(file)?)
        .map_err(|_| io::Error::other("it has no unencrypted private key in PEM form"))?;
    handseal_tls::provider().key_provider.load_private_key(key).map_err(io::Error::other)
}

fn unusable(parameters: &Parameters, name: &'static str, why: impl Display) -> StoreError {
    StoreError::permanent(format!("{} cannot be used: {why}", parameters.called(name)))
}
