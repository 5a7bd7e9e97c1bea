//! Starts a new log in place of one that cannot be extended.

use std::{collections::BTreeMap, sync::Arc};

use handseal_audit::{
    ChainKey, ChainLink, Event, Integrity, Log, Outcome, is_torn,
    records::{action, keys::KeyLog, recovery::Recovery},
};
use handseal_core::{Timestamp, lock};
use handseal_replay::Guard;

use crate::{
    Error, Ledger, Writer,
    ledger::WriterState,
    nonces::{self, Nonces},
    summary::LogSummary,
};

/// All that can still be read from a log, whatever its state.
struct Salvage {
    damage: Option<String>,
    keys: Arc<KeyLog>,
    nonces: Guard,
}

impl Ledger {
    /// Gives `restore` what the log says about keys and then, if the log is damaged, sets it aside.
    pub fn recover(
        &self,
        restore: impl FnOnce(&KeyLog) -> Result<(), Error>,
    ) -> Result<Option<Recovery>, Error> {
        let mut state = lock(&self.state);
        let (mut log, now) = (self.store.lock()?, self.source.clock().now());
        let key = match self.source.chain_key(false) {
            Err(Error::ChainKeyMissing(_)) => None,
            key => Some(key?),
        };
        let Salvage { damage, keys, nonces } = self.salvage(&*log, key.as_ref(), now)?;
        restore(&keys)?;
        *state = None;
        let Some(cause) = damage else { return Ok(None) };

        let mut floors: BTreeMap<_, _> =
            nonces.newest().into_iter().filter(|(_, newest)| *newest > now).collect();
        floors.entry(Guard::EVERY_KEY).or_insert(now);
        let recovery = Recovery { cause, kept_in: format!("set-aside-{}", now.0), floors };
        let log_key = self.source.log_key(false)?;
        log.set_all_aside(&recovery.kept_in)?;
        *state = Some(WriterState::new(
            key.map_or_else(|| self.source.chain_key(true), Ok)?,
            log_key,
            LogSummary::default(),
        ));
        let mut writer = Writer::new(self, log, state);
        writer.append(&Event {
            outcome: Outcome::Flagged,
            ..Event::new(action::RECOVER, &recovery)
        })?;
        writer.record_keys()?;
        writer.commit_with_checkpoint().map(|_| Some(recovery))
    }

    fn salvage(
        &self,
        log: &dyn Log,
        key: Option<&ChainKey>,
        now: Timestamp,
    ) -> Result<Salvage, Error> {
        let mut nonces = Nonces::new(&*self.store);
        nonces.load_file_alone(now);
        let mut found = Salvage { damage: None, keys: Arc::default(), nonces: nonces.guard };
        let (mut chain, mut any_authentic) = (Integrity::default(), false);
        for (at, line) in (0..).zip(log.read(0)) {
            let line = line?;
            if is_torn(log, at, &line) {
                break;
            }
            let (link, record) = ChainLink::read(&line.bytes, key);
            if let Err(cause) = chain.push(&link) {
                found.damage.get_or_insert(format!("record {at}: {cause}"));
            }
            // Keys bear the owner's signature, which `restore` checks. A floor only ever refuses.
            let Some(record) = record else { continue };
            let is_authentic = key.is_none_or(|key| key.wrote(&line.bytes));
            any_authentic |= is_authentic;
            KeyLog::follow(&mut found.keys, &record);
            if is_authentic {
                nonces::remember(&mut found.nonces, &record, now);
            }
        }
        let has_records = chain.head().records > 0;
        found.damage = match key {
            Some(_) if has_records && !any_authentic && looks_whole(log)? => {
                return Err(Error::WrongChainKey);
            }
            Some(key) if found.damage.is_none() => {
                match LogSummary::default().caught_up(log, key) {
                    Err(Error::LogCut(size)) => Some(format!(
                        "it has {} records, and its checkpoint covers {size}",
                        chain.head().records
                    )),
                    Err(Error::LogRewritten(_) | Error::Checkpoint(_)) => {
                        Some("it does not match its checkpoint".into())
                    }
                    summary => summary.map(|_| None)?,
                }
            }
            None if has_records || log.checkpoint().is_some() => {
                Some("its chain key was lost".into())
            }
            _ => found.damage,
        };
        Ok(found)
    }
}

/// Whether the first line is a record, so that a failing MAC more likely means the wrong key.
fn looks_whole(log: &dyn Log) -> Result<bool, Error> {
    Ok(log
        .read(0)
        .next()
        .transpose()?
        .is_some_and(|line| handseal_audit::Record::parse(&line.bytes).is_ok()))
}
