//! Stands in for the token without the feature `pkcs11`. Key files that name one can still be read.

use handseal_identity::{PublicKey, Signature};

use super::uri::Uri;

const ABSENT: &str = "this program was built without handseal's feature `pkcs11`";

pub(crate) fn public(_: &Uri) -> Result<PublicKey, String> {
    Err(ABSENT.into())
}

pub(crate) fn sign(_: &Uri, _: &[u8]) -> Result<Signature, String> {
    Err(ABSENT.into())
}
