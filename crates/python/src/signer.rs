//! Keys outside the process: a reference, or a Python callable.
//!
//! A callable runs on a thread of the library's, which takes the GIL for it. The thread that asked
//! waits without the GIL and inside the fork gate, so a fork waits for at most the time-out.

use std::time::Duration;

use handseal::{Error, OutsideSigner, PublicKey, SignError, Signer as _, identity::Signature};
use handseal_bindings::slot::Signers;
use pyo3::{prelude::*, pybacked::PyBackedBytes, types::PyBytes};

use crate::call::call;

#[pyclass(frozen, module = "handseal._native")]
pub(crate) struct Signer(pub(crate) OutsideSigner);

#[pymethods]
impl Signer {
    #[new]
    fn new(py: Python<'_>, public_key: &[u8], sign: Py<PyAny>, timeout: f64) -> PyResult<Self> {
        call(py, || {
            let callable =
                Callable(OutsideSigner::read_public_key(public_key).map_err(Error::from)?, sign);
            Ok(Self(OutsideSigner::host(callable, span(timeout)).map_err(Error::from)?))
        })
    }

    #[staticmethod]
    fn open(py: Python<'_>, reference: &str, timeout: f64) -> PyResult<Self> {
        call(py, || Ok(Self(OutsideSigner::open(reference, span(timeout)).map_err(Error::from)?)))
    }

    fn public_key(&self) -> String {
        self.0.public().to_string()
    }
}

/// What is no span at all is out of range too, which the library explains.
fn span(seconds: f64) -> Duration {
    Duration::try_from_secs_f64(seconds).unwrap_or_default()
}

/// Signers as Python gives them, each with its agent's name or, for the owner, none.
pub(crate) type Given = Vec<(Option<String>, Py<Signer>)>;

pub(crate) fn signers(given: Given) -> anyhow::Result<Signers> {
    Signers::new(given.into_iter().map(|(name, signer)| (name, signer.get().0.clone())))
}

struct Callable(PublicKey, Py<PyAny>);

impl handseal::Signer for Callable {
    fn public(&self) -> PublicKey {
        self.0
    }

    fn sign(&self, message: &[u8]) -> Result<Signature, SignError> {
        let signed = Python::try_attach(|py| {
            let returned = self.1.bind(py).call1((PyBytes::new(py, message),));
            let returned = returned.map_err(|error| format!("it raised {error}"))?;
            let bytes = returned.extract::<PyBackedBytes>().ok();
            let signature = bytes.and_then(|bytes| bytes[..].try_into().ok());
            signature.map(Signature).ok_or("it has to return the signature as 64 bytes".to_owned())
        });
        signed.unwrap_or_else(|| Err("Python is shutting down".into())).map_err(SignError)
    }
}
