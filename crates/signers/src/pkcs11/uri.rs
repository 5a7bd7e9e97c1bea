//! A PKCS#11 URI (RFC 7512). No error quotes a value, since any could be a mistyped PIN.

use std::{
    collections::BTreeMap,
    env,
    path::{Path, PathBuf},
};

use percent_encoding::percent_decode_str;
use zeroize::Zeroizing;

use crate::paths;

const ATTRIBUTES: [&str; 11] = [
    "token",
    "manufacturer",
    "model",
    "serial",
    "slot-id",
    "object",
    "id",
    "type",
    "module-path",
    "pin-source",
    PIN_VALUE,
];
const PIN_VALUE: &str = "pin-value";
/// Tools differ on which attributes go before the `?`, so each is taken on either side.
const SEPARATORS: [char; 3] = [';', '?', '&'];

pub(crate) struct Uri {
    pub(super) module: PathBuf,
    attributes: BTreeMap<&'static str, Zeroizing<Vec<u8>>>,
    folder: PathBuf,
}

impl Uri {
    /// Reads what follows `pkcs11:`.
    pub(crate) fn parse(text: &str, folder: &Path) -> Result<Self, String> {
        let mut attributes = BTreeMap::new();
        let parts = text.split(SEPARATORS).map(str::trim).filter(|part| !part.is_empty());
        for (part, number) in parts.zip(1..) {
            let known = part.split_once('=').and_then(|(name, value)| {
                Some((ATTRIBUTES.into_iter().find(|known| *known == name)?, value))
            });
            let (name, value) = known.ok_or_else(|| {
                format!(
                    "attribute {number} of the URI is not NAME=VALUE with one of these names: {}",
                    ATTRIBUTES.join(", ")
                )
            })?;
            // Or the PIN would be shown as a part of that value.
            if value.contains("pin-value=") {
                return Err(format!("pin-value is inside the value of {name}: put & before it"));
            } else if attributes
                .insert(name, Vec::from_iter(percent_decode_str(value)).into())
                .is_some()
            {
                return Err(format!("the URI has {name} twice"));
            }
        }
        let uri = Self { module: PathBuf::new(), attributes, folder: folder.into() };
        if uri.get(PIN_VALUE).is_some() && uri.get("pin-source").is_some() {
            return Err("the URI has both pin-source and pin-value: keep pin-source".into());
        }
        let module = uri.get("module-path").map(String::from_utf8_lossy).ok_or(
            "the URI does not name the token's library: add ?module-path=FILE, and quote the URI for the shell",
        )?;
        Ok(Self { module: paths::resolve_code(folder, &module), ..uri })
    }

    pub(super) fn get(&self, name: &str) -> Option<&[u8]> {
        self.attributes.get(name).map(|value| &value[..])
    }

    /// It is read at each use, so that it can change.
    pub(super) fn pin(&self) -> Result<Option<Zeroizing<Vec<u8>>>, String> {
        let Some(source) = self.get("pin-source").map(String::from_utf8_lossy) else {
            return Ok(self.attributes.get(PIN_VALUE).cloned());
        };
        let pin = match source.strip_prefix("env:") {
            Some(name) => {
                env::var(name).map_err(|_| "the variable that pin-source names is not set")?.into()
            }
            None => {
                let file = source.strip_prefix("file://").or(source.strip_prefix("file:"));
                paths::read(&paths::resolve(&self.folder, file.unwrap_or(&source)))
                    .map_err(|_| "the file that pin-source names is missing or cannot be read")?
            }
        };
        // A wrong PIN would use up one of the token's few tries.
        let pin =
            pin.lines().next().filter(|pin| !pin.is_empty()).ok_or("the pin-source is empty")?;
        Ok(Some(pin.as_bytes().to_vec().into()))
    }
}

/// The text of a URI with its PIN left out.
pub(crate) fn without_pin(text: &str) -> String {
    let hide = |part: &str| match part.trim_start().strip_prefix("pin-value=") {
        Some(pin) => format!("{PIN_VALUE}=…{}", &pin[pin.trim_end_matches(SEPARATORS).len()..]),
        None => part.into(),
    };
    text.split_inclusive(SEPARATORS).map(hide).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_decoded_and_the_pin_is_not_shown() {
        let text = "token=My%20token;id=%01%ff?pin-value=12%2634&module-path=lib/p11.so";
        let uri = Uri::parse(text, Path::new("/work")).unwrap();
        assert_eq!([uri.get("token"), uri.get("id")], [Some(&b"My token"[..]), Some(b"\x01\xff")]);
        assert_eq!(uri.module, Path::new("/work/lib/p11.so"));
        assert_eq!(*uri.pin().unwrap().unwrap(), b"12&34");
        assert_eq!(without_pin(text), text.replace("12%2634", "…"));
    }

    #[test]
    fn a_pin_in_the_wrong_place_is_not_quoted() {
        let parse = |text| Uri::parse(text, Path::new("/"));
        let unset = parse("?module-path=p11.so&pin-source=env:271828").unwrap().pin().unwrap_err();
        assert_eq!(unset, "the variable that pin-source names is not set");
        assert_eq!(
            parse("?module-path=p11.so\n  pin-value=271828").err().unwrap(),
            "pin-value is inside the value of module-path: put & before it"
        );
    }
}
