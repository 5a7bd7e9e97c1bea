use std::sync::Arc;

use handseal_audit::{Finding, Malformed};
use handseal_core::Timestamp;
use handseal_identity::{Fact, Keyring, Lineage, PublicKey, Statement};

use super::{Basis, Seen, checkpoints::LogKeys};
use crate::ledger::{KeyEvent, KeyLog};

/// The keys in force at each point of the log, on the word of the verifier's own owners.
///
/// The owners that the log records count for nothing here: its keeper could have written them.
pub(super) struct KeysInForce {
    lineage: Lineage,
    log: KeyLog,
    keyring: Arc<Keyring>,
    signer: Option<PublicKey>,
    none: Keyring,
    /// Foreseen revocations whose time has not come, the latest first.
    looming: Vec<Statement>,
    latest_use: Timestamp,
    /// Revocations that reach back before records which were judged without them.
    backdated: Vec<Statement>,
    endorsements: Vec<Statement>,
    untrusted: Vec<PublicKey>,
}

impl KeysInForce {
    pub(super) fn new(basis: &Basis) -> Self {
        let mut looming: Vec<_> = basis
            .foreseen
            .iter()
            .filter(|said| matches!(said.fact(), Fact::Revoked(_)))
            .cloned()
            .collect();
        looming.sort_by_key(|said| std::cmp::Reverse(said.at()));
        Self {
            lineage: Lineage::new(basis.owners.clone(), &basis.foreseen),
            log: KeyLog::default(),
            keyring: Arc::default(),
            signer: None,
            none: Keyring::default(),
            looming,
            latest_use: Timestamp::default(),
            backdated: Vec::new(),
            endorsements: Vec::new(),
            untrusted: Vec::new(),
        }
    }

    pub(super) fn keyring(&self) -> Arc<Keyring> {
        self.keyring.clone()
    }

    /// The keys for the next signed record, which was logged at `time`.
    ///
    /// What has ended by then stays ended, so dating a later record back revives nothing.
    pub(super) fn at(&mut self, time: Timestamp) -> &Keyring {
        self.latest_use = self.latest_use.max(time);
        while let Some(revocation) = self.looming.pop_if(|said| said.at() < time) {
            Arc::make_mut(&mut self.keyring).state(&revocation);
        }
        self.signer.take_if(|signer| !self.lineage.spoke(*signer, time));
        if self.signer.is_some() { &self.keyring } else { &self.none }
    }

    pub(super) fn judge(
        &mut self,
        at: u64,
        time: Timestamp,
        event: Result<KeyEvent, Malformed>,
        mut show: impl FnMut(Seen<'_>),
    ) -> Result<(), Finding> {
        let event = event.map_err(|error| Finding::fail("malformed_record", at, error))?;
        let statement = if let KeyEvent::Statement(statement) = &event {
            Some(statement.clone())
        } else {
            None
        };
        let invalid = |_| {
            Finding::fail(
                "registry_invalid",
                at,
                "this change does not lead to a newer registry that its owner signed",
            )
        };
        let (what, signer) = match (self.log.apply(event).map_err(invalid)?, statement) {
            (Some(registry), _) => match registry.clone().trust_at(&self.lineage, time) {
                Ok(registry) if self.lineage.speaks(registry.signer(), time) => {
                    Arc::make_mut(&mut self.keyring).set_registry(&registry);
                    self.signer = Some(registry.signer());
                    show(Seen::Registry(&registry));
                    return Ok(());
                }
                _ => ("registry", registry.signer()),
            },
            (_, Some(statement)) if self.lineage.accept(&statement, time) => {
                show(Seen::Statement(&statement));
                self.take(*statement);
                return Ok(());
            }
            (_, Some(statement)) => ("statement", statement.owner()),
            (None, None) => return Ok(()),
        };
        self.untrusted.push(signer);
        Err(Finding::fail(
            "untrusted_owner",
            at,
            format_args!("this {what} is signed by {signer}, which is not a trusted owner"),
        ))
    }

    fn take(&mut self, statement: Statement) {
        Arc::make_mut(&mut self.keyring).state(&statement);
        match statement.fact() {
            Fact::Revoked(_) if statement.at() < self.latest_use => self.backdated.push(statement),
            Fact::LogKey => self.endorsements.push(statement),
            _ => {}
        }
    }

    /// The statements that came too late, and with which the log has to be read again.
    pub(super) fn hindsight(&self, basis: &Basis) -> Vec<Statement> {
        let successions: Vec<_> = self
            .log
            .statements()
            .iter()
            .filter(|said| *said.fact() == Fact::Successor)
            .cloned()
            .collect();
        let wiser = Lineage::new(basis.owners.clone(), &successions);
        let explains = self.untrusted.iter().any(|signer| wiser.spoke(*signer, basis.now));
        let late = successions.iter().filter(|_| explains).chain(&self.backdated);
        late.filter(|said| !basis.foreseen.contains(said)).cloned().collect()
    }

    /// The keys whose checkpoints count.
    ///
    /// Where a checkpoint is all that vouches for the log, a replaced owner's word is not enough:
    /// with that key stolen, anybody could endorse a log key and write a log from before the theft.
    pub(super) fn log_keys(&self, basis: &Basis) -> LogKeys {
        let counts =
            |said: &&Statement| basis.chain_key.is_some() || self.lineage.is_current(said.owner());
        LogKeys {
            vouching: self.endorsements.iter().filter(counts).map(Statement::key).collect(),
            ever: self.endorsements.iter().map(Statement::key).collect(),
        }
    }
}
