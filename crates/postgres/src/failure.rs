//! What can go wrong on the way to the database, and its wording.

use std::{error::Error as _, io, time::Duration};

use handseal_store::StoreError;
use tokio_postgres::error::SqlState;

#[derive(Debug)]
pub(crate) enum Failure {
    Driver(tokio_postgres::Error),
    Silent,
    /// Already in words. `waited` says that a deadline ran out on the way.
    Explained {
        error: StoreError,
        waited: bool,
    },
}

impl Failure {
    pub(crate) fn code(&self) -> Option<&SqlState> {
        if let Self::Driver(error) = self { error.code() } else { None }
    }

    pub(crate) fn is_silence(&self) -> bool {
        matches!(self, Self::Silent | Self::Explained { waited: true, .. })
    }
}

/// An exchange that may take no longer than `patience`.
pub(crate) async fn limited<T>(
    patience: Duration,
    exchange: impl Future<Output = Result<T, tokio_postgres::Error>>,
) -> Result<T, Failure> {
    tokio::time::timeout(patience, exchange)
        .await
        .map_err(|_| Failure::Silent)?
        .map_err(Failure::Driver)
}

impl From<StoreError> for Failure {
    fn from(error: StoreError) -> Self {
        Self::Explained { error, waited: false }
    }
}

impl From<Failure> for StoreError {
    fn from(failure: Failure) -> Self {
        let error = match failure {
            Failure::Silent => return Self::new("the database does not answer"),
            Failure::Explained { error, .. } => return error,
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
