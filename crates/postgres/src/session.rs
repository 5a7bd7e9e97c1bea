//! One connection, driven on the caller's thread.

use std::{error::Error as _, future::poll_fn, io, thread, time::Duration};

use handseal_store::StoreError;
use tokio::{
    runtime::{Builder, Handle, Runtime},
    sync::mpsc,
};
use tokio_postgres::{AsyncMessage, Client, Notification, error::SqlState};

use crate::address::Address;

/// How long any one exchange may take before the database counts as away.
pub(crate) const PATIENCE: Duration = Duration::from_secs(5);
const CONNECT_PATIENCE: Duration = Duration::from_secs(3);

/// The server gives up on a wait just before the client would, and on a frozen client soon after.
const SETTINGS: &str = "SET lock_timeout = '4s'; SET idle_in_transaction_session_timeout = '10s'";

pub(crate) struct Session {
    /// `None` only while it is dropped.
    parts: Option<(Client, Runtime)>,
    pub(crate) notifications: Option<mpsc::UnboundedReceiver<Notification>>,
    /// An exchange was given up half way, so nothing more can be said on this connection.
    pub(crate) is_broken: bool,
}

#[derive(Debug)]
pub(crate) enum Failure {
    Driver(tokio_postgres::Error),
    Local(io::Error),
    Silent,
}

impl Session {
    pub(crate) fn connect(address: &Address) -> Result<Self, Failure> {
        let runtime = Builder::new_current_thread().enable_all().build().map_err(Failure::Local)?;
        let (notified, notifications) = mpsc::unbounded_channel();
        let connected = wait(&runtime, CONNECT_PATIENCE, async {
            let (client, mut connection) = address.config.connect(address.tls.clone()).await?;
            tokio::spawn(async move {
                while let Some(Ok(message)) =
                    poll_fn(|context| connection.poll_message(context)).await
                {
                    if let AsyncMessage::Notification(notification) = message {
                        let _ = notified.send(notification);
                    }
                }
            });
            client.batch_execute(SETTINGS).await.map(|()| client)
        });
        match connected {
            Ok(client) => Ok(Self {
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

fn wait<T: Send>(
    runtime: &Runtime,
    patience: Duration,
    exchange: impl Future<Output = Result<T, tokio_postgres::Error>> + Send,
) -> Result<T, Failure> {
    off_runtime(|| runtime.block_on(limited(patience, exchange)))
}

async fn limited<T>(
    patience: Duration,
    exchange: impl Future<Output = Result<T, tokio_postgres::Error>>,
) -> Result<T, Failure> {
    tokio::time::timeout(patience, exchange)
        .await
        .map_err(|_| Failure::Silent)?
        .map_err(Failure::Driver)
}

/// tokio panics if a runtime is entered from within another, as a host's may be.
fn off_runtime<T: Send>(block: impl FnOnce() -> T + Send) -> T {
    if Handle::try_current().is_err() {
        return block();
    }
    thread::scope(|scope| scope.spawn(block).join())
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

impl Failure {
    pub(crate) fn code(&self) -> Option<&SqlState> {
        if let Self::Driver(error) = self { error.code() } else { None }
    }
}

impl From<Failure> for StoreError {
    fn from(failure: Failure) -> Self {
        let error = match failure {
            Failure::Silent => return Self::new("the database does not answer"),
            Failure::Local(error) => {
                return Self::new(format!("no connection to the database can be made: {error}"));
            }
            Failure::Driver(error) => error,
        };
        if let Some(refusal) = error.as_db_error() {
            // Classes 28, 3D and 42: a wrong password, no such database, no such right.
            let is_permanent =
                ["28", "3D", "42"].iter().any(|class| refusal.code().code().starts_with(class));
            let message = format!("the database says: {}", refusal.message());
            return if is_permanent { Self::permanent(message) } else { Self::new(message) };
        }
        let message = format!(
            "the database cannot be reached: {error}{}",
            error.source().map(|cause| format!(": {cause}")).unwrap_or_default()
        );
        let is_transport = error.is_closed()
            || error
                .source()
                .and_then(|cause| cause.downcast_ref::<io::Error>())
                .is_some_and(|cause| cause.kind() != io::ErrorKind::InvalidData);
        if is_transport { Self::new(message) } else { Self::permanent(message) }
    }
}
