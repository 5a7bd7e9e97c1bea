//! Listing and changing keys and owners, here and at a gateway. Results are JSON.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result};
use handseal::{Added, AgentId, Error, GatewayAddress, OutsideSigner, PublicKey, local_time};
use handseal_server::WebSocket;
use pyo3::prelude::*;
use serde_json::{json, to_string};

use crate::{
    call::call,
    home::{Home, agent_id, location},
    signer::{self, Signer},
};

/// A gateway's URL and the file of certificates to trust for it, as far as they were given.
#[derive(FromPyObject)]
pub(crate) struct Remote(Option<String>, pub(crate) Option<PathBuf>);

/// A new key: made elsewhere, at a signer, or with the last member on disk in any case.
#[derive(FromPyObject)]
pub(crate) struct NewKey(Option<String>, Option<Py<Signer>>, bool);

impl Remote {
    pub(crate) fn socket(&self, home: &handseal::Home) -> Result<WebSocket> {
        let GatewayAddress { url, ca } = home.gateway_or(self.0.clone(), self.1.clone())?;
        Ok(WebSocket::with_ca(&url, ca.as_deref())?)
    }

    /// Runs `change`. In an owner's home that was given a gateway, it returns once that has logged it.
    pub(crate) fn make<T>(
        &self,
        home: &handseal::Home,
        revokes: bool,
        change: impl FnOnce() -> Result<T, Error>,
    ) -> Result<T> {
        let socket = self.0.is_some().then(|| self.socket(home)).transpose()?;
        let (changed, published) = home.change_keys_here_or_at(socket.as_ref(), revokes, change)?;
        if let Some(key) = published.and_then(|published| published.unendorsed_log_key) {
            tracing::warn!(
                "the gateway signs no checkpoints until you call keys_add_log(public=\"{key}\")"
            );
        }
        Ok(changed)
    }
}

impl NewKey {
    fn public(&self) -> Result<Option<PublicKey>> {
        Ok(self.0.as_deref().map(PublicKey::from_pasted).transpose()?)
    }

    fn place(&self) -> (Option<OutsideSigner>, bool) {
        (self.1.as_ref().map(|signer| signer.get().0.clone()), self.2)
    }
}

/// The key, whether it is registered, and the code for the owner if there is one.
type Made = (String, bool, Option<String>);

fn made(added: Added) -> Made {
    let (Added::Registered(key) | Added::AwaitsOwner(key)) = added;
    (key.to_string(), added == Added::Registered(key), None)
}

#[pyfunction]
pub(crate) fn keys_list(py: Python<'_>, home: &Home) -> PyResult<String> {
    home.with(py, |home| Ok(to_string(&home.keys()?)?))
}

/// With no agent, the log key.
#[pyfunction]
pub(crate) fn keys_add(
    py: Python<'_>,
    home: &Home,
    agent: Option<&str>,
    key: NewKey,
    remote: Remote,
) -> PyResult<Made> {
    call(py, move || {
        let (agent, public) = (agent_id(agent)?, key.public()?);
        home.0.with_new_key(agent.as_ref(), key.place(), |home| {
            let add = || {
                agent
                    .as_ref()
                    .map_or_else(|| home.add_log_key(public), |it| home.add_key(it, public))
            };
            remote.make(home, false, add).map(made)
        })
    })
}

#[pyfunction]
pub(crate) fn keys_rotate(
    py: Python<'_>,
    home: &Home,
    agent: &str,
    key: NewKey,
    remote: Remote,
) -> PyResult<Made> {
    call(py, move || {
        let (agent, public) = (agent.parse::<AgentId>()?, key.public()?);
        home.0.with_new_key(Some(&agent), key.place(), |home| {
            if public.is_some() || !home.rotates_by_code()? {
                return remote.make(home, false, || home.rotate_key(&agent, public)).map(made);
            }
            let code = home.request_rotation(&agent, &remote.socket(home)?)?;
            Ok((code.key().to_string(), false, Some(code.to_string())))
        })
    })
}

#[pyfunction]
pub(crate) fn keys_revoke(
    py: Python<'_>,
    home: &Home,
    agent: &str,
    key_id: Option<&str>,
    since: Option<&str>,
    remote: Remote,
) -> PyResult<String> {
    home.with(py, move |home| {
        let (agent, since) = (agent.parse()?, since.map(local_time::parse).transpose()?);
        Ok(remote.make(&home, true, || home.revoke_key(&agent, key_id, since))?.to_string())
    })
}

#[pyfunction]
pub(crate) fn keys_approve(
    py: Python<'_>,
    home: &Home,
    code: &str,
    replace: bool,
    dry_run: bool,
    remote: Remote,
) -> PyResult<String> {
    home.with(py, move |home| {
        let code = code.parse().map_err(Error::from)?;
        Ok(to_string(&match dry_run {
            true => home.review_code(&code, replace)?,
            false => remote.make(&home, false, || home.approve(&code, replace))?,
        })?)
    })
}

#[pyfunction]
pub(crate) fn keys_sync(py: Python<'_>, home: &Home, remote: Remote) -> PyResult<()> {
    home.with(py, move |home| Ok(home.sync_keys(&remote.socket(&home)?).map(drop)?))
}

#[pyfunction]
pub(crate) fn keys_export(py: Python<'_>, home: &Home) -> PyResult<String> {
    home.with(py, |home| Ok(home.export_keys()?))
}

#[pyfunction]
pub(crate) fn keys_import(py: Python<'_>, home: &Home, text: &str, replace: bool) -> PyResult<()> {
    home.with(py, |home| {
        Ok(if replace { home.import_keys_replacing(text) } else { home.import_keys(text) }?)
    })
}

/// With no agent, the log key.
#[pyfunction]
pub(crate) fn keys_public(py: Python<'_>, home: &Home, agent: Option<&str>) -> PyResult<String> {
    home.with(py, |home| {
        Ok(agent_id(agent)?
            .map_or_else(|| home.log_key(), |agent| home.public_key(&agent))?
            .to_string())
    })
}

#[pyfunction]
pub(crate) fn owners_list(py: Python<'_>, home: &Home) -> PyResult<String> {
    home.with(py, |home| {
        let (owners, local) = (home.owners()?, home.local_owner()?);
        let describe = |key| json!({ "public_key": key, "local": local == Some(key) });
        Ok(to_string(&Vec::from_iter(owners.keys().into_iter().map(describe)))?)
    })
}

#[pyfunction]
pub(crate) fn owners_pin(
    py: Python<'_>,
    home: &Home,
    key: &str,
    label: Option<String>,
) -> PyResult<bool> {
    home.with(py, move |home| Ok(home.pin_owner(PublicKey::from_pasted(key)?, label)?))
}

#[pyfunction]
pub(crate) fn owners_unpin(py: Python<'_>, home: &Home, key: &str, remote: Remote) -> PyResult<()> {
    home.with(py, move |home| {
        let key = PublicKey::from_pasted(key)?;
        remote.make(&home, true, || home.unpin_owner(key))
    })
}

#[pyfunction]
pub(crate) fn owners_rotate(
    py: Python<'_>,
    home: &Home,
    dropped: Vec<String>,
    key: NewKey,
    remote: Remote,
) -> PyResult<String> {
    call(py, move || {
        let dropped =
            dropped.iter().map(|key| PublicKey::from_pasted(key)).collect::<Result<Vec<_>, _>>()?;
        let rotate =
            |home: &handseal::Home| remote.make(home, false, || home.rotate_owner(&dropped));
        Ok(home.0.with_new_key(None, key.place(), rotate)?.to_string())
    })
}

#[pyfunction]
pub(crate) fn owners_move(py: Python<'_>, home: &Home, signer: &Signer) -> PyResult<()> {
    let place = (Some(signer.0.clone()), false);
    call(py, || home.0.with_new_key(None, place, |home| Ok(home.move_owner_key(&signer.0)?)))
}

/// Makes the home if need be, and waits for up to `seconds`. Returns the code, and whether it is admitted.
#[pyfunction]
pub(crate) fn join(
    py: Python<'_>,
    places: [Option<PathBuf>; 4],
    gateway: Remote,
    owner: &str,
    agent: &str,
    signers: signer::Given,
    seconds: Option<f64>,
) -> PyResult<(String, bool)> {
    call(py, move || {
        let address = GatewayAddress { url: gateway.0.context("name the gateway")?, ca: gateway.1 };
        let socket = WebSocket::with_ca(&address.url, address.ca.as_deref())?;
        let options = signer::signers(signers)?.give(location(places)?.options()?);
        let joining = options.join(address, PublicKey::from_pasted(owner)?, &agent.parse()?)?;
        let within = seconds.map(Duration::try_from_secs_f64).transpose()?;
        let admitted = within.map(|within| joining.wait(&socket, within)).transpose()?;
        Ok((joining.code().to_string(), admitted.flatten().is_some()))
    })
}
