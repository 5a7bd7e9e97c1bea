//! The forms in which tools print a public key or a signature.

use base64::{Engine, engine::general_purpose::STANDARD_NO_PAD};
use handseal_identity::{PublicKey, Signature};

/// What comes before the 32 bytes in OpenSSH's encoding of a key.
pub(crate) const SSH_KEY_PREFIX: &[u8] = b"\0\0\0\x0bssh-ed25519\0\0\0\x20";
/// The same in a PKCS#11 `CKA_EC_POINT`.
const OCTET_STRING_PREFIX: &[u8] = b"\x04\x20";

/// What [`public_key`] reads, for errors.
pub(crate) const PUBLIC_KEY: &str = "an Ed25519 public key as PEM, DER, base64, hex or 32 bytes";

/// The 32 bytes or their DER, as they are or as text, or a line of an OpenSSH `.pub` file.
pub(crate) fn public_key(printed: &[u8]) -> Option<PublicKey> {
    let prefixes = [b"", PublicKey::SPKI_PREFIX, SSH_KEY_PREFIX, OCTET_STRING_PREFIX];
    let bare =
        |bytes: &[u8]| prefixes.iter().find_map(|it| bytes.strip_prefix(*it)?.try_into().ok());
    let ssh = printed.trim_ascii().strip_prefix(b"ssh-ed25519 ");
    let printed =
        ssh.and_then(|rest| rest.split(u8::is_ascii_whitespace).next()).unwrap_or(printed);
    readings(printed).find_map(|bytes| bare(&bytes)).map(PublicKey)
}

/// The 64 bytes, as they are or as text.
pub(crate) fn signature(printed: &[u8]) -> Option<Signature> {
    readings(printed).find_map(|bytes| bytes.try_into().ok()).map(Signature)
}

/// As it is, as hex, and as base64 of either alphabet, without white space, quotes, PEM's first
/// and last line, and Vault's `vault:v1:`. The lengths differ, so at most one reading fits.
fn readings(printed: &[u8]) -> impl Iterator<Item = Vec<u8>> {
    let text = String::from_utf8_lossy(printed);
    let lines =
        text.lines().filter(|line| !matches!(line.trim().get(..8), Some("-----BEG" | "-----END")));
    let text = String::from_iter(lines.flat_map(str::split_whitespace));
    let text = text.trim_matches('"');
    let text =
        text.strip_prefix("vault:v").and_then(|rest| rest.split_once(':')).map_or(text, |it| it.1);
    let base64 = text.trim_end_matches('=').replace('-', "+").replace('_', "/");
    [
        Some(printed.to_vec()),
        base16ct::mixed::decode_vec(text).ok(),
        STANDARD_NO_PAD.decode(base64).ok(),
    ]
    .into_iter()
    .flatten()
}

#[cfg(test)]
mod tests {
    use base64::engine::general_purpose::STANDARD;

    use super::*;

    #[test]
    fn a_key_is_read_in_each_form() {
        // RFC 8410, section 10.1.
        let spki = "MCowBQYDK2VwAyEAGb9ECWmEzf6FQbrBZ9w7lshQhqowtrbLDFw4rXAxZuE=";
        let hex = "19BF44096984CDFE8541BAC167DC3B96C85086AA30B6B6CB0C5C38AD703166E1";
        let key = PublicKey(base16ct::upper::decode_vec(hex).unwrap().try_into().unwrap());
        let ssh = STANDARD.encode([SSH_KEY_PREFIX, &key.0].concat());
        let texts = [
            format!("-----BEGIN PUBLIC KEY-----\r\n{spki}\r\n-----END PUBLIC KEY-----\r\n"),
            format!("\"{spki}\"\n"),
            format!("ssh-ed25519 {ssh} a comment\n"),
            format!("ssh-ed25519 {ssh}\n"),
            STANDARD.encode(key.0),
            key.to_string(),
            hex.into(),
        ];
        let binary = [key.0.to_vec(), STANDARD.decode(spki).unwrap()];
        for printed in texts.map(String::into_bytes).into_iter().chain(binary) {
            assert_eq!(public_key(&printed), Some(key), "{}", printed.escape_ascii());
        }
        // The same bytes as an X25519 key.
        assert_eq!(public_key(spki.replace("K2Vw", "K2Vu").as_bytes()), None);
    }

    #[test]
    fn a_signature_is_read_in_each_form() {
        let (signed, base64) = (Signature([0xfb; 64]), STANDARD.encode([0xfb; 64]));
        let wrapped = format!("{}\n{}\n", &base64[..76], &base64[76..]);
        for text in [format!("vault:v12:{base64}"), wrapped, signed.to_string(), "fb".repeat(64)] {
            assert_eq!(signature(text.as_bytes()), Some(signed), "{text}");
        }
        assert_eq!(signature(&[b'\n'; 64]), Some(Signature([b'\n'; 64])));
        assert_eq!(signature(&[0xfb; 63]), None);
    }
}
