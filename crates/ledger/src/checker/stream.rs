//! Checks requests as they are read, while earlier ones are being committed.

use std::{
    io::{self, Read},
    sync::mpsc,
    thread,
    time::Duration,
};

use handseal_gateway::{Caller, Inspection, Reason, Verdict};
use rayon::prelude::*;

use super::{
    Checker,
    json_values::{JsonValues, Value},
};
use crate::StreamError;

/// Batches that may wait for the disk while more are inspected. They then share one sync.
const BACKLOG: usize = 4;

type Inspected = Result<Inspection, Reason>;

impl Checker {
    /// Checks a stream of requests, one on a line or pretty-printed, on all cores.
    ///
    /// `answer` gets the verdicts in order, a batch at a time, as soon as they are durable; it is
    /// never kept waiting for more input. Input that is not JSON ends the stream with an error,
    /// after the verdicts before it.
    pub fn check_stream(
        &self,
        caller: Caller,
        input: impl Read,
        mut answer: impl FnMut(&[Verdict]) -> io::Result<()> + Send,
    ) -> Result<(), StreamError> {
        let (inspected, backlog) = mpsc::sync_channel::<Vec<Inspected>>(BACKLOG);
        thread::scope(|scope| {
            let committer = scope.spawn(move || {
                while let Some(first) = self.next_batch(&backlog) {
                    let waiting = backlog.try_iter().take(BACKLOG).flatten();
                    answer(&self.conclude_all(first.into_iter().chain(waiting)))?;
                }
                Ok(())
            });
            let read = self.inspect_stream(
                caller,
                JsonValues::new(handseal_fs::decode(input)),
                &inspected,
            );
            drop(inspected);
            let answered =
                committer.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            answered.map_err(StreamError::Output).and(read)
        })
    }

    /// Waits for the next batch. A pause in the stream is a time to bring the checkpoint up to date.
    fn next_batch(&self, backlog: &mpsc::Receiver<Vec<Inspected>>) -> Option<Vec<Inspected>> {
        backlog.recv_timeout(Duration::from_secs(1)).ok().or_else(|| {
            self.0.ledger.flush_checkpoint();
            backlog.recv().ok()
        })
    }

    fn inspect_stream(
        &self,
        caller: Caller,
        mut values: JsonValues<impl Read>,
        inspected: &mpsc::SyncSender<Vec<Inspected>>,
    ) -> Result<(), StreamError> {
        while values.wait().map_err(StreamError::Input)? {
            let limit = self.settings().max_request_bytes();
            let batch = values.batch(limit)?;
            // Taken after the wait, so that these are the settings of now.
            let inspector = self.inspector(caller);
            let inspect = |value: &Value| match value {
                Value::Json(json) => inspector.read(json.get()),
                Value::TooLarge => Err(Reason::RequestTooLarge(limit)),
            };
            let batch = match &batch[..] {
                [only] => vec![inspect(only)],
                many => many.par_iter().map(inspect).collect(),
            };
            if inspected.send(batch).is_err() {
                break;
            }
        }
        Ok(())
    }

    fn conclude_all(&self, batch: impl Iterator<Item = Inspected>) -> Vec<Verdict> {
        let (mut requests, mut refusals) = (Vec::new(), Vec::new());
        for item in batch {
            refusals.push(item.as_ref().err().cloned());
            requests.extend(item);
        }
        let mut decided = self.check_batch(requests, &[]).0.into_iter();
        refusals
            .into_iter()
            .filter_map(|refusal| refusal.map(Verdict::refused).or_else(|| decided.next()))
            .collect()
    }
}
