//! `handseal org`: this organisation's name, and what it tells its partners.

use std::time::Duration;

use anyhow::Result;
use handseal::{Bundle, Error, OrgName, PublicKey};

use crate::{
    Exit, Location,
    gateway_keys::{Change, hint_at_others},
    network::Remote,
    output::{self, say},
    signer::span,
};

/// Name this organisation, and tell partners its agents' keys
#[derive(clap::Subcommand)]
#[command(after_help = "Example:\n  handseal org name acme")]
pub(crate) enum Org {
    /// Give the organisation the name by which partners know it, or print that name
    #[command(after_help = "Example:\n  handseal org name acme")]
    Name {
        /// Letters, digits, dots and hyphens. It cannot change while there is a partner
        name: Option<OrgName>,
        #[command(flatten)]
        remote: Remote,
    },
    /// Print the signed file from which partners learn every agent's name and key
    #[command(after_help = "Example:\n  handseal org bundle > acme.bundle")]
    Bundle(Life),
    /// Let another home renew the bundle in place of this one, such as a gateway with no owner key
    #[command(
        after_help = "Example:\n  handseal org renewer \"$KEY\" --gateway wss://gateway.example.com"
    )]
    Renewer {
        /// That home's log key, as `keys public --log` prints it there
        #[arg(allow_hyphen_values = true, value_parser = PublicKey::from_pasted)]
        key: PublicKey,
        #[command(flatten)]
        remote: Remote,
    },
}

#[derive(clap::Args)]
pub(crate) struct Life {
    /// How long partners believe a bundle, up to 7d [default: 1d]
    #[arg(long, value_name = "SPAN", value_parser = span)]
    valid_for: Option<Duration>,
}

impl Life {
    pub(super) fn span(&self) -> Duration {
        if self.valid_for > Some(Bundle::MAX_LIFE) {
            tracing::warn!("partners believe a bundle for 7 days at most");
        }
        self.valid_for.unwrap_or(Bundle::DEFAULT_LIFE)
    }
}

impl Org {
    pub(super) fn run(self, location: &Location) -> Result<Exit> {
        let home = location.open()?;
        match self {
            Self::Name { name: None, .. } => say!("{}", home.org()?.ok_or(Error::NoOrg)?)?,
            Self::Name { name: Some(name), remote } => Change::Ordinary.make(&home, &remote, || {
                home.name_org(&name)?;
                say!("This organisation is {name}. Give partners that name, and the key from `handseal keys public --owner`.")?;
                Ok(hint_at_others(&remote)?)
            })?,
            Self::Bundle(life) => output::json(&home.bundle(life.span())?)?,
            Self::Renewer { key, remote } => Change::Ordinary.make(&home, &remote, || {
                home.name_renewer(key)?;
                say!("Only {key} renews the bundle now.")?;
                Ok(hint_at_others(&remote)?)
            })?,
        }
        Ok(Exit::Done)
    }
}
