//! `handseal serve` as a process of its own.

use std::{
    io::{BufRead, BufReader},
    process::{Child, Stdio},
};

use anyhow::{Context, Result};

use crate::site::Site;

/// It is killed when this is dropped.
pub(crate) struct Gateway {
    process: Child,
    /// Its host and port.
    pub(crate) address: String,
}

impl Gateway {
    pub(crate) fn start(site: &Site) -> Result<Self> {
        let mut serve = site.command(&["serve", "--listen", "127.0.0.1:0"]);
        let process = serve.stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
        let (mut gateway, mut listening) =
            (Self { process, address: String::new() }, String::new());
        BufReader::new(gateway.process.stdout.as_mut().context("it has no output")?)
            .read_line(&mut listening)?;
        gateway.address =
            listening.trim().strip_prefix("listening on ws://").context("it did not start")?.into();
        Ok(gateway)
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}
