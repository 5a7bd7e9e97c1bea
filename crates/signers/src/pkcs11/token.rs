//! The calls to a PKCS#11 module. Each use has a session of its own, so a token may come and go.

use std::sync::Mutex;

use cryptoki::{
    context::{CInitializeArgs, CInitializeFlags, Pkcs11},
    error::{Error, RvError},
    mechanism::{
        Mechanism,
        eddsa::{EddsaParams, EddsaSignatureScheme},
    },
    object::{Attribute, AttributeType, KeyType, ObjectClass, ObjectHandle},
    session::{Session, UserType},
    slot::{Slot, TokenInfo},
    types::RawAuthPin,
};
use handseal_core::{Digest, lock};
use handseal_identity::{PublicKey, Signature, sha256};

use super::uri::Uri;
use crate::{forms, shared::Shared};

/// A module is initialised once in a process, and stays loaded.
static MODULES: Shared<Mutex<Option<Pkcs11>>> = Shared::new();
/// The hashes of the PINs that each token has refused. A few more tries would lock it.
static REFUSED_PINS: Shared<Mutex<Vec<Digest>>> = Shared::new();

pub(crate) fn public(uri: &Uri) -> Result<PublicKey, String> {
    let session = log_in(uri)?;
    let key = find(&session, uri, ObjectClass::PUBLIC_KEY, "public")?;
    match &session.get_attributes(key, &[AttributeType::EcPoint]).map_err(said)?[..] {
        [Attribute::EcPoint(point)] => forms::public_key(point),
        _ => None,
    }
    .ok_or("the key is not an Ed25519 key".into())
}

pub(crate) fn sign(uri: &Uri, message: &[u8]) -> Result<Signature, String> {
    let session = log_in(uri)?;
    let key = find(&session, uri, ObjectClass::PRIVATE_KEY, "private")?;
    let pure = Mechanism::Eddsa(EddsaParams::new(EddsaSignatureScheme::Pure));
    let signed = session.sign(&pure, key, message).map_err(said)?;
    signed.try_into().map(Signature).map_err(|_| "its answer is not an Ed25519 signature".into())
}

fn load(uri: &Uri) -> Result<Pkcs11, String> {
    let loaded = MODULES.get(uri.module.display().to_string());
    let mut loaded = lock(&loaded);
    if let Some(module) = &*loaded {
        return Ok(module.clone());
    }
    let module = Pkcs11::new(&uri.module)
        .map_err(|error| format!("cannot load {}: {error}", uri.module.display()))?;
    match module.initialize(CInitializeArgs::new(CInitializeFlags::OS_LOCKING_OK)) {
        // The host may use it too.
        Ok(()) | Err(Error::Pkcs11(RvError::CryptokiAlreadyInitialized, _)) => {
            Ok(loaded.insert(module).clone())
        }
        Err(error) => Err(said(error)),
    }
}

fn token(module: &Pkcs11, uri: &Uri) -> Result<(Slot, TokenInfo), String> {
    let mut found = Vec::new();
    for slot in module.get_slots_with_initialized_token().map_err(said)? {
        let (info, id) = (module.get_token_info(slot).map_err(said)?, slot.id().to_string());
        let facts = [
            ("token", info.label()),
            ("manufacturer", info.manufacturer_id()),
            ("model", info.model()),
            ("serial", info.serial_number()),
            ("slot-id", &id),
        ];
        if facts.iter().all(|(name, is)| uri.get(name).is_none_or(|it| it == is.as_bytes())) {
            found.push((slot, info));
        }
    }
    // The PIN is for one token, and would count against the others.
    only(found, "tokens", "token= or serial=")
}

fn log_in(uri: &Uri) -> Result<Session, String> {
    let module = load(uri)?;
    let (slot, info) = token(&module, uri)?;
    let session = module.open_ro_session(slot).map_err(said)?;
    let pin = match uri.pin()? {
        Some(pin) => pin,
        None if info.login_required() => {
            return Err("the token needs a PIN: add pin-source=FILE or pin-source=env:NAME".into());
        }
        None => return Ok(session),
    };
    let refused = REFUSED_PINS.get(format!("{} {}", info.serial_number(), info.label()));
    let (mut refused, hash) = (lock(&refused), sha256(&pin));
    if refused.contains(&hash) {
        return Err("the token refused the PIN before, and more tries could lock it".into());
    }
    match session.login_with_raw(UserType::User, &RawAuthPin::new(pin.to_vec().into())) {
        Ok(()) | Err(Error::Pkcs11(RvError::UserAlreadyLoggedIn, _)) => Ok(session),
        Err(Error::Pkcs11(RvError::PinIncorrect, _)) => {
            refused.push(hash);
            Err("the token refused the PIN".into())
        }
        Err(error) => Err(said(error)),
    }
}

fn find(
    session: &Session,
    uri: &Uri,
    class: ObjectClass,
    half: &str,
) -> Result<ObjectHandle, String> {
    let mut wanted = vec![Attribute::Class(class), Attribute::KeyType(KeyType::EC_EDWARDS)];
    wanted.extend(uri.get("object").map(|label| Attribute::Label(label.into())));
    wanted.extend(uri.get("id").map(|id| Attribute::Id(id.into())));
    let found = session.find_objects(&wanted).map_err(said)?;
    only(found, &format!("Ed25519 {half} keys"), "object= or id=")
}

fn only<T>(found: Vec<T>, what: &str, attributes: &str) -> Result<T, String> {
    let [one] = found.try_into().map_err(|found: Vec<T>| {
        format!("the URI matches {} {what}, and has to match one: check {attributes}", found.len())
    })?;
    Ok(one)
}

/// cryptoki's own text for a return value is a paragraph of the specification.
fn said(error: Error) -> String {
    match error {
        Error::Pkcs11(value, function) => format!("C_{function:?} returned {value:?}"),
        other => other.to_string(),
    }
}
