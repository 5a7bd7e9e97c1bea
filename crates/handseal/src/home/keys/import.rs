//! Key files that come from elsewhere: another home's export, or the log.

use std::collections::HashSet;

use handseal_audit::{
    ChainKey, Head,
    records::{keys::KeyLog, recovery::Recovery},
};
use handseal_flow::Credentials;
use handseal_identity::{Lineage, PartnerUpdate, Registry, RegistryFault, Statement};
use handseal_ledger::KeySource;
use serde::Deserialize;

use super::{change::registry_text, statements::without_superseded};
use crate::{Error, Home, LedgerError, home::layout::keep_aside};

/// What [`Home::recover`] did.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Recovered {
    /// The registry was restored from the log.
    pub registry: bool,
    /// The owner's statements were restored from the log.
    pub statements: bool,
    /// The log was set aside: why, and under what name.
    pub log: Option<(String, String)>,
    /// The log goes on as it stands, with replays barred anew: why.
    pub restored: Option<String>,
    /// How many entries of a gateway's stored state could not be read, and were removed.
    pub gateway_entries: usize,
}

impl Home {
    /// Takes in what another home exported. A pinned owner must have signed it, and it must be no
    /// older than what this home has seen. An owner that it shows to be succeeded is replaced.
    ///
    /// It may not remove or replace keys that an unrelated owner registered.
    pub fn import_keys(&self, exported: &str) -> Result<(), Error> {
        self.import(exported, false)
    }

    /// The same, even if that removes or replaces the keys of another owner's agents.
    pub fn import_keys_replacing(&self, exported: &str) -> Result<(), Error> {
        self.import(exported, true)
    }

    fn import(&self, exported: &str, may_take_over: bool) -> Result<(), Error> {
        #[derive(Deserialize)]
        struct Listed {
            #[serde(default)]
            partners: Vec<Statement>,
        }
        let listed = serde_json::from_str(exported).map(|Listed { partners }| partners);
        if let (Err(cause), Ok(_)) = (&listed, Statement::list_from_json(exported)) {
            return Err(Error::KeysRefused(RegistryFault::Statements(cause.to_string())));
        }
        self.import_own(exported, may_take_over)?;
        if let Some(partners) = listed.ok().filter(|all| !all.is_empty()) {
            self.checker.partners().take(
                partners.into_iter().map(|statement| PartnerUpdate { statement, bundle: None }),
            )?;
        }
        self.restate_org().map_err(|cause| Error::NotRestated(cause.into()))
    }

    fn import_own(&self, exported: &str, may_take_over: bool) -> Result<(), Error> {
        let mut change = self.change_keys()?;
        let (layout, now) = (change.layout, change.writer.now());
        let (before, incoming) = (layout.read_anchors()?, Statement::list_from_json(exported));
        let (mut widened, mut owners) = (before.clone(), before.clone());
        for heir in owners.follow(incoming.as_deref().unwrap_or_default(), now) {
            widened.pin(heir, None, now);
        }
        let refused = |fault| match fault {
            RegistryFault::Shape(_) | RegistryFault::Version(_) => fault.into(),
            _ => Error::KeysRefused(fault),
        };
        let registry = Registry::from_json(exported, &owners).map_err(refused)?;
        let mut incoming = incoming.map_err(refused)?;
        // A registry that could not be read back, or not be logged, would stop every message.
        registry_text(&registry)?;
        for part in change.writer.key_log().registry_changes(&registry).map_err(refused)? {
            let mut trial = Head { records: u64::MAX - 1, ..Head::default() };
            trial
                .append(&ChainKey::new(&[0; 32]), now, &part.event())
                .map_err(|_| Error::RegistryUnloggable)?;
        }
        let lineage = Lineage::new(owners.clone(), &incoming);
        incoming.retain(|said| lineage.admits(said, said.at()));
        if !may_take_over {
            let stated = [change.statements(), &incoming].concat();
            let (configured, logged) = (self.files.configured_keys(), change.writer.key_log());
            // The two differ in a shared store. A file that was refused has no agents to lose.
            let own = configured.registry.iter().map(|own| &***own).filter(|own| {
                logged.registry().is_some_and(|last| own.signed_at() < last.signed_at())
            });
            for earlier in logged.registry().into_iter().chain(own) {
                registry.check_takeover(earlier, &stated).map_err(Error::ImportTakesOver)?;
            }
        }

        // What failed its check is in no log.
        if layout.read_statements().is_err() {
            keep_aside(&layout.statements())?;
        } else if self.files.configured_keys().registry.is_err() {
            keep_aside(&layout.registry())?;
        }
        if owners != before {
            change.save_owners(&widened)?;
        }
        change.state(incoming)?;
        change.save_registry(&registry)?;
        if owners != before {
            change.save_owners(&owners)?;
        }
        if may_take_over { change.commit_replacing(&registry) } else { change.commit() }
    }

    /// The way out of a damaged home. It deletes only what a gateway stored and cannot read.
    ///
    /// A registry or statements file that is lost, damaged or older than the log is restored from
    /// the log. A log that cannot be extended is set aside, and a new one is begun that carries the
    /// keys. One that has gone back goes on from there, with the revocations that it lost. Either
    /// way, every message dated until now is refused, and `verify` reports the break from then on.
    pub fn recover(&self) -> Result<Recovered, Error> {
        self.recover_log(false)
    }

    /// The same when the log has been restored, or is to take another's place, even if nothing here
    /// shows that. End every restore from a back-up with this.
    pub fn recover_restored(&self) -> Result<Recovered, Error> {
        let recovered = self.recover_log(true)?;
        self.restate_org_after(true).map_err(|cause| Error::NotRestated(cause.into()))?;
        Ok(recovered)
    }

    fn recover_log(&self, was_restored: bool) -> Result<Recovered, Error> {
        let (_lock, mut recovered) = (self.files.layout.lock()?, Recovered::default());
        match self
            .checker
            .ledger()
            .recover(was_restored, |logged| self.restore(logged, &mut recovered))?
        {
            Some(Recovery { cause, kept_in: Some(kept_in), .. }) => {
                recovered.log = Some((cause, kept_in))
            }
            other => recovered.restored = other.map(|recovery| recovery.cause),
        }
        if let Some(folder) = self.record_folder().filter(|_| was_restored) {
            handseal_flow::bar_restored_records(&folder, self.checker.now())?;
        }
        recovered.gateway_entries = handseal_flow::drop_unreadable_state(&self.checker)?;
        Ok(recovered)
    }

    fn restore(&self, logged: &KeyLog, recovered: &mut Recovered) -> Result<(), LedgerError> {
        let (layout, owners) = (&self.files.layout, self.files.layout.read_anchors()?);
        let filed = layout.read_statements();
        let in_file = HashSet::<_>::from_iter(filed.iter().flatten());
        let statements =
            without_superseded(filed.iter().flatten().chain(&logged.statements().to_vec()));
        if filed.is_err() || statements.iter().any(|said| !in_file.contains(said)) {
            keep_aside(&layout.statements())?;
            handseal_fs::replace(
                &layout.statements(),
                Statement::list_to_json(&statements).as_bytes(),
            )?;
            recovered.statements = true;
        }
        let filed = layout.read_registry().and_then(|text| Registry::from_json(&text, &owners));
        let follows = |filed: Registry| {
            logged
                .registry()
                .iter()
                .try_for_each(|last| filed.check_takeover(last, &statements))?;
            logged.registry_changes(&filed)
        };
        match (filed.and_then(follows), logged.registry()) {
            (Ok(_), _) | (Err(RegistryFault::Missing), None) => {}
            (Err(fault), None) => tracing::warn!(
                "the log holds no registry to restore, and the file has to be imported again: {fault}"
            ),
            (Err(_), Some(last)) => {
                let last = last.clone().trust(&owners)?;
                keep_aside(&layout.registry())?;
                let text = registry_text(&last).unwrap_or_else(|_| last.to_compact_json());
                handseal_fs::replace(&layout.registry(), text.as_bytes())?;
                recovered.registry = true;
            }
        }
        Ok(())
    }
}
