//! Handoffs whose work must not go on: cancelled, declined, resting on a revoked key, or lost.

use handseal::handoff::{Handoff, State};

use crate::{
    error::{Error, Result},
    party::Party,
};

const WAY_OUT: &str =
    "End the task with cancel_task (cancelTask in JavaScript), and send the work as a new task";

/// The rules that every retry would meet again.
const LASTING: [&str; 5] =
    ["out_of_order", "key_revoked", "no-handoff", "key_retired", "parent_violation"];

pub(crate) fn is_stopped(handoff: &Handoff) -> bool {
    handoff.key_revoked().is_some() || matches!(handoff.state(), State::Cancelled | State::Declined)
}

pub(crate) fn check_not_stopped(handoff: &Handoff) -> Result<()> {
    let (rule, why) = match handoff.key_revoked() {
        Some(step) => (
            "key_revoked",
            format!("rests on a revoked key, which `handseal keys rotate {}` replaces", step.agent),
        ),
        None if is_stopped(handoff) => ("out_of_order", format!("was {}", handoff.state())),
        None => return Ok(()),
    };
    Err(Error::refused(rule, format!("the handoff {} {why}. {WAY_OUT}", handoff.id())))
}

/// Fails unless the party could sign a result now, and says what has become of the handoff.
pub(crate) fn check_open(party: &Party, id: &str) -> Result<()> {
    let checked = party.agent().and_then(|agent| Ok(agent.resume(id)?.check_open()?));
    let Some(rule) = checked.as_ref().err().and_then(Error::rule) else { return checked };
    let Some(handoff) = party.look_up(id)? else {
        let cause =
            "it was pruned, or restored from an older back-up, or the work began with another log";
        let problem = format!("the log lacks the handoff {id}: {cause}. {WAY_OUT}");
        return Err(Error::refused("no-handoff", problem));
    };
    check_not_stopped(&handoff)?;
    checked.map_err(|error| match LASTING.contains(&rule) {
        true => Error::refused(rule, format!("{error}. {WAY_OUT}")),
        false => error,
    })
}
