//! What an agent's side of a flow says. An agent signs only its own words, so it composes these
//! texts itself, and never takes one from the gateway.

use std::time::Duration;

use handseal_core::{SessionKey, text};
use handseal_identity::Keyring;

use super::frame::SignatureNeeded;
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
    let label = label.map(|label| format!("{:?} ", plain(label, 160))).unwrap_or_default();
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

/// The text to sign when the gateway asks for a signature, or why there is none.
///
/// A waiting announce is signed again only if it bears this very session's valid signature, for
/// this very recipient. So neither a gateway nor its disk can put words in an agent's mouth.
pub fn to_sign(
    needed: &SignatureNeeded,
    from: &SessionKey,
    keys: &Keyring,
    settings: &Settings,
) -> Result<String, &'static str> {
    let own_text = |json: &str| {
        let request = Request::from_json(json)
            .ok()
            .filter(|request| !request.is_sibling() && request.context().is_none())?;
        let is_own = |request: &Request| {
            let claims = request.envelope().ok()?.verify(keys).ok()?.claims();
            let signed = (
                &claims.sender,
                claims.sender_session.as_deref(),
                &claims.recipient,
                claims.payload,
            );
            Some(signed == (from.agent(), Some(from.as_str()), &needed.to, request.payload_hash()))
        };
        let is_announce = from.is_subagent() && request.text.starts_with(ANNOUNCE_START);
        (is_announce && (settings.mode == Mode::Off || is_own(&request)?)).then_some(request.text)
    };
    let texts: Option<Vec<_>> = needed.announces.iter().map(|json| own_text(json.get())).collect();
    Ok(match &texts.ok_or("it is not an announce that this session signed")?[..] {
        [] => ANNOUNCE_STEP.into(),
        [only] => only.clone(),
        several => (1..).zip(several).fold(
            format!("{} announces arrived while you were busy.", several.len()),
            |merged, (number, text)| format!("{merged}\n\n--- {number} ---\n{text}"),
        ),
    })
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
