//! The gateway's side of `keys.sync`. It needs only the log, so any gateway of a store answers it.

use std::{sync::Arc, thread};

use handseal_core::{lock, text};
use handseal_gateway::flow::protocol::{
    encode,
    handshake::Peer,
    incoming::NotAFrame,
    sync::{Access, SyncParams, Synced},
};
use handseal_ledger::KeysInForce;
use serde_json::value::RawValue;

use super::shared::Shared;
use crate::{Error, Sink};

/// Answers the call on a thread of its own, since that waits for the store, and then closes.
pub(super) fn answer(
    shared: &Arc<Shared>,
    (peer, outbox): (Peer, Box<dyn Sink>),
    frame: &str,
    permit: impl Send + 'static,
) -> Result<(), NotAFrame> {
    let ((id, params), shared) = (SyncParams::read(frame)?, shared.clone());
    let work = move || {
        outbox.send(
            match params.map_err(|cause| ("malformed", cause)).and_then(|params| {
                sync(&shared, &peer, &params)
                    .map_err(|error| (error.code().as_str(), error.to_string()))
            }) {
                Ok(synced) => encode::success(&id, &synced),
                Err((code, cause)) => encode::refusal(&id, code, text::clip(&cause, 500)),
            },
        );
        drop(permit);
    };
    // Without a thread the outbox is dropped, which tells the client.
    let _ = thread::Builder::new().name("handseal-sync".into()).spawn(work);
    Ok(())
}

fn sync(shared: &Shared, peer: &Peer, params: &SyncParams) -> Result<Synced, Error> {
    let keys = shared.keys();
    // It may have been let in long ago.
    if !peer.is_trusted(keys.keyring.as_deref().ok(), &keys.owners) {
        return Err(Error::Denied(format!("the key of {peer} is no longer in force")));
    }
    if let Some(exported) = params.keys.as_ref().map(|keys| keys.get()) {
        // Only an owner's signature counts, whoever brings it. But an agent makes no work in vain.
        let adds = |next: KeysInForce| next.fingerprint() != keys.fingerprint();
        let is_news =
            || keys.with_update(exported, shared.checker.now()).ok().flatten().is_some_and(adds);
        if peer.role().agent_id.is_none() || is_news() {
            take_in(shared, exported)?;
        }
    }
    let partners = shared.checker.partners();
    if let Some(offer) = params.partners.as_ref().filter(|offer| !offer.give.is_empty()) {
        partners.take_offer(offer)?;
    }
    let (keys, settings) = (shared.keys(), shared.checker.settings());
    // What could not be logged is not passed on, and what could not be read is not vouched for.
    if let Some(problem) = shared.last_keys().problem {
        return Err(Error::NotSynced(problem));
    }
    let registered = keys.registered().map_err(handseal_ledger::Error::from)?;
    let log_key = shared.key_files.as_ref().and_then(|files| files.log_key());
    Ok(Synced {
        keys: registered.and_then(|_| RawValue::from_string(keys.export().ok()?).ok()),
        access: Access::json_of(&settings),
        partners: partners.offer(params.partners.as_ref().map(|offer| &offer.have)),
        max_age_seconds: settings.max_age_seconds,
        unendorsed_log_key: log_key.filter(|key| !keys.log_keys.contains(key)),
    })
}

/// Logs an owner's export. One that is behind changes nothing, which the response then shows.
fn take_in(shared: &Shared, exported: &str) -> Result<(), Error> {
    let (_alone, checker) = (lock(&shared.taking_keys), &shared.checker);
    // There the log outranks every home's files, so a home can be read-only.
    if checker.store().is_shared() {
        let mut writer = checker.ledger().begin()?;
        writer.record_export(exported)?;
        writer.commit_with_checkpoint()?;
        return Ok(());
    }
    let next = checker.keys_in_force().with_update(exported, checker.now());
    match (next.map_err(handseal_ledger::Error::from)?, &shared.key_files) {
        (None, _) => Ok(()),
        (Some(_), Some(files)) => files.import(exported),
        (Some(_), None) => Err(Error::NotSynced("its host gives it its keys".into())),
    }
}
