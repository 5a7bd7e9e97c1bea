//! How Rust is entered: without the GIL, and never while the process forks.
//!
//! A child has only the forking thread, so a lock that another held would stay locked, and it
//! must not share its parent's SQLite or PostgreSQL connections. So a fork waits for the calls in
//! flight, and closes every home. Both processes open them again when they next need them.

use std::cell::RefCell;

use handseal_bindings::{
    gate, slot,
    warnings::{self, COLLECTOR},
};
use pyo3::prelude::*;

use crate::error;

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
        tracing::dispatcher::with_default(&COLLECTOR, work)
    });
    report_warnings(py)?;
    done.map_err(|cause| error::exception(&cause))
}

/// Waits for the calls in flight, closes every home, and holds up new calls until `resume`.
#[pyfunction]
pub(crate) fn pause(py: Python<'_>) {
    py.detach(|| {
        PAUSE.set(Some(gate::close()));
        tracing::dispatcher::with_default(&COLLECTOR, slot::close_all);
    });
}

/// Ends this thread's `pause`.
#[pyfunction]
pub(crate) fn resume(py: Python<'_>) -> PyResult<()> {
    PAUSE.take();
    report_warnings(py)
}

pub(crate) fn report_warnings(py: Python<'_>) -> PyResult<()> {
    warnings::take().into_iter().try_for_each(|warning| {
        let logger = py.import("logging")?.call_method1("getLogger", ("handseal",))?;
        logger.call_method1("warning", ("%s", warning)).map(drop)
    })
}
