//! Whom a client trusts, and the check of a server's certificate.
//!
//! The system's roots are held to the web's rules. Roots that the user names may also do two things
//! that OpenSSL allows, since `openssl req -x509` makes such certificates: be the server's own
//! certificate, and vouch for a host that is named only in the Common Name.

use std::{io, sync::Arc};

use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, OtherError, RootCertStore,
    SignatureScheme, SupportedProtocolVersion,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{self, CryptoProvider, WebPkiSupportedAlgorithms},
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::ParsedCertificate,
};
use x509_cert::{
    Certificate, TbsCertificate, Version,
    der::{Decode, oid::db::rfc4519::COMMON_NAME},
    ext::pkix::{BasicConstraints, NameConstraints, SubjectAltName, name::GeneralName},
};

/// The certificates that may vouch for a server. The default is none.
#[derive(Clone, Debug, Default)]
pub struct Roots {
    private: Vec<CertificateDer<'static>>,
    system: Vec<CertificateDer<'static>>,
    takes_any_name: bool,
}

impl Roots {
    /// These certificates alone. Fails if none of them can be read.
    pub fn private(certificates: Vec<CertificateDer<'static>>) -> io::Result<Self> {
        if store(&certificates).is_empty() {
            return Err(io::Error::other("none of its certificates can be read"));
        }
        Ok(Self { private: certificates, ..Self::default() })
    }

    /// The system's roots as well.
    pub fn and_system(self) -> Self {
        Self { system: rustls_native_certs::load_native_certs().certs, ..self }
    }

    /// Lets the private roots vouch for a server whatever name it has. The system's never do.
    pub fn for_any_name(self) -> Self {
        Self { takes_any_name: true, ..self }
    }

    /// A client with no certificate of its own. Fails if `provider` has none of the `versions`.
    pub fn client(
        self,
        provider: Arc<CryptoProvider>,
        versions: &[&'static SupportedProtocolVersion],
    ) -> Result<ClientConfig, Error> {
        let verifier = Verifier::new(self, &provider);
        Ok(ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(versions)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier))
            .with_no_client_auth())
    }
}

#[derive(Debug)]
struct Verifier {
    roots: Roots,
    private: RootCertStore,
    system: RootCertStore,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    fn new(roots: Roots, provider: &CryptoProvider) -> Self {
        Self {
            private: store(&roots.private),
            system: store(&roots.system),
            algorithms: provider.signature_verification_algorithms,
            roots,
        }
    }

    fn verify(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        now: UnixTime,
    ) -> Result<(), Error> {
        let parsed = ParsedCertificate::try_from(leaf)?;
        let chains_to = |roots| {
            let algorithms = self.algorithms.all;
            verify_server_cert_signed_by_trust_anchor(
                &parsed,
                roots,
                intermediates,
                now,
                algorithms,
            )
        };
        if self.roots.private.iter().any(|root| root == leaf) {
            check_dates(&fields(leaf)?, now)?;
        } else if let Err(error) = chains_to(&self.private) {
            if self.system.is_empty() {
                return Err(error);
            }
            return chains_to(&self.system).and_then(|()| verify_server_name(&parsed, name));
        }
        verify_server_name(&parsed, name).or_else(|error| {
            // webpki holds only alternative names to an issuer's constraints.
            let is_free = intermediates.iter().chain(&self.roots.private).all(|issuer| {
                fields(issuer).is_ok_and(|it| matches!(it.get::<NameConstraints>(), Ok(None)))
            });
            let passes =
                self.roots.takes_any_name || is_free && has_common_name(&fields(leaf)?, name);
            if passes { Ok(()) } else { Err(error) }
        })
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.verify(leaf, intermediates, name, now).map_err(|error| explain(error, leaf))?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls12_signature(message, leaf, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls13_signature(message, leaf, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

fn store(certificates: &[CertificateDer<'static>]) -> RootCertStore {
    let mut store = RootCertStore::empty();
    store.add_parsable_certificates(certificates.iter().cloned());
    store
}

fn fields(certificate: &CertificateDer<'_>) -> Result<TbsCertificate, CertificateError> {
    let parsed = Certificate::from_der(certificate).map_err(|_| CertificateError::BadEncoding)?;
    Ok(parsed.tbs_certificate)
}

fn check_dates(leaf: &TbsCertificate, time: UnixTime) -> Result<(), CertificateError> {
    let [not_before, not_after] = [leaf.validity.not_before, leaf.validity.not_after]
        .map(|date| UnixTime::since_unix_epoch(date.to_unix_duration()));
    if time < not_before {
        Err(CertificateError::NotValidYetContext { time, not_before })
    } else if time > not_after {
        Err(CertificateError::ExpiredContext { time, not_after })
    } else {
        Ok(())
    }
}

/// The Common Name counts only where no alternative name is of the host's kind (RFC 6125, 6.4.4).
fn has_common_name(leaf: &TbsCertificate, host: &ServerName<'_>) -> bool {
    let Ok(alternatives) = leaf.get::<SubjectAltName>() else { return false };
    let is_overruled = alternatives.iter().flat_map(|(_, names)| &names.0).any(|name| {
        matches!(
            (name, host),
            (GeneralName::DnsName(_), ServerName::DnsName(_))
                | (GeneralName::IpAddress(_), ServerName::IpAddress(_))
        )
    });
    let mut subject = leaf.subject.0.iter().flat_map(|part| part.0.iter());
    !is_overruled
        && subject
            .find(|attribute| attribute.oid == COMMON_NAME)
            .is_some_and(|name| name.value.value().eq_ignore_ascii_case(host.to_str().as_bytes()))
}

/// Puts into words the two usual refusals that rustls shows only as webpki's variant names.
fn explain(error: Error, leaf: &CertificateDer<'_>) -> Error {
    let Error::InvalidCertificate(CertificateError::Other(_)) = error else { return error };
    let Ok(leaf) = fields(leaf) else { return error };
    let advice = if leaf.version != Version::V3 {
        "the server's certificate is of X.509 version 1: issue it again with a subjectAltName"
    } else if matches!(leaf.get(), Ok(Some((_, BasicConstraints { ca: true, .. })))) {
        "the server shows a CA's certificate as its own: give that very certificate as the root to trust"
    } else {
        return error;
    };
    Error::Other(OtherError(Arc::new(io::Error::other(advice))))
}

#[cfg(test)]
mod tests {
    use rcgen::{CertificateParams, DnType, GeneralSubtree, IsCa, Issuer, KeyPair, date_time_ymd};

    use super::*;

    fn named(common_name: &str, alternatives: &[&str]) -> CertificateParams {
        let alternatives = Vec::from_iter(alternatives.iter().map(|name| name.to_string()));
        let mut params = CertificateParams::new(alternatives).unwrap();
        params.distinguished_name.push(DnType::CommonName, common_name);
        params
    }

    fn authority(name: &str) -> CertificateParams {
        let mut params = named(name, &[]);
        params.is_ca = IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
        params
    }

    /// The root's certificate, and the leaf's.
    fn issue(root: CertificateParams, leaf: &CertificateParams) -> [CertificateDer<'static>; 2] {
        let [root_key, key] = [(); 2].map(|()| KeyPair::generate().unwrap());
        let own = root.self_signed(&root_key).unwrap();
        [own.into(), leaf.signed_by(&key, &Issuer::new(root, root_key)).unwrap().into()]
    }

    fn private(root: &CertificateDer<'static>) -> Roots {
        Roots::private(vec![root.clone()]).unwrap()
    }

    fn verify(roots: Roots, leaf: &CertificateDer<'_>) -> Result<(), Error> {
        #[expect(deprecated, reason = "as in `provider`")]
        let verifier = Verifier::new(roots, &crypto::ring::default_provider());
        verifier.verify(leaf, &[], &"db.test".try_into().unwrap(), UnixTime::now())
    }

    fn is_misnamed(verified: &Result<(), Error>) -> bool {
        use CertificateError::NotValidForNameContext;
        matches!(verified, Err(Error::InvalidCertificate(NotValidForNameContext { .. })))
    }

    #[test]
    fn a_root_may_be_the_servers_own_certificate_until_it_expires() {
        let mut params = authority("db.test");
        let [root, _] = issue(params.clone(), &params);
        assert_eq!(verify(private(&root), &root), Ok(()));

        params.not_after = date_time_ymd(2001, 1, 1);
        let [root, _] = issue(params.clone(), &params);
        assert!(matches!(
            verify(private(&root), &root),
            Err(Error::InvalidCertificate(CertificateError::ExpiredContext { .. }))
        ));
    }

    #[test]
    fn a_common_name_counts_only_alone_and_under_a_private_root_without_constraints() {
        let [root, leaf] = issue(authority("root"), &named("DB.test", &[]));
        assert_eq!(verify(private(&root), &leaf), Ok(()));
        let system = Roots { system: vec![root], ..Roots::default() };
        assert!(is_misnamed(&verify(system.for_any_name(), &leaf)));

        let [root, leaf] = issue(authority("root"), &named("db.test", &["other.test"]));
        assert!(is_misnamed(&verify(private(&root), &leaf)));
        assert_eq!(verify(private(&root).for_any_name(), &leaf), Ok(()));

        let mut constrained = authority("root");
        constrained.name_constraints = Some(rcgen::NameConstraints {
            permitted_subtrees: vec![GeneralSubtree::DnsName("other.test".into())],
            excluded_subtrees: Vec::new(),
        });
        let [root, leaf] = issue(constrained, &named("db.test", &[]));
        assert!(is_misnamed(&verify(private(&root), &leaf)));
    }
}
