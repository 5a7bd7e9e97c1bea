//! The addon of the Node package: the library's calls as promises of JSON text. The classes that
//! users see are in `../lib`.

pub mod a2a;
pub mod call;
pub mod client;
pub mod home;
pub mod promise;
pub mod signer;

use handseal::Sessions;
use handseal_bindings::{evidence, handoff};
use napi::Env;
use napi_derive::napi;
use serde_json::{from_str, to_string};

use crate::promise::{Promise, failure, promise};

/// The agent that a name or a session key names, by its form alone.
#[napi]
pub fn agent_name(name: String) -> napi::Result<String> {
    let session = Sessions::default().typed(&name).map_err(|error| failure(&error.into()))?;
    Ok(session.agent().to_string())
}

#[napi]
pub fn clean(text: String) -> String {
    handseal::clean(&text).into_owned()
}

#[napi]
pub fn read_token(token: String) -> napi::Result<String> {
    let read = || Ok(to_string(&handoff::read_token(&token)?)?);
    read().map_err(|error| failure(&error))
}

/// `given` has the arguments of [`evidence::verify_paths`], as a JSON array.
#[napi]
pub fn verify(env: &Env, given: String) -> napi::Result<Promise<'_>> {
    let (paths, owners, given): (Vec<_>, Vec<_>, _) =
        from_str(&given).map_err(promise::wrong_type)?;
    promise(env, move || Ok(to_string(&evidence::verify_paths(&paths, &owners, &given)?)?))
}
