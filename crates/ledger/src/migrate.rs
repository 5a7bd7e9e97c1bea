//! Moves a log from files into a shared store.

use std::sync::Arc;

use handseal_audit::{LogLine, leaf_hash, numbered};
use handseal_store::{FileStore, GatewayState, Log, Store, Transaction};

use crate::{Error, Ledger, nonces::Nonces, position::Position};

const BATCH_BYTES: usize = 4 << 20;

impl Ledger {
    /// Moves the log in `files` into this ledger's store, and returns the number of records. If
    /// they are the home's own, they may have no log yet.
    pub fn import(&self, files: &FileStore, is_home: bool) -> Result<u64, Error> {
        if !self.store.is_shared() {
            return Err(Error::Import(
                "it needs a database to move into: give --store postgres://…",
            ));
        }
        if !is_home && files.snapshot()?.read(0).next().is_none() {
            return Err(Error::Import("the folder holds no log"));
        }
        let mut source = Ledger::new(Arc::new(files.even_if_moved()), self.source.clone());
        // Once the log has moved, the home may have seen it get further than the files.
        source.watermark_files.take_if(|_| files.has_moved());
        let mut old_state = source
            .store
            .claim_gateway_state()?
            .ok_or(Error::Import("a gateway is running on the files: stop it first"))?;
        if !files.has_moved() {
            // A new home logs its keys here, since one that has moved cannot begin a log.
            source.begin()?.commit()?;
        }
        let mut nonces = Nonces::new(&*source.store);
        nonces.set_limits(&self.source.settings());
        // Holds the lock of the files from here on.
        let writer = source.begin()?;
        nonces.catch_up_with(&*source.store, &writer)?;
        let (log, tip) = (writer.log(), writer.tip());
        if tip.head.records == 0 {
            return Err(Error::Import("the folder holds no log"));
        }

        // All of it, not only what the caches leave, and before the database is kept waiting.
        Position::default().follow(log, writer.chain_key(), |_, _| Ok(()))?;

        let mut target = self.store.lock()?;
        if target.read(0).next().is_none() {
            if files.has_arrived()? {
                return Err(Error::Import(
                    "this log has moved before, and the files lack what was added since: restore that database, or delete chain/moved to start from the files",
                ));
            }
            let cursor = copy(log, tip.head.records, &mut *target)?;
            // First, since a cache that is ahead of its log is passed over.
            nonces.save_snapshot(
                &*self.store,
                writer.chain_key(),
                Position { cursor, ..tip },
                writer.now(),
            );
            files.mark_moved(false)?;
            target.commit(&[], log.checkpoint())?;
        } else {
            let same_place = target.read(tip.head.records.saturating_sub(1)).next().transpose()?;
            same_place
                .filter(|line| leaf_hash(&line.bytes) == tip.head.hash)
                .ok_or(Error::Import("the database holds another log"))?;
        }
        files.mark_moved(true)?;
        drop(target);
        move_gateway_state(&mut *old_state, &*self.store)?;
        // Builds the caches now, so that no gateway has to under the lock.
        self.begin()?.commit()?;
        Ok(tip.head.records)
    }
}

/// Stages the lines. Returns the cursor that the last one will have.
fn copy(log: &dyn Log, records: u64, target: &mut dyn Transaction) -> Result<u64, Error> {
    let (mut batch, mut bytes, mut cursor) = (Vec::new(), 0, 0);
    let mut carried = Vec::new();
    for line in numbered(log.read(0)) {
        let (at, line) = line?;
        if line.cursor < log.own().start {
            carried.push(LogLine { cursor: at.start, ..line });
            continue;
        } else if !carried.is_empty() {
            target.stage_carried(&std::mem::take(&mut carried), at.start)?;
        }
        bytes += line.bytes.len();
        batch.push(line.bytes);
        if bytes >= BATCH_BYTES || at.end == records {
            (cursor, bytes) = (target.stage(&std::mem::take(&mut batch))?, 0);
        }
        if at.end == records {
            break;
        }
    }
    Ok(cursor)
}

fn move_gateway_state(from: &mut dyn GatewayState, to: &dyn Store) -> Result<(), Error> {
    let entries = from.load()?;
    if entries.is_empty() {
        return Ok(());
    }
    let mut state = to.claim_gateway_state()?.ok_or(Error::Import("the log has moved, but the gateway's state has not: stop the database's gateways and import again"))?;
    let (added, removed): (Vec<_>, Vec<_>) = entries
        .into_iter()
        .map(|(name, value)| ((name.clone(), Some(value)), (name, None)))
        .unzip();
    state.write(&added)?;
    Ok(from.write(&removed)?)
}
