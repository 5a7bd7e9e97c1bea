//! Puts a checked message into the words of a run. A client does so for itself, and a gateway for
//! clients that take its word.

use handseal_core::{SessionKey, text};

use super::{
    compose::ANNOUNCE_STEP,
    frame::{ANNOUNCE_SKIP, Assignment, REPLY_SKIP, Signed, Turn},
};
use crate::{
    Delivery, Step,
    passed::{Origin, Passed},
};

const MAX_QUOTE_CHARS: usize = 2000;

/// An assignment with no chain, label or session to reply to. Only `earlier` and `turn` are read
/// from `signed`.
pub(crate) fn assignment(
    id: u64,
    step: Step,
    session: &SessionKey,
    passed: Passed,
    signed: &Signed,
) -> Assignment {
    let is_step = step == Step::Announce && passed.request.text == ANNOUNCE_STEP;
    let quoted = (is_step && !signed.earlier.is_empty()).then(|| quotes(signed));
    let (sender, verified) = (passed.sender.clone(), passed.origin == Origin::Verified);
    let instructions = sender.as_ref().and_then(|_| instructions(step, is_step, signed.turn));
    let Delivery { message, context, attachments, .. } =
        passed.deliver(session.clone(), quoted, instructions);
    Assignment {
        id,
        step,
        session_key: session.to_string(),
        message,
        extra_system_prompt: context,
        sender,
        verified,
        attachments,
        chain: String::new(),
        reply_to: None,
        label: None,
        into: None,
        handoff: None,
    }
}

/// What a run is for, in words that no sender chooses.
fn instructions(step: Step, is_step: bool, turn: Option<Turn>) -> Option<String> {
    Some(match step {
        Step::Message => "Agent-to-agent message context: your reply goes back to the sender.".into(),
        Step::Spawn => "You are a sub-agent. Do this one task; your reply is announced to the session that spawned you.".into(),
        Step::Reply => {
            let Turn { number, of, requester } = turn?;
            let role = if requester { "the requester" } else { "the agent that was asked" };
            format!("Agent-to-agent reply step: turn {number} of {of}. You are {role}. To end the exchange, reply with only {REPLY_SKIP}.")
        }
        Step::Announce if is_step => format!("Agent-to-agent announce step: the exchange has ended. Your reply is passed to the operator; to pass nothing on, reply with only {ANNOUNCE_SKIP}."),
        Step::Announce => "A sub-agent that you spawned has ended, and this is its result.".into(),
        _ => return None,
    })
}

fn quotes(signed: &Signed) -> String {
    let labelled =
        ["The request", "The first reply", "The latest reply"].into_iter().zip(&signed.earlier);
    let quotes = labelled.map(|(label, message)| match message {
        Some(message) => {
            let text = text::clip(text::trim(&message.text), MAX_QUOTE_CHARS);
            format!("{label}, quoted by the gateway:\n{text}")
        }
        None => format!("{label} was not passed on."),
    });
    Vec::from_iter(quotes).join("\n\n")
}
