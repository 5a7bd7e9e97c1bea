//! `handseal join`: makes a home for an agent, and waits for the owner to admit it.

use std::{path::PathBuf, time::Duration};

use anyhow::Result;
use handseal::{AgentId, GatewayAddress, JoinCode, PublicKey};

use crate::{
    Exit, Location, input, network,
    output::{self, say},
    signer::SignerArgs,
};

/// Make a home that follows a gateway, print a code for the owner, and wait to be admitted
#[derive(clap::Args)]
#[command(after_help = "\
The owner gives the code to `handseal keys approve`. If this is interrupted, run it again: the code
stays the same.

Example:
  handseal join wss://gw.example --owner \"$KEY\" --agent writer")]
pub(crate) struct Join {
    /// The gateway: ws://HOST:PORT on loopback, else wss://HOST:PORT
    url: String,
    /// The owner's public key, as `handseal keys public --owner` prints it there
    #[arg(long, value_name = "KEY", allow_hyphen_values = true, value_parser = PublicKey::from_pasted)]
    owner: PublicKey,
    /// The agent's name
    #[arg(long, value_name = "NAME")]
    agent: AgentId,
    /// Trust only the certificates in this PEM file, which the home keeps [default: the system's roots]
    #[arg(long, env = "HANDSEAL_CA", value_name = "FILE", value_parser = input::any_path())]
    ca: Option<PathBuf>,
    #[command(flatten)]
    signer: SignerArgs,
}

impl Join {
    pub(super) fn run(self, location: &Location) -> Result<Exit> {
        Location::not_empty(self.ca.as_ref(), "--ca", "HANDSEAL_CA")?;
        let address = GatewayAddress { url: self.url, ca: self.ca };
        let socket = network::socket(&address)?;
        let options = self.signer.options(location, Some(&self.agent))?;
        let joining = options.join(address.clone(), self.owner, &self.agent)?;
        show_code(joining.code(), &address)?;
        output::remark("Waiting for that.");
        joining.wait(&socket, Duration::MAX)?;
        say!("Admitted as {}. Next: handseal agent {0} -- COMMAND", self.agent)?;
        Ok(Exit::Done)
    }
}

/// The code alone is the first line of output, for a script.
pub(super) fn show_code(code: &JoinCode, gateway: &GatewayAddress) -> Result<()> {
    say!("{code}")?;
    output::remark(format_args!("That code is for key {} of {}.", code.key().id(), code.agent()));
    output::remark(format_args!(
        "The owner runs: handseal keys approve CODE --gateway {}",
        gateway.url
    ));
    Ok(())
}
