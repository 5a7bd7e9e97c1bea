//! Changing keys and owners, here and at a gateway, and joining one.

use std::time::Duration;

use anyhow::{Context, Result};
use handseal::{
    Added, AgentId, Approval, Error, GatewayAddress, Home, Location, OutsideSigner, PublicKey,
    local_time,
};
use handseal_server::WebSocket;
use serde_json::{Value, json};

use crate::{
    Remote, agent_id,
    slot::{Place, Signers, Slot},
};

/// The key, whether it is registered, and the code for the owner if there is one.
pub type Made = (String, bool, Option<String>);

/// An agent's public key or, with no agent, the log's.
pub fn public(home: &Home, agent: Option<&str>) -> Result<String> {
    Ok(agent_id(agent)?
        .map_or_else(|| home.log_key(), |agent| home.public_key(&agent))?
        .to_string())
}

/// Registers a new key or a `public` one. With no agent, it is a log key.
pub fn add(
    slot: &Slot,
    agent: Option<&str>,
    public: Option<&str>,
    place: Place,
    remote: &Remote,
) -> Result<Made> {
    let (agent, public) = (agent_id(agent)?, public.map(PublicKey::from_pasted).transpose()?);
    slot.with_new_key(agent.as_ref(), place, |home| {
        let add = || {
            agent.as_ref().map_or_else(|| home.add_log_key(public), |it| home.add_key(it, public))
        };
        remote.make(home, false, add).map(made)
    })
}

/// Replaces an agent's key with a new one or a `public` one.
pub fn rotate(
    slot: &Slot,
    agent: &str,
    public: Option<&str>,
    place: Place,
    remote: &Remote,
) -> Result<Made> {
    let (agent, public) =
        (agent.parse::<AgentId>()?, public.map(PublicKey::from_pasted).transpose()?);
    slot.with_new_key(Some(&agent), place, |home| {
        if public.is_some() || !home.rotates_by_code()? {
            return remote.make(home, false, || home.rotate_key(&agent, public)).map(made);
        }
        let code = home.request_rotation(&agent, &remote.socket(home)?)?;
        Ok((code.key().to_string(), false, Some(code.to_string())))
    })
}

/// Revokes an agent's key, and returns it.
pub fn revoke(
    home: &Home,
    agent: &str,
    key_id: Option<&str>,
    since: Option<&str>,
    remote: &Remote,
) -> Result<String> {
    let (agent, since) = (agent.parse()?, since.map(local_time::parse).transpose()?);
    Ok(remote.make(home, true, || home.revoke_key(&agent, key_id, since))?.to_string())
}

/// Registers the key in a code, or says what that would do.
pub fn approve(
    home: &Home,
    code: &str,
    replace: bool,
    dry_run: bool,
    remote: &Remote,
) -> Result<Approval> {
    let code = code.parse().map_err(Error::from)?;
    match dry_run {
        true => Ok(home.review_code(&code, replace)?),
        false => remote.make(home, false, || home.approve(&code, replace)),
    }
}

/// The owners that the home trusts, and whether it has each one's key.
pub fn owners(home: &Home) -> Result<Value> {
    let (owners, local) = (home.owners()?, home.local_owner()?);
    let describe = |key| json!({ "public_key": key, "local": local == Some(key) });
    Ok(owners.keys().into_iter().map(describe).collect())
}

/// Stops trusting an owner.
pub fn unpin_owner(home: &Home, key: &str, remote: &Remote) -> Result<()> {
    let key = PublicKey::from_pasted(key)?;
    remote.make(home, true, || home.unpin_owner(key))
}

/// Replaces the owner key, drops these log keys, and returns the new owner's.
pub fn rotate_owner(
    slot: &Slot,
    dropped: &[String],
    keeps_log_key: bool,
    place: Place,
    remote: &Remote,
) -> Result<String> {
    let dropped =
        dropped.iter().map(|key| PublicKey::from_pasted(key)).collect::<Result<Vec<_>, _>>()?;
    let rotate =
        if keeps_log_key { Home::rotate_owner_keeping_log_key } else { Home::rotate_owner };
    let rotate = |home: &Home| remote.make(home, false, || rotate(home, &dropped));
    Ok(slot.with_new_key(None, place, rotate)?.to_string())
}

/// Stores that the owner key is now at `signer`.
pub fn move_owner(slot: &Slot, signer: &OutsideSigner) -> Result<()> {
    slot.with_new_key(None, (Some(signer.clone()), false), |home| Ok(home.move_owner_key(signer)?))
}

/// Makes the home if need be, and waits for up to `seconds`. Returns the code, and whether it is admitted.
pub fn join(
    location: &Location,
    gateway: Remote,
    owner: &str,
    agent: &str,
    signers: &Signers,
    seconds: Option<f64>,
) -> Result<(String, bool)> {
    let address = GatewayAddress { url: gateway.url.context("name the gateway")?, ca: gateway.ca };
    let socket = WebSocket::with_ca(&address.url, address.ca.as_deref())?;
    let options = signers.give(location.options()?);
    let joining = options.join(address, PublicKey::from_pasted(owner)?, &agent.parse()?)?;
    let within = seconds.map(Duration::try_from_secs_f64).transpose()?;
    let admitted = within.map(|within| joining.wait(&socket, within)).transpose()?;
    Ok((joining.code().to_string(), admitted.flatten().is_some()))
}

fn made(added: Added) -> Made {
    let (Added::Registered(key) | Added::AwaitsOwner(key)) = added;
    (key.to_string(), added == Added::Registered(key), None)
}
