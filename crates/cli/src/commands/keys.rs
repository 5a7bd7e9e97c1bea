//! `handseal keys`: lists, changes, exports and imports agents' keys.

use std::{
    collections::BTreeMap,
    io::{self, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};
use handseal::{
    Added, AgentId, Approval, Home, KeyInfo, KeyState, PublicKey, SignerStatus, Timestamp,
    local_time,
};
use serde_json::json;

use super::join::show_code;
use crate::{
    Exit, Location,
    gateway_keys::{Change, hint_at_log_key, hint_at_others},
    input,
    network::{self, Remote},
    output::{self, say},
    signer::SignerArgs,
};

/// Manage agents' keys and the registry
#[derive(clap::Subcommand)]
#[command(after_help = "Example:\n  handseal keys add editor")]
pub(crate) enum Keys {
    /// List agents, key ids and state, and ask each key that is outside the process for a test signature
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
        /// The key that signs this home's checkpoints
        #[arg(long, group = "whose")]
        log: bool,
    },
    /// Register a new key, or one made on another machine
    #[command(after_help = "Example:\n  handseal keys add editor --public \"$KEY\"")]
    Add {
        /// Whose key it is
        #[arg(required_unless_present = "log")]
        agent: Option<AgentId>,
        /// Endorse a key that signs checkpoints: this home's, or another's with --public
        #[arg(long, conflicts_with_all = ["agent", "SignerArgs"])]
        log: bool,
        /// The public key, if its private half is elsewhere
        #[arg(long, value_name = "KEY", allow_hyphen_values = true, value_parser = PublicKey::from_pasted, conflicts_with = "SignerArgs")]
        public: Option<PublicKey>,
        #[command(flatten)]
        signer: SignerArgs,
        #[command(flatten)]
        remote: Remote,
    },
    /// Register the key in a code from `handseal join` or `handseal keys rotate`
    #[command(
        after_help = "Example:\n  handseal keys approve \"$CODE\" --gateway wss://gw.example"
    )]
    Approve {
        /// The code. Spaces and line breaks in it are ignored
        #[arg(required = true)]
        code: Vec<String>,
        /// Give the key to a name that has had another, although no key in force signed the code
        #[arg(long)]
        replace: bool,
        /// Say what would be done, by the keys that this home knows, and stop
        #[arg(long)]
        dry_run: bool,
        #[command(flatten)]
        remote: Remote,
    },
    /// Take in a gateway's keys and, in a joined home, its rules. An owner's home also hands its own in
    #[command(after_help = "Example:\n  handseal keys sync")]
    Sync {
        #[command(flatten)]
        remote: Remote,
    },
    /// Replace an agent's key. What the old one signed stays valid. In a joined home, print a code for the owner
    #[command(after_help = "Example:\n  handseal keys rotate writer")]
    Rotate {
        /// Whose key it is
        agent: AgentId,
        /// The new public key, if its private half is elsewhere
        #[arg(long, value_name = "KEY", allow_hyphen_values = true, value_parser = PublicKey::from_pasted, conflicts_with = "SignerArgs")]
        public: Option<PublicKey>,
        #[command(flatten)]
        signer: SignerArgs,
        #[command(flatten)]
        remote: Remote,
    },
    /// Refuse an agent's key from now on
    #[command(after_help = "Example:\n  handseal keys revoke writer --since 2026-09-21T16:00:00Z")]
    Revoke {
        /// Whose key it is
        agent: AgentId,
        /// An earlier key's id, or its first 8 digits or more [default: the current key]
        #[arg(long, value_name = "ID")]
        key: Option<String>,
        /// `verify` fails what the key signed that was logged after then: 1h, yesterday, or a date or time, which is local unless it names a zone [default: now]
        #[arg(long, value_name = "TIME", value_parser = local_time::parse)]
        since: Option<Timestamp>,
        #[command(flatten)]
        remote: Remote,
    },
    /// Print the owner's word on the keys, for another home. It holds no secret
    #[command(after_help = "Example:\n  handseal keys export > keys.json")]
    Export,
    /// Take in what `keys export` printed at another home
    #[command(after_help = "Example:\n  handseal keys import keys.json")]
    Import {
        /// The file, or - for standard input
        file: PathBuf,
        /// Let it remove or replace keys that an unrelated owner registered
        #[arg(long)]
        replace: bool,
    },
}

impl Keys {
    pub(super) fn run(self, location: &Location) -> Result<Exit> {
        let home = match &self {
            Self::Add { agent: Some(agent), signer, .. } | Self::Rotate { agent, signer, .. } => {
                signer.open(location, Some(agent))?
            }
            _ => location.open()?,
        };
        match self {
            Self::List { json: true } => {
                output::json(&json!({ "keys": home.keys()?, "signers": home.signers()? }))?
            }
            Self::List { json: false } => list(&home, &home.signers()?)?,
            Self::Public { agent: Some(agent), .. } => say!("{}", home.public_key(&agent)?)?,
            Self::Public { log: true, .. } => say!("{}", home.log_key()?)?,
            Self::Public { agent: None, .. } => say!("{}", owner_key(&home)?)?,
            Self::Add { agent: Some(agent), public, remote, .. } => Change::Ordinary.make(&home, &remote, || {
                tell(
                    home.add_key(&agent, public)?,
                    &format!("Registered {agent}"),
                    &format!("add {agent}"),
                )?;
                // Behind a gateway, the rules are in its config.
                if !remote.is_given() {
                    hint_at_config(&home, &agent)?;
                }
                Ok(())
            })?,
            Self::Add { agent: None, public, remote, .. } => Change::Ordinary.make(&home, &remote, || {
                Ok(tell(home.add_log_key(public)?, "Endorsed the log key", "add --log")?)
            })?,
            Self::Approve { code, replace, dry_run, remote } => {
                let code = code.concat().parse().map_err(handseal::Error::from)?;
                if dry_run {
                    return describe(&home.review_code(&code, replace)?).map(|()| Exit::Done);
                }
                Change::Ordinary.make(&home, &remote, || {
                    describe(&home.review_code(&code, replace)?)?;
                    home.approve(&code, replace)?;
                    say!("Approved.")?;
                    Ok(hint_at_others(&remote)?)
                })?
            }
            Self::Sync { remote } => {
                let address = remote.address(&home)?;
                hint_at_log_key(home.sync_keys(&network::socket(&address)?)?, &address.url);
                list(&home, &[])?;
            }
            Self::Rotate { agent, public: None, remote, .. } if home.rotates_by_code()? => {
                let address = remote.address(&home)?;
                show_code(&home.request_rotation(&agent, &network::socket(&address)?)?, &address)?;
            }
            Self::Rotate { agent, public, remote, .. } => Change::Ordinary.make(&home, &remote, || {
                Ok(tell(
                    home.rotate_key(&agent, public)?,
                    &format!("The new key of {agent}"),
                    &format!("rotate {agent}"),
                )?)
            })?,
            Self::Revoke { agent, key, since, remote } => Change::Revocation.make(&home, &remote, || {
                say!(
                    "Revoked key {} of {agent}.",
                    home.revoke_key(&agent, key.as_deref(), since)?.id()
                )?;
                if let Some(since) = since {
                    say!(
                        "It is revoked as of {since}, which is {} here.",
                        local_time::display(since)
                    )?;
                    let was_in_use = |key: &KeyInfo| {
                        key.agent_id == agent
                            && key.state == KeyState::Retired
                            && key.since > Some(since)
                    };
                    for KeyInfo { key_id, .. } in home.keys()?.into_iter().filter(was_in_use) {
                        tracing::warn!(
                            "{agent} had an earlier key after that time, which is only retired: revoke it too, with --key {key_id}"
                        );
                    }
                }
                Ok(hint_at_others(&remote)?)
            })?,
            Self::Export => io::stdout().write_all(home.export_keys()?.as_bytes())?,
            Self::Import { file, replace } => import(&home, &file, replace)?,
        }
        Ok(Exit::Done)
    }
}

fn describe(approval: &Approval) -> Result<()> {
    let (agent, key) = (&approval.agent_id, approval.public_key.id());
    Ok(match approval.previous_key.map(|old| old.id()) {
        None => say!("This registers key {key} for {agent}."),
        Some(old) if old == key => say!("Key {key} is registered for {agent} already."),
        Some(old) => {
            let signed = if approval.countersigned { "signed" } else { "did NOT sign" };
            say!(
                "This registers key {key} for {agent}, and retires key {old}, which {signed} the code."
            )?;
            if approval.countersigned {
                return Ok(());
            }
            say!(
                "If somebody else may have that key, also run: handseal keys revoke {agent} --key {old}"
            )
        }
    }?)
}

fn list(home: &Home, signers: &[SignerStatus]) -> Result<()> {
    let keys = home.keys()?;
    let width = keys.iter().map(|key| key.agent_id.as_str().len()).max().unwrap_or_default();
    for key in keys {
        let asked = signers.iter().find(|status| status.public_key == key.public_key);
        let here = match (&key.signer, asked) {
            (Some(signer), Some(status)) => format!(", key at {signer}{}", answer(status)),
            (Some(signer), None) => format!(", key at {signer}"),
            (None, _) => if key.local { ", private key here" } else { "" }.into(),
        };
        let since = key.since.map(|since| format!(" since {since}")).unwrap_or_default();
        say!("{:<width$}  {}  {}{since}{here}", key.agent_id, key.key_id, key.state)?;
    }
    for owner in signers.iter().filter(|status| status.agent_id.is_none()) {
        say!("The owner's key is at {}{}", owner.signer, answer(owner))?;
    }
    Ok(())
}

fn answer(status: &SignerStatus) -> String {
    match (status.answers, &status.error) {
        (_, Some(error)) => format!(", which does not sign: {error}"),
        (Some(_), None) => ", which answers".into(),
        (None, None) => String::new(),
    }
}

fn import(home: &Home, file: &Path, replace: bool) -> Result<()> {
    let active = || {
        let keys = home.keys().into_iter().flatten().filter(|key| key.state == KeyState::Active);
        keys.map(|key| (key.agent_id, key.key_id)).collect::<BTreeMap<_, _>>()
    };
    let before = active();
    let text = input::exported_keys(file)?;
    if replace { home.import_keys_replacing(&text) } else { home.import_keys(&text) }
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
    list(home, &[])
}

fn owner_key(home: &Home) -> Result<PublicKey> {
    match (home.local_owner()?, &home.owners()?.keys()[..]) {
        (Some(key), _) | (None, &[key]) => Ok(key),
        _ => bail!("there is no owner key here, nor just one pinned: see `handseal owners list`"),
    }
}

/// Says that a key is `done`, or which `keys` command the owner has to run for it.
fn tell(added: Added, done: &str, command: &str) -> io::Result<()> {
    match added {
        Added::Registered(key) => say!("{done}: {key}"),
        Added::AwaitsOwner(key) => {
            say!("The key is made, and waits for the owner, who runs:")?;
            say!("  handseal keys {command} --public {key}")?;
            say!("  handseal keys export > keys.json")?;
            say!("and you run: handseal keys import keys.json")
        }
    }
}

/// Says what to add to the config, if it does not yet let `agent` talk to others.
pub(super) fn hint_at_config(home: &Home, agent: &AgentId) -> io::Result<()> {
    let config = home.config();
    let unlisted = !config.agents.is_empty() && !config.lists(agent);
    let barred = !config.settings.policy.mentions(agent);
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
        say!(r#"  or in agents.messaging.rules: {{ "from": "{agent}", "to": "NAME" }}"#)?;
    }
    Ok(())
}
