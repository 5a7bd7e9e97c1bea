//! Stands in for the index on disk when the `index` feature is off.

use std::path::Path;

use super::Postings;
use crate::ledger::Position;

pub(super) enum Saved {}

impl Saved {
    pub(super) fn open(_: &Path) -> Option<(Self, Position)> {
        None
    }

    pub(super) fn create(_: &Path) -> Option<Self> {
        None
    }

    pub(super) fn ends_at(&self, _: Position) -> bool {
        match *self {}
    }

    pub(super) fn remove(self) {}

    pub(super) fn cursors(&self, _: &str, _: &str, _: u64, _: usize) -> Option<Vec<u64>> {
        match *self {}
    }

    pub(super) fn add(&mut self, _: &Postings, _: u64, _: Position) -> bool {
        match *self {}
    }
}
