//! The nonce in a log's record.

use handseal_audit::{Outcome, Record, records::message::LoggedMessage};
use handseal_gateway::nonce_use;
use handseal_replay::{FirstCopy, Use};

/// Gives `take` the nonce that a record spent, if it spent one.
pub(crate) fn spent(record: &Record<'_>, take: impl FnOnce(Use<'_>, FirstCopy)) {
    if let Some(Ok(message)) = LoggedMessage::read(record)
        && let Some(envelope) = message.envelope()
    {
        let is_rejected = message.outcome == Outcome::Denied;
        take(
            nonce_use(envelope),
            if is_rejected { FirstCopy::Rejected } else { FirstCopy::Delivered },
        );
    }
}
