//! `handseal init`: makes a home.

use std::time::Duration;

use anyhow::{Context, Result};
use handseal::{KeyState, OrgName, PublicKey};

use super::keys::hint_at_config;
use crate::{Exit, Location, output::say, signer};

/// Make a home in which these agents have keys and may message each other
#[derive(clap::Args)]
#[command(after_help = "Example:\n  handseal init --agents researcher,writer")]
pub(crate) struct Init {
    /// The agents' names
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    agents: Vec<String>,
    /// The organisation's name, by which partners know it
    #[arg(long, value_name = "NAME", conflicts_with = "owner")]
    org: Option<OrgName>,
    /// Pin this owner's public key, in place of making an owner key here
    #[arg(long, value_name = "KEY", allow_hyphen_values = true, value_parser = PublicKey::from_pasted)]
    owner: Option<PublicKey>,
    /// Use the owner key at this reference, and store no private one: ssh-agent:FILE.pub, pkcs11:… or exec:COMMAND
    #[arg(long, value_name = "REF", conflicts_with = "owner")]
    owner_signer: Option<String>,
    /// How long that signer has to answer, now and later [default: 10s]
    #[arg(long, value_name = "SPAN", requires = "owner_signer", value_parser = signer::span)]
    signer_timeout: Option<Duration>,
}

impl Init {
    pub(super) fn run(self, location: &Location) -> Result<Exit> {
        let names = self.agents.iter().filter(|name| !name.trim().is_empty());
        let mut options = location.options()?;
        if let Some(signer) = signer::open(self.owner_signer.as_deref(), self.signer_timeout)? {
            options = options.owner_signer(signer);
        }
        let home = options.init(names, self.owner)?;
        say!(
            "Made a home in {}, in {} mode.",
            location.folder()?.display(),
            home.config().settings.mode
        )?;
        if let Some(org) = &self.org {
            home.name_org(org).context("the home has no name yet: run `handseal org name`")?;
            say!("Organisation: {org}")?;
        }
        for owner in home.owners()?.keys() {
            say!("Owner: {owner}")?;
        }
        let keys = home.keys()?;
        for key in &keys {
            say!("Agent {}: {}", key.agent_id, key.public_key)?;
            hint_at_config(&home, &key.agent_id)?;
        }
        if self.owner.is_some() {
            say!()?;
            say!("Next, the owner runs:")?;
            for key in keys.iter().filter(|key| key.state == KeyState::Unregistered) {
                say!("  handseal keys add {} --public {}", key.agent_id, key.public_key)?;
            }
            say!("  handseal keys add --log --public {}", home.log_key()?)?;
            say!("  handseal keys export > keys.json")?;
            say!("and you run: handseal keys import keys.json")?;
            say!(
                "If this home is to run a gateway, start `handseal serve`. The owner then gives `keys add` its --gateway, and no file is needed."
            )?;
        }
        Ok(Exit::Done)
    }
}
