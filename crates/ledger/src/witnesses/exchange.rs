//! Asks one witness to cosign one checkpoint, by C2SP's `add-checkpoint`. No lock is held meanwhile.

use std::time::{Duration, Instant};

use handseal_audit::{Checkpoint, tree};
use handseal_core::text;

use super::{
    transport::WitnessTransport,
    witness::{Witness, WitnessProblem},
};
use crate::{Error, index::Index};

/// For all of one witness's answers together, so that it cannot hold a command up by many.
const ANSWER_TIME: Duration = Duration::from_secs(4);
/// Each 409 names the size to prove from, which changes only if another process is asking too.
const MAX_REQUESTS: usize = 5;
/// Room for a few lines of the longest kind of cosignature.
const MAX_ANSWER_BYTES: usize = 16 << 10;

pub(super) enum Reply {
    /// Signature lines, not yet checked.
    Lines(String),
    /// It has cosigned a later checkpoint, as when another process was quicker.
    Overtaken,
    Refused(WitnessProblem),
}

pub(super) struct Exchange<'a> {
    pub(super) index: &'a Index,
    pub(super) transport: Option<&'a dyn WitnessTransport>,
    pub(super) checkpoint: &'a Checkpoint,
    /// The vkey of the key that signed it.
    pub(super) log_vkey: &'a str,
}

impl Exchange<'_> {
    /// An error is the log's, and none of the witness's doing.
    pub(super) fn ask(&self, witness: &Witness) -> Result<Reply, Error> {
        let failed = |cause: String| Ok(Reply::Refused(WitnessProblem::Failed(cause)));
        let Some(transport) = self.transport else {
            return failed("this program has no way to it: call `reach_witnesses`".into());
        };
        let (size, mut time_left) = (self.checkpoint.size(), ANSWER_TIME);
        // A wrong guess costs one 409.
        let mut old = witness.size.filter(|known| *known <= size).unwrap_or(0);
        for request in 0..MAX_REQUESTS {
            let proof = match old {
                0 => Some(Vec::new()),
                _ => self.index.look_up(|lookup| lookup.prove_extends(old, self.checkpoint))?,
            };
            let hashes = match proof {
                Some(proof) => tree::encode(&proof).into_iter().map(|hash| hash + "\n"),
                None if request == 0 => {
                    old = 0;
                    continue;
                }
                None => {
                    return failed(format!(
                        "it stands at {old} records, and the log has been pruned past that: remove it"
                    ));
                }
            };
            let body = format!("old {old}\n{}\n{}", String::from_iter(hashes), self.checkpoint);
            let began = Instant::now();
            let (status, body) =
                match transport.add_checkpoint(&witness.url, body, MAX_ANSWER_BYTES, time_left) {
                    Ok((status, body)) => (status, String::from_utf8_lossy(&body).into_owned()),
                    Err(error) => return failed(text::clip(&error.to_string(), 400)),
                };
            time_left = time_left.saturating_sub(began.elapsed());
            old = match (status, body.trim().parse::<u64>()) {
                (200, _) => return Ok(Reply::Lines(body)),
                (409, Ok(its)) if its > size => return self.ahead(witness, its),
                (409, Ok(its)) if its != old => its,
                // Version 1.0.0 of the protocol answers so for the same size with another root.
                (409, Ok(_)) | (422, _) if old > 0 => {
                    let cause =
                        format!("it has cosigned another history of the first {old} records");
                    return Ok(self.fork(witness, &cause));
                }
                (403, _) => {
                    return Ok(Reply::Refused(WitnessProblem::UnknownKey(self.log_vkey.into())));
                }
                (404, _) => {
                    return Ok(Reply::Refused(WitnessProblem::UnknownLog(self.log_vkey.into())));
                }
                (300..400, _) => {
                    return failed(format!("it answers {status}, and no redirect is followed"));
                }
                _ => {
                    return failed(format!(
                        "it answers {status}: {:?}",
                        text::clip(body.trim(), 80)
                    ));
                }
            };
        }
        failed("it names another size in each answer".into())
    }

    /// The witness has cosigned `its` records, which is more than the checkpoint covers.
    fn ahead(&self, witness: &Witness, its: u64) -> Result<Reply, Error> {
        let records = self.index.look_up(|lookup| Ok(lookup.head().0))?;
        if its <= records {
            return Ok(Reply::Overtaken);
        }
        Ok(self.fork(witness, &format!("it has cosigned {its} records, and the log has {records}")))
    }

    fn fork(&self, witness: &Witness, cause: &str) -> Reply {
        let (name, size) = (&witness.name, self.checkpoint.size());
        Reply::Refused(WitnessProblem::Fork(format!(
            "witness {name} refused the checkpoint of {size} records as a fork: {cause}, so the log was rewritten, rolled back or copied"
        )))
    }
}
