//! Makes a new home.

use handseal_core::AgentId;
use handseal_identity::{Owners, PublicKey, Registry, SigningKey, Statement};

use super::{
    Home, HomeOptions,
    keys::change::{fits, sound},
    layout::ensure_key,
};
use crate::{Config, Error};

impl HomeOptions {
    /// Makes a home in enforce mode, in which these agents have keys and may message each other.
    ///
    /// With no `owner`, a new owner key is pinned and registers them. With one, that key is
    /// pinned, and its holder has to register them. A config or a key that is already there is
    /// kept; a folder that has owners or a registry is a home already, and is refused.
    pub fn init(
        self,
        agents: impl IntoIterator<Item: AsRef<str>>,
        owner: Option<PublicKey>,
    ) -> Result<Home, Error> {
        let mut agents = agents
            .into_iter()
            .map(|name| name.as_ref().parse())
            .collect::<Result<Vec<AgentId>, _>>()?;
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
        handseal_fs::create_own_folder(&layout.home)?;
        let _lock = layout.lock()?;
        if layout.owners().exists() || layout.registry().exists() {
            return Err(Error::HomeExists(layout.home.clone()));
        }
        if !layout.config().exists() {
            handseal_fs::create(&layout.config(), Config::starter(&agents).as_bytes())?;
        }
        let config = layout.read_config()?;
        layout.ensure_chain_key()?;
        let keys = agents
            .iter()
            .map(|agent| Ok((agent, ensure_key(&layout.agent_key(agent), now)?.public())));
        let keys = keys.collect::<Result<Vec<_>, Error>>()?;
        let log_key = ensure_key(&layout.log_key(), now)?.public();
        let (owner, registry) = match owner {
            Some(owner) => (owner, None),
            None => {
                let owner = ensure_key(&layout.owner_key(), now)?;
                let endorsement =
                    Statement::list_to_json(&[Statement::log_key(log_key, now, &owner)?]);
                handseal_fs::create(&layout.statements(), endorsement.as_bytes())?;
                (owner.public(), Some(Registry::sign(keys, &owner, now)))
            }
        };
        let mut owners = Owners::default();
        owners.pin(owner, None, now);
        handseal_fs::create(&layout.owners(), owners.to_json().as_bytes())?;
        if let Some(registry) = registry {
            handseal_fs::create(&layout.registry(), registry.to_json().as_bytes())?;
        }
        Ok(self.open_with(config))
    }
}
