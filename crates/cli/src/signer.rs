//! The options that put a new key outside the process.

use std::time::Duration;

use anyhow::Result;
use handseal::{AgentId, DEFAULT_SIGNER_TIMEOUT, Home, HomeOptions, Location, OutsideSigner};

/// Where a new key is.
#[derive(clap::Args)]
pub(crate) struct SignerArgs {
    /// Use the key at this reference, and store no private key: ssh-agent:FILE.pub, pkcs11:… or exec:COMMAND
    #[arg(long, value_name = "REF")]
    signer: Option<String>,
    /// How long that signer has to answer, now and later [default: 10s]
    #[arg(long, value_name = "SPAN", requires = "signer", value_parser = span)]
    signer_timeout: Option<Duration>,
    /// Make a private key on disk, even if the key that it replaces is outside the process
    #[arg(long, conflicts_with = "signer")]
    on_disk: bool,
}

impl SignerArgs {
    /// Opens the home, ready to give `agent`, or with `None` the owner, its new key.
    pub(crate) fn open(&self, location: &Location, agent: Option<&AgentId>) -> Result<Home> {
        Ok(self.options(location, agent)?.open()?)
    }

    pub(crate) fn options(
        &self,
        location: &Location,
        agent: Option<&AgentId>,
    ) -> Result<HomeOptions> {
        let options = location.options()?;
        Ok(match (open(self.signer.as_deref(), self.signer_timeout)?, agent) {
            (Some(signer), Some(agent)) => options.agent_signer(agent.clone(), signer),
            (Some(signer), None) => options.owner_signer(signer),
            (None, _) if self.on_disk => options.allow_return_to_disk(),
            (None, _) => options,
        })
    }
}

/// Not a parser for clap, whose errors would repeat a PIN.
pub(crate) fn open(
    reference: Option<&str>,
    timeout: Option<Duration>,
) -> Result<Option<OutsideSigner>> {
    let timeout = timeout.unwrap_or(DEFAULT_SIGNER_TIMEOUT);
    Ok(reference.map(|reference| OutsideSigner::open(reference, timeout)).transpose()?)
}

pub(crate) fn span(typed: &str) -> Result<Duration, &'static str> {
    handseal_core::parse_duration(typed).ok_or("expected a span such as 500ms, 30s or 2m")
}
