//! The pass over the records about keys. It takes the word of the verifier's own owners alone: the
//! owners that a log records count for nothing, since its keeper could have written them.

use std::collections::HashSet;

use handseal_audit::{
    Finding, Malformed,
    records::keys::{KeyEvent, KeyLog},
};
use handseal_core::{Digest, Timestamp};
use handseal_identity::{Fact, Keyring, Lineage, PublicKey, Statement, TrustedKeys};

use crate::{Seen, checkpoints::LogKeys, options::VerifyOptions};

pub(crate) struct KeysPass {
    pub(crate) trusted: TrustedKeys,
    log: KeyLog,
    first_leaf: Option<Digest>,
    latest_use: Timestamp,
    /// Revocations that reach back before records which were judged without them.
    backdated: Vec<Statement>,
    untrusted: Vec<PublicKey>,
}

impl KeysPass {
    pub(crate) fn new(options: &VerifyOptions) -> Self {
        let lineage = Lineage::new(options.owners.clone(), &options.known_statements);
        let (log, latest_use, backdated, untrusted) = Default::default();
        Self {
            trusted: TrustedKeys::for_evidence(lineage, &options.known_statements),
            log,
            first_leaf: None,
            latest_use,
            backdated,
            untrusted,
        }
    }

    pub(crate) fn enter_log(&mut self, first_leaf: Digest) {
        self.first_leaf = Some(first_leaf);
        self.trusted.enter_log(self.first_leaf);
    }

    /// The keys for the next signed record, which was logged at `time`.
    pub(crate) fn at(&mut self, time: Timestamp) -> &Keyring {
        self.latest_use = self.latest_use.max(time);
        self.trusted.at(time)
    }

    /// Only a signed record moves time on. A fast clock rejects every message, and the dates of those
    /// rejections must not bring a later revocation forward.
    pub(crate) fn pass_signed(&mut self, is_signed: bool, time: Timestamp) {
        if is_signed {
            self.at(time);
        }
    }

    pub(crate) fn judge(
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
            (Some(registry), _) => match registry.clone().trust_at(&self.trusted.lineage, time) {
                Ok(registry) if self.trusted.lineage.may_sign_at(registry.signer(), time) => {
                    self.trusted.set_registry(&registry);
                    show(Seen::Registry(&registry));
                    return Ok(());
                }
                _ => ("registry", registry.signer()),
            },
            (_, Some(statement)) if self.trusted.lineage.accept(&statement, time) => {
                show(Seen::Statement(&statement));
                self.trusted.state(&statement);
                if statement
                    .revokes_after(self.first_leaf)
                    .is_some_and(|since| since < self.latest_use)
                {
                    self.backdated.push(*statement);
                }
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

    /// The statements that came too late, and with which the log has to be read again.
    pub(crate) fn late_statements(&self, options: &VerifyOptions) -> Vec<Statement> {
        let successions: Vec<_> = self
            .log
            .statements()
            .others()
            .iter()
            .filter(|said| *said.fact() == Fact::Successor)
            .cloned()
            .collect();
        let wiser = Lineage::new(options.owners.clone(), &successions);
        let explains =
            self.untrusted.iter().any(|signer| wiser.was_trusted_at(*signer, options.now));
        let late = successions.iter().filter(|_| explains).chain(&self.backdated);
        let known = HashSet::<_>::from_iter(&options.known_statements);
        late.filter(|said| !known.contains(said)).cloned().collect()
    }

    /// The keys whose checkpoints count. With the chain key, each record is vouched for anyway, so
    /// the log key of a replaced owner will do.
    pub(crate) fn log_keys(&self, options: &VerifyOptions) -> LogKeys {
        let ever = self.trusted.log_keys_ever();
        let vouching =
            if options.chain_key.is_some() { ever.clone() } else { self.trusted.log_keys() };
        LogKeys { vouching, ever }
    }
}
