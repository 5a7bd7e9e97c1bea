//! Changes to bytes, and changes to one value that leave the JSON around it whole.

use std::ops::Range;

use fastrand::Rng;

const PIECES: [&str; 20] = [
    "\"", "\\", "{", "}", "[", "]", ",", ":", "\n", "\r\n", "\0", " ", "=", "/*", "\u{feff}", "é",
    "😀", "\\ud800", "\\u0000", "\u{202e}",
];
const VALUES: [&str; 18] = [
    "null",
    "true",
    "0",
    "-1",
    "1.0",
    "1e999",
    "NaN",
    "4294967296",
    "9007199254740992",
    "9223372036854775807",
    "18446744073709551615",
    "18446744073709551616",
    "[]",
    "{}",
    "\"\"",
    "\"bob\"",
    "\"../é\"",
    "\"9999-12-31T23:59:59.999Z\"",
];

/// One of `seeds`, with a few changes.
pub fn mutation(seeds: &[Vec<u8>], rng: &mut Rng) -> Vec<u8> {
    let mut bytes = rng.choice(seeds).unwrap().clone();
    for _ in 0..rng.choice([1, 1, 1, 2, 5]).unwrap() {
        let (part, donor) = (span(&bytes, rng), rng.choice(seeds).unwrap());
        let (at, piece) = (part.start, rng.choice(PIECES).unwrap());
        let (range, new): (_, Vec<u8>) = match rng.u8(..12) {
            0 => (at..bytes.len(), Vec::new()),
            1 => (part, Vec::new()),
            2 => (at..at, piece.into()),
            3 => (at..at, piece.repeat(1 << rng.u8(..15)).into()),
            4 => (at..at, bytes[part].into()),
            5 => (part, donor[span(donor, rng)].into()),
            6 | 7 => {
                let flipped = bytes.get(at).map(|byte| byte ^ (1 << rng.u8(..8)));
                (at..bytes.len().min(at + 1), flipped.into_iter().collect())
            }
            8 => (value(&bytes, at), donor[value(donor, rng.usize(..=donor.len()))].into()),
            9 => {
                (member(&bytes, at), bytes[member(&bytes, at)].repeat(rng.choice([0, 2]).unwrap()))
            }
            _ => (value(&bytes, at), rng.choice(VALUES).unwrap().into()),
        };
        bytes.splice(range, new);
    }
    bytes
}

fn span(bytes: &[u8], rng: &mut Rng) -> Range<usize> {
    let (start, most) = (rng.usize(..=bytes.len()), 1 << rng.u8(..8));
    start..bytes.len().min(start + rng.usize(1..=most))
}

/// About where the next value of an object stands.
fn value(bytes: &[u8], from: usize) -> Range<usize> {
    let start = bytes.len().min(next(bytes, from, b":") + 1);
    start..next(bytes, start, b",}\n")
}

/// From one comma to the next.
fn member(bytes: &[u8], from: usize) -> Range<usize> {
    let start = next(bytes, from, b",");
    start..next(bytes, start + 1, b",}")
}

fn next(bytes: &[u8], from: usize, any_of: &[u8]) -> usize {
    (from..bytes.len()).find(|at| any_of.contains(&bytes[*at])).unwrap_or(bytes.len())
}
