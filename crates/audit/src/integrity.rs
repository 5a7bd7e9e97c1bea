//! Finds where a log's chain is broken.

use handseal_core::Digest;

use crate::{ChainKey, Gap, Head, Malformed, Record, leaf_hash};

/// What one line says about its place in the chain. Lines can be read in parallel.
#[derive(Clone, Debug)]
pub struct ChainLink {
    hash: Digest,
    follows: Result<Head, Malformed>,
    version: u32,
    authentic: bool,
    gap: Option<Box<Gap>>,
}

impl ChainLink {
    /// Reads a line. Without a key, its MAC is not checked.
    pub fn read<'a>(line: &'a [u8], key: Option<&ChainKey>) -> (Self, Option<Record<'a>>) {
        let (record, gap) = (Record::parse(line), Gap::parse(line).map(Box::new));
        let follows = match (&record, &gap) {
            (_, Some(gap)) => Ok(Head { records: gap.records().start, ..Head::default() }),
            (Ok(record), _) => Ok(Head { records: record.seq, hash: record.prev }),
            (Err(malformed), _) => Err(malformed.clone()),
        };
        let version = record.as_ref().map_or(0, |record| record.version);
        let authentic = key.is_none_or(|key| key.wrote(line));
        let record = record.ok().filter(|_| gap.is_none());
        (Self { hash: leaf_hash(line), follows, version, authentic, gap }, record)
    }

    /// The gap that the line is, if it is one.
    pub fn gap(&self) -> Option<&Gap> {
        self.gap.as_deref()
    }

    /// The line's leaf hash.
    pub fn hash(&self) -> Digest {
        self.hash
    }
}

/// Follows a chain line by line, and finds its footing again after each break.
#[derive(Clone, Copy, Debug, Default)]
pub struct Integrity {
    head: Head,
    /// The last line was damaged, so the next cannot be expected to link to it.
    adrift: bool,
    /// The last line was a gap. Across one, the tree takes the place of the links.
    follows_gap: bool,
    /// The highest version among the sound lines so far.
    version: u32,
}

impl Integrity {
    /// Starts after `head`. The default starts at the first record.
    pub fn after(head: Head) -> Self {
        Self { head, ..Self::default() }
    }

    /// The end of the chain so far.
    pub fn head(&self) -> Head {
        self.head
    }

    /// Takes the next line.
    pub fn push(&mut self, link: &ChainLink) -> Result<(), Break> {
        let Self { head: expected, adrift, follows_gap, version } = *self;
        let after = |at: u64| link.gap().map_or(at.saturating_add(1), |gap| gap.records().end);
        let sound = match &link.follows {
            Err(cause) => Err(Break::Malformed(cause.clone())),
            Ok(_) if !link.authentic => Err(Break::Mac),
            Ok(found) if link.gap.is_none() && !follows_gap && is_edited(*found, expected) => {
                Err(Break::Edited)
            }
            Ok(found) => Ok(found),
        };
        let found = match sound {
            Ok(found) => found,
            Err(damage) => {
                *self = Self {
                    head: Head { records: after(expected.records), hash: link.hash },
                    adrift: true,
                    follows_gap: false,
                    version,
                };
                return Err(damage);
            }
        };
        let head = Head { records: after(found.records), hash: link.hash };
        *self = Self {
            head,
            adrift: false,
            follows_gap: link.gap.is_some(),
            version: version.max(link.version),
        };
        if found.records > expected.records {
            Err(Break::Missing { first: expected.records, last: found.records - 1 })
        } else if adrift {
            Ok(())
        } else if found.records < expected.records {
            Err(Break::Misplaced { expected: expected.records, found: found.records })
        } else if self.follows_gap {
            Ok(())
        } else if found.hash != expected.hash && !follows_gap {
            Err(Break::Link)
        } else if link.version < version {
            Err(Break::Downgraded)
        } else {
            Ok(())
        }
    }
}

/// Whether a line was written for this place, and its own `seq` or `prev` was changed since. A change
/// to the line before would have left the two hashes with next to nothing in common.
fn is_edited(found: Head, expected: Head) -> bool {
    let pairs = found.hash.0.iter().zip(expected.hash.0);
    found != expected && pairs.filter(|(one, other)| *one == other).count() >= 16
}

/// How a line breaks the chain.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Break {
    /// It is not a record.
    #[error(transparent)]
    Malformed(Malformed),
    /// The chain key did not write it.
    #[error("its MAC does not match: it was edited, or inserted without the chain key")]
    Mac,
    /// It was written for this place, and no longer says so.
    #[error("its seq or its link to the line before was edited")]
    Edited,
    /// Records that belong before it are not there.
    #[error("{} missing here: deleted or moved", if first == last { format!("seq {first} is") } else { format!("seq {first} to {last} are") })]
    Missing {
        /// The first missing `seq`.
        first: u64,
        /// The last missing `seq`.
        last: u64,
    },
    /// It belongs earlier.
    #[error("seq {found} stands where seq {expected} belongs: it was copied or moved")]
    Misplaced {
        /// The `seq` that belongs here.
        expected: u64,
        /// The line's `seq`.
        found: u64,
    },
    /// It was written after another line than the one before it.
    #[error("it does not link to the line before it: one of the two was replaced")]
    Link,
    /// It is of an older version than a line before it, which a writer of that version cannot read.
    #[error("it has an older version than a line before it, and no handseal writes that")]
    Downgraded,
}

#[cfg(test)]
mod tests {
    use handseal_core::Timestamp;

    use super::*;
    use crate::Event;

    fn chain(time: u64) -> (ChainKey, Vec<Vec<u8>>) {
        let (key, mut head) = (ChainKey::new(&[1; 32]), Head::default());
        let event = Event::new("a", &1);
        let lines = (0..4).map(|_| head.append(&key, Timestamp(time), &event).unwrap()).collect();
        (key, lines)
    }

    fn breaks(key: &ChainKey, lines: &[Vec<u8>]) -> Vec<(usize, Break)> {
        let mut integrity = Integrity::default();
        let pushed = lines.iter().map(|line| integrity.push(&ChainLink::read(line, Some(key)).0));
        pushed.enumerate().filter_map(|(at, pushed)| Some((at, pushed.err()?))).collect()
    }

    #[test]
    fn a_change_to_any_bit_is_blamed_on_its_own_line_alone() {
        let (key, lines) = chain(0);
        assert_eq!(breaks(&key, &lines), []);
        for (at, byte, bit) in
            (0..4).flat_map(|at| (0..lines[0].len() * 8).map(move |n| (at, n / 8, n % 8)))
        {
            let mut edited = lines.clone();
            edited[at][byte] ^= 1 << bit;
            assert_eq!(breaks(&key, &edited).iter().map(|(at, _)| *at).collect::<Vec<_>>(), [at]);
        }
    }

    #[test]
    fn a_line_of_another_log_under_the_same_key_does_not_link() {
        let (key, mut lines) = chain(0);
        lines[3] = chain(1).1.remove(3);
        assert_eq!(breaks(&key, &lines), [(3, Break::Link)]);
    }

    #[test]
    fn a_missing_range_is_named() {
        let (key, mut lines) = chain(0);
        lines.drain(1..3);
        assert_eq!(breaks(&key, &lines), [(1, Break::Missing { first: 1, last: 2 })]);
    }
}
