//! The organisation's name, its bundle and its partners.

use std::path::PathBuf;

use anyhow::{Context, Result};
use handseal::{Bundle, Home, OrgName, PublicKey, flow::BundleUrl};
use handseal_core::parse_duration;

use crate::{Remote, slot::fetcher};

/// Names the organisation.
pub fn name_org(home: &Home, name: &str, remote: &Remote) -> Result<()> {
    remote.make(home, false, || home.name_org(&name.parse()?))
}

/// Names the log key that may renew the bundle.
pub fn name_renewer(home: &Home, key: &str, remote: &Remote) -> Result<()> {
    let key = PublicKey::from_pasted(key)?;
    remote.make(home, false, || home.name_renewer(key))
}

/// The text of the organisation's bundle.
pub fn bundle(home: &Home, life: Option<&str>) -> Result<String> {
    let life = life.map_or(Some(Bundle::DEFAULT_LIFE), parse_duration);
    Ok(home.bundle(life.context("a bundle is valid for a span such as 12h or 2d")?)?.to_json())
}

/// Pins a partner's owner, and fetches its bundle if there is a `url`.
pub fn add(home: &Home, name: &str, owner: &str, url: Option<&str>, remote: &Remote) -> Result<()> {
    let (name, owner) = (name.parse()?, PublicKey::from_pasted(owner)?);
    let url = url.map(str::parse::<BundleUrl>).transpose().map_err(anyhow::Error::msg)?;
    let fetcher = fetcher(remote.ca.clone())?;
    remote.make(home, false, || {
        let Some(url) = &url else { return home.add_partner(&name, owner, None) };
        if let Err(error) = home.add_partner_at(&name, owner, url, &fetcher)? {
            tracing::warn!("the bundle of \"{name}\" has not come: {error}");
        }
        Ok(())
    })
}

/// Refuses a partner's agents from now on.
pub fn remove(home: &Home, name: &str, remote: &Remote) -> Result<()> {
    remote.make(home, true, || home.remove_partner(&name.parse()?))
}

/// Fetches these partners' bundles, or all. Gives each name, and why it failed if it did.
pub fn refresh(
    home: &Home,
    names: &[String],
    ca: Option<PathBuf>,
) -> Result<Vec<(OrgName, Option<String>)>> {
    let names = names.iter().map(|name| name.parse()).collect::<Result<Vec<_>, _>>()?;
    let outcomes = home.refresh_partners(&fetcher(ca)?, &names)?.into_iter();
    Ok(outcomes.map(|(name, outcome)| (name, outcome.err().map(|it| it.to_string()))).collect())
}
