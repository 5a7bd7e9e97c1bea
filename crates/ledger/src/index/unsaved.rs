//! Stands in for the index on disk when the `index` feature is off.

use std::{ops::Range, path::Path};

use handseal_audit::{ChainKey, Tree};

use super::term::{Posting, Postings};
use crate::position::Position;

pub(super) enum Saved {}

impl Saved {
    pub(super) fn open(_: &Path, _: Option<Self>) -> Option<Self> {
        None
    }

    pub(super) fn create(_: &Path) -> Option<Self> {
        None
    }

    pub(super) fn end(&self, _: &ChainKey) -> Option<(Position, Tree)> {
        match *self {}
    }

    pub(super) fn remove(&self) {}

    pub(super) fn postings(
        &self,
        _: &ChainKey,
        _: Position,
        _: &Range<Posting>,
        _: usize,
    ) -> Option<Vec<Posting>> {
        match *self {}
    }

    pub(super) fn add(
        &self,
        _: &ChainKey,
        _: &Postings,
        _: (Position, &Tree),
        _: impl FnOnce(Position) -> bool,
    ) -> bool {
        match *self {}
    }
}
