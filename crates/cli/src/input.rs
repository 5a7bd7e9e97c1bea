use std::{
    env,
    ffi::OsStr,
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use clap::builder::{OsStringValueParser, TypedValueParser};
use handseal::{Home, PublicKey};

/// A file or, for none or `-`, standard input.
pub(crate) fn open(file: Option<&Path>) -> Result<Box<dyn Read>> {
    match file.filter(|file| *file != Path::new("-")) {
        Some(file) => Ok(Box::new(
            File::open(file).with_context(|| format!("cannot read {}", file.display()))?,
        )),
        None => Ok(Box::new(io::stdin())),
    }
}

/// The text of a small file or, for `-`, of standard input.
pub(crate) fn text(file: &Path) -> Result<String> {
    handseal_fs::read_limited(open(Some(file))?)
        .with_context(|| format!("cannot read {}", file.display()))
}

/// The text given, or else standard input. That is cut once it is too large for any gateway.
pub(crate) fn message(given: Option<String>, home: &Home) -> Result<String> {
    if let Some(text) = given {
        return Ok(text);
    }
    let (limit, mut bytes) = (home.config().settings.max_frame_bytes(), Vec::new());
    if io::stdin().take(limit as u64 + 1).read_to_end(&mut bytes)? > limit {
        return Ok(String::from_utf8_lossy(&bytes).into());
    }
    String::from_utf8(bytes).context("the message is not UTF-8 text")
}

/// A public key as it is pasted, perhaps with a line ending or base64's padding.
pub(crate) fn public_key(pasted: &str) -> Result<PublicKey> {
    Ok(handseal::text::trim(pasted).trim_end_matches('=').parse()?)
}

/// A public key that is about to be trusted.
pub fn sound_public_key(pasted: &str) -> Result<PublicKey> {
    let key = public_key(pasted)?;
    ensure!(!key.is_weak(), "anybody can sign for this key: give one from `handseal keys public`");
    Ok(key)
}

/// Leaves an empty path to [`not_empty`]. Clap would blame the option for an empty variable, even
/// one that the option overrides.
pub(crate) fn any_path() -> impl TypedValueParser<Value = PathBuf> {
    OsStringValueParser::new().map(PathBuf::from)
}

/// An empty value is most often a script's mistake, and the default might be another home or log.
pub(crate) fn not_empty(value: Option<impl AsRef<OsStr>>, option: &str, name: &str) -> Result<()> {
    if value.is_some_and(|value| value.as_ref().is_empty()) {
        let is_empty = env::var_os(name).is_some_and(|value| value.is_empty());
        ensure!(!is_empty, "{name} is empty: give it a value, or unset it");
        bail!("{option} is empty: give it a value, or leave it out");
    }
    Ok(())
}
