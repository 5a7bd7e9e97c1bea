//! One connection, driven on the caller's thread.

use std::{thread, time::Duration};

use handseal_store::StoreError;
use tokio::runtime::{Builder, Handle, Runtime};
use tokio_postgres::Client;

use crate::{
    address::Address,
    connect::{Notifications, connect},
    failure::{Failure, limited},
};

/// How long any one exchange may take before the database counts as away.
pub(crate) const PATIENCE: Duration = Duration::from_secs(5);

/// Opens a transaction that the server ends if its client freezes.
pub(crate) const BEGIN: &str =
    "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = '10s'";

pub(crate) struct Session {
    /// `None` only while it is dropped.
    parts: Option<(Client, Runtime)>,
    pub(crate) notifications: Option<Notifications>,
    /// An exchange was given up half way, so nothing more can be said on this connection.
    pub(crate) is_broken: bool,
}

impl Session {
    pub(crate) fn connect(address: &Address) -> Result<Self, Failure> {
        let runtime = Builder::new_current_thread().enable_all().build().map_err(|error| {
            StoreError::new(format!("no connection to the database can be made: {error}"))
        })?;
        match off_runtime(|| runtime.block_on(connect(address))) {
            Ok((client, notifications)) => Ok(Self {
                parts: Some((client, runtime)),
                notifications: Some(notifications),
                is_broken: false,
            }),
            Err(failure) => {
                runtime.shutdown_background();
                Err(failure)
            }
        }
    }

    /// Runs one exchange, or several that are pipelined.
    pub(crate) fn run<T: Send>(
        &mut self,
        patience: Duration,
        exchange: impl AsyncFnOnce(&Client) -> Result<T, tokio_postgres::Error> + Send,
    ) -> Result<T, Failure> {
        let (client, runtime) =
            self.parts.as_ref().filter(|_| !self.is_broken).ok_or(Failure::Silent)?;
        let result = off_runtime(|| runtime.block_on(limited(patience, exchange(client))));
        self.is_broken = result.is_err();
        result
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if let Some((client, runtime)) = self.parts.take() {
            drop(client);
            // One turn, in which the connection says goodbye.
            off_runtime(|| runtime.block_on(tokio::task::yield_now()));
            runtime.shutdown_background();
        }
    }
}

/// tokio panics if a runtime is entered from within another, as a host's may be.
fn off_runtime<T: Send>(block: impl FnOnce() -> T + Send) -> T {
    if Handle::try_current().is_err() {
        return block();
    }
    thread::scope(|scope| scope.spawn(block).join())
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
