//! A checkpoint as a C2SP signed note:
//!
//! ```text
//! <origin>
//! <size>
//! <root in base64>
//!
//! — <origin> <base64 of key id and Ed25519 signature>
//! ```
//!
//! The signature covers the lines before the empty one. The key id is the first four bytes of
//! SHA-256 over the origin, a line feed, the byte 1 and the public key.

use std::fmt;

use base64::{Engine, engine::general_purpose::STANDARD};
use handseal_core::Digest;
use handseal_identity::{PublicKey, SignError, Signature, Signer};

use crate::{Tree, chain::sha256};

const MAX_BYTES: usize = 64 << 10;
const MAX_SIGNATURES: usize = 100;
/// The type of a key that signs notes.
pub(crate) const LOG_KEY: u8 = 1;

/// A statement that a log had exactly these records. See [`is_signed_by`](Self::is_signed_by).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Checkpoint {
    origin: String,
    size: u64,
    root: Digest,
    pub(crate) text: String,
    pub(crate) signatures: Vec<(String, Vec<u8>)>,
}

impl Checkpoint {
    /// The name of the log whose first line has this leaf hash.
    pub fn origin_of(first_leaf: Digest) -> String {
        format!("handseal/{}", base16ct::lower::encode_string(&first_leaf.0[..16]))
    }

    /// Signs `tree`. `origin` is also the key's name, and must hold no white space or `+`.
    pub fn sign(origin: &str, tree: &Tree, key: &dyn Signer) -> Result<Self, SignError> {
        let (size, root) = (tree.size(), tree.root());
        let text = format!("{origin}\n{size}\n{}\n", STANDARD.encode(root.0));
        let signature =
            [&key_id(origin, LOG_KEY, key.public())[..], &key.sign(text.as_bytes())?.0].concat();
        Ok(Self {
            origin: origin.into(),
            size,
            root,
            text,
            signatures: vec![(origin.into(), signature)],
        })
    }

    /// Reads a checkpoint. The line endings of a copy, its indent, and blank lines around it do not count.
    pub fn parse(copy: &str) -> Result<Self, InvalidCheckpoint> {
        let invalid = InvalidCheckpoint;
        if copy.len() > MAX_BYTES {
            return Err(invalid("it is over the limit of 64 KiB"));
        }
        let lines =
            handseal_core::text::trim(copy).lines().map(|line| line.trim_matches([' ', '\t']));
        let note = Vec::from_iter(lines).join("\n");
        let (text, signature_lines) =
            note.rsplit_once("\n\n").ok_or(invalid("it has no signature"))?;
        let mut lines = text.split('\n');
        let (Some(origin), Some(size), Some(root)) = (lines.next(), lines.next(), lines.next())
        else {
            return Err(invalid("it does not start with an origin, a size and a root"));
        };
        if lines.any(str::is_empty) || note.contains(|c: char| c.is_ascii_control() && c != '\n') {
            return Err(invalid("it holds an empty line or a control character"));
        }
        let size = size
            .parse()
            .ok()
            .filter(|parsed: &u64| parsed.to_string() == size)
            .ok_or(invalid("its second line is not a size"))?;
        let root = STANDARD
            .decode(root)
            .ok()
            .and_then(|root| root.try_into().ok())
            .ok_or(invalid("its third line is not a root"))?;
        let signatures: Option<Vec<_>> = signature_lines.split('\n').map(signature_line).collect();
        let signatures = signatures
            .filter(|all| all.len() <= MAX_SIGNATURES)
            .ok_or(invalid("its signature lines are malformed"))?;
        Ok(Self {
            origin: origin.into(),
            size,
            root: Digest(root),
            text: format!("{text}\n"),
            signatures,
        })
    }

    /// The log that it is about.
    pub fn origin(&self) -> &str {
        &self.origin
    }

    /// The number of records that it covers.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// The root of the tree over them.
    pub fn root(&self) -> Digest {
        self.root
    }

    /// The key id on each signature line, unchecked.
    pub fn signers(&self) -> impl Iterator<Item = [u8; 4]> {
        self.signatures.iter().filter_map(|(_, bytes)| bytes.first_chunk().copied())
    }

    /// Whether `key` signed it, under the origin's name. Others' signatures are passed over.
    pub fn is_signed_by(&self, key: PublicKey) -> bool {
        let id = key_id(&self.origin, LOG_KEY, key);
        let own = self
            .signatures
            .iter()
            .filter(|(name, _)| *name == self.origin)
            .filter_map(|(_, bytes)| bytes.strip_prefix(&id));
        let mut holds = own.map(|bytes| {
            bytes
                .try_into()
                .is_ok_and(|bytes| key.verifies(self.text.as_bytes(), &Signature(bytes)))
        });
        holds.next().is_some_and(|first| first && holds.all(|other| other))
    }
}

/// The signed note, with its final line feed.
impl fmt::Display for Checkpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.text)?;
        self.signatures
            .iter()
            .try_for_each(|(name, bytes)| writeln!(f, "— {name} {}", STANDARD.encode(bytes)))
    }
}

pub(crate) fn signature_line(line: &str) -> Option<(String, Vec<u8>)> {
    let (name, encoded) = line.strip_prefix("— ")?.split_once(' ')?;
    Some((name.to_owned(), STANDARD.decode(encoded).ok()?))
}

pub(crate) fn key_id(name: &str, kind: u8, key: PublicKey) -> [u8; 4] {
    let [a, b, c, d, ..] = sha256(&[name.as_bytes(), &[b'\n', kind], &key.0]).0;
    [a, b, c, d]
}

/// Text that is not a checkpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "this is not a checkpoint: {0}. E-mail, chat and editors wrap long lines and change encodings, so copy it as a file"
)]
pub struct InvalidCheckpoint(&'static str);
