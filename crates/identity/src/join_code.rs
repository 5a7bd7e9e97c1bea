//! The code with which an agent asks an owner to register its key. It holds no secret.
//!
//! ```text
//! hs1j.<agent>.<base64url of: key, owner, signature, [signature of the key in force], checksum>
//! ```
//!
//! The key signs `handseal-join-v1`, a line feed, and `[agent,key,owner]` as compact JSON. In a
//! rotation, the key in force signs the same array under `handseal-rotate-v1`. The checksum is the
//! first 4 bytes of the SHA-256 of the name and the bytes before it. It tells damage from forgery.

use std::{fmt, str::FromStr};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use handseal_core::AgentId;

use crate::{PublicKey, SignError, Signature, Signer, sha256};

const PREFIX: &str = "hs1j.";
const JOIN: &str = "handseal-join-v1";
const ROTATE: &str = "handseal-rotate-v1";
/// The bytes of two keys, a signature and a checksum.
const SHORTEST: usize = 32 + 32 + 64 + 4;

/// A request to register a key, which that key has signed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JoinCode {
    agent: AgentId,
    key: PublicKey,
    owner: PublicKey,
    signature: Signature,
    countersignature: Option<Signature>,
}

impl JoinCode {
    /// Asks `owner` to register `key` for `agent`, with the consent of the key that it `replaces`.
    pub fn sign(
        agent: AgentId,
        key: &dyn Signer,
        owner: PublicKey,
        replaces: Option<&dyn Signer>,
    ) -> Result<Self, SignError> {
        let input = |domain| signing_input(domain, &agent, key.public(), owner);
        let signature = key.sign(&input(JOIN))?;
        let countersignature = replaces.map(|old| old.sign(&input(ROTATE))).transpose()?;
        Ok(Self { key: key.public(), agent, owner, signature, countersignature })
    }

    /// Whose key it is to be.
    pub fn agent(&self) -> &AgentId {
        &self.agent
    }

    /// The key.
    pub fn key(&self) -> PublicKey {
        self.key
    }

    /// The owner whom the agent's home trusts.
    pub fn owner(&self) -> PublicKey {
        self.owner
    }

    /// Whether `old` consents to being replaced by this key.
    pub fn is_countersigned_by(&self, old: PublicKey) -> bool {
        let input = signing_input(ROTATE, &self.agent, self.key, self.owner);
        self.countersignature.is_some_and(|signature| old.verifies(&input, &signature))
    }
}

/// Reads a code as people paste it: perhaps in quotes, and wrapped over several lines.
impl FromStr for JoinCode {
    type Err = InvalidCode;

    fn from_str(pasted: &str) -> Result<Self, InvalidCode> {
        let text = String::from_iter(pasted.split_whitespace());
        let text = text.trim_matches(|c| "\"'`‘’“”".contains(c));
        let rest = text.strip_prefix(PREFIX).ok_or(InvalidCode::NotACode)?;
        let (name, encoded) = rest.split_once('.').ok_or(InvalidCode::CutShort)?;
        if encoded.len() < SHORTEST * 4 / 3 {
            return Err(InvalidCode::CutShort);
        }
        let read = || {
            let bytes = URL_SAFE_NO_PAD.decode(encoded).ok()?;
            let (body, sum) = bytes.split_last_chunk()?;
            let body = (*sum == checksum(name, body)).then_some(body)?;
            let (key, body) = body.split_first_chunk()?;
            let (owner, body) = body.split_first_chunk()?;
            let (signature, body) = body.split_first_chunk()?;
            Some(Self {
                agent: AgentId::exact(name).ok()?,
                key: PublicKey(*key),
                owner: PublicKey(*owner),
                signature: Signature(*signature),
                countersignature: match body {
                    [] => None,
                    more => Some(Signature(more.try_into().ok()?)),
                },
            })
        };
        let code = read().ok_or(InvalidCode::Damaged)?;
        let input = signing_input(JOIN, &code.agent, code.key, code.owner);
        if code.key.verifies(&input, &code.signature) { Ok(code) } else { Err(InvalidCode::Forged) }
    }
}

impl fmt::Display for JoinCode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut bytes = [&self.key.0[..], &self.owner.0, &self.signature.0].concat();
        bytes.extend(self.countersignature.iter().flat_map(|signature| signature.0));
        bytes.extend(checksum(self.agent.as_str(), &bytes));
        write!(f, "{PREFIX}{}.{}", self.agent, URL_SAFE_NO_PAD.encode(bytes))
    }
}

/// Text that is not a code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each message says what its variant means")]
pub enum InvalidCode {
    #[error(
        "that is not a code: one starts with {PREFIX} and is the first line that `handseal join` or `handseal keys rotate` prints"
    )]
    NotACode,
    #[error(
        "the code is cut short: if it was wrapped over several lines, give them all, in quotes"
    )]
    CutShort,
    #[error(
        "the code is damaged, or a part is missing: copy it again, whole and with nothing else"
    )]
    Damaged,
    #[error("the code is forged: the key in it did not sign it")]
    Forged,
}

fn signing_input(domain: &str, agent: &AgentId, key: PublicKey, owner: PublicKey) -> Vec<u8> {
    format!("{domain}\n{}", serde_json::json!([agent, key, owner])).into_bytes()
}

fn checksum(name: &str, body: &[u8]) -> [u8; 4] {
    let hash = sha256(&[name.as_bytes(), body].concat());
    std::array::from_fn(|at| hash.0[at])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::SigningKey;

    #[test]
    fn a_code_is_read_as_it_is_pasted_and_each_fault_is_named() {
        let [key, old, owner] = [1, 2, 3].map(|seed| SigningKey::from_seed(&[seed; 32]));
        let code = JoinCode::sign(AgentId::main(), &key, owner.public(), Some(&old)).unwrap();
        let text = code.to_string();
        assert_eq!(format!(" “{}\r\n  {}”\n", &text[..80], &text[80..]).parse(), Ok(code.clone()));
        assert!(code.is_countersigned_by(old.public()) && !code.is_countersigned_by(key.public()));

        let renamed = JoinCode { agent: "other".parse().unwrap(), ..code };
        for (text, fault) in [
            (key.public().to_string(), InvalidCode::NotACode),
            (text[..80].into(), InvalidCode::CutShort),
            (text[..240].into(), InvalidCode::Damaged),
            (text.replace("main", "mail"), InvalidCode::Damaged),
            (renamed.to_string(), InvalidCode::Forged),
            (JoinCode { owner: old.public(), ..code }.to_string(), InvalidCode::Forged),
        ] {
            assert_eq!(text.parse::<JoinCode>(), Err(fault), "{text}");
        }
    }
}
