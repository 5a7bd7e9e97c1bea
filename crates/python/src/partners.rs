//! The organisation's name, its bundle and its partners. Results are JSON.

use std::path::PathBuf;

use anyhow::{Context, Result};
use handseal::{Bundle, PartnerState, PublicKey, flow::BundleUrl};
use handseal_core::parse_duration;
use pyo3::prelude::*;
use serde_json::{json, to_string};

use crate::{home::Home, keys::Remote, slot::fetcher};

#[pyfunction]
pub(crate) fn org(py: Python<'_>, home: &Home) -> PyResult<Option<String>> {
    home.with(py, |home| Ok(home.org()?.map(|name| name.to_string())))
}

#[pyfunction]
pub(crate) fn org_name(py: Python<'_>, home: &Home, name: &str, remote: Remote) -> PyResult<()> {
    home.with(py, move |home| remote.make(&home, false, || home.name_org(&name.parse()?)))
}

#[pyfunction]
pub(crate) fn org_renewer(py: Python<'_>, home: &Home, key: &str, remote: Remote) -> PyResult<()> {
    home.with(py, move |home| {
        let key = PublicKey::from_pasted(key)?;
        remote.make(&home, false, || home.name_renewer(key))
    })
}

#[pyfunction]
pub(crate) fn org_bundle(py: Python<'_>, home: &Home, life: Option<&str>) -> PyResult<String> {
    home.with(py, |home| {
        let life = life.map_or(Some(Bundle::DEFAULT_LIFE), parse_duration);
        Ok(home.bundle(life.context("valid_for is a span such as 12h or 2d")?)?.to_json())
    })
}

#[pyfunction]
pub(crate) fn partners_add(
    py: Python<'_>,
    home: &Home,
    name: &str,
    owner: &str,
    url: Option<&str>,
    remote: Remote,
) -> PyResult<()> {
    home.with(py, move |home| {
        let (name, owner) = (name.parse()?, PublicKey::from_pasted(owner)?);
        let url = url.map(str::parse::<BundleUrl>).transpose().map_err(anyhow::Error::msg)?;
        let fetcher = fetcher(remote.1.clone())?;
        remote.make(&home, false, || {
            let Some(url) = &url else { return home.add_partner(&name, owner, None) };
            if let Err(error) = home.add_partner_at(&name, owner, url, &fetcher)? {
                tracing::warn!("the bundle of \"{name}\" has not come: {error}");
            }
            Ok(())
        })
    })
}

#[pyfunction]
pub(crate) fn partners_remove(
    py: Python<'_>,
    home: &Home,
    name: &str,
    remote: Remote,
) -> PyResult<()> {
    home.with(py, move |home| remote.make(&home, true, || home.remove_partner(&name.parse()?)))
}

#[pyfunction]
pub(crate) fn partners_import(py: Python<'_>, home: &Home, bundle: &str) -> PyResult<String> {
    home.with(py, |home| Ok(to_string(&home.import_bundle(bundle)?.1)?))
}

#[pyfunction]
pub(crate) fn partners_refresh(
    py: Python<'_>,
    home: &Home,
    names: Vec<String>,
    ca: Option<PathBuf>,
) -> PyResult<String> {
    home.with(py, move |home| {
        let names = names.iter().map(|name| name.parse()).collect::<Result<Vec<_>, _>>()?;
        let outcomes = home.refresh_partners(&fetcher(ca)?, &names)?.into_iter();
        let failures =
            outcomes.map(|(name, outcome)| json!([name, outcome.err().map(|it| it.to_string())]));
        Ok(to_string(&Vec::from_iter(failures))?)
    })
}

#[pyfunction]
pub(crate) fn partners_list(py: Python<'_>, home: &Home) -> PyResult<String> {
    home.with(py, |home| Ok(to_string(&home.partners()?)?))
}

/// The name that an agent has here. If its organisation is refused for want of a bundle, one is fetched
/// first, since a short program may end before the background poll.
#[pyfunction]
pub(crate) fn meet(py: Python<'_>, home: &Home, agent: &str) -> PyResult<String> {
    home.with(py, |home| {
        let agent = home.session(agent)?.agent().clone();
        let partner = agent.org().map(|org| home.partner(&org.parse()?)).transpose()?;
        if let Some(stale) =
            partner.filter(|it| it.url.is_some() && it.state != PartnerState::Active)
        {
            for (name, outcome) in home.refresh_partners(&fetcher(None)?, &[stale.name])? {
                if let Err(error) = outcome {
                    tracing::warn!("partner \"{name}\" was not refreshed: {error}");
                }
            }
        }
        Ok(agent.to_string())
    })
}
