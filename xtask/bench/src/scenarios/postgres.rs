//! The stream of `check`, through a PostgreSQL on this machine and through files.

use anyhow::Result;

use super::check::from_file;
use crate::{measure::compare, postgres::Server, site::built, table::Row};

pub(super) fn run() -> Result<Vec<Row>> {
    // On the same disk as the files, and with PostgreSQL's default settings.
    let (server, mut round) = (Server::start(&built()?)?, 0);
    let in_database = || {
        round += 1;
        from_file(Some(&server.create_database(&format!("round{round}"))?))
    };
    let best = compare(|| from_file(None), in_database)?;
    Ok(vec![Row::new("`check`, 1 KB messages into PostgreSQL", "the file store", &best)])
}
