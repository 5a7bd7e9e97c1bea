//! Finds what is wrong with a home, and says what to do about it.

use std::{
    cmp::Reverse, collections::BTreeSet, fmt::Display, os::unix::fs::MetadataExt, path::Path,
    time::Duration,
};

use handseal_audit::Severity;
use handseal_core::{AgentId, text};
use handseal_identity::{Fact, RegistryFault};
use handseal_ledger::{KeySource, NONCE_FILE};
use handseal_replay::NonceFileReader;
use serde::Serialize;

use super::{Home, HomeOptions, WEAK_MODE, keys::org::signed_keys, layout::read_key};
use crate::{Config, Error, LedgerError, Rule, Witness, WitnessProblem, config::MAX_SLIPS};

/// `serve` asks the witnesses sixty times in this long.
const WITNESS_PATIENCE: Duration = Duration::from_secs(3600);

/// Something wrong with a home, and what to do about it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Diagnosis {
    /// Its name, which is stable.
    pub id: &'static str,
    /// How much it matters.
    pub severity: Severity,
    /// What is wrong.
    pub message: String,
    /// What to do.
    pub fix: String,
}

impl HomeOptions {
    /// Examines the config, file modes, keys, registry, nonce file and log. Changes nothing, except
    /// that an empty database is given its tables.
    pub fn doctor(self) -> Result<Vec<Diagnosis>, Error> {
        let mut found = Found(Vec::new());
        let config = match self.layout.read_config() {
            Err(error @ (Error::NoHome(_) | Error::NotFound(_))) => return Err(error),
            read => found.or_fail("config.invalid", read, "correct the config"),
        };
        if let Some(weakness) = config.as_ref().and_then(Config::weak_mode) {
            found.warn(WEAK_MODE, weakness, "set agents.messaging.signing.mode to \"enforce\"");
        }
        for slip in config.iter().flat_map(|config| &config.slips) {
            found.warn("config.near-miss", slip, "correct the config");
        }
        let home = self.open_with(config.unwrap_or_default());
        // The home's warnings would repeat the findings, in words meant for a running service.
        tracing::dispatcher::with_default(&tracing::Dispatch::none(), || {
            home.examine_modes(&mut found);
            home.examine_keys(&mut found);
            home.examine_signers(&mut found);
            home.examine_rules(&mut found);
            home.examine_nonces(&mut found);
            home.examine_log(&mut found);
            home.examine_clock(&mut found);
            home.examine_gateway(&mut found);
            home.examine_partners(&mut found);
            home.examine_witnesses(&mut found);
        });
        Ok(found.0)
    }
}

impl Home {
    fn examine_modes(&self, found: &mut Found) {
        let layout = &self.files.layout;
        // A mounted folder is often readable by the service's group, on purpose.
        let (secret_file, secret_folder) =
            if layout.chosen_secrets.is_some() { (0o027, 0o002) } else { (0o077, 0o077) };
        let mut keys = handseal_fs::list(&layout.agent_keys(), "json").unwrap_or_default();
        keys.extend([layout.owner_key().into(), layout.chain_key(), layout.log_key().into()]);
        for key in keys {
            found.mode(&key, secret_file, "holds a secret that others can get at", "600");
        }
        for folder in
            [layout.secrets(), layout.agent_keys()].iter().filter(|folder| !is_sticky(folder))
        {
            found.mode(folder, secret_folder, "holds secrets and is open to others", "700");
        }
        for file in [layout.config(), layout.owners(), layout.registry()] {
            found.mode(&file, 0o002, "says whom to trust, and anybody can write it", "o-w");
        }
    }

    fn examine_keys(&self, found: &mut Found) {
        const RESTORE: &str = "restore the file from a copy";
        let layout = &self.files.layout;
        found.or_fail("keys.unreadable", read_key(&layout.owner_key()), RESTORE);
        let Some(owners) = found.or_fail("owners.unreadable", layout.read_owners(), RESTORE) else {
            return;
        };
        if owners.pinned().is_empty() {
            found.warn(
                "owners.unpinned",
                "no owner is pinned, so whichever key is in secrets/ is trusted",
                "run `handseal owners pin KEY`",
            );
        }
        if let Some(problem) = self.checker.ledger().watermark_problem() {
            let message = format_args!("{problem}, so a log that is put back may go unnoticed");
            found.warn(
                "watermark.unusable",
                message,
                "let handseal write to identity/, by a volume of its own if the home is mounted read-only, and remove the file if it is damaged",
            );
        }
        // A log that cannot be read is a finding of its own.
        let _ = self.checker.ledger().read_keys_in_force();
        let in_force = self.checker.keys_in_force();
        if let Ok(Some(key)) = self.local_owner()
            && in_force
                .statements
                .iter()
                .any(|said| *said.fact() == Fact::Successor && said.owner() == key)
        {
            found.warn(
                "owners.replaced",
                "the owner key in secrets/ has been replaced, so it can change no key",
                "put the new policy-owner.json and log-key.json here or, if they are lost, move the old one away and follow \"After a loss\" in docs/keys.md",
            );
        }
        let is_old = matches!(in_force.registry, Err(RegistryFault::RolledBack { .. }));
        let registry = found.or_fail(
            if is_old { "registry.rolled-back" } else { "registry.untrusted" },
            in_force.registry.clone(),
            "run `handseal recover`, or bring the owner's registry in with `handseal keys import`",
        );
        let is_revoked =
            |key| in_force.keyring.as_ref().is_ok_and(|keyring| keyring.is_revoked(key));
        for agent in found
            .or_fail("keys.unreadable", self.local_agents(), "make the folder readable")
            .unwrap_or_default()
        {
            let key = found
                .or_fail("keys.unreadable", read_key(&layout.agent_key(&agent)), RESTORE)
                .flatten();
            let (Some(key), Some(registry)) = (key.map(|key| key.public()), &registry) else {
                continue;
            };
            match registry.key_of(&agent) {
                _ if is_revoked(key) => found.warn(
                    "keys.revoked",
                    format_args!("the key of \"{agent}\" is revoked"),
                    format_args!("run `handseal keys rotate {agent}`"),
                ),
                Some(registered) if registered == key => {}
                Some(_) => found.fail(
                    "keys.mismatch",
                    format_args!("the key file of \"{agent}\" is not its registered key"),
                    format_args!("restore the file, or run `handseal keys rotate {agent}`"),
                ),
                None => found.warn(
                    "keys.unregistered",
                    format_args!("the key of \"{agent}\" is not registered"),
                    format_args!("the owner runs `handseal keys add {agent} --public {key}`"),
                ),
            }
        }
    }

    fn examine_signers(&self, found: &mut Found) {
        // A folder that cannot be read is a finding of its own.
        for status in self.signers().unwrap_or_default() {
            let Some(error) = status.error else { continue };
            let whose = status.agent_id.map_or("the owner".into(), |agent| format!("\"{agent}\""));
            found.fail(
                "keys.signer",
                format_args!(
                    "the key of {whose} is at {}, which does not sign: {error}",
                    status.signer
                ),
                "start or mend the signer, or give the key a new reference: see docs/signers.md",
            );
        }
    }

    /// A name in a rule may be that of an agent which is yet to join, so only a slip is named.
    fn examine_rules(&self, found: &mut Found) {
        let (config, keys) = (self.config(), self.checker.keys_in_force());
        let patterns = config.settings.policy.rules().iter().flat_map(Rule::patterns);
        let named = BTreeSet::from_iter(patterns.filter_map(|name| AgentId::exact(name).ok()));
        let registered = BTreeSet::from_iter(keys.keyring.iter().flat_map(|it| it.agents()));
        for unknown in named.difference(&registered).take(MAX_SLIPS) {
            let is_numbered = unknown.as_str().ends_with(|last: char| last.is_ascii_digit());
            if let Some(meant) =
                text::near_miss(unknown.as_str(), &registered).filter(|_| !is_numbered)
            {
                let message = format_args!("a rule names \"{unknown}\", which has no key");
                found.warn(
                    "config.near-miss",
                    message,
                    format_args!("write \"{meant}\" if you meant that"),
                );
            }
        }
    }

    fn examine_gateway(&self, found: &mut Found) {
        const SYNC: &str = "run `handseal keys sync`, which says why the gateway is not heard";
        let confirmed = found.or_fail("gateway.unreadable", self.confirmed(), "remove the file");
        if confirmed
            .flatten()
            .is_some_and(|last| last.fingerprint != self.checker.keys_in_force().fingerprint())
        {
            let message = "the keys have changed here since a gateway last confirmed them, so it may lack a revocation";
            found.warn("keys.unconfirmed", message, "run `handseal keys sync --gateway URL`");
        }
        let Some(joined) = &self.files.joined else { return };
        found.or_fail("gateway.unreadable", joined.address(), "run `handseal join` again");
        let limit = self.config().keys_expire;
        let silence =
            found.or_fail("keys.expired", joined.silence(self.checker.clock(), limit), SYNC);
        if let Some(silence) = silence.filter(|silence| *silence >= limit / 2) {
            let (silent, left) = (silence.as_secs(), (limit - silence).as_secs());
            let message = format_args!(
                "this home has not heard from its gateway for {silent} s, and its keys expire in {left} s"
            );
            found.warn("keys.expiring", message, SYNC);
        }
    }

    fn examine_partners(&self, found: &mut Found) {
        const REFRESH: &str = "run `handseal partners refresh`, which says why a bundle does not come, or `handseal partners import`";
        let (keys, now) = (self.checker.keys_in_force(), self.checker.now());
        if keys.org().is_some() && signed_keys(&keys).is_none() {
            let message = "the keys have changed since the owner signed them for partners, so no bundle can be issued";
            found.warn(
                "org.behind",
                message,
                "at the owner, run `handseal org bundle`, and `keys sync` if there is a gateway",
            );
        }
        for partner in keys.partners.all() {
            let Some(partner) =
                found.or_fail("partners.unreadable", partner, "run `handseal verify`")
            else {
                continue;
            };
            match (partner.check(Some(now)), partner.bundle()) {
                _ if partner.is_removed() => {}
                (Err(fault), _) => found.warn("partners.refused", fault, REFRESH),
                (_, Some(held))
                    if now.distance(held.expires_at())
                        <= held.issued_at().distance(held.expires_at()) / 2 =>
                {
                    let message = format_args!(
                        "the bundle of partner \"{}\" expires at {}",
                        partner.org(),
                        held.expires_at()
                    );
                    found.warn("partners.expiring", message, REFRESH);
                }
                _ => {}
            }
        }
        let config = self.config();
        let named = config
            .settings
            .policy
            .rules()
            .iter()
            .flat_map(Rule::patterns)
            .filter_map(|it| Some(it.split_once('@')?.1));
        for org in BTreeSet::from_iter(named)
            .into_iter()
            .filter(|org| !org.contains('*') && keys.partners.version(org).is_none())
        {
            let fix = match keys.org() {
                Some(own) if own.as_str() == org => {
                    "in a rule, write your own agents with no `@`".into()
                }
                _ => format!("correct the rule, or run `handseal partners add {org} --owner KEY`"),
            };
            found.warn(
                "partners.unknown",
                format_args!("a rule names \"{org}\", which is not a partner"),
                fix,
            );
        }
    }

    fn examine_witnesses(&self, found: &mut Found) {
        const ASK: &str = "run `handseal checkpoint`, which asks it again; `serve` does so each minute. If it never recovers, run `handseal witnesses remove`";
        // A log that cannot be read is a finding of its own.
        for witness in self.witnesses().unwrap_or_default() {
            let Witness { name, added_at, cosigned_at, behind, problem, .. } = witness;
            match &problem {
                Some(fork @ WitnessProblem::Fork(_)) => found.fail(
                    "witness.fork",
                    fork,
                    "find the log that it cosigned, and tell your auditors: see docs/witnesses.md",
                ),
                Some(
                    it @ (WitnessProblem::UnknownLog(vkey) | WitnessProblem::UnknownKey(vkey)),
                ) => {
                    found.warn(
                        "witness.unenrolled",
                        format_args!("witness {name} does not cosign: {it}"),
                        format_args!(
                            "once its operator has enrolled {vkey}, run `handseal checkpoint`"
                        ),
                    );
                }
                Some(it) => {
                    found.warn(
                        "witness.failing",
                        format_args!("witness {name} does not cosign: {it}"),
                        ASK,
                    );
                }
                None => {}
            }
            let since = cosigned_at.unwrap_or(added_at);
            if behind && self.checker.now() > since.after(WITNESS_PATIENCE) {
                let message = format_args!(
                    "witness {name} has not cosigned since {since}, and the log has grown"
                );
                found.warn("witness.stale", message, ASK);
            }
        }
    }

    fn examine_nonces(&self, found: &mut Found) {
        let Some(path) = self.store().folder().map(|folder| folder.join(NONCE_FILE)) else {
            return;
        };
        if let Err(error) = NonceFileReader::new(&path).read(|_| {}) {
            found.warn("nonces.unreadable", error, "remove it; it is rebuilt from the log");
        }
    }

    fn examine_clock(&self, found: &mut Found) {
        let Ok((last, floor)) = self.checker.ledger().dates() else { return };
        let now = self.checker.now();
        let horizon = now.after(self.checker.settings().window());
        if floor > horizon {
            let message =
                format_args!("a recovery on a fast clock bars all messages until {floor}");
            found.fail(
                "clock.recovery-ahead",
                message,
                "put the clock right, and run `handseal recover`",
            );
        } else if last > horizon {
            let message =
                format_args!("this clock shows {now}, and the last record is dated {last}");
            found.warn("clock.behind", message, "if this clock is wrong, put it right");
        }
    }

    fn examine_log(&self, found: &mut Found) {
        if let Some(missing) = self.store().folder().filter(|folder| !folder.is_dir()) {
            found.warn(
                "store.missing",
                format_args!("{} does not exist, so no log was examined", missing.display()),
                "check the store's name; a new one is made with its first record",
            );
            return;
        }
        found.or_fail(
            "keys.unreadable",
            self.files.layout.read_chain_key(),
            "restore the file from a copy, or move it away and run `handseal recover`",
        );
        if self.store().is_remote() {
            let usable = found.or_fail(
                "store.unusable",
                self.store().lock().map(drop),
                "check that the database is up, that the URL is right, and that its role may write",
            );
            if usable.is_some() && self.store().is_shared() {
                let joined = self.store().bus(&[], Box::new(|_, _| {}));
                found.or_fail(
                    "store.no-relay",
                    joined,
                    "run no gateway on it until that is mended",
                );
            }
        }
        let has_checkpoint = self.store().snapshot().is_ok_and(|log| log.checkpoint().is_some());
        let log_key = found.or_fail(
            "keys.log-key",
            self.files.log_key(has_checkpoint),
            "restore the file from a copy, or move it away and run `handseal keys add --log`",
        );
        let verified = self.verify();
        let fix = match verified {
            Err(Error::Ledger(LedgerError::OtherStore(_))) => "give --store, or set HANDSEAL_STORE",
            _ => "restore what is missing, or run `handseal recover`",
        };
        let Some(report) = found.or_fail("log.unverifiable", verified, fix) else {
            return;
        };
        if let (Some(severity), Some(first)) = (
            report.severity(),
            report.findings().max_by_key(|it| (it.severity, Reverse(it.record))),
        ) {
            let message = format_args!("record {}: {}", first.record, first.message);
            let count = report.findings().count();
            let fix = format_args!("run `handseal verify` for all findings ({count})");
            found.push("log.findings", severity, message, fix);
        }
        let in_force = self.checker.keys_in_force();
        let Some(key) = log_key.flatten().map(|key| key.public()) else { return };
        // With no registry yet, the missing endorsement is part of a finding that says more.
        // A joined home leaves the evidence to its gateway, unless its owner says otherwise.
        let expects_one = in_force.registry.is_ok() && self.files.joined.is_none();
        if !in_force.log_keys.contains(&key) && (has_checkpoint || expects_one) {
            let fix = if has_checkpoint {
                "copy log-key.json from the home that rotated the owner, or move it away and run `handseal keys add --log`".into()
            } else {
                format!(
                    "the owner runs `handseal keys add --log --public {key}` and `handseal keys export`, and you `handseal keys import`"
                )
            };
            found.warn(
                "keys.log-key-unendorsed",
                "no current owner endorses this home's log key, so it signs no checkpoints",
                fix,
            );
        }
    }
}

/// In a sticky folder, such as a mounted volume, nobody can replace another's file.
fn is_sticky(folder: &Path) -> bool {
    folder.metadata().is_ok_and(|folder| folder.mode() & 0o1000 != 0)
}

struct Found(Vec<Diagnosis>);

impl Found {
    fn push(
        &mut self,
        id: &'static str,
        severity: Severity,
        message: impl Display,
        fix: impl Display,
    ) {
        let message = message.to_string();
        // One damaged file can stop several examinations.
        if self.0.iter().all(|earlier| earlier.message != message) {
            self.0.push(Diagnosis { id, severity, message, fix: fix.to_string() });
        }
    }

    fn warn(&mut self, id: &'static str, message: impl Display, fix: impl Display) {
        self.push(id, Severity::Warn, message, fix);
    }

    fn fail(&mut self, id: &'static str, message: impl Display, fix: impl Display) {
        self.push(id, Severity::Fail, message, fix);
    }

    fn or_fail<T>(
        &mut self,
        id: &'static str,
        result: Result<T, impl Display>,
        fix: &str,
    ) -> Option<T> {
        result.map_err(|error| self.fail(id, error, fix)).ok()
    }

    fn mode(&mut self, path: &Path, forbidden: u32, problem: &str, chmod: &str) {
        let Ok(file) = path.metadata() else { return };
        let (mode, shown) = (file.mode() & 0o777, path.display().to_string());
        if mode & forbidden == 0 {
            return;
        }
        let fix = if handseal_fs::is_on_read_only_mount(path) {
            format!(
                "it is mounted read-only, so change it where the mount comes from, to mode {:o}: in Kubernetes, by the volume's defaultMode",
                mode & !forbidden
            )
        } else {
            format!(
                "as its owner or as root: chmod {chmod} {}",
                shlex::try_quote(&shown).unwrap_or_default()
            )
        };
        self.warn("files.mode", format_args!("{shown} {problem} (mode {mode:o})"), fix);
    }
}
