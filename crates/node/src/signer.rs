//! Keys outside the process: a reference, or a JavaScript function.

use std::{sync::mpsc, time::Duration};

use handseal::{Error, OutsideSigner, PublicKey, SignError, Signer as _, identity::Signature};
use napi::{
    Env, Status,
    bindgen_prelude::{Buffer, FnArgs},
    threadsafe_function::{ThreadsafeFunction, ThreadsafeFunctionCallMode},
};
use napi_derive::napi;

use crate::promise::{Promise, failure, promise};

type Asked = FnArgs<(Buffer, Answer)>;

/// It is weak: a signer keeps the process alive only through a call that waits for it.
type SignFunction = ThreadsafeFunction<Asked, (), Asked, Status, false, true>;

#[napi]
pub struct Signer(pub(crate) OutsideSigner);

#[napi]
impl Signer {
    #[napi]
    pub fn public_key(&self) -> String {
        self.0.public().to_string()
    }
}

#[napi]
pub fn host_signer(public_key: &[u8], sign: SignFunction, timeout: f64) -> napi::Result<Signer> {
    OutsideSigner::read_public_key(public_key)
        .and_then(|key| OutsideSigner::host(Host(key, sign), span(timeout)))
        .map(Signer)
        .map_err(|error| failure(&Error::from(error).into()))
}

#[napi]
pub fn open_signer(env: &Env, reference: String, timeout: f64) -> napi::Result<Promise<'_>> {
    promise(env, move || {
        Ok(Signer(OutsideSigner::open(&reference, span(timeout)).map_err(Error::from)?))
    })
}

/// What is no span at all is out of range too, which the library explains.
fn span(milliseconds: f64) -> Duration {
    Duration::try_from_secs_f64(milliseconds / 1000.0).unwrap_or_default()
}

/// The way back to the thread that waits for a signature.
#[napi]
pub struct Answer(mpsc::Sender<Result<Signature, String>>);

#[napi]
impl Answer {
    #[napi]
    pub fn resolve(&self, signature: &[u8]) {
        let signature = signature.try_into().map(Signature);
        let _ =
            self.0.send(signature.map_err(|_| "it has to return the signature as 64 bytes".into()));
    }

    #[napi]
    pub fn reject(&self, cause: String) {
        let _ = self.0.send(Err(cause));
    }
}

struct Host(PublicKey, SignFunction);

impl handseal::Signer for Host {
    fn public(&self) -> PublicKey {
        self.0
    }

    fn sign(&self, message: &[u8]) -> Result<Signature, SignError> {
        let (answer, answered) = mpsc::channel();
        let asked = (message.to_vec().into(), Answer(answer));
        self.1.call(asked.into(), ThreadsafeFunctionCallMode::NonBlocking);
        answered.recv().unwrap_or_else(|_| Err("it will never answer".into())).map_err(SignError)
    }
}
