//! Starts a new log in place of one that cannot be extended.

use std::collections::BTreeMap;

use handseal_audit::{ChainKey, Event, Integrity, Link, Outcome};
use handseal_core::{Digest, Timestamp};
use handseal_gateway::LoggedMessage;
use handseal_replay::Guard;
use serde::{Deserialize, Serialize};

use super::{Followed, KeyEvent, KeyLog, Known, Ledger, Nonces, Writer, is_torn};
use crate::{Error, lock, store::Log};

/// The action of the first record of a log that replaces a broken one.
pub(crate) const RECOVER_ACTION: &str = "log.recover";

/// The detail of that record.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Recovery {
    pub(crate) cause: String,
    pub(crate) kept_in: String,
    /// Lost records may have spent any nonce, so all that is dated up to these is refused.
    pub(crate) floors: BTreeMap<Digest, Timestamp>,
}

/// All that can still be read from a log, whatever its state.
struct Salvage {
    damage: Option<String>,
    keys: KeyLog,
    nonces: Guard,
}

impl Ledger {
    /// Gives `restore` what the log says about keys and then, if the log is damaged, sets it aside.
    pub(crate) fn recover(
        &self,
        restore: impl FnOnce(&KeyLog) -> Result<(), Error>,
    ) -> Result<Option<Recovery>, Error> {
        let mut known = lock(&self.known);
        let (mut log, now) = (self.store.lock()?, self.source.clock().now());
        let key = match self.source.chain_key(false) {
            Err(Error::ChainKeyMissing(_)) => None,
            key => Some(key?),
        };
        let Salvage { damage, keys, nonces } = self.salvage(&*log, key.as_ref(), now)?;
        restore(&keys)?;
        *known = None;
        let Some(cause) = damage else { return Ok(None) };

        let mut floors: BTreeMap<_, _> =
            nonces.newest().into_iter().filter(|(_, newest)| *newest > now).collect();
        floors.entry(Guard::EVERY_KEY).or_insert(now);
        let recovery = Recovery { cause, kept_in: format!("set-aside-{}", now.0), floors };
        let log_key = self.source.log_key(false)?;
        log.set_all_aside(&recovery.kept_in)?;
        *known = Some(Known::new(
            key.map_or_else(|| self.source.chain_key(true), Ok)?,
            log_key,
            Followed::default(),
        ));
        let mut writer = Writer::bare(self, log, known);
        writer.append(&Event {
            outcome: Outcome::Flagged,
            ..Event::new(RECOVER_ACTION, &recovery)
        })?;
        writer.record_trust()?;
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
        let mut found = Salvage { damage: None, keys: KeyLog::default(), nonces: nonces.guard };
        let (mut chain, mut any_authentic) = (Integrity::default(), false);
        for (at, line) in (0..).zip(log.read(0)) {
            let line = line?;
            if is_torn(log, at, &line) {
                break;
            }
            let (link, record) = Link::read(&line.bytes, key);
            if let Err(cause) = chain.push(&link) {
                found.damage.get_or_insert(format!("record {at}: {cause}"));
            }
            // Keys bear the owner's signature, which `restore` checks. A floor only ever refuses.
            let Some(record) = record else { continue };
            let is_authentic = key.is_none_or(|key| key.wrote(&line.bytes));
            any_authentic |= is_authentic;
            if let Some(Ok(event)) = KeyEvent::read(&record) {
                let _ = found.keys.apply(event);
            } else if let Some((used, first)) = LoggedMessage::read(&record)
                .and_then(Result::ok)
                .as_ref()
                .and_then(LoggedMessage::spent)
            {
                is_authentic.then(|| found.nonces.remember(used, first, now));
            }
        }
        let has_records = chain.head().records > 0;
        found.damage = match key {
            Some(_) if has_records && !any_authentic && looks_whole(log)? => {
                return Err(Error::WrongChainKey);
            }
            Some(key) if found.damage.is_none() => match Followed::default().caught_up(log, key) {
                Err(Error::LogCut(size)) => Some(format!(
                    "it has {} records, and its checkpoint covers {size}",
                    chain.head().records
                )),
                Err(Error::LogRewritten(_) | Error::Checkpoint(_)) => {
                    Some("it does not match its checkpoint".into())
                }
                followed => followed.map(|_| None)?,
            },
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
