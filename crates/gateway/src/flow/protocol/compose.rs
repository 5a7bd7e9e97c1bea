//! What an agent's side of a flow says. An agent signs only its own words, so it composes these
//! texts itself, and never takes one from the gateway.

use std::{collections::HashSet, time::Duration};

use handseal_audit::records::message::SIBLING_PREFIX;
use handseal_core::{AgentId, SessionKey, text};
use handseal_identity::{Binding, Claims, Envelope, Keyring, Link};
use serde_json::value::RawValue;

use super::frame::{Cause, SignatureNeeded};
use crate::{Mode, Request, Settings};

/// The whole message of the announce step.
pub(crate) const ANNOUNCE_STEP: &str = "Agent-to-agent announce step.";

const ANNOUNCE_START: &str = "Sub-agent task ";

/// Room for the heading of a merged message, and for each item's number.
pub(crate) const MERGE_OVERHEAD: usize = 64;

/// A sub-agent's announce of how its task ended.
///
/// A reply that the parent's checks would reject is withheld, so that the parent still hears.
pub fn announce(
    label: Option<&str>,
    outcome: Result<Option<&str>, &str>,
    took: Duration,
    settings: &Settings,
) -> String {
    let label = label.map(|label| format!("{:?} ", self::label(label))).unwrap_or_default();
    let told = |ending: &str, body: &str| {
        format!("{ANNOUNCE_START}{label}{ending} after {:.1} s.\n\n{body}", took.as_secs_f64())
    };
    let text = match outcome {
        Ok(reply) => told("completed", reply.unwrap_or("(no output)")),
        Err(error) => told("failed", &plain(error, 500)),
    };
    match handseal_payload::validate(&text, None, settings.max_payload_bytes).first() {
        Some(fault) if settings.mode == Mode::Enforce || fault.code() == "too-large" => {
            told("ended", &format!("Its output is withheld ({}: {fault})", fault.code()))
        }
        _ => text,
    }
}

/// The text to sign when the gateway asks for a signature, and what to bind it to. Otherwise, why
/// there is none.
///
/// The gateway has to show this very session's valid signature for this very recipient: on each
/// announce, or on the message that opened the exchange. So it chooses neither words nor recipient.
pub fn to_sign(
    needed: &SignatureNeeded,
    from: &SessionKey,
    keys: &Keyring,
    settings: &Settings,
) -> Result<(String, Option<Binding>), &'static str> {
    let to = settings.sessions.resolve(&needed.to).map_err(|_| "it names no session")?;
    let is_own = |envelope: &&Envelope| {
        let signed = envelope.claims().sender_session.as_deref();
        sending_session(from.agent(), signed, settings) == *from
            && is_between(envelope, from, &to, keys, settings)
    };
    let is_off = settings.mode == Mode::Off;
    if needed.announces.is_empty() {
        let opens = |it: &&Envelope| matches!(it.binding(), None | Some(Binding::Message(_)));
        let link = needed.question.as_ref().filter(opens).filter(is_own).map(Link::answering);
        let step = (ANNOUNCE_STEP.into(), link.map(Binding::AnnounceStep));
        return (is_off || link.is_some())
            .then_some(step)
            .ok_or("this session opened no such exchange");
    }
    let own_announce = |json: &RawValue| {
        let request = Request::from_json(json.get()).ok()?;
        let is_announce = from.is_subagent() && request.text.starts_with(ANNOUNCE_START);
        let is_signed = request.envelope().ok().filter(is_own).is_some_and(|envelope| {
            envelope.claims().payload == request.payload_hash()
                && matches!(envelope.binding(), None | Some(Binding::Announce(_)))
        });
        let is_plain = !request.is_sibling() && request.context().is_none();
        (is_announce && is_plain && (is_off || is_signed)).then_some(request)
    };
    let own: Option<Vec<_>> = needed.announces.iter().map(|json| own_announce(json)).collect();
    let own = own.ok_or("it is not an announce that this session signed")?;
    let envelopes = Vec::from_iter(own.iter().filter_map(|announce| announce.envelope().ok()));
    if HashSet::<_>::from_iter(envelopes.iter().map(|it| &it.claims().nonce)).len()
        < envelopes.len()
    {
        return Err("an announce is there twice");
    }
    Ok((merged(&own), Some(Binding::Repeat(Link::repeating(envelopes)))))
}

/// One text for these announces.
pub(crate) fn merged(announces: &[Request]) -> String {
    match announces {
        [only] => only.text.clone(),
        several => (1..).zip(several).fold(
            format!("{} announces arrived while you were busy.", several.len()),
            |merged, (number, next)| format!("{merged}\n\n--- {number} ---\n{}", next.text),
        ),
    }
}

/// Whether the agent of `from` signed `envelope` for `to`, and in no other session.
pub(crate) fn is_between(
    envelope: &Envelope,
    from: &SessionKey,
    to: &SessionKey,
    keys: &Keyring,
    settings: &Settings,
) -> bool {
    let Claims { sender, sender_session, recipient, .. } = envelope.claims();
    let is_from = |signed| sending_session(sender, Some(signed), settings) == *from;
    sender == from.agent()
        && !recipient.starts_with(SIBLING_PREFIX)
        && sender_session.as_deref().is_none_or(is_from)
        && settings.sessions.resolve(recipient).is_ok_and(|signed| signed == *to)
        && envelope.verify(keys).is_ok()
}

/// The session of `sender` that `key` names, or else its main one.
pub(crate) fn sending_session(
    sender: &AgentId,
    key: Option<&str>,
    settings: &Settings,
) -> SessionKey {
    let sessions = &settings.sessions;
    let named = key.and_then(|key| match SessionKey::named_agent(key) {
        Some(_) => sessions.resolve(key).ok(),
        None => sessions.resolve(&format!("agent:{sender}:{key}")).ok(),
    });
    named
        .filter(|session| session.agent() == sender)
        .unwrap_or_else(|| sessions.main_of(sender.clone()))
}

/// A task's label, as its sub-agent gets it.
pub fn label(given: &str) -> String {
    plain(given, 160)
}

/// Unsigned text, such as a label, made safe to pass on: short, on one line, and within the rules.
pub(crate) fn plain(unsigned: &str, max_chars: usize) -> String {
    let line = text::clip(unsigned, max_chars).split_whitespace().collect::<Vec<_>>().join(" ");
    if handseal_payload::validate(&line, None, usize::MAX).is_empty() {
        handseal_payload::rewrite_markers(&line).into_owned()
    } else {
        "(withheld)".into()
    }
}

/// A run's `error`, as a gateway passes it on to the sender.
pub fn run_failed(error: &str) -> Cause {
    Cause::new("run-failed", plain(&handseal_payload::clean(&text::clip(error, 500)), 500))
}
