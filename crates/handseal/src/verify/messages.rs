use std::collections::HashSet;

use handseal_audit::{Finding, MessagesPass};
use handseal_core::Timestamp;
use handseal_gateway::{Contradiction, LoggedMessage};
use handseal_identity::{Envelope, Fault, Keyring, sha256};

/// The messages pass: each logged envelope is genuine, agrees with its record, and came once.
#[derive(Default)]
pub(super) struct Messages {
    report: MessagesPass,
    seen: HashSet<[u8; 12]>,
}

impl Messages {
    /// Returns whether there is an envelope, and it verifies.
    pub(super) fn judge(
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
        let valid = judged.map_err(|finding| self.report.issues.push(finding)).is_ok();
        self.report.messages_valid += u64::from(valid);
        valid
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

    pub(super) fn finish(self) -> MessagesPass {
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
