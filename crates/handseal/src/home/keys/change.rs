//! The lock and the order of writes that every change to a home's keys shares.

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use handseal_core::{AgentId, Digest, Timestamp};
use handseal_fs::{Lock, MAX_TEXT_BYTES};
use handseal_identity::{
    Fact, Keyring, Lineage, Owners, PublicKey, Registry, SigningKey, Statement,
};
use handseal_ledger::Writer;

use super::{
    signatures::{LockedKey, Signatures},
    statements::without_superseded,
};
use crate::{
    Error, Home,
    home::{
        key::{Key, KeyPath},
        layout::{Layout, PlannedKey, check_given, ensure_key, read_wanted_key},
    },
};

/// A change starts again only when another has got in first, so this many can race and all succeed.
const MAX_ATTEMPTS: usize = 100;
/// How long an owner's signer is first expected to take over a rotation.
const SIGNING_ALLOWANCE: Duration = Duration::from_secs(1);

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
    /// How long, at least, a key that is replaced goes on signing.
    pub(super) handover: Duration,
    statements: Vec<Statement>,
    /// The new key files, which are written first.
    unsaved: RefCell<Vec<PlannedKey>>,
    kept: Rc<Kept>,
    _lock: Lock,
}

/// What lasts from one attempt at a change to the next, so that it comes to the same bytes.
#[derive(Default)]
struct Kept {
    signatures: Signatures,
    new_keys: RefCell<Vec<PlannedKey>>,
    /// The time in what is signed, and the keys in force that it was chosen under.
    time: RefCell<Option<(Timestamp, (Digest, usize))>>,
    /// When the time of a retirement was chosen, and how far ahead.
    retirement: Cell<Option<(Timestamp, Duration)>>,
}

impl Home {
    /// Makes a change that the owner signs. `change` has to sign all before it writes anything, and
    /// is run again once a key outside the process has [signed](super::signatures).
    pub(super) fn sign_change<T>(
        &self,
        change: impl Fn(KeyChange<'_>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let kept = Rc::<Kept>::default();
        for _ in 0..MAX_ATTEMPTS {
            match change(KeyChange { kept: kept.clone(), ..self.change_keys()? }) {
                Err(Error::KeysContended) => kept.signatures.fetch()?,
                done => return done,
            }
        }
        Err(Error::KeysContended)
    }

    /// Begins a change that signs nothing.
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
            statements: writer.keys_in_force().all_statements(),
            writer,
            handover: Duration::ZERO,
            unsaved: RefCell::default(),
            kept: Rc::default(),
            _lock: lock,
        })
    }

    pub(crate) fn not_owner(&self) -> Error {
        Error::NotOwner(self.files.layout.owner_key().into())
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

    /// The time to put in what is signed. It is never before a change that has got in first.
    pub(super) fn signing_time(&self) -> Timestamp {
        let keys = self.writer.keys_in_force();
        let (state, mut time) =
            ((keys.fingerprint(), keys.all_statements().len()), self.kept.time.borrow_mut());
        time.take_if(|(_, chosen_under)| *chosen_under != state);
        time.get_or_insert((self.writer.now(), state)).0
    }

    /// When a key that is being replaced retires.
    ///
    /// Its agent goes on signing while an owner outside the process does, and those messages have
    /// to arrive. So the time is a little ahead, and is chosen again if the signer took longer.
    pub(super) fn retirement_time(&self, owner: &LockedKey, window: Duration) -> Timestamp {
        // A checker refuses the key at once if it retires more than a window ahead.
        let (now, most) = (self.writer.now(), window / 2);
        let (chosen, ahead) = match self.kept.retirement.get() {
            None if owner.is_in_memory() => (now, Duration::ZERO),
            None => (now, SIGNING_ALLOWANCE.min(most)),
            Some((chosen, ahead)) if now <= chosen.after(ahead) || ahead == most => (chosen, ahead),
            Some((chosen, _)) => (now, most.min(2 * now.distance(chosen))),
        };
        self.kept.retirement.set(Some((chosen, ahead)));
        chosen.after(most.min(ahead + self.handover))
    }

    /// The key at `path`, or a new one that is saved there before anything else is written.
    pub(super) fn plan_key(&self, path: &KeyPath) -> Result<LockedKey, Error> {
        let (mut planned, mut made) =
            (PlannedKey::new(path, self.writer.now())?, self.kept.new_keys.borrow_mut());
        if planned.is_new {
            match made.iter().find(|earlier| *earlier.path == **path) {
                Some(earlier) => planned = earlier.clone(),
                None => made.push(planned.clone()),
            }
        }
        let key = self.kept.signatures.of(planned.key.clone());
        self.unsaved.borrow_mut().push(planned);
        Ok(key)
    }

    /// Comes before every write. It ends the attempt if a signature is missing.
    pub(super) fn save_planned_keys(&self) -> Result<(), Error> {
        if self.kept.signatures.are_missing() {
            return Err(Error::KeysContended);
        }
        self.unsaved.take().iter().try_for_each(PlannedKey::save_exactly)
    }

    /// The local owner key, if it may sign. A home with no owner at all gets one.
    pub(super) fn owner_key(&self) -> Result<Option<LockedKey>, Error> {
        let Some(key) = self.current_owner_key()? else { return Ok(None) };
        check_given(&self.layout.owner_key(), &key)?;
        Ok(Some(self.kept.signatures.of(key)))
    }

    /// The same for a rotation, where the signer that was given is the new key's.
    pub(super) fn old_owner_key(&self) -> Result<Option<LockedKey>, Error> {
        Ok(self.current_owner_key()?.map(|key| self.kept.signatures.of(key)))
    }

    fn current_owner_key(&self) -> Result<Option<Key>, Error> {
        let (mut owners, now) = (self.layout.read_anchors()?, self.writer.now());
        if !owners.pinned().is_empty() {
            let lineage = Lineage::after(owners, &self.statements, now);
            let may_sign = |key: &Key| lineage.is_current(key.public());
            return Ok(read_wanted_key(&self.layout.owner_key(), may_sign)?.filter(may_sign));
        }
        let key = ensure_key(&self.layout.owner_key(), now)?;
        owners.pin(key.public(), None, now);
        self.save_owners(&owners).map(|()| Some(key))
    }

    /// Fails if an agent has `key`.
    pub(super) fn check_unused(&self, key: PublicKey) -> Result<(), Error> {
        let registry = self.registry()?;
        let mut holders = registry.iter().flat_map(|it| it.keys());
        holders
            .find(|(_, held)| *held == key)
            .map_or(Ok(()), |(holder, _)| Err(Error::KeyInUse(holder)))
    }

    /// Fails if the registry lacks `agent`, and has no room for it.
    pub(super) fn check_room_for(&self, agent: &AgentId) -> Result<(), Error> {
        agent.own()?;
        let Some(registry) = self.registry()?.filter(|it| it.key_of(agent).is_none()) else {
            return Ok(());
        };
        // Any key takes the same room, and the real one is not made yet.
        let stand_in = SigningKey::generate()?;
        let next = registry.with([(agent, stand_in.public())], &stand_in, self.writer.now())?;
        if fits(&next.to_json()) { Ok(()) } else { Err(Error::RegistryFull) }
    }

    pub(super) fn save_registry(&self, registry: &Registry) -> Result<(), Error> {
        let text = registry_text(registry)?;
        self.save_planned_keys()?;
        Ok(handseal_fs::replace(&self.layout.registry(), text.as_bytes())?)
    }

    pub(super) fn save_owners(&self, owners: &Owners) -> Result<(), Error> {
        let text = Some(owners.to_json()).filter(|text| fits(text)).ok_or(Error::OwnersFull)?;
        self.save_planned_keys()?;
        Ok(handseal_fs::replace(&self.layout.owners(), text.as_bytes())?)
    }

    /// Adds to the statements file. Nothing that was stated is ever taken back.
    pub(super) fn state(&mut self, new: impl IntoIterator<Item = Statement>) -> Result<(), Error> {
        self.save_planned_keys()?;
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
        to: &LockedKey,
    ) -> Result<Vec<Statement>, Error> {
        let own = self.statements.iter().filter(|said| {
            said.owner() == from && *said.fact() != Fact::Successor && !said.is_org()
        });
        own.map(|said| Ok(said.restated(to)?)).collect()
    }

    /// The same as [`commit`](Self::commit), even if `registry` takes over another owner's agents.
    pub(super) fn commit_replacing(mut self, registry: &Registry) -> Result<(), Error> {
        self.writer.record_takeover(registry)?;
        self.commit()
    }

    /// Logs the owner's word on partners, which no file holds.
    pub(super) fn commit_partners(mut self, statements: &[Statement]) -> Result<(), Error> {
        self.save_planned_keys()?;
        for statement in statements {
            self.writer.record_partner_statement(statement)?;
        }
        self.commit()
    }

    /// Logs the files as they now are.
    pub(super) fn commit(mut self) -> Result<(), Error> {
        self.writer.record_keys()?;
        Ok(self.writer.commit_with_checkpoint().map(drop)?)
    }
}
