//! How Rust is entered: without the GIL, and never while the process forks.
//!
//! A child has only the forking thread, so a lock that another held would stay locked, and it
//! must not share its parent's SQLite or PostgreSQL connections. So a fork waits for the calls in
//! flight, and closes every home. Both processes open them again when they next need them.

use std::{
    cell::RefCell,
    io, mem,
    sync::{LazyLock, Mutex},
};

use handseal_core::{lock, text::Printable};
use pyo3::prelude::*;
use tracing::{Dispatch, Level};

use crate::{error, gate, slot};

/// Kept until a call ends, since a log handler could call back in. A background poll adds to them.
static WARNINGS: Mutex<Vec<String>> = Mutex::new(Vec::new());

static COLLECTOR: LazyLock<Dispatch> = LazyLock::new(|| {
    let plain = tracing_subscriber::fmt().without_time().with_level(false).with_target(false);
    plain.with_max_level(Level::WARN).with_writer(|| Warnings).into()
});

thread_local! {
    static PAUSE: RefCell<Option<gate::Closed>> = const { RefCell::new(None) };
}

/// Runs `work`, and then passes its warnings to Python's `logging`.
pub(crate) fn call<T: Send>(
    py: Python<'_>,
    work: impl FnOnce() -> anyhow::Result<T> + Send,
) -> PyResult<T> {
    let done = py.detach(|| {
        let _entered = gate::enter();
        with_warnings(work)
    });
    report_warnings(py)?;
    done.map_err(|cause| error::exception(&cause))
}

/// Waits for the calls in flight, closes every home, and holds up new calls until `resume`.
#[pyfunction]
pub(crate) fn pause(py: Python<'_>) {
    py.detach(|| {
        PAUSE.set(Some(gate::close()));
        with_warnings(slot::close_all);
    });
}

/// Ends this thread's `pause`.
#[pyfunction]
pub(crate) fn resume(py: Python<'_>) -> PyResult<()> {
    PAUSE.take();
    report_warnings(py)
}

/// Keeps the warnings of `work`, and of the threads that it starts, for [`report_warnings`].
pub(crate) fn with_warnings<T>(work: impl FnOnce() -> T) -> T {
    tracing::dispatcher::with_default(&COLLECTOR, work)
}

pub(crate) fn report_warnings(py: Python<'_>) -> PyResult<()> {
    let warnings = mem::take(&mut *lock(&WARNINGS));
    warnings.into_iter().try_for_each(|warning| {
        let logger = py.import("logging")?.call_method1("getLogger", ("handseal",))?;
        logger.call_method1("warning", ("%s", warning)).map(drop)
    })
}

struct Warnings;

impl io::Write for Warnings {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let warning = Printable(String::from_utf8_lossy(line).trim()).to_string();
        lock(&WARNINGS).push(warning);
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
