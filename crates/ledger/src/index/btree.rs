//! A sorted set of byte strings as a Merkle B+tree, whose nodes are rows of an untrusted table.
//!
//! A parent holds the SHA-256 of each child. So whoever trusts the root learns all the keys in a
//! range, and that there are no others, or else learns that the table is damaged.
//!
//! ```text
//! node = (0x00 for a leaf | 0x01 for a branch) (length:u32 item)*       numbers are big-endian
//! item = key                                  in a leaf
//!      | first-key row:i64 sha256             in a branch
//! ```

use std::ops::Range;

use handseal_core::Digest;
use handseal_identity::sha256;
use serde::{Deserialize, Serialize};

/// A node is split above this size, so that most fit one page of SQLite.
const NODE_BYTES: usize = 3900;

const LEAF: u8 = 0;
const BRANCH: u8 = 1;

/// Where the nodes are kept.
pub(super) trait Rows {
    type Error: From<Damaged>;

    fn read(&self, row: i64) -> Result<Vec<u8>, Self::Error>;

    /// Replaces `row`, or adds one. Returns its id.
    fn write(&self, row: Option<i64>, node: &[u8]) -> Result<i64, Self::Error>;
}

/// A node is not the one that its parent names.
#[derive(Debug)]
pub(super) struct Damaged;

/// Where a node is, and what it must be.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Link {
    row: i64,
    hash: Digest,
}

/// Gives `visit` the keys in `range`, the greatest first, until it returns false. Returns whether
/// lesser keys than those under `root` are still wanted.
pub(super) fn scan_back<R: Rows>(
    rows: &R,
    root: Link,
    range: &Range<&[u8]>,
    visit: &mut impl FnMut(&[u8]) -> bool,
) -> Result<bool, R::Error> {
    let node = root.load(rows)?;
    let (kind, items) = parse(&node)?;
    for item in items.into_iter().rev() {
        if kind == LEAF {
            if item < range.start || (item < range.end && !visit(item)) {
                return Ok(false);
            }
            continue;
        }
        let (first, child) = Link::split(item)?;
        if first < range.end && !scan_back(rows, child, range, visit)? {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Adds `keys`, which are sorted and at least one. Returns the new root.
pub(super) fn insert<R: Rows>(
    rows: &R,
    root: Option<Link>,
    keys: &[&[u8]],
) -> Result<Link, R::Error> {
    let mut level = match root {
        Some(root) => insert_under(rows, root, keys)?,
        None => store(rows, None, LEAF, keys)?,
    };
    while level.len() > 1 {
        level = store(rows, None, BRANCH, &level)?;
    }
    Ok(Link::split(level.first().ok_or(Damaged)?)?.1)
}

/// Returns the items that take the place of `link` in its parent.
fn insert_under<R: Rows>(
    rows: &R,
    link: Link,
    mut keys: &[&[u8]],
) -> Result<Vec<Vec<u8>>, R::Error> {
    // Checked here too, or a new root would vouch for damage.
    let node = link.load(rows)?;
    let (kind, mut items) = parse(&node)?;
    if kind == LEAF {
        items.extend(keys);
        // The stable sort merges two sorted runs in one pass.
        items.sort();
        items.dedup();
        return store(rows, Some(link.row), LEAF, &items);
    }
    let mut children = Vec::with_capacity(items.len());
    for (at, item) in items.iter().enumerate() {
        let next = items.get(at + 1).map(|next| Link::split(next)).transpose()?;
        let own = next.map_or(keys.len(), |(first, _)| keys.partition_point(|key| *key < first));
        if own == 0 {
            children.push(item.to_vec());
        } else {
            children.extend(insert_under(rows, Link::split(item)?.1, &keys[..own])?);
            keys = &keys[own..];
        }
    }
    store(rows, Some(link.row), BRANCH, &children)
}

/// Writes `items` as nodes of like size, the first into `row`. Returns their items in a parent.
fn store<R: Rows>(
    rows: &R,
    mut row: Option<i64>,
    kind: u8,
    items: &[impl AsRef<[u8]>],
) -> Result<Vec<Vec<u8>>, R::Error> {
    let total: usize = items.iter().map(|item| size_of::<u32>() + item.as_ref().len()).sum();
    let share = total.div_ceil(total.div_ceil(NODE_BYTES).max(1));
    let (mut stored, mut node, mut start) = (Vec::new(), vec![kind], 0);
    for (at, item) in items.iter().map(AsRef::as_ref).enumerate() {
        let length = u32::try_from(item.len()).expect("a key is part of one record");
        node.extend(length.to_be_bytes());
        node.extend(item);
        // Two items at least, so that each level is narrower however long the keys are.
        if (node.len() > share && at > start) || at + 1 == items.len() {
            let first = items[start].as_ref();
            let first = if kind == LEAF { first } else { Link::split(first)?.0 };
            let row = rows.write(row.take(), &node)?;
            stored.push([first, &row.to_be_bytes(), &sha256(&node).0].concat());
            node.truncate(1);
            start = at + 1;
        }
    }
    Ok(stored)
}

fn parse(node: &[u8]) -> Result<(u8, Vec<&[u8]>), Damaged> {
    let ((&kind, mut rest), mut items) = (node.split_first().ok_or(Damaged)?, Vec::new());
    while let Some((length, after)) = rest.split_first_chunk() {
        let item;
        (item, rest) =
            after.split_at_checked(u32::from_be_bytes(*length) as usize).ok_or(Damaged)?;
        items.push(item);
    }
    Ok((kind, items))
}

impl Link {
    /// A branch's item: the child's first key, and the link to it.
    fn split(item: &[u8]) -> Result<(&[u8], Self), Damaged> {
        let (rest, hash) = item.split_last_chunk().ok_or(Damaged)?;
        let (first, row) = rest.split_last_chunk().ok_or(Damaged)?;
        Ok((first, Self { row: i64::from_be_bytes(*row), hash: Digest(*hash) }))
    }

    fn load<R: Rows>(self, rows: &R) -> Result<Vec<u8>, R::Error> {
        let node = rows.read(self.row)?;
        if sha256(&node) == self.hash { Ok(node) } else { Err(Damaged.into()) }
    }
}

#[cfg(test)]
mod tests {
    use std::{cell::RefCell, collections::BTreeSet};

    use super::*;

    impl Rows for RefCell<Vec<Vec<u8>>> {
        type Error = Damaged;

        fn read(&self, row: i64) -> Result<Vec<u8>, Damaged> {
            self.borrow().get(row as usize).cloned().ok_or(Damaged)
        }

        fn write(&self, row: Option<i64>, node: &[u8]) -> Result<i64, Damaged> {
            let mut rows = self.borrow_mut();
            match row {
                Some(row) => rows[row as usize] = node.into(),
                None => rows.push(node.into()),
            }
            Ok(row.unwrap_or(rows.len() as i64 - 1))
        }
    }

    #[test]
    fn every_range_equals_that_of_a_plain_set_whatever_the_batches_and_key_sizes() {
        let key = |n: usize| {
            let hash = sha256(&n.to_be_bytes()).0;
            hash.repeat(if n.is_multiple_of(211) { 300 } else { 1 + n % 5 })
        };
        let (rows, mut root, mut all) = (RefCell::default(), None, BTreeSet::new());
        for batch in [0..1, 0..3, 3..2000, 1990..2010, 2010..2011, 2011..5000] {
            let keys: BTreeSet<_> = batch.map(key).collect();
            let sorted: Vec<_> = keys.iter().map(Vec::as_slice).collect();
            let new = insert(&rows, root, &sorted).unwrap();
            root = Some(new);
            all.extend(keys);
            let ends = (0..20).map(|n| [key(n * 131), key(n * 17 + 1)]);
            for mut ends in ends.chain([[vec![], vec![0xff; 40]]]) {
                ends.sort();
                let ([start, end], mut found) = (ends, Vec::new());
                let mut visit = |key: &[u8]| {
                    found.push(key.to_vec());
                    true
                };
                scan_back(&rows, new, &(&start[..]..&end[..]), &mut visit).unwrap();
                assert!(found.iter().eq(all.range(start..end).rev()));
            }
        }
    }
}
