//! Lets a log go on after damage, a restore or a wrong clock, without letting a replay in.

use std::{ops::Range, sync::Arc};

use handseal_audit::{
    ChainKey, ChainLink, Integrity, Log, is_torn, numbered,
    records::{
        keys::KeyLog,
        partner::Part,
        recovery::{Recovery, Spans},
        witness::{WitnessEvent, WitnessRecord},
    },
};
use handseal_core::{Timestamp, lock};
use handseal_replay::Guard;

use crate::{
    Error, Ledger, Writer,
    ledger::WriterState,
    nonces,
    partners::logged::{PartnerLog, Place},
    position::check_supported,
    summary::LogSummary,
    witnesses::logged::WitnessLog,
    writer::ANOTHER_INSTANCE,
};

/// All that can still be read from a log, whatever its state.
#[derive(Default)]
struct Salvage {
    damage: Option<String>,
    keys: Arc<KeyLog>,
    partners: PartnerLog,
    witnesses: WitnessLog,
    recovery: Recovery,
    /// Those of its messages.
    dates: Spans,
    /// All of it, if there is no damage.
    summary: LogSummary,
}

impl Ledger {
    /// Gives `restore` what the log says about keys. Then, if the log is damaged, sets it aside and
    /// begins another. If it has gone back, or `was_restored` says so, logs that and goes on.
    pub fn recover(
        &self,
        was_restored: bool,
        mut restore: impl FnMut(&KeyLog) -> Result<(), Error>,
    ) -> Result<Option<Recovery>, Error> {
        let (mut state, mut log) = (lock(&self.state), self.store.lock()?);
        let (now, store) = (self.source.clock().now(), self.store_name());
        let known = [self.homes_watermark(), lock(&self.watermark).0.clone()];
        if !was_restored {
            known[0].check_store(store, &*log)?;
        }
        let key = match self.source.chain_key(false) {
            Err(Error::ChainKeyMissing(_)) => None,
            key => Some(key?),
        };
        let found = salvage(&*log, key.as_ref(), now)?;
        self.warn_if_behind(found.summary.last);
        restore(&found.keys)?;
        *state = None;

        let window = self.source.settings().window();
        let horizon = now.after(window);
        let lost = known.iter().find_map(|known| known.check(store, &*log, &found.summary).err());
        let was_instance = found.summary.instance.as_deref();
        let cause = match (&found.damage, lost) {
            (Some(damage), _) => damage.clone(),
            (_, Some(Error::LogCut(had) | Error::OlderCopy(had, _))) => {
                format!("the log was put back from {had} records to {}", found.summary.tree.size())
            }
            (_, Some(Error::OtherStore(other))) => {
                format!("this log takes the place of the one in {other}")
            }
            (_, Some(error)) => return Err(error),
            _ if was_instance.zip(log.instance()).is_some_and(|(was, is)| was != is) => {
                ANOTHER_INSTANCE.into()
            }
            _ if was_restored => "the log was restored from a back-up".into(),
            _ if found.recovery.highest_floor() > horizon => {
                format!(
                    "the last recovery was made on a fast clock, and barred messages until {}",
                    found.recovery.highest_floor()
                )
            }
            _ => return Ok(None),
        };

        let mut recovery = self.recovery_after(&found.recovery, &cause);
        // A floor that far ahead came from a wrong clock: that one or this. What was accepted
        // stays barred, and so does all that would still be fresh at the floor's own time.
        let ahead = recovery.floors.extract_if(.., |_, floor| *floor > horizon);
        recovery.barred.add(ahead.map(|(_, floor)| (floor.before(window), floor)), now);
        let floor = recovery.floors.entry(Guard::EVERY_KEY).or_default();
        *floor = now.max(*floor);
        // By the clock too, so as to pass a recovery that was itself lost.
        let last = known.iter().map(|known| known.generation()).fold(recovery.generation, u64::max);
        recovery.generation = now.0.max(last.saturating_add(1));
        let log_key = self.source.log_key(false)?;
        let partners =
            Vec::from_iter(key.iter().flat_map(|key| found.partners.salvage(&*log, key)));
        let summary = if found.damage.is_some() {
            recovery.barred.add(found.dates.iter(), now);
            log.set_all_aside(
                recovery.kept_in.insert(format!("set-aside-{}", recovery.generation)),
            )?;
            LogSummary::default()
        } else {
            found.summary
        };
        let key = key.map_or_else(|| self.source.chain_key(true), Ok)?;
        // What was read may not have been synced yet.
        *state = Some(WriterState {
            durable: Default::default(),
            ..WriterState::new(key, log_key, summary)
        });
        let mut writer = Writer::new(self, log, state);
        writer.record_repair()?;
        writer.record_recovery(recovery.clone())?;
        writer.record_keys()?;
        // Now with the revocations that only the watermark had.
        restore(writer.key_log())?;
        writer.recall_partners(partners)?;
        // They do not know a new log, and their answer tells the operator what to send them.
        for known in found.witnesses.all.into_iter().filter(|_| found.damage.is_some()) {
            writer.append_witness(WitnessEvent::Added { vkey: known.vkey, url: known.url })?;
        }
        writer.record_instance()?;
        writer.commit_with_checkpoint().map(|_| Some(recovery))
    }
}

fn salvage(log: &dyn Log, key: Option<&ChainKey>, now: Timestamp) -> Result<Salvage, Error> {
    let mut found = Salvage::default();
    let (mut chain, mut any_authentic) = (Integrity::default(), false);
    for line in numbered(log.read(0)) {
        let (Range { start: at, .. }, line) = line?;
        if is_torn(log, at, &line) {
            break;
        }
        let (link, record) = ChainLink::read(&line.bytes, key);
        if let Some(key) = key {
            check_supported(at, &line.bytes, record.as_ref(), key)?;
        }
        if let Err(cause) = chain.push(&link) {
            found.damage.get_or_insert(format!("record {at}: {cause}"));
        }
        // Keys bear the owner's signature, which `restore` checks. A bar only ever refuses.
        let Some(record) = record else { continue };
        let is_authentic = key.is_none_or(|key| key.wrote(&line.bytes));
        any_authentic |= is_authentic;
        KeyLog::follow(&mut found.keys, &record);
        if is_authentic {
            nonces::spent::spent(&record, |used, _| {
                found.dates.add([(used.timestamp, used.timestamp)], now)
            });
            if let Some(Ok(recovery)) = Recovery::read(&record) {
                found.recovery = recovery;
            } else if let Some((org, part)) = Part::read(&record) {
                found.partners.note(org, part, Place(line.cursor, 0), None);
            } else if let Some(Ok(event)) = WitnessRecord::read(&record) {
                found.witnesses.take(record.seq, record.time, event);
            }
        }
    }
    let has_records = chain.head().records > 0;
    found.damage = match key {
        Some(_) if has_records && !any_authentic && looks_whole(log)? => {
            return Err(Error::WrongChainKey);
        }
        Some(key) if found.damage.is_none() => match LogSummary::default().caught_up(log, key) {
            Err(Error::LogCut(size)) => Some(format!(
                "it has {} records, and its checkpoint covers {size}",
                chain.head().records
            )),
            Err(Error::LogRewritten(_) | Error::Checkpoint(_)) => {
                Some("it does not match its checkpoint".into())
            }
            summary => {
                found.summary = summary?;
                None
            }
        },
        None if has_records || log.checkpoint().is_some() => Some("its chain key was lost".into()),
        _ => found.damage,
    };
    Ok(found)
}

/// Whether the first line is a record, so that a failing MAC more likely means the wrong key.
fn looks_whole(log: &dyn Log) -> Result<bool, Error> {
    Ok(log
        .read(0)
        .next()
        .transpose()?
        .is_some_and(|line| handseal_audit::Record::parse(&line.bytes).is_ok()))
}
