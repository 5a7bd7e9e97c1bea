//! Verifies the logged messages again.

use std::collections::HashSet;

use handseal_audit::{
    Finding, MessagesPass,
    records::message::{Contradiction, LoggedMessage},
};
use handseal_core::Timestamp;
use handseal_identity::{Envelope, Fault, Keyring, sha256};

/// The messages pass: each logged envelope is genuine, agrees with its record, and came once.
#[derive(Default)]
pub(crate) struct Messages {
    report: MessagesPass,
    seen: HashSet<[u8; 12]>,
}

impl Messages {
    /// Returns whether there is an envelope, and it verifies.
    pub(crate) fn judge(
        &mut self,
        at: u64,
        time: Timestamp,
        message: &Result<LoggedMessage, Contradiction>,
        keys: &Keyring,
    ) -> bool {
        let judged = match message {
            Ok(message) => match message.envelope() {
                Some(envelope) => message
                    .verify(keys, time)
                    .map_err(|fault| finding(at, &fault))
                    .and_then(|()| self.once(at, envelope)),
                None => return false,
            },
            Err(cause @ Contradiction::Malformed(_)) => {
                Err(Finding::fail("malformed_record", at, cause))
            }
            Err(cause @ Contradiction::NoEnvelope) => {
                Err(Finding::fail("missing_signature", at, cause))
            }
            Err(cause) => Err(Finding::fail("record_mismatch", at, cause)),
        };
        self.report.messages_checked += 1;
        if let Err(finding) = judged {
            self.report.issues.push(finding);
            return false;
        }
        self.report.messages_valid += 1;
        true
    }

    fn once(&mut self, at: u64, envelope: &Envelope) -> Result<(), Finding> {
        // With the timestamp, because a nonce is free again once its window has passed.
        let claims = envelope.claims();
        let hash =
            sha256(format!("{}:{}:{}", claims.sender, claims.nonce, claims.timestamp.0).as_bytes());
        let fresh = self.seen.insert(std::array::from_fn(|at| hash.0[at]));
        fresh.then_some(()).ok_or_else(|| {
            Finding::fail(
                "duplicate_nonce",
                at,
                "this envelope was already accepted earlier in the log",
            )
        })
    }

    pub(crate) fn finish(self) -> MessagesPass {
        self.report
    }
}

fn finding(at: u64, fault: &Fault) -> Finding {
    // The advice that a sender gets is of no use to an auditor.
    let message = match fault {
        Fault::UnknownSender(agent) => {
            format!("no trusted owner had registered a key for \"{agent}\"")
        }
        Fault::Stale { timestamp, now, .. } => {
            format!("it was signed at {timestamp}, too far from {now} to be accepted then")
        }
        _ => fault.to_string(),
    };
    Finding::fail(fault.issue(), at, message)
}
