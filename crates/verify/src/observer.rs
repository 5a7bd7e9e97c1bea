//! The hook by which a caller sees each record during a verification.

use std::sync::Arc;

use handseal_audit::records::{
    event::LoggedEvent,
    message::{LoggedMessage, Mode},
    rejections::Rejections,
};
use handseal_core::{Digest, Timestamp};
use handseal_identity::{SignedRegistry, Statement};
use handseal_policy::Policy;

/// Learns what a log holds while a [`Verifier`](crate::Verifier) reads it.
pub trait Observer: Send {
    /// Takes the record at position `at`, logged at `time`. Records come in order. Once
    /// the verifier has finished, the evidence vouches for each one since the last restart.
    fn see(&mut self, at: u64, time: Timestamp, seen: Seen<'_>);

    /// Takes, in place of [`see`](Self::see), a record that
    /// [nothing vouches for](handseal_audit::Evidence::unvouched). It is never `valid`.
    fn see_unvouched(&mut self, _at: u64, _time: Timestamp, _seen: Seen<'_>) {}

    /// Takes every record's line, of whatever kind, before the calls above take what it holds.
    fn see_line(&mut self, _line: SeenLine<'_>) {}

    /// The verifier starts again from the first record. Forget all that was seen.
    fn restart(&mut self);
}

/// The line of one record.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct SeenLine<'a> {
    /// Its position in the log.
    pub at: u64,
    /// Its [leaf hash](handseal_audit::leaf_hash), by which a log's line can be known again.
    pub leaf: Digest,
    /// Whether the evidence vouches for it. That holds once the verifier has finished.
    pub is_vouched: bool,
    /// In a proof, the line itself.
    pub text: Option<&'a str>,
}

/// One record. All text in it may be a stranger's. `valid` means that its pass found nothing.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
#[expect(missing_docs, reason = "the fields are described with their variants")]
pub enum Seen<'a> {
    /// A decision on a message. It is valid only with an envelope that verified again.
    Message { message: &'a LoggedMessage, valid: bool },
    /// Rejections that have no records of their own.
    Rejections(&'a Rejections),
    /// A step of a handoff.
    Handoff { record: &'a handseal_handoff::Record, valid: bool },
    /// An application's event that names an agent. It is that agent's word only if it is valid.
    Event { event: &'a LoggedEvent, valid: bool },
    /// A version of the registry that a trusted owner signed.
    Registry(&'a SignedRegistry),
    /// A trusted owner's statement.
    Statement(&'a Statement),
    /// The rules from here on. The record at `given_at` was the first to have this policy.
    Rules { mode: Mode, policy: &'a Arc<Policy>, given_at: u64 },
    /// A refusal at the sender, a handoff step that was refused over its content, something that a gateway dropped, or
    /// verdicts that were not handed over.
    Alert { action: &'a str, agent: Option<&'a str>, message: &'a str },
}

/// Shows a record to each observer, as sound only if it `is_vouched`.
pub(crate) fn show_to(
    observers: &mut [&mut dyn Observer],
    (at, time): (u64, Timestamp),
    mut seen: Seen<'_>,
    is_vouched: bool,
) {
    if is_vouched {
        return observers.iter_mut().for_each(|observer| observer.see(at, time, seen));
    }
    if let Seen::Message { valid, .. } | Seen::Handoff { valid, .. } | Seen::Event { valid, .. } =
        &mut seen
    {
        *valid = false;
    }
    observers.iter_mut().for_each(|observer| observer.see_unvouched(at, time, seen));
}
