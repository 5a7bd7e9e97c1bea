//! The file that an attachment's `content` encodes, and the text that a model could be shown of it.
//!
//! The sender chooses the type, and decoders differ in what they forgive. So any content is decoded
//! as leniently as a host might, and the declared type can only add to what counts as text.

use std::borrow::Cow;

use base64::{
    Engine, alphabet,
    engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig, general_purpose::STANDARD},
};
use handseal_payload::{Fault, Field, rewrite_markers, validate_fields};

const LENIENT: GeneralPurpose = GeneralPurpose::new(
    &alphabet::STANDARD,
    GeneralPurposeConfig::new()
        .with_decode_allow_trailing_bits(true)
        .with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

/// Fewer bytes of UTF-8 than this occur in any binary file by chance.
const MIN_TEXT_BYTES: usize = 12;
/// As in `[INST]`.
const MIN_DELIMITER_BYTES: usize = 6;

pub(super) struct FileContent<'a> {
    /// `data:…;base64,` if the content is a data URL.
    prefix: &'a str,
    decoded: Decoded,
}

enum Decoded {
    Text(String),
    Binary(Vec<u8>),
}

impl<'a> FileContent<'a> {
    pub(super) fn decode(content: &'a str, mime_type: Option<&str>) -> Self {
        let is_url = content.get(..5).is_some_and(|start| start.eq_ignore_ascii_case("data:"));
        let comma = content.find(',').filter(|_| is_url);
        let (prefix, encoded) = content.split_at(comma.map_or(0, |at| at + 1));
        let is_base64 =
            encoded.bytes().all(|byte| digit(byte).is_some() || b"=\r\n".contains(&byte));
        let is_declared = mime_type.into_iter().chain([prefix]).any(names_text);

        let bytes = decode_leniently(encoded);
        let text = match (&bytes[..], str::from_utf8(&bytes)) {
            ([0xFF, 0xFE, rest @ ..], _) if is_base64 => utf16(rest, u16::from_le_bytes),
            ([0xFE, 0xFF, rest @ ..], _) if is_base64 => utf16(rest, u16::from_be_bytes),
            // An archive of text files is UTF-8 too, padded with zeros.
            (_, Ok(text)) if is_base64 || text.len() >= MIN_TEXT_BYTES => {
                (!text.contains('\0')).then(|| text.to_owned())
            }
            _ => None,
        };
        let declared =
            || (is_base64 && is_declared).then(|| String::from_utf8_lossy(&bytes).into());
        Self {
            prefix,
            decoded: text.or_else(declared).map_or(Decoded::Binary(bytes), Decoded::Text),
        }
    }

    /// The first rule that it breaks. A binary file may hold control characters.
    pub(super) fn fault(&self) -> Option<Fault> {
        let faults = |text: &str| validate_fields(&[(Field::Other("an attached file"), text)]);
        match &self.decoded {
            Decoded::Text(text) => faults(text).into_iter().next(),
            Decoded::Binary(bytes) => {
                // Without zeros, UTF-16 that has no byte order mark reads as it was meant.
                let dense = Vec::from_iter(bytes.iter().copied().filter(|byte| *byte != 0));
                let stretches = dense.utf8_chunks().map(|chunk| chunk.valid());
                (stretches.filter(|text| text.len() >= MIN_DELIMITER_BYTES).flat_map(faults))
                    .find(|fault| !matches!(fault, Fault::ControlChars { .. }))
            }
        }
    }

    /// The content encoded again with the boundary's name rewritten, if the file spells it.
    pub(super) fn rewritten(&self) -> Option<String> {
        let bytes = match &self.decoded {
            Decoded::Text(text) => text.as_bytes(),
            Decoded::Binary(bytes) => bytes,
        };
        let (mut file, mut is_changed) = (Vec::with_capacity(bytes.len()), false);
        for chunk in bytes.utf8_chunks() {
            let text = match chunk.valid() {
                short if short.len() < MIN_TEXT_BYTES => Cow::Borrowed(short),
                text => rewrite_markers(text),
            };
            is_changed |= matches!(text, Cow::Owned(_));
            file.extend_from_slice(text.as_bytes());
            file.extend_from_slice(chunk.invalid());
        }
        is_changed.then(|| format!("{}{}", self.prefix, STANDARD.encode(file)))
    }
}

fn names_text(mime_type: &str) -> bool {
    let lower = mime_type.to_ascii_lowercase();
    let essence = lower.split([';', ',']).next().unwrap_or_default().trim();
    essence.contains("text/") || ["json", "xml", "yaml"].iter().any(|end| essence.ends_with(end))
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Option<String> {
    let units = bytes.as_chunks().0.iter().map(|pair| unit(*pair));
    char::decode_utf16(units).collect::<Result<_, _>>().ok()
}

/// A digit of either base64 alphabet, as the standard one writes it.
fn digit(byte: u8) -> Option<u8> {
    match byte {
        b'-' | b'+' => Some(b'+'),
        b'_' | b'/' => Some(b'/'),
        _ => byte.is_ascii_alphanumeric().then_some(byte),
    }
}

/// Skips what is not base64, and goes on after padding.
fn decode_leniently(encoded: &str) -> Vec<u8> {
    let decode = |part: &str| {
        let mut digits: Vec<_> = part.bytes().filter_map(digit).collect();
        if digits.len() % 4 == 1 {
            digits.pop();
        }
        LENIENT.decode(digits).unwrap_or_default()
    };
    encoded.split('=').flat_map(decode).collect()
}
