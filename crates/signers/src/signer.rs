//! The one wrapper around every key outside the process.

use std::{
    env, fmt,
    sync::Arc,
    time::{Duration, Instant},
};

use handseal_core::text::Printable;
use handseal_identity::{PublicKey, SignError, Signature, Signer, random};

use crate::{
    calls::{Calls, Failure},
    forms,
    reference::{InvalidSigner, Reference},
    shared::Shared,
};

/// How long a signer has to answer, unless it is given another time.
pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
/// Long enough for a person to approve.
const MAX_TIMEOUT: Duration = Duration::from_secs(3600);
/// No format of handseal's starts so, so a test signature is good for nothing else.
const PROBE_DOMAIN: &[u8] = b"handseal signer test v1\n";
/// What stands for a host's signer where a reference would.
pub(crate) const HOST: &str = "host";

static CALLS: Shared<Calls> = Shared::new();

/// A key outside the process. Signing fails after its time-out, or if the signature is not this
/// key's. It displays as its reference, without a PIN. Clones are the same signer.
#[derive(Clone)]
pub struct OutsideSigner {
    pub(crate) public: PublicKey,
    pub(crate) timeout: Duration,
    pub(crate) place: Place,
}

#[derive(Clone)]
pub(crate) enum Place {
    Reference(Arc<Reference>),
    /// One from a key file that another user could have written, which would run their code.
    Distrusted(Arc<Reference>),
    Host(Arc<dyn Signer>, Arc<Calls>),
    /// A host's, as another program finds it in a key file.
    OtherHost,
}

impl OutsideSigner {
    /// Asks the signer that `reference` names for its public key, and for a test signature.
    /// Relative paths start from the working folder as it is now.
    pub fn open(reference: &str, timeout: Duration) -> Result<Self, InvalidSigner> {
        let timeout = checked(timeout).map_err(InvalidSigner)?;
        let folder = env::current_dir()
            .map_err(|error| InvalidSigner(format!("there is no working folder: {error}")))?;
        if folder.to_str().is_none() {
            return Err(InvalidSigner(
                "the working folder's name is not UTF-8: go to another".into(),
            ));
        }
        let reference = Arc::new(Reference::parse(reference, &folder).map_err(InvalidSigner)?);
        let public = ask(&reference, timeout, Reference::public)
            .map_err(|failure| InvalidSigner(explain(&reference.name(), failure, timeout)))?;
        let signer = Self { public, timeout, place: Place::Reference(reference) };
        signer.probe().map_err(|error| InvalidSigner(error.0))?;
        Ok(signer)
    }

    /// Wraps the host's own signer, which is asked for its public key once, now. It signs on other
    /// threads, and is not interrupted when its time is up.
    pub fn host(signer: impl Signer + 'static, timeout: Duration) -> Result<Self, InvalidSigner> {
        let (public, timeout) = (signer.public(), checked(timeout).map_err(InvalidSigner)?);
        Ok(Self { public, timeout, place: Place::Host(Arc::new(signer), Arc::default()) })
    }

    /// Reads a public key as a key service gives it: PEM, DER, base64, hex, an OpenSSH line or the
    /// 32 bytes.
    pub fn read_public_key(given: &[u8]) -> Result<PublicKey, InvalidSigner> {
        forms::public_key(given)
            .ok_or_else(|| InvalidSigner(format!("its key is not {}", forms::PUBLIC_KEY)))
    }

    /// Has it sign bytes that mean nothing, to see that it answers and holds its key.
    pub fn probe(&self) -> Result<(), SignError> {
        let fresh = random::<16>().map_err(|error| SignError(error.to_string()))?;
        self.sign(&[PROBE_DOMAIN, &fresh].concat()).map(drop)
    }

    /// The same before a host's signer is stored. A reference was tested when it was opened.
    #[doc(hidden)]
    pub fn probe_if_untested(&self) -> Result<(), SignError> {
        if matches!(self.place, Place::Host(..)) { self.probe() } else { Ok(()) }
    }

    /// Whether only another program can sign with it.
    pub fn is_of_other_host(&self) -> bool {
        matches!(self.place, Place::OtherHost)
    }
}

impl Signer for OutsideSigner {
    fn public(&self) -> PublicKey {
        self.public
    }

    fn sign(&self, message: &[u8]) -> Result<Signature, SignError> {
        let (key, timeout, bytes) = (self.public, self.timeout, message.to_vec());
        let (name, answer) = match &self.place {
            Place::Reference(reference) => (
                reference.name(),
                ask(reference, timeout, move |it, deadline| it.sign(key, &bytes, deadline)),
            ),
            Place::Host(signer, calls) => {
                let signer = signer.clone();
                let sign = move || Ok(signer.sign(&bytes).map_err(|error| error.0)?);
                (HOST.into(), calls.run(Instant::now() + timeout, Duration::ZERO, sign))
            }
            Place::Distrusted(reference) => (
                reference.name(),
                Err("its key file or that file's folder is another user's, or others can write it, so it is not followed: run this as the file's owner, with the file at mode 600".into()),
            ),
            Place::OtherHost => (
                HOST.into(),
                Err("only a program that opens the home with this key's signer can sign with it".into()),
            ),
        };
        let verified = answer.and_then(|signature| match key.verifies(message, &signature) {
            true => Ok(signature),
            false => Err("it returned a wrong signature: it has to sign the bytes as they are, with pure Ed25519 and the key that it named".into()),
        });
        verified.map_err(|failure| SignError(explain(&name, failure, timeout)))
    }
}

impl fmt::Display for OutsideSigner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.place {
            Place::Reference(reference) | Place::Distrusted(reference) => reference.fmt(f),
            Place::Host(..) | Place::OtherHost => f.write_str(HOST),
        }
    }
}

impl fmt::Debug for OutsideSigner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "OutsideSigner({}, {self})", self.public)
    }
}

pub(crate) fn checked(timeout: Duration) -> Result<Duration, String> {
    if (Duration::from_millis(1)..=MAX_TIMEOUT).contains(&timeout) {
        Ok(timeout)
    } else {
        Err("its time-out has to be from a millisecond to an hour".into())
    }
}

fn ask<T: Send + 'static>(
    reference: &Arc<Reference>,
    timeout: Duration,
    call: impl FnOnce(&Reference, Instant) -> Result<T, Failure> + Send + 'static,
) -> Result<T, Failure> {
    let calls = CALLS.get(format!("{reference} in {}", reference.folder.display()));
    let (reference, deadline) = (reference.clone(), Instant::now() + timeout);
    calls.run(deadline, reference.grace(), move || call(&reference, deadline))
}

fn explain(name: &str, failure: Failure, timeout: Duration) -> String {
    let cause = match failure {
        Failure::TimedOut => format!("it did not answer within {timeout:?}"),
        Failure::Other(cause) => cause,
    };
    Printable(format_args!("{name}: {cause}")).to_string()
}
