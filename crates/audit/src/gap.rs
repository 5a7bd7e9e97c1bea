//! A line that stands for a run of records that were taken out of a log:
//!
//! ```text
//! {"gap":[first,end],"v":1,"bytes":1234,"hashes":["<hex>",…],"mac":"<hex>"}
//! ```
//!
//! `hashes` are the roots of the largest subtrees that cover the run, from left to right. So the
//! tree stays what it was, and every record that remains is still proved to stand where it stood.

use std::ops::Range;

use handseal_core::Digest;
use serde::{Deserialize, Serialize};

use crate::{
    ChainKey, Lines, LogLine, StoreError, Tree,
    key::split_mac,
    leaf_hash,
    tree::{Subtree, node_hash},
};

const OPENING: &[u8] = br#"{"gap":"#;
const VERSION: u32 = 1;
/// Far beyond any log, and far enough below the largest number for no sum to overflow.
const MAX_RECORDS: u64 = 1 << 60;

/// What remains of a run of records: their part of the tree.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gap {
    gap: (u64, u64),
    v: u32,
    bytes: u64,
    hashes: Vec<Digest>,
}

impl Gap {
    /// `None` for any other line. Its MAC is not checked.
    pub fn parse(line: &[u8]) -> Option<Self> {
        if !line.starts_with(OPENING) {
            return None;
        }
        let gap: Self = serde_json::from_slice(line).ok()?;
        let is_sound = gap.v == VERSION
            && gap.gap.0 < gap.gap.1
            && gap.gap.1.max(gap.bytes) < MAX_RECORDS
            && Subtree::covering(gap.records()).count() == gap.hashes.len();
        split_mac(line).filter(|_| is_sound).map(|_| gap)
    }

    /// The positions of the records that it stands for.
    pub fn records(&self) -> Range<u64> {
        self.gap.0..self.gap.1
    }

    /// The subtrees over them, from left to right.
    pub fn subtrees(&self) -> impl Iterator<Item = (Subtree, Digest)> {
        Subtree::covering(self.records()).zip(self.hashes.iter().copied())
    }
}

impl Tree {
    /// Adds the leaves of a gap, which has to start where the tree ends.
    pub fn push_gap(&mut self, gap: &Gap) {
        gap.subtrees()
            .for_each(|(subtree, hash)| self.push_subtree(subtree.level, hash, |_, _| {}));
    }
}

impl LogLine {
    /// How many bytes it stands for in a log that was never pruned, with line feeds.
    pub fn span(&self) -> u64 {
        Gap::parse(&self.bytes).map_or(self.bytes.len() as u64 + 1, |gap| gap.bytes)
    }

    /// Its part of the tree, if its first record is at position `at`.
    pub fn subtrees(&self, at: u64) -> Vec<(Subtree, Digest)> {
        match Gap::parse(&self.bytes) {
            Some(gap) => gap.subtrees().collect(),
            None => vec![(Subtree { level: 0, index: at }, leaf_hash(&self.bytes))],
        }
    }
}

/// Gives each line of a log, from its first, with the positions that it takes up. A gap that is out
/// of its place counts as one damaged line.
pub fn numbered(
    lines: Lines<'_>,
) -> impl Iterator<Item = Result<(Range<u64>, LogLine), StoreError>> + Send {
    lines.scan(0, |at, line| {
        Some(line.map(|line| {
            let gap = Gap::parse(&line.bytes).map(|gap| gap.records());
            let records = gap.filter(|records| records.start == *at).unwrap_or(*at..*at + 1);
            *at = records.end;
            (records, line)
        }))
    })
}

/// A stretch of a log, with a gap in place of each run of lines that is left out.
pub struct Excerpt {
    key: ChainKey,
    lines: Vec<LogLine>,
    run: Option<Run>,
}

/// The lines that are being left out.
struct Run {
    cursor: u64,
    bytes: u64,
    subtrees: Vec<(Subtree, Digest)>,
}

impl Excerpt {
    /// An empty one, whose gaps `key` authenticates.
    pub fn new(key: ChainKey) -> Self {
        Self { key, lines: Vec::new(), run: None }
    }

    /// Takes the next line as it is.
    pub fn keep(&mut self, line: LogLine) {
        self.end_run();
        self.lines.push(line);
    }

    /// Leaves out the next line, whose first record is at position `at`.
    pub fn leave_out(&mut self, at: u64, line: &LogLine) {
        let Run { bytes, subtrees, .. } =
            self.run.get_or_insert(Run { cursor: line.cursor, bytes: 0, subtrees: Vec::new() });
        *bytes += line.span();
        for (mut right, mut hash) in line.subtrees(at) {
            while let Some((left, sibling)) =
                subtrees.pop_if(|(left, _)| left.level == right.level && left.index % 2 == 0)
            {
                right = Subtree { level: left.level + 1, index: left.index / 2 };
                hash = node_hash(sibling, hash);
            }
            subtrees.push((right, hash));
        }
    }

    /// Its lines. A gap has the cursor of the first line that it stands for.
    pub fn finish(mut self) -> Vec<LogLine> {
        self.end_run();
        self.lines
    }

    fn end_run(&mut self) {
        let Some(Run { cursor, bytes, subtrees }) = self.run.take() else { return };
        let (Some((first, _)), Some((last, _))) = (subtrees.first(), subtrees.last()) else {
            return;
        };
        let hashes = subtrees.iter().map(|(_, hash)| *hash).collect();
        let gap = Gap { gap: (first.leaves().start, last.leaves().end), v: VERSION, bytes, hashes };
        let mut bytes = serde_json::to_vec(&gap).expect("a gap is numbers and digests");
        bytes.pop();
        self.key.seal(&mut bytes);
        self.lines.push(LogLine { cursor, bytes });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn thinned(lines: Vec<LogLine>, kept: u32) -> Vec<LogLine> {
        let mut excerpt = Excerpt::new(ChainKey::new(&[7; 32]));
        for line in numbered(Box::new(lines.into_iter().map(Ok))) {
            match line.unwrap() {
                (at, line) if kept >> at.start & 1 == 1 => excerpt.keep(line),
                (at, line) => excerpt.leave_out(at.start, &line),
            }
        }
        excerpt.finish()
    }

    #[test]
    fn whatever_is_left_out_the_tree_and_the_offsets_stay() {
        let whole =
            Vec::from_iter((0..11).map(|at| LogLine { cursor: at * 3, bytes: vec![at as u8; 2] }));
        let tree: Tree = whole.iter().map(|line| leaf_hash(&line.bytes)).collect();
        for kept in 0..1 << whole.len() {
            let once = thinned(whole.clone(), kept);
            let (mut rebuilt, mut offset) = (Tree::default(), 0);
            for line in &once {
                assert_eq!(line.cursor, offset);
                offset += line.span();
                for (subtree, hash) in line.subtrees(rebuilt.size()) {
                    rebuilt.push_subtree(subtree.level, hash, |_, _| {});
                }
            }
            assert_eq!((rebuilt, offset), (tree.clone(), 33), "{kept:b}");
            let fewer = kept & 0b101_0011_0110;
            assert_eq!(thinned(once, fewer), thinned(whole.clone(), fewer), "{kept:b}");
        }
    }

    #[test]
    fn a_gap_with_the_wrong_hashes_or_range_is_none() {
        let (hash, mac) = (Digest::default(), Digest::default());
        let gap = |range: &str| {
            let line =
                format!(r#"{{"gap":{range},"v":1,"bytes":9,"hashes":["{hash}"],"mac":"{mac}"}}"#);
            Gap::parse(line.as_bytes()).map(|gap| gap.records())
        };
        assert_eq!(gap("[4,8]"), Some(4..8));
        for range in ["[4,9]", "[3,7]", "[8,4]", "[4,4]", "[0,9223372036854775808]"] {
            assert_eq!(gap(range), None, "{range}");
        }
    }
}
