//! One handseal log in PostgreSQL, for gateways on several machines.
//!
//! A message that one gateway has accepted is a replay at every other, and agents reach each other
//! whichever gateway they are connected to. No private key or chain key goes into the database.
//!
//! ```
//! use handseal::{Home, Reason};
//! use handseal_postgres::PostgresStore;
//!
//! # let folder = tempfile::tempdir()?;
//! # let url = format!("postgres:///handseal?host={}", folder.path().display());
//! let store = PostgresStore::new(&url)?;
//! let home = Home::at(folder.path()).store(store).init(["researcher", "writer"], None)?;
//! let verdict = home.check(home.agent("researcher")?.sign("writer", "See the notes.")?);
//!
//! // Nothing listens at this URL. What cannot be logged is not delivered.
//! assert!(matches!(verdict.reasons(), [Reason::Unavailable(_)]));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod address;
mod advisory;
mod bus;
mod connect;
mod failure;
mod gateway_state;
mod log;
mod parameters;
mod passfile;
mod pool;
mod pooler;
mod schema;
mod service;
mod session;
mod tls;
mod url;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use handseal_store::{Bus, GatewayState, Log, NewStart, Receiver, Store, StoreError, Transaction};
use pool::Pool;
use tokio_postgres::types::Type;
// For the fuzz targets.
#[doc(hidden)]
pub use {address::Address, bus::Pieces, passfile::password, service::section};

/// A [`Store`] in one PostgreSQL database. Clones share its connections.
///
/// It connects when it is first used, and again after any failure or a fork. No call waits more
/// than a few seconds for a database that is away.
#[derive(Clone)]
pub struct PostgresStore {
    pool: Arc<Pool>,
    cache_folder: Option<PathBuf>,
}

impl PostgresStore {
    /// The store at a `postgres://` URL. As with libpq, what the URL leaves out comes from the
    /// service file, the `PG*` variables and the password file.
    ///
    /// For any host but this machine, TLS is required and the certificate is verified: against
    /// `sslrootcert=FILE`, or else the system's roots. `sslmode=disable` turns that off, and
    /// `sslmode=verify-full` turns it on for this machine too.
    pub fn new(url: &str) -> Result<Self, StoreError> {
        let address = Address::parse(url, &|name| std::env::var_os(name))?;
        Ok(Self { pool: Arc::new(Pool::new(address)), cache_folder: None })
    }

    /// Whether `store` is meant as a database, not as a folder.
    pub fn is_url(store: &str) -> bool {
        store
            .split_once("://")
            .is_some_and(|(scheme, _)| ["postgres", "postgresql"].contains(&scheme))
    }

    /// Keeps the handoff index in this local folder. Without one, each process builds its own.
    pub fn with_cache_folder(self, folder: impl Into<PathBuf>) -> Self {
        Self { cache_folder: Some(folder.into()), ..self }
    }
}

impl Store for PostgresStore {
    fn snapshot(&self) -> Result<Box<dyn Log + '_>, StoreError> {
        Ok(Box::new(log::View::snapshot(&self.pool)?))
    }

    fn lock(&self) -> Result<Box<dyn Transaction + '_>, StoreError> {
        Ok(Box::new(log::View::lock(&self.pool)?))
    }

    fn claim_gateway_state(&self) -> Result<Option<Box<dyn GatewayState>>, StoreError> {
        Ok(gateway_state::Claim::take(&self.pool)?.map(|claim| Box::new(claim) as _))
    }

    fn bus(&self, names: &[&str], receive: Receiver) -> Result<Box<dyn Bus>, StoreError> {
        Ok(Box::new(bus::Channels::join(self.pool.clone(), names, receive)?))
    }

    fn cut(&self, start: &NewStart<'_>) -> Result<(), StoreError> {
        log::cut(&self.pool, start)
    }

    fn load_cache(&self, name: &str) -> Option<Vec<u8>> {
        let sql = "SELECT value FROM handseal_caches WHERE name = $1";
        let (_, row) = self
            .pool
            .first(async |db| db.query_typed_opt(sql, &[(&name, Type::TEXT)]).await)
            .ok()?;
        row?.try_get(0).ok()
    }

    fn save_cache(&self, name: &str, bytes: &[u8]) -> Result<(), StoreError> {
        // A cache may be lost, so it waits for no sync.
        let sql = "
            INSERT INTO handseal_caches SELECT $1, $2 FROM set_config('synchronous_commit', 'off', true)
            ON CONFLICT (name) DO UPDATE SET value = excluded.value";
        self.pool
            .first(async |db| {
                db.execute_typed(sql, &[(&name, Type::TEXT), (&bytes, Type::BYTEA)]).await
            })
            .map(drop)
    }

    fn name(&self) -> Option<String> {
        Some(self.pool.address.name.clone())
    }

    fn exists(&self) -> Result<bool, StoreError> {
        Ok(!schema::is_absent(&self.pool)?)
    }

    fn is_shared(&self) -> bool {
        true
    }

    fn is_remote(&self) -> bool {
        true
    }

    fn cache_folder(&self) -> Option<&Path> {
        self.cache_folder.as_deref()
    }
}
