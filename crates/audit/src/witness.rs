//! A witness's key and its cosignatures, as C2SP has them.
//!
//! A *vkey* is `NAME+ID+base64(TYPE ‖ public key)`. The type is 1 for a log and 4 for a witness, and
//! the id is the first four bytes of SHA-256 over the name, a line feed, the type and the key.
//!
//! A cosignature is one more signature line of a checkpoint. It holds the id, the time in seconds as
//! eight big-endian bytes, and an Ed25519 signature over:
//!
//! ```text
//! cosignature/v1
//! time <seconds>
//! <the checkpoint's lines before the empty one>
//! ```

use std::{fmt, str::FromStr, time::Duration};

use base64::{Engine, engine::general_purpose::STANDARD};
use handseal_core::{Timestamp, json, text};
use handseal_identity::{PublicKey, Signature};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{
    Checkpoint,
    checkpoint::{LOG_KEY, key_id, signature_line},
};

const WITNESS_KEY: u8 = 4;
const MAX_NAME_BYTES: usize = 255;

/// As many as C2SP asks a policy to hold. Their lines fit a checkpoint many times.
pub const MAX_WITNESSES: usize = 32;
/// How far a witness's clock may be ahead of the reader's. It is the default replay window.
pub const WITNESS_CLOCK_TOLERANCE: Duration = Duration::from_secs(300);

/// A witness's name and public key, written as a vkey.
///
/// A cosignature does not cover the name, so two keys with one [`public`](Self::public) are one witness.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WitnessKey {
    name: String,
    public: PublicKey,
}

impl WitnessKey {
    /// The key of a witness that signs under `name`.
    pub fn new(name: &str, public: PublicKey) -> Result<Self, InvalidWitnessKey> {
        let is_odd = |c: char| c == '+' || c.is_whitespace() || c.is_control();
        if !(1..=MAX_NAME_BYTES).contains(&name.len()) || name.contains(is_odd) {
            return Err(InvalidWitnessKey("its name is empty, too long, or holds a space"));
        } else if public.is_weak() {
            return Err(InvalidWitnessKey("anybody can sign under that key"));
        }
        Ok(Self { name: name.into(), public })
    }

    /// The name on its signature lines.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// What tells it from other witnesses.
    pub fn public(&self) -> PublicKey {
        self.public
    }

    /// When it says that it saw `checkpoint`. `None` if no line has its name and id.
    pub fn cosigned_at(
        &self,
        checkpoint: &Checkpoint,
    ) -> Result<Option<Timestamp>, FalseCosignature> {
        let times = self.cosignatures(checkpoint).map(|bytes| self.check(checkpoint, bytes));
        Ok(times.collect::<Result<Vec<_>, _>>()?.into_iter().min())
    }

    /// The same, unchecked: for a checkpoint that was checked before it was logged.
    #[doc(hidden)]
    pub fn claimed_at(&self, checkpoint: &Checkpoint) -> Option<Timestamp> {
        self.cosignatures(checkpoint).find_map(split).map(|(seconds, _)| timestamp(seconds))
    }

    /// Adds this witness's line from its `answer` to `checkpoint`, and no other line. Returns its time.
    pub fn take_cosignature(
        &self,
        answer: &str,
        checkpoint: &mut Checkpoint,
    ) -> Result<Timestamp, FalseCosignature> {
        let mut lines = answer.lines().filter_map(signature_line);
        let line = lines.find(|line| self.own(line).is_some()).ok_or(FalseCosignature)?;
        let time = self.check(checkpoint, self.own(&line).unwrap_or_default())?;
        checkpoint.signatures.retain(|earlier| self.own(earlier).is_none());
        checkpoint.signatures.push(line);
        Ok(time)
    }

    fn id(&self) -> [u8; 4] {
        key_id(&self.name, WITNESS_KEY, self.public)
    }

    /// What follows the id, in a line of this witness.
    fn own<'a>(&self, (name, bytes): &'a (String, Vec<u8>)) -> Option<&'a [u8]> {
        (*name == self.name).then(|| bytes.strip_prefix(&self.id()))?
    }

    fn cosignatures<'a>(&self, checkpoint: &'a Checkpoint) -> impl Iterator<Item = &'a [u8]> {
        checkpoint.signatures.iter().filter_map(|line| self.own(line))
    }

    fn check(&self, checkpoint: &Checkpoint, bytes: &[u8]) -> Result<Timestamp, FalseCosignature> {
        let (seconds, signature) = split(bytes).ok_or(FalseCosignature)?;
        let signed = format!("cosignature/v1\ntime {seconds}\n{}", checkpoint.text);
        let holds = self.public.verifies(signed.as_bytes(), &signature);
        holds.then(|| timestamp(seconds)).ok_or(FalseCosignature)
    }
}

fn split(bytes: &[u8]) -> Option<(u64, Signature)> {
    let (seconds, signature) = bytes.split_first_chunk()?;
    let seconds = Some(u64::from_be_bytes(*seconds)).filter(|it| (1..1 << 63).contains(it))?;
    Some((seconds, Signature(signature.try_into().ok()?)))
}

fn timestamp(seconds: u64) -> Timestamp {
    Timestamp(seconds.saturating_mul(1000)).min(Timestamp::LATEST)
}

/// The vkey by which a witness knows the log `origin`, whose checkpoints `key` signs.
pub fn log_vkey(origin: &str, key: PublicKey) -> String {
    vkey(origin, LOG_KEY, key)
}

fn vkey(name: &str, kind: u8, key: PublicKey) -> String {
    let id = u32::from_be_bytes(key_id(name, kind, key));
    format!("{name}+{id:08x}+{}", STANDARD.encode([&[kind], &key.0[..]].concat()))
}

/// Reads a vkey, with any white space around it.
impl FromStr for WitnessKey {
    type Err = InvalidWitnessKey;

    fn from_str(pasted: &str) -> Result<Self, InvalidWitnessKey> {
        let invalid = InvalidWitnessKey;
        let [name, id, encoded] = Vec::from_iter(text::trim(pasted).splitn(3, '+'))[..] else {
            return Err(invalid("it does not have the form NAME+ID+KEY"));
        };
        let bytes = STANDARD.decode(encoded).map_err(|_| invalid("its last part is not base64"))?;
        let public = match bytes.split_first() {
            Some((&WITNESS_KEY, key)) => {
                key.try_into().map_err(|_| invalid("its key is not 32 bytes long"))?
            }
            Some((&LOG_KEY, _)) => {
                return Err(invalid("it is of type 1, as a log's is, and cosigning takes type 4"));
            }
            _ => return Err(invalid("only Ed25519 cosignature keys, of type 4, are supported")),
        };
        let key = Self::new(name, PublicKey(public))?;
        if !id.eq_ignore_ascii_case(&base16ct::lower::encode_string(&key.id())) {
            return Err(invalid("its id does not fit its name and key, so one was mistyped"));
        }
        Ok(key)
    }
}

impl fmt::Display for WitnessKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&vkey(&self.name, WITNESS_KEY, self.public))
    }
}

impl Serialize for WitnessKey {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for WitnessKey {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        json::parsed(deserializer)
    }
}

/// Text that is not a witness's vkey.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("this is not a witness's vkey: {0}. Copy the whole of it from the witness's operator")]
pub struct InvalidWitnessKey(&'static str);

/// A witness's key did not sign what a line or an answer says that it did.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the witness's key did not cosign this checkpoint")]
pub struct FalseCosignature;
