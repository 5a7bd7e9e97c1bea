//! libpq's connection service file: a `[name]`, and then its parameters as `name=value`.

use std::{fs, io, path::PathBuf};

use handseal_store::StoreError;

use crate::url::Pairs;

/// The parameters of `service`, from the first of `files` that has it.
pub(crate) fn find(
    service: &str,
    files: impl IntoIterator<Item = PathBuf>,
    is_known: impl Fn(&str) -> bool,
) -> Result<Pairs, StoreError> {
    for file in files {
        let unusable = |why| StoreError::permanent(format!("the service file {file:?} {why}"));
        let text = match fs::read_to_string(&file) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            read => read.map_err(|error| unusable(format!("cannot be read: {error}")))?,
        };
        if let Some(pairs) = section(&text, service, &is_known) {
            return pairs
                .map_err(|line| unusable(format!("has no known parameter in line {line}")));
        }
    }
    Err(StoreError::permanent("no service file has the service that service or PGSERVICE names"))
}

/// The parameters of `service`, if `text` has it, or else the number of a line that is none.
pub fn section(
    text: &str,
    service: &str,
    is_known: impl Fn(&str) -> bool,
) -> Option<Result<Pairs, usize>> {
    let (heading, mut lines) = (format!("[{service}]"), (1..).zip(text.lines().map(str::trim)));
    lines.find(|(_, line)| *line == heading)?;
    let pairs = lines
        .take_while(|(_, line)| !line.starts_with('['))
        .filter(|(_, line)| !line.is_empty() && !line.starts_with('#'))
        .map(|(number, line)| match line.split_once('=') {
            Some((name, value)) if is_known(name) => Ok((name.into(), value.into())),
            _ => Err(number),
        });
    Some(pairs.collect())
}
