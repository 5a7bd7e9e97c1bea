//! The library's warnings, kept for the host's own logging.

use std::{
    io, mem,
    sync::{LazyLock, Mutex},
};

use handseal_core::{lock, text::Printable};
use tracing::{Dispatch, Level};

/// Kept until a call ends, since a log handler could call back in. A background poll adds to them.
static WARNINGS: Mutex<Vec<String>> = Mutex::new(Vec::new());

/// The subscriber to run calls under.
pub static COLLECTOR: LazyLock<Dispatch> = LazyLock::new(|| {
    let plain = tracing_subscriber::fmt().without_time().with_level(false).with_target(false);
    plain.with_max_level(Level::WARN).with_writer(|| Warnings).into()
});

/// The warnings since this was last called.
pub fn take() -> Vec<String> {
    mem::take(&mut *lock(&WARNINGS))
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
