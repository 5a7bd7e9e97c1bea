//! Makes a new home.

use std::collections::HashMap;

use handseal_core::AgentId;
use handseal_identity::{Owners, PublicKey, Registry, SigningKey, Statement};

use super::{
    Home, HomeOptions,
    keys::change::{fits, sound},
    layout::{Layout, PlannedKey},
};
use crate::{Config, Error};

impl HomeOptions {
    /// Makes a home in enforce mode, in which these agents have keys and may message each other.
    ///
    /// With no `owner`, a new owner key is pinned and registers them. With one, that key is
    /// pinned, and its holder has to register them. A config or a key that is already there is
    /// kept; a folder that has owners or a registry is a home already, and is refused.
    ///
    /// A key for which a signer was given stays outside the process, and an agent that was given
    /// one is among the agents. If a signer fails, nothing is written.
    pub fn init(
        self,
        agents: impl IntoIterator<Item: AsRef<str>>,
        owner: Option<PublicKey>,
    ) -> Result<Home, Error> {
        let mut agents = agents
            .into_iter()
            .map(|name| name.as_ref().parse())
            .collect::<Result<Vec<AgentId>, _>>()?;
        agents.extend(self.layout.signers.agents.keys().cloned());
        agents.iter().try_for_each(|agent| agent.own().map(drop))?;
        let mut seen = std::collections::HashSet::new();
        agents.retain(|agent| seen.insert(agent.clone()));

        let owner = owner.map(sound).transpose()?;
        let (layout, now) = (&self.layout, self.clock.now());
        // Any key takes the same room. The config, which names each agent twice, takes less.
        let stand_in = SigningKey::generate()?;
        let entries = agents.iter().map(|agent| (agent, stand_in.public()));
        if !fits(&Registry::sign(entries, &stand_in, now).to_json()) {
            return Err(Error::RegistryFull);
        }
        check_vacant(layout)?;

        // All is signed before anything is written or locked, since a signer can fail or hang.
        agents.iter().try_for_each(|agent| layout.agent_key(agent).test_new_signer())?;
        let plan = |path| PlannedKey::new(&path, now);
        let keys = agents.iter().map(|agent| plan(layout.agent_key(agent)));
        let (keys, log_key) = (keys.collect::<Result<Vec<_>, _>>()?, plan(layout.log_key())?);
        let (owner, owner_key) = match owner {
            Some(owner) if layout.signers.owner.is_empty() => (owner, None),
            Some(_) => return Err(Error::TwoOwners),
            None => {
                plan(layout.owner_key()).map(|planned| (planned.key.public(), Some(planned)))?
            }
        };
        let entries = agents.iter().zip(keys.iter().map(|planned| planned.key.public()));
        check_distinct(entries.clone(), owner)?;
        let signed = match &owner_key {
            Some(PlannedKey { key, .. }) => Some((
                Statement::log_key(log_key.key.public(), now, key)?,
                Registry::try_sign(entries, key, now)?,
            )),
            None => None,
        };

        handseal_fs::create_own_folder(&layout.home)?;
        let _lock = layout.lock()?;
        check_vacant(layout)?;
        if !layout.config().exists() {
            handseal_fs::create(&layout.config(), Config::starter(&agents).as_bytes())?;
        }
        let config = layout.read_config()?;
        layout.ensure_chain_key()?;
        keys.iter().chain([&log_key]).chain(&owner_key).try_for_each(PlannedKey::save_exactly)?;
        let (endorsement, registry) = signed.unzip();
        if let Some(endorsement) = endorsement {
            let text = Statement::list_to_json(&[endorsement]);
            handseal_fs::create(&layout.statements(), text.as_bytes())?;
        }
        let mut owners = Owners::default();
        owners.pin(owner, None, now);
        handseal_fs::create(&layout.owners(), owners.to_json().as_bytes())?;
        if let Some(registry) = registry {
            handseal_fs::create(&layout.registry(), registry.to_json().as_bytes())?;
        }
        Ok(self.open_with(config))
    }
}

fn check_vacant(layout: &Layout) -> Result<(), Error> {
    if layout.is_home() {
        return Err(Error::HomeExists(layout.home.clone()));
    }
    Ok(())
}

/// One signer may have been given twice.
fn check_distinct<'a>(
    agents: impl Iterator<Item = (&'a AgentId, PublicKey)>,
    owner: PublicKey,
) -> Result<(), Error> {
    let mut holders = HashMap::new();
    for (agent, key) in agents {
        if sound(key)? == owner {
            return Err(Error::KeyIsOwners);
        } else if let Some(holder) = holders.insert(key, agent) {
            return Err(Error::KeyInUse(holder.clone()));
        }
    }
    Ok(())
}
