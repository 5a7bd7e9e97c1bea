//! The one way by which this crate changes a disk, so that a test can watch each call or fail it.

use std::{io, path::Path};

use crate::op::DiskOp;

impl DiskOp<'_> {
    pub(crate) fn run<T>(self, call: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        #[cfg(feature = "faults")]
        crate::faults::announce(self)?;
        call()
    }
}

pub(crate) fn sync(path: &Path, call: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
    #[cfg(feature = "faults")]
    let call = || if crate::faults::is_watched(path) { Ok(()) } else { call() };
    DiskOp::Sync(path).run(call)
}
