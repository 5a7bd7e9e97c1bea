//! `handseal owners`: whose registries a home trusts.

use std::time::Duration;

use anyhow::Result;
use handseal::{DEFAULT_SIGNER_TIMEOUT, OutsideSigner, PublicKey};
use serde_json::json;

use crate::{
    Exit, Location,
    gateway_keys::{Change, hint_at_others},
    network::Remote,
    output::{self, say},
    signer::{SignerArgs, span},
};

/// Manage the owners: the keys whose word on agents' keys is trusted
#[derive(clap::Subcommand)]
#[command(after_help = "Example:\n  handseal owners list")]
pub(crate) enum Owners {
    /// List the trusted owners
    #[command(after_help = "Example:\n  handseal owners list --json")]
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Trust another owner, who can then register any agent
    #[command(after_help = "Example:\n  handseal owners pin \"$KEY\" --label security-team")]
    Pin {
        /// The owner's public key
        #[arg(allow_hyphen_values = true, value_parser = PublicKey::from_pasted)]
        key: PublicKey,
        /// A name for people
        #[arg(long)]
        label: Option<String>,
    },
    /// Replace the owner key, and this home's log key. Either owner key then verifies the whole log
    #[command(after_help = "Example:\n  handseal owners rotate")]
    Rotate {
        /// Do not endorse this log key again: another home's, or one that was lost. Can repeat
        #[arg(long, value_name = "KEY", allow_hyphen_values = true, value_parser = PublicKey::from_pasted)]
        drop_log_key: Vec<PublicKey>,
        /// Keep this home's log key, by which witnesses know the log. Not after a theft
        #[arg(long)]
        keep_log_key: bool,
        #[command(flatten)]
        signer: SignerArgs,
        #[command(flatten)]
        remote: Remote,
    },
    /// Keep the owner key, and store a new reference to it in place of its private key or old reference
    #[command(after_help = "Example:\n  handseal owners move --signer ssh-agent:owner.pub")]
    Move {
        /// Where that same key is now: ssh-agent:FILE.pub, pkcs11:… or exec:COMMAND
        #[arg(long, value_name = "REF")]
        signer: String,
        /// How long that signer has to answer, now and later [default: 10s]
        #[arg(long, value_name = "SPAN", value_parser = span)]
        signer_timeout: Option<Duration>,
    },
    /// Stop trusting an owner
    #[command(after_help = "Example:\n  handseal owners unpin \"$KEY\"")]
    Unpin {
        /// The owner's public key
        #[arg(allow_hyphen_values = true, value_parser = PublicKey::from_pasted)]
        key: PublicKey,
        #[command(flatten)]
        remote: Remote,
    },
}

impl Owners {
    pub(super) fn run(self, location: &Location) -> Result<Exit> {
        let home = match &self {
            Self::Rotate { signer, .. } => signer.open(location, None)?,
            _ => location.open()?,
        };
        match self {
            Self::List { json: true } => {
                output::json(&json!({ "owners": home.owners()?.pinned() }))?
            }
            Self::List { json: false } => {
                let local = home.local_owner()?;
                let place = home
                    .owner_signer()?
                    .map_or("  (private key here)".into(), |signer| format!("  (key at {signer})"));
                for owner in home.owners()?.pinned() {
                    let label =
                        owner.label.as_ref().map(|label| format!("  {label}")).unwrap_or_default();
                    let here = if local == Some(owner.public_key) { &place } else { "" };
                    say!("{}  {}{label}{here}", owner.public_key, owner.key_id)?;
                }
            }
            Self::Pin { key, label } => {
                say!(
                    "{} {key}",
                    if home.pin_owner(key, label)? { "Pinned" } else { "Already pinned:" }
                )?;
            }
            Self::Rotate { drop_log_key, keep_log_key, remote, .. } => {
                Change::Ordinary.make(&home, &remote, || {
                    let owner = if keep_log_key {
                        home.rotate_owner_keeping_log_key(&drop_log_key)
                    } else {
                        home.rotate_owner(&drop_log_key)
                    }?;
                    say!("The new owner key: {owner}")?;
                    say!("Give it to your auditors.")?;
                    Ok(hint_at_others(&remote)?)
                })?
            }
            Self::Move { signer, signer_timeout } => {
                let timeout = signer_timeout.unwrap_or(DEFAULT_SIGNER_TIMEOUT);
                let signer = OutsideSigner::open(&signer, timeout)?;
                home.move_owner_key(&signer)?;
                say!("The owner's key is at {signer}")?;
            }
            Self::Unpin { key, remote } => Change::Revocation.make(&home, &remote, || {
                home.unpin_owner(key)?;
                Ok(say!("Unpinned {key}, in this home. Each home pins its own owners.")?)
            })?,
        }
        Ok(Exit::Done)
    }
}
