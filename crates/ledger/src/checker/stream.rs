//! Checks requests as they are read, while earlier ones are being committed.

use std::{
    io::{self, Read},
    panic::{self, AssertUnwindSafe},
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::Duration,
};

use handseal_gateway::{Caller, Inspection, Reason, Verdict};
use rayon::prelude::*;

use super::{
    Checker, in_order,
    json_values::{JsonValues, Value},
    output::{Callback, Pending, VerdictOutput},
    recorder::Decided,
};
use crate::StreamError;

/// Batches that may be under inspection, or wait for the disk. They then share one sync.
const BACKLOG: usize = 4;

/// The most requests in one commit, and so the most that a failed write can leave on record but not
/// handed over. With a sync of 10 ms, that still allows 50,000 a second.
const MAX_COMMIT: usize = 512;

/// After this long without a request, the stream has paused.
const PAUSE: Duration = Duration::from_secs(1);

type Inspected = Result<Inspection, Reason>;

/// A batch that may still be under inspection. Since the reader does not wait for it, no core is
/// idle between two batches.
type Promised = mpsc::Receiver<Vec<Inspected>>;

impl Checker {
    /// Checks a stream of requests, one on a line or pretty-printed, on all cores.
    ///
    /// `answer` gets the verdicts in order, a batch at a time, as soon as they are durable; it is
    /// never kept waiting for more input. Input that is not JSON ends the stream with an error,
    /// after the verdicts before it. If `answer` fails, nothing more is decided, and the log says
    /// that the verdicts of that batch were not handed over.
    pub fn check_stream(
        &self,
        caller: Caller,
        input: impl Read,
        answer: impl FnMut(&[Verdict]) -> io::Result<()> + Send,
    ) -> Result<(), StreamError> {
        self.check_stream_to(caller, input, &mut Callback { answer, refused: 0 })
    }

    /// The same for an output that can lose part of a batch, or earlier ones, as a pipe can.
    pub fn check_stream_to(
        &self,
        caller: Caller,
        input: impl Read,
        output: &mut impl VerdictOutput,
    ) -> Result<(), StreamError> {
        let (inspected, backlog) = mpsc::sync_channel::<Promised>(BACKLOG);
        thread::scope(|scope| {
            let committer = scope.spawn(move || {
                let mut pending = Pending::default();
                let answered = self.answer_all(&backlog, output, &mut pending);
                self.0.recorder.flush();
                if let Err(cause) = &answered {
                    pending.log_as_lost(output, cause, &self.0.ledger);
                    // The other thread may wait for input for a long time yet.
                    self.flush();
                }
                answered
            });
            let read = self.inspect_stream(
                caller,
                JsonValues::new(handseal_fs::decode(input)),
                &inspected,
            );
            drop(inspected);
            let answered = committer.join().unwrap_or_else(|cause| panic::resume_unwind(cause));
            answered.map_err(StreamError::Output).and(read)
        })
    }

    fn answer_all(
        &self,
        backlog: &mpsc::Receiver<Promised>,
        output: &mut impl VerdictOutput,
        pending: &mut Pending,
    ) -> io::Result<()> {
        let (mut waiting, mut unfinished) = (Vec::new(), None);
        loop {
            if waiting.is_empty() {
                let next = match unfinished.take().map_or_else(|| backlog.recv_timeout(PAUSE), Ok) {
                    Err(RecvTimeoutError::Timeout) => self.pause(backlog, output)?,
                    next => next.ok(),
                };
                let Some(batch) = next else { return output.finish() };
                waiting = batch.recv().expect("an inspection ends early only by a panic");
            }
            while waiting.len() < MAX_COMMIT
                && let Some(batch) = unfinished.take().or_else(|| backlog.try_recv().ok())
            {
                let Ok(inspected) = batch.try_recv() else {
                    unfinished = Some(batch);
                    break;
                };
                waiting.extend(inspected);
            }
            output.check_reader()?;
            let (verdicts, positions) =
                self.conclude_all(waiting.drain(..waiting.len().min(MAX_COMMIT)));
            pending.write(output, &verdicts, positions)?;
        }
    }

    /// Brings the log up to date, and waits for the next batch with an eye on the reader.
    fn pause(
        &self,
        backlog: &mpsc::Receiver<Promised>,
        output: &mut impl VerdictOutput,
    ) -> io::Result<Option<Promised>> {
        self.flush();
        while output.pending() > 0 {
            // A reader that has left with all its verdicts has done nothing wrong.
            if let Err(gone) = output.check_reader()
                && output.pending() > 0
            {
                return Err(gone);
            }
            match backlog.recv_timeout(PAUSE) {
                Err(RecvTimeoutError::Timeout) => {}
                next => return Ok(next.ok()),
            }
        }
        Ok(backlog.recv().ok())
    }

    fn inspect_stream(
        &self,
        caller: Caller,
        mut values: JsonValues<impl Read>,
        inspected: &mpsc::SyncSender<Promised>,
    ) -> Result<(), StreamError> {
        while values.wait().map_err(StreamError::Input)? {
            let limit = self.settings().max_request_bytes();
            let batch = values.batch(limit)?;
            // Taken after the wait, so that these are the settings of now.
            let (inspector, (done, promised)) = (self.inspector(caller), mpsc::sync_channel(1));
            let inspect = move |value: &Value| match value {
                Value::Json(json) => inspector.read(json.get()),
                Value::TooLarge => Err(Reason::RequestTooLarge(limit)),
            };
            match &batch[..] {
                [only] => _ = done.send(vec![inspect(only)]),
                _ => {
                    let work = move || _ = done.send(batch.par_iter().map(inspect).collect());
                    // A caller that is itself on the pool could be all of it.
                    if rayon::current_thread_index().is_some() {
                        work();
                    } else {
                        // A panic there would end the host's process. This way the caller gets it.
                        rayon::spawn_fifo(|| _ = panic::catch_unwind(AssertUnwindSafe(work)));
                    }
                }
            }
            if inspected.send(promised).is_err() {
                break;
            }
        }
        Ok(())
    }

    /// The verdicts, and the position of each one's record.
    fn conclude_all(
        &self,
        batch: impl Iterator<Item = Inspected>,
    ) -> (Vec<Verdict>, Vec<Option<u64>>) {
        let conclude = |requests| {
            let release = |decided: Decided| {
                let position = decided.position();
                (decided.release(), position)
            };
            self.decide_and_commit(requests, &[]).0.into_iter().map(release).collect()
        };
        in_order(batch, conclude, |reason| (Verdict::refused(reason), None)).into_iter().unzip()
    }
}
