//! Hands a stream's verdicts over, and logs which of them did not arrive.

use std::{collections::VecDeque, io};

use handseal_audit::{
    Event, Outcome,
    records::{action, undelivered::Undelivered},
};
use handseal_core::text;
use handseal_gateway::Verdict;

use crate::Ledger;

const MAX_CAUSE_CHARS: usize = 200;

/// Where the verdicts of a stream go, if it can tell how many have arrived.
pub trait VerdictOutput: Send {
    /// Passes on the next verdicts. An error ends the stream.
    fn write(&mut self, verdicts: &[Verdict]) -> io::Result<()>;

    /// How many of the last verdicts given to [`write`](Self::write), in a call that failed too,
    /// the reader has not taken whole. It may fall at any time, and rises only by a `write`.
    fn pending(&mut self) -> usize;

    /// Fails if the reader is known to have gone. Asked before each commit, and during a pause.
    fn check_reader(&mut self) -> io::Result<()> {
        Ok(())
    }

    /// Called after the last verdict. Fails if the reader goes without those that are pending.
    fn finish(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A function that takes a batch whole, or not at all.
pub(super) struct Callback<F> {
    pub(super) answer: F,
    pub(super) refused: usize,
}

impl<F: FnMut(&[Verdict]) -> io::Result<()> + Send> VerdictOutput for Callback<F> {
    fn write(&mut self, verdicts: &[Verdict]) -> io::Result<()> {
        (self.answer)(verdicts).inspect_err(|_| self.refused = verdicts.len())
    }

    fn pending(&mut self) -> usize {
        self.refused
    }
}

/// For each pending verdict, oldest first: where its record is, and whether it is a delivery.
#[derive(Default)]
pub(super) struct Pending(VecDeque<(Option<u64>, bool)>);

impl Pending {
    pub(super) fn write(
        &mut self,
        output: &mut impl VerdictOutput,
        verdicts: &[Verdict],
        positions: Vec<Option<u64>>,
    ) -> io::Result<()> {
        self.keep_last(output.pending());
        let deliveries = verdicts.iter().map(|verdict| verdict.delivery().is_some());
        self.0.extend(positions.into_iter().zip(deliveries));
        output.write(verdicts)
    }

    /// Logs the positions of the verdicts that `output` lost, if any of them has a record.
    pub(super) fn log_as_lost(
        mut self,
        output: &mut impl VerdictOutput,
        cause: &io::Error,
        ledger: &Ledger,
    ) {
        self.keep_last(output.pending());
        let cause = text::clip(&cause.to_string(), MAX_CAUSE_CHARS);
        let mut lost = Undelivered { cause, ..Undelivered::default() };
        for (position, is_delivery) in self.0 {
            if let Some(position) = position {
                lost.push(position, is_delivery);
            }
        }
        if lost.records.is_empty() {
            return;
        }
        tracing::warn!(
            "{lost}. Their nonces are spent: have the senders sign those messages again"
        );
        let logged = ledger.begin().and_then(|mut writer| {
            let event = Event::new(action::UNDELIVERED, &lost);
            writer.append(&Event { outcome: Outcome::Flagged, ..event })?;
            writer.commit()
        });
        if let Err(error) = logged {
            tracing::warn!("the log does not say so: {error}");
        }
    }

    fn keep_last(&mut self, count: usize) {
        self.0.drain(..self.0.len().saturating_sub(count));
    }
}
