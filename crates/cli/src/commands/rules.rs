//! `handseal rules`: asks the access rules, and sends nothing.

use anyhow::Result;

use crate::{
    Exit, Location,
    output::{self, say},
};

/// Ask who may message whom
#[derive(clap::Subcommand)]
#[command(after_help = "Example:\n  handseal rules check researcher writer")]
pub(crate) enum Rules {
    /// Name the rule that lets one agent message another, or say what to add. Exits 1 if none does
    #[command(after_help = "Example:\n  handseal rules check researcher writer")]
    Check {
        /// The sender: an agent's name, or a session key
        from: String,
        /// The recipient: an agent's name, or a session key
        to: String,
        /// Ask about a call of this tool of the recipient's
        #[arg(long, value_name = "NAME")]
        tool: Option<String>,
        /// Print {"allowed","reason"}
        #[arg(long)]
        json: bool,
    },
    /// List what the rules admit
    #[command(after_help = "Example:\n  handseal rules list")]
    List,
}

impl Rules {
    pub(super) fn run(self, location: &Location) -> Result<Exit> {
        let home = location.open_to_read()?;
        let Self::Check { from, to, tool, json } = self else {
            home.config().settings.policy.lines().try_for_each(|line| say!("{line}"))?;
            return Ok(Exit::Done);
        };
        let access = home.access(&from, &to, tool.as_deref())?;
        if json {
            output::json(&access)?;
        } else {
            say!("{}: {}", if access.allowed { "allowed" } else { "not allowed" }, access.reason)?;
        }
        Ok(if access.allowed { Exit::Done } else { Exit::Failed })
    }
}
