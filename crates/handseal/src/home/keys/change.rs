//! The lock and the order of writes that every change to a home's keys shares.

use std::sync::Arc;

use handseal_core::AgentId;
use handseal_fs::{Lock, MAX_TEXT_BYTES};
use handseal_identity::{
    Fact, Keyring, Lineage, Owners, PublicKey, Registry, SigningKey, Statement,
};
use handseal_ledger::Writer;

use super::statements::without_superseded;
use crate::{
    Error, Home,
    home::layout::{Layout, ensure_key, read_wanted_key},
};

/// A key that is about to be trusted, unless anybody can sign for it.
pub(in crate::home) fn sound(key: PublicKey) -> Result<PublicKey, Error> {
    if key.is_weak() { Err(Error::WeakKey) } else { Ok(key) }
}

/// Whether the file could be read back.
pub(in crate::home) fn fits(text: &str) -> bool {
    text.len() as u64 <= MAX_TEXT_BYTES
}

/// The text of the registry's file. One that came without white space stays so if it has to, or
/// it might have no room for a revocation.
pub(super) fn registry_text(registry: &Registry) -> Result<String, Error> {
    let text = Some(registry.to_json()).filter(|text| fits(text));
    text.or_else(|| Some(registry.to_compact_json()).filter(|text| fits(text)))
        .ok_or(Error::RegistryFull)
}

/// The sole right to change a home's keys, with the log caught up so that nothing is rolled back.
///
/// Files are written first and logged after, so that none is ever behind the log. Each change
/// writes them in an order that leaves a working home wherever a crash stops it.
pub(super) struct KeyChange<'a> {
    pub(super) layout: &'a Layout,
    pub(super) writer: Writer<'a>,
    statements: Vec<Statement>,
    _lock: Lock,
}

impl Home {
    pub(super) fn change_keys(&self) -> Result<KeyChange<'_>, Error> {
        // Or each who waits for the keys would in turn wait for a stuck log, and be blamed for it.
        if self.store().folder().is_some() {
            drop(self.store().lock()?);
        }
        let (layout, lock) = (&self.files.layout, self.files.layout.lock()?);
        let mut writer = self.checker.ledger().begin()?;
        // A replaced owner's registry holds only if it is logged, and a crash may leave it in place.
        if writer.has_appended() {
            drop(writer.commit()?);
            writer = self.checker.ledger().begin()?;
        }
        Ok(KeyChange {
            layout,
            statements: writer.keys_in_force().statements.clone(),
            writer,
            _lock: lock,
        })
    }

    pub(crate) fn not_owner(&self) -> Error {
        Error::NotOwner(self.files.layout.owner_key())
    }
}

impl KeyChange<'_> {
    /// The registry to build on. `None` only if there has never been one.
    pub(super) fn registry(&self) -> Result<Option<Arc<Registry>>, Error> {
        Ok(self.writer.keys_in_force().registered()?.map(|(registry, _)| registry))
    }

    pub(super) fn keyring(&self) -> Result<Arc<Keyring>, Error> {
        Ok(self
            .writer
            .keys_in_force()
            .registered()?
            .map(|(_, keyring)| keyring)
            .unwrap_or_default())
    }

    pub(super) fn statements(&self) -> &[Statement] {
        &self.statements
    }

    /// The local owner key, if it may sign. A home with no owner at all gets one.
    pub(super) fn owner_key(&self) -> Result<Option<SigningKey>, Error> {
        let (mut owners, now) = (self.layout.read_anchors()?, self.writer.now());
        if !owners.pinned().is_empty() {
            let lineage = Lineage::after(owners, &self.statements, now);
            let may_sign = |key: &SigningKey| lineage.is_current(key.public());
            return Ok(read_wanted_key(&self.layout.owner_key(), may_sign)?.filter(may_sign));
        }
        let key = ensure_key(&self.layout.owner_key(), now)?;
        owners.pin(key.public(), None, now);
        self.save_owners(&owners).map(|()| Some(key))
    }

    /// Fails if the registry lacks `agent`, and has no room for it.
    pub(super) fn check_room_for(&self, agent: &AgentId) -> Result<(), Error> {
        let Some(registry) = self.registry()?.filter(|it| it.key_of(agent).is_none()) else {
            return Ok(());
        };
        // Any key takes the same room, and the real one is not made yet.
        let stand_in = SigningKey::generate()?;
        let next = registry.with([(agent, stand_in.public())], &stand_in, self.writer.now())?;
        if fits(&next.to_json()) { Ok(()) } else { Err(Error::RegistryFull) }
    }

    pub(super) fn save_registry(&self, registry: &Registry) -> Result<(), Error> {
        Ok(handseal_fs::replace(&self.layout.registry(), registry_text(registry)?.as_bytes())?)
    }

    pub(super) fn save_owners(&self, owners: &Owners) -> Result<(), Error> {
        let text = Some(owners.to_json()).filter(|text| fits(text)).ok_or(Error::OwnersFull)?;
        Ok(handseal_fs::replace(&self.layout.owners(), text.as_bytes())?)
    }

    /// Adds to the statements file. Nothing that was stated is ever taken back.
    pub(super) fn state(&mut self, new: impl IntoIterator<Item = Statement>) -> Result<(), Error> {
        self.statements.extend(new);
        self.statements = without_superseded(&self.statements);
        Ok(handseal_fs::replace(
            &self.layout.statements(),
            Statement::list_to_json(&self.statements).as_bytes(),
        )?)
    }

    /// What `from` has stated, in the name of `to`, so that it holds once `from` is not trusted.
    pub(super) fn restated(
        &self,
        from: PublicKey,
        to: &SigningKey,
    ) -> Result<Vec<Statement>, Error> {
        let own = self
            .statements
            .iter()
            .filter(|said| said.owner() == from && *said.fact() != Fact::Successor);
        own.map(|said| Ok(said.restated(to)?)).collect()
    }

    /// The same as [`commit`](Self::commit), even if `registry` takes over another owner's agents.
    pub(super) fn commit_replacing(mut self, registry: &Registry) -> Result<(), Error> {
        self.writer.record_takeover(registry)?;
        self.commit()
    }

    /// Logs the files as they now are.
    pub(super) fn commit(mut self) -> Result<(), Error> {
        self.writer.record_keys()?;
        Ok(self.writer.commit_with_checkpoint().map(drop)?)
    }
}
