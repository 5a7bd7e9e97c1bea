//! Brings an owner's keys and a gateway's into agreement, whichever of the two is behind.

use std::{
    cmp::Ordering,
    collections::{BTreeMap, HashSet},
    time::Duration,
};

use handseal_core::{AgentId, Timestamp};
use handseal_flow::{Error as FlowError, Follower, KeyFiles, Transport};
use handseal_gateway::flow::protocol::sync::Synced;
use handseal_identity::{
    Fact, Keyring, Lineage, PublicKey, Registry, RegistryFault, SignError, SignedRegistry, Signer,
    Statement,
};
use handseal_ledger::KeySource;

use super::{Home, layout::read_key};
use crate::Error;

/// One round to ask, one to hand in, and the rest for other owners who change keys meanwhile.
const ROUNDS: usize = 6;
/// How long a replaced key goes on signing, so that its agent can hear of the new one first.
const HANDOVER: Duration = Duration::from_secs(60);
/// As many as fit in the little that a gateway reads before a client has proved its key.
const MAX_SUCCESSIONS: usize = 48;

/// What a gateway said when it had logged the keys.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Published {
    /// The gateway's log key, if no owner endorses it. Until one does, it signs no checkpoints.
    pub unendorsed_log_key: Option<PublicKey>,
}

impl Home {
    /// Takes in the gateway's keys and, in a joined home, its rules. In an owner's home it also
    /// hands this home's keys in, and returns only once the gateway has logged them.
    pub fn sync_keys(&self, gateway: &dyn Transport) -> Result<Published, Error> {
        let is_owner = self.local_owner()?.is_some();
        if !is_owner || self.files.joined.is_some() {
            Follower::sync(self, gateway)?;
        }
        if !is_owner {
            return Ok(Published::default());
        }
        let _alone = self.files.layout.lock_sync()?;
        self.publish(gateway)
    }

    /// Makes a `change` of keys as the owner, on top of all that the gateway knows, and returns once
    /// the gateway has logged it. If the gateway cannot be asked first, nothing is changed.
    pub fn change_keys_at<T, E: From<Error>>(
        &self,
        gateway: &dyn Transport,
        change: impl FnOnce() -> Result<T, E>,
    ) -> Result<(T, Published), E> {
        let _alone = self.files.layout.lock_sync()?;
        self.publish(gateway).map_err(|cause| Error::NotChanged(cause.into()))?;
        let changed = change()?;
        Ok((changed, self.publish(gateway).map_err(|cause| Error::NotPublished(cause.into()))?))
    }

    /// The same for a revocation, which is made in this home even if the gateway cannot be asked.
    pub fn revoke_at<T, E: From<Error>>(
        &self,
        gateway: &dyn Transport,
        revoke: impl FnOnce() -> Result<T, E>,
    ) -> Result<(T, Published), E> {
        let alone = self.files.layout.lock_sync().map(|lock| (lock, self.publish(gateway)));
        let revoked = revoke()?;
        // If this home was behind, it may have revoked an earlier key than was meant.
        let published = alone.and_then(|(_lock, caught_up)| match caught_up {
            Err(Error::Flow(FlowError::Unreachable(_))) => caught_up,
            _ => caught_up.and(self.publish(gateway)),
        });
        Ok((revoked, published.map_err(|cause| Error::NotPublished(cause.into()))?))
    }

    /// Makes a `change` by one of those two if this is an owner's home and there is a `gateway`, and
    /// otherwise in this home alone.
    pub fn change_keys_here_or_at<T, E: From<Error>>(
        &self,
        gateway: Option<&impl Transport>,
        is_revocation: bool,
        change: impl FnOnce() -> Result<T, E>,
    ) -> Result<(T, Option<Published>), E> {
        let (changed, published) = match gateway {
            Some(gateway) if self.local_owner()?.is_some() => match is_revocation {
                true => self.revoke_at(gateway, change)?,
                false => self.change_keys_at(gateway, change)?,
            },
            _ => return Ok((change()?, None)),
        };
        Ok((changed, Some(published)))
    }

    /// This home's log key, if no owner endorses it.
    pub fn unendorsed_log_key(&self) -> Option<PublicKey> {
        KeyFiles::log_key(self).filter(|key| !self.checker.keys_in_force().log_keys.contains(key))
    }

    fn publish(&self, gateway: &dyn Transport) -> Result<Published, Error> {
        // Not `Credentials::signer`, since the signer that the home was given may be the next key's.
        let owner = read_key(&self.files.layout.owner_key())?.ok_or_else(|| self.not_owner())?;
        let (mut offer, mut displaced) = (None, Vec::new());
        for _ in 0..ROUNDS {
            let statements = self.checker.keys_in_force().statements.clone();
            let mut successions =
                Vec::from_iter(statements.into_iter().filter(|it| *it.fact() == Fact::Successor));
            successions.drain(..successions.len().saturating_sub(MAX_SUCCESSIONS));
            let ask = |keys, partners| {
                handseal_flow::sync(gateway, (None, &owner), &successions, keys, partners)
            };
            let synced = ask(offer, None)?;
            if self.merge(&synced, &owner, &mut displaced)? {
                self.exchange_partners(synced.partners, true, |own| ask(None, Some(own)))?;
                self.confirm()?;
                return match displaced.pop() {
                    Some(agent) => Err(Error::KeyDisplaced(agent)),
                    None => Ok(Published { unendorsed_log_key: synced.unendorsed_log_key }),
                };
            }
            offer = Some(self.export_own_keys()?);
        }
        Err(FlowError::NotSynced("it keeps other keys than those handed in".into()).into())
    }

    /// Takes in what the gateway has and this home lacks. Returns whether the gateway has all that
    /// this home has. Where each has another live key for an agent, the gateway's stays.
    fn merge(
        &self,
        synced: &Synced,
        owner: &dyn Signer,
        displaced: &mut Vec<AgentId>,
    ) -> Result<bool, Error> {
        let (own, now) = (self.checker.ledger().read_keys_in_force()?, self.checker.now());
        let mine = own.registered()?.map(|(registry, _)| registry);
        let Some(exported) = synced.keys.as_ref().map(|keys| keys.get()) else {
            return Ok(mine.is_none());
        };
        let (theirs, stated) =
            (SignedRegistry::from_json(exported)?, Statement::list_from_json(exported)?);
        let ours = own.all_statements();
        let all = [&ours[..], &stated].concat();
        let lineage = Lineage::after(own.owners.clone(), &all, now);
        let theirs = theirs.trust_at(&lineage, now).map_err(Error::KeysRefused)?;
        let known = HashSet::<_>::from_iter(&ours);
        let is_new = |said: &&Statement| !known.contains(said) && lineage.admits(said, now);
        let mut new = Vec::from_iter(stated.iter().filter(is_new).cloned());
        let all = [&ours[..], &new].concat();
        let (ended, is_owners) =
            (Keyring::with(&theirs, &all), lineage.is_current(theirs.signer()));

        let window =
            self.checker.settings().window().min(Duration::from_secs(synced.max_age_seconds));
        let confirmed = self.confirmed()?;
        let handover_ends = now.after(HANDOVER.min(window / 2));
        let mut wanted = mine.as_deref().map(entries).unwrap_or_default();
        wanted.retain(|agent, key| !ended.is_spent(*key) || ended.current(agent) == Some(*key));
        for (agent, key) in entries(&theirs) {
            if wanted.get(&agent) == Some(&key) || ended.is_revoked(key) {
                continue;
            }
            if ended.is_spent(key) {
                // Its agent signs with it until the gateway has heard, and has told the agent. Once
                // one has confirmed that, no old registry that it shows brings the key back.
                if confirmed.as_ref().is_none_or(|last| last.keys.contains(&key.id())) {
                    new.push(Statement::retired(agent, key, handover_ends, owner)?);
                }
            } else if !is_owners {
                tracing::warn!(
                    "a replaced owner key registered \"{agent}\" at the gateway, which no longer counts: approve it again if it is yours"
                );
            } else {
                tracing::warn!(
                    "this home was behind, and takes key {} of \"{agent}\" from the gateway",
                    key.id()
                );
                if let Some(other) = wanted.insert(agent.clone(), key) {
                    new.push(Statement::retired(agent.clone(), other, now, owner)?);
                    displaced.push(agent);
                }
            }
        }

        // The later of the two serves if it lists just those keys. Otherwise a new one follows both.
        let lists_them = |registry: &Registry| entries(registry) == wanted;
        let order =
            mine.as_ref().map_or(Ordering::Less, |it| it.signed_at().cmp(&theirs.signed_at()));
        let merged = match mine.as_deref() {
            Some(mine) if (order.is_gt() || *mine == theirs) && lists_them(mine) => mine.clone(),
            _ if order.is_lt() && is_owners && lists_them(&theirs) => theirs.clone(),
            mine => {
                let later = now.max(theirs.signed_at().after(Duration::from_millis(1)));
                relisted(mine.unwrap_or(&theirs), &wanted, owner, later)?
            }
        };
        if !new.is_empty() || mine.as_deref() != Some(&merged) {
            self.import_keys(&merged.to_json_with(&[&ours[..], &new].concat()))?;
        }
        // Only now, or a home that was behind would sign old keys for its partners.
        self.restate_org()?;
        let (logged, own) = (HashSet::<_>::from_iter(&stated), self.checker.keys_in_force());
        let mut said = own.all_statements().into_iter().filter(|it| it.owner() == owner.public());
        Ok(merged == theirs && said.all(|it| logged.contains(&it)))
    }
}

impl KeyFiles for Home {
    fn import(&self, exported: &str) -> Result<(), FlowError> {
        if handseal_fs::is_read_only(&self.files.layout.home) {
            let cause = "its home is read-only: let it write there, or keep its log in PostgreSQL";
            return Err(Error::from(RegistryFault::Unreadable(cause.into())).into());
        }
        Ok(self.import_keys(exported)?)
    }

    fn log_key(&self) -> Option<PublicKey> {
        Some(self.files.log_key(false).ok()??.public())
    }
}

/// The version after `base` that lists just the `wanted` keys. The entries that stay are as they were.
fn relisted(
    base: &Registry,
    wanted: &BTreeMap<AgentId, PublicKey>,
    owner: &dyn Signer,
    now: Timestamp,
) -> Result<Registry, SignError> {
    let listed = entries(base);
    let added = wanted.iter().filter(|(agent, key)| listed.get(agent) != Some(key));
    let next = base.with(added.map(|(agent, key)| (agent, *key)), owner, now)?;
    let mut gone = listed.keys().filter(|agent| !wanted.contains_key(agent));
    gone.try_fold(next, |next, agent| next.without(agent, owner, now))
}

fn entries(registry: &Registry) -> BTreeMap<AgentId, PublicKey> {
    registry.keys().collect()
}
