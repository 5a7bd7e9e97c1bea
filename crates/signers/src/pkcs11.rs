//! Signs with a token or an HSM.

#[cfg_attr(not(feature = "pkcs11"), path = "pkcs11/absent.rs")]
pub(crate) mod token;
#[cfg_attr(not(feature = "pkcs11"), allow(dead_code, reason = "only a token reads it"))]
pub(crate) mod uri;
