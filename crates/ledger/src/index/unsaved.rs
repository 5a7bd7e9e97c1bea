//! Stands in for the index on disk when the `index` feature is off.

use std::path::Path;

use handseal_audit::Tree;
use handseal_core::Digest;

use super::term::{Nodes, Postings};
use crate::position::Position;

pub(super) enum Saved {}

impl Saved {
    pub(super) fn open(_: &Path) -> Option<(Self, (Position, Tree))> {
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

    pub(super) fn node(&self, _: u32, _: u64) -> Option<(Digest, u64)> {
        match *self {}
    }

    pub(super) fn add(&mut self, _: &Postings, _: &Nodes, _: u64, _: (Position, &Tree)) -> bool {
        match *self {}
    }
}
