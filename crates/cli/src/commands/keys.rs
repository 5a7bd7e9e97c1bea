use std::{
    collections::BTreeMap,
    io::{self, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};
use handseal::{Added, AgentId, Home, KeyState, PublicKey};
use serde_json::json;

use crate::{
    Exit, Place, input,
    output::{self, say},
};

/// Manage agents' keys and the registry
#[derive(clap::Subcommand)]
#[command(after_help = "Example:\n  handseal keys add editor")]
pub(crate) enum Keys {
    /// List agents, key ids and state
    #[command(after_help = "Example:\n  handseal keys list --json")]
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Print a public key, in the form that every KEY takes
    #[command(after_help = "Example:\n  handseal keys public --owner", group = clap::ArgGroup::new("whose").required(true))]
    Public {
        /// This agent's key
        #[arg(group = "whose")]
        agent: Option<AgentId>,
        /// The owner's key
        #[arg(long, group = "whose")]
        owner: bool,
    },
    /// Register a new key, or one made on another machine
    #[command(after_help = "Example:\n  handseal keys add editor --public KEY")]
    Add {
        /// Whose key it is
        agent: AgentId,
        /// The public key, if its private half is elsewhere
        #[arg(long, value_name = "KEY", allow_hyphen_values = true, value_parser = input::sound_public_key)]
        public: Option<PublicKey>,
    },
    /// Print the owner's word on the keys, for another home. It holds no secret
    #[command(after_help = "Example:\n  handseal keys export > keys.json")]
    Export,
    /// Take in what `keys export` printed at another home
    #[command(after_help = "Example:\n  handseal keys import keys.json")]
    Import {
        /// The file, or - for standard input
        file: PathBuf,
    },
}

impl Keys {
    pub(super) fn run(self, place: &Place) -> Result<Exit> {
        let home = place.open()?;
        match self {
            Self::List { json: true } => output::json(&json!({ "keys": home.keys()? }))?,
            Self::List { json: false } => list(&home)?,
            Self::Public { agent: Some(agent), .. } => say!("{}", home.public_key(&agent)?)?,
            Self::Public { agent: None, .. } => say!("{}", owner_key(&home)?)?,
            Self::Add { agent, public } => add(&home, &agent, public)?,
            Self::Export => io::stdout().write_all(home.export_keys()?.as_bytes())?,
            Self::Import { file } => import(&home, &file)?,
        }
        Ok(Exit::Done)
    }
}

fn list(home: &Home) -> Result<()> {
    let keys = home.keys()?;
    let width = keys.iter().map(|key| key.agent_id.as_str().len()).max().unwrap_or_default();
    for key in keys {
        let here = if key.local { ", private key here" } else { "" };
        say!("{:<width$}  {}  {}{here}", key.agent_id, key.key_id, key.state)?;
    }
    Ok(())
}

fn import(home: &Home, file: &Path) -> Result<()> {
    let active = || {
        let keys = home.keys().into_iter().flatten().filter(|key| key.state == KeyState::Active);
        keys.map(|key| (key.agent_id, key.key_id)).collect::<BTreeMap<_, _>>()
    };
    let before = active();
    home.import_keys(&input::text(file)?)
        .with_context(|| format!("{} was not imported", file.display()))?;
    let after = active();
    for (agent, key_id) in before {
        match after.get(&agent) {
            None => tracing::warn!("the import removed \"{agent}\" from the registry"),
            Some(new) if *new != key_id => {
                tracing::warn!("the import replaced the key of \"{agent}\"")
            }
            Some(_) => {}
        }
    }
    list(home)
}

fn owner_key(home: &Home) -> Result<PublicKey> {
    match (home.local_owner()?, &home.owners()?.keys()[..]) {
        (Some(key), _) | (None, &[key]) => Ok(key),
        _ => bail!("there is no owner key here, nor just one pinned: see `handseal owners list`"),
    }
}

fn add(home: &Home, agent: &AgentId, public: Option<PublicKey>) -> Result<()> {
    match home.add_key(agent, public)? {
        Added::Registered(key) => say!("Registered {agent}: {key}")?,
        Added::AwaitsOwner(key) => {
            say!("The key is made, and not yet registered. The owner runs:")?;
            say!("  handseal keys add {agent} --public {key}")?;
        }
    }
    Ok(hint_at_config(home, agent)?)
}

/// Says what to add to the config, if it does not yet let `agent` talk to others.
pub(super) fn hint_at_config(home: &Home, agent: &AgentId) -> io::Result<()> {
    let config = home.config();
    let unlisted = !config.agents.is_empty() && !config.lists(agent);
    let barred = !config.settings.policy.is_peer(agent);
    if unlisted || barred {
        say!("To let {agent} talk to other agents, add to the config:")?;
    }
    if unlisted {
        say!(r#"  in agents.list:              {{ "id": "{agent}" }}"#)?;
    }
    if barred {
        say!(
            r#"  in tools.agentToAgent.allow: "{agent}"   (with "enabled": true beside the list)"#
        )?;
    }
    Ok(())
}
