//! What the reader filled in, as the verifier's options. Each field is one of the command's.

use std::fmt::Display;

use handseal_audit::Checkpoint;
use handseal_core::{Digest, Timestamp, text};
use handseal_identity::{Bundle, PublicKey};
use handseal_verify::{PartnerKey, Quorum, Verifier};
use serde::Deserialize;

use crate::{host::Picked, problem::Problem};

#[derive(Deserialize)]
pub(crate) struct Given {
    pub(crate) evidence: Field,
    owners: Field,
    checkpoints: Field,
    since: Field,
    witnesses: Field,
    quorum: Field,
    origin: Field,
    partners: Field,
    bundles: Field,
}

/// What was typed into a field, and the files that were dropped on it.
#[derive(Deserialize)]
pub(crate) struct Field {
    text: String,
    pub(crate) files: Vec<Picked>,
}

impl Given {
    pub(crate) fn verifier<'a>(&self, now: Timestamp) -> Result<Verifier<'a>, Problem> {
        let owners = self.owners.read("owners", lines, owner)?;
        if owners.is_empty() {
            let why = "Give the owner's public key. Without it, anybody could have written the log";
            return Err(Problem::new("owners", why));
        }
        let mut verifier = Verifier::new(owners.into_iter().collect(), now);
        for kept in self.checkpoints.read("checkpoints", notes, Checkpoint::parse)? {
            verifier = verifier.checkpoint(kept);
        }
        match &self.since.read("since", notes, Checkpoint::parse)?[..] {
            [] => {}
            [kept] => verifier = verifier.new_since(kept.clone()),
            _ => {
                return Err(Problem::new(
                    "since",
                    "Give one checkpoint here, and the others above",
                ));
            }
        }
        let witnesses = self.witnesses.read("witnesses", lines, str::parse)?;
        let number = |typed: &str| typed.parse().map_err(|_| "expected a number, such as 2");
        let needed = self.quorum.read("quorum", lines, number)?.pop();
        if !witnesses.is_empty() || needed.is_some() {
            let quorum = Quorum::new(witnesses, needed).map_err(|cause| {
                Problem::new("quorum", format_args!("This cannot be used: {cause}"))
            })?;
            verifier = verifier.witnesses(quorum);
        }
        verifier = self.origin.text.split_whitespace().fold(verifier, Verifier::origin);
        for PartnerKey { org, owner } in self.partners.read("partners", lines, str::parse)? {
            verifier = verifier.partner(org, owner);
        }
        for bundle in self.bundles.read("bundles", |all| vec![all], Bundle::from_json)? {
            verifier = verifier.bundle(bundle);
        }
        Ok(verifier)
    }
}

impl Field {
    /// Splits its text and each file into entries, and parses those. An error never quotes an
    /// entry, which may be a secret.
    fn read<T, E: Display>(
        &self,
        id: &'static str,
        split: fn(&str) -> Vec<&str>,
        parse: impl Fn(&str) -> Result<T, E>,
    ) -> Result<Vec<T>, Problem> {
        let mut all = Vec::new();
        let mut take = |source: &str, whole: &str| {
            let entries = split(text::trim(whole));
            for (number, entry) in (1..).zip(&entries) {
                let place =
                    if entries.len() > 1 { format!(" (entry {number})") } else { "".into() };
                let fault = |cause| format!("{source}{place} cannot be used: {cause}");
                all.push(parse(entry).map_err(|cause| Problem::new(id, fault(cause)))?);
            }
            Ok(())
        };
        if !text::trim(&self.text).is_empty() {
            take("This", &self.text)?;
        }
        for Picked { file, path, .. } in &self.files {
            let unusable = |cause| Problem::new(id, format_args!("{path} cannot be used: {cause}"));
            let bytes = file.decoded().map_err(|cause| unusable(cause.to_string()))?;
            match text::trim(&String::from_utf8_lossy(&bytes)) {
                // A check that the reader asked for must not be dropped in silence.
                "" => return Err(unusable("it is empty".into())),
                whole => take(path, whole)?,
            }
        }
        Ok(all)
    }
}

fn lines(all: &str) -> Vec<&str> {
    all.lines().map(text::trim).filter(|line| !line.is_empty()).collect()
}

/// Signed notes that were pasted one after another. Each ends with its last signature line.
fn notes(all: &str) -> Vec<&str> {
    let (mut notes, mut start, mut end, mut is_signed) = (Vec::new(), 0, 0, false);
    for line in all.split_inclusive('\n') {
        let is_signature = line.starts_with('—');
        if is_signed && !is_signature && !text::trim(line).is_empty() {
            notes.push(&all[start..end]);
            (start, is_signed) = (end, false);
        }
        is_signed |= is_signature;
        end += line.len();
    }
    notes.push(&all[start..]);
    notes
}

/// Says what was pasted in the place of an owner's key.
fn owner(pasted: &str) -> Result<PublicKey, String> {
    PublicKey::from_pasted(pasted).map_err(|expected| {
        let what = if pasted.contains("PRIVATE KEY") {
            "it is a secret key, which its holder should never give out".into()
        } else if pasted.starts_with(['{', '[']) {
            "it is JSON".into()
        } else if pasted.parse::<PartnerKey>().is_ok() {
            "it has a name, as a partner's key does".into()
        } else if pasted.parse::<Digest>().is_ok() {
            "it is a key's id or another hash".into()
        } else if pasted.starts_with("handseal/") {
            "it is a checkpoint, or the log's own name or key".into()
        } else {
            format!("it has {} characters", pasted.chars().count())
        };
        format!("{what}. The page {expected}")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn notes_are_split_after_their_last_signature() {
        let first = "a\r\n1\r\nroot\r\n\r\n— a x\r\n— witness y\r\n\r\n";
        let second = "a\n2\nroot\n\n— a z";
        assert_eq!(notes(&[first, second].concat()), [first, second]);
        assert_eq!(notes("no note"), ["no note"]);
    }
}
