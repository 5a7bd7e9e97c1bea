//! `handseal partners`: the other organisations whose agents are believed.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use handseal::{
    Bundle, Home, Imported, LedgerError, OrgName, PartnerInfo, PublicKey, flow::BundleUrl,
};
use serde_json::json;

use crate::{
    Exit, Location,
    gateway_keys::{Change, hint_at_others},
    input,
    network::{Certificates, Remote},
    output::{self, say},
};

/// Manage partners: other organisations, whose owners vouch for their own agents alone
#[derive(clap::Subcommand)]
#[command(after_help = "Example:\n  handseal partners list")]
pub(crate) enum Partners {
    /// Pin a partner's owner, and fetch its bundle. A rule then has to name its agents, as NAME@PARTNER
    #[command(
        after_help = "Example:\n  handseal partners add globex --owner \"$KEY\" --url https://agents.example.com"
    )]
    Add {
        /// The name that it has given itself
        name: OrgName,
        /// Its owner's public key. Get that by another route than the bundle
        #[arg(long, value_name = "KEY", allow_hyphen_values = true, value_parser = PublicKey::from_pasted)]
        owner: PublicKey,
        /// Where it publishes its bundle: https://, or http:// on loopback. With no path, /.well-known/handseal
        #[arg(long)]
        url: Option<BundleUrl>,
        /// Import this bundle too
        #[arg(long, value_name = "FILE")]
        bundle: Option<PathBuf>,
        #[command(flatten)]
        remote: Remote,
    },
    /// Take in a partner's bundle, which may have come by any channel
    #[command(after_help = "Example:\n  handseal partners import globex.bundle")]
    Import {
        /// What `org bundle` printed there, or - for standard input
        #[arg(default_value = "-")]
        file: PathBuf,
        #[command(flatten)]
        remote: Remote,
    },
    /// Fetch the partners' bundles now. Exits 1 if one fails, which keeps its last bundle
    #[command(after_help = "Example:\n  handseal partners refresh")]
    Refresh {
        /// Only these [default: each that has a URL]
        names: Vec<OrgName>,
        #[command(flatten)]
        certificates: Certificates,
    },
    /// List the partners, and until when each is believed
    #[command(after_help = "Example:\n  handseal partners list --json")]
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Refuse a partner's agents from now on. What they have signed stays evidence
    #[command(after_help = "Example:\n  handseal partners remove globex")]
    Remove {
        /// The partner
        name: OrgName,
        #[command(flatten)]
        remote: Remote,
    },
}

impl Partners {
    pub(super) fn run(self, location: &Location) -> Result<Exit> {
        let home = location.open()?;
        match self {
            Self::Add { name, owner, url, bundle, remote } => Change::Ordinary.make(&home, &remote, || {
                add(&home, &name, owner, url.as_ref(), bundle.as_deref(), &remote.certificates)?;
                say!("Its agents are NAME@{name}, and reach only whom agents.messaging.rules opens to them.")?;
                Ok(hint_at_others(&remote)?)
            })?,
            Self::Import { file, remote } => {
                import(&home, &file)?;
                if remote.is_given() {
                    home.sync_keys(&remote.socket(&home)?).context("the gateway has not been given it")?;
                }
            }
            Self::Refresh { names, certificates } => return refresh(&home, &certificates, &names),
            Self::List { json: true } => output::json(&json!({ "org": home.org()?, "partners": home.partners()? }))?,
            Self::List { json: false } => {
                for PartnerInfo { name, state, owner, current_owner, url, agents, expires_at, .. } in home.partners()? {
                    let until = expires_at.map(|at| format!("  {} agents, until {at}", agents.len()));
                    let url = url.map(|url| format!("  {url}")).unwrap_or_default();
                    let owner = current_owner.unwrap_or(owner);
                    say!("{name}  {state}  {owner}{}{url}", until.unwrap_or_default())?;
                }
            }
            Self::Remove { name, remote } => Change::Revocation.make(&home, &remote, || {
                home.remove_partner(&name)?;
                say!("{name} is no longer a partner.")?;
                Ok(hint_at_others(&remote)?)
            })?,
        }
        Ok(Exit::Done)
    }
}

fn add(
    home: &Home,
    name: &OrgName,
    owner: PublicKey,
    url: Option<&BundleUrl>,
    file: Option<&Path>,
    certificates: &Certificates,
) -> Result<()> {
    let added = || say!("{name} is a partner, under the owner {owner}.");
    match (file, url) {
        (Some(file), _) => {
            let text = input::text(file)?;
            let check = |bundle: Bundle| bundle.check_is_of(name, owner);
            let checked = Bundle::from_json(text.trim()).and_then(check);
            checked.map_err(LedgerError::from).with_context(|| file.display().to_string())?;
            home.add_partner(name, owner, url)?;
            added()?;
            tell(name, home.import_bundle(&text)?.1)?;
        }
        (None, Some(url)) => {
            let outcome = home.add_partner_at(name, owner, url, &certificates.fetcher()?)?;
            added()?;
            match outcome {
                Ok(imported) => tell(name, imported)?,
                Err(error) => output::remark(format_args!(
                    "warning: its bundle has not come, and will be polled for: {error}"
                )),
            }
        }
        (None, None) => {
            home.add_partner(name, owner, None)?;
            added()?;
            if home.partner(name)?.url.is_none() {
                say!("It has no URL, so give each of its bundles to `handseal partners import`.")?;
            }
        }
    }
    Ok(())
}

fn import(home: &Home, file: &Path) -> Result<()> {
    let (name, imported) =
        home.import_bundle(&input::text(file)?).with_context(|| file.display().to_string())?;
    tell(&name, imported)
}

fn refresh(home: &Home, certificates: &Certificates, names: &[OrgName]) -> Result<Exit> {
    let (outcomes, mut exit) =
        (home.refresh_partners(&certificates.fetcher()?, names)?, Exit::Done);
    if outcomes.is_empty() {
        say!("No partner has a URL.")?;
    }
    for (name, outcome) in outcomes {
        match outcome {
            Ok(imported) => tell(&name, imported)?,
            Err(error) => {
                output::remark(format_args!("{name}: not refreshed: {error}"));
                exit = Exit::Failed;
            }
        }
    }
    Ok(exit)
}

fn tell(name: &OrgName, imported: Imported) -> Result<()> {
    let what = match imported {
        Imported::Changed => "its keys are taken in",
        Imported::Renewed => "renewed, with the same keys",
        Imported::Unchanged => "that bundle is here already",
    };
    Ok(say!("{name}: {what}.")?)
}
