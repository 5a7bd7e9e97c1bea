//! Reads what a command is given: files, standard input and paths.

use std::{
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use clap::builder::{OsStringValueParser, TypedValueParser};
use handseal::Home;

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

/// What `keys export` printed, which can be of any length.
pub(crate) fn exported_keys(file: &Path) -> Result<String> {
    if file == Path::new("-") {
        return handseal_fs::read_text_up_to(io::stdin(), handseal_fs::MAX_BUNDLE_BYTES)
            .context("cannot read standard input (an export in a named file has no limit)");
    }
    Ok(handseal_fs::read_growing_text(file)?
        .ok_or_else(|| handseal::Error::NotFound(file.into()))?)
}

/// Whether a text is cleaned before it is signed.
#[derive(clap::Args, Clone, Copy)]
pub(crate) struct Cleaning {
    /// First remove a terminal's colours and other escapes, which a receiver refuses
    #[arg(long)]
    clean: bool,
}

impl Cleaning {
    pub(crate) fn apply(self, text: &str) -> String {
        if self.clean { handseal::clean(text).into() } else { text.into() }
    }
}

/// The text given, or else standard input. That is cut once it is too large for any gateway, and
/// then not cleaned, so that it is still refused.
pub(crate) fn message(given: Option<String>, cleaning: Cleaning, home: &Home) -> Result<String> {
    if let Some(text) = given {
        return Ok(cleaning.apply(&text));
    }
    let (limit, mut bytes) = (home.config().settings.max_frame_bytes(), Vec::new());
    if io::stdin().take(limit as u64 + 1).read_to_end(&mut bytes)? > limit {
        return Ok(String::from_utf8_lossy(&bytes).into());
    }
    Ok(cleaning.apply(str::from_utf8(&bytes).context("the message is not UTF-8 text")?))
}

/// Leaves an empty path to a check of our own. Clap would blame the option for an empty variable, even
/// one that the option overrides.
pub(crate) fn any_path() -> impl TypedValueParser<Value = PathBuf> {
    OsStringValueParser::new().map(PathBuf::from)
}

/// A checkpoint that somebody kept.
pub(crate) fn checkpoint(file: &Path) -> Result<handseal::Checkpoint> {
    handseal::Checkpoint::parse(&text(file)?).with_context(|| file.display().to_string())
}
