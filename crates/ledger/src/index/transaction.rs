//! Looks things up and appends under one lock, and lets callers on many threads share its sync.

use std::{any::Any, iter, ops::ControlFlow};

use handseal_audit::{LogLine, Record, StoreError};
use handseal_core::{Code, lock};

use super::{Index, IndexedWriter, Job, JobResult, Lookup, Staged, term};
use crate::{Error, Writer};

impl IndexedWriter<'_> {
    /// [`Lookup::lines`] finds what has been appended so far too.
    pub(crate) fn lookup(&mut self) -> Lookup<'_> {
        for bytes in &self.writer.appended()[self.posted..] {
            for term in Record::parse(bytes).iter().flat_map(term::own) {
                let line = LogLine { cursor: u64::MAX, bytes: bytes.clone() };
                self.staged.entry(term).or_default().push(line);
            }
            self.posted += 1;
        }
        let (log, staged) = (self.writer.log(), Some(&self.staged));
        Lookup { index: &mut self.index, log, key: &self.key, staged }
    }

    fn commit(mut self) -> Result<(), Error> {
        drop(self.writer.commit()?);
        self.index.save_if_due(&self.key);
        Ok(())
    }
}

impl Index {
    /// Looks things up and then appends, as one transaction. What `write` appends is committed even
    /// if it then fails.
    pub(crate) fn look_up_and_write<Found, T>(
        &self,
        read: impl FnOnce(&mut Lookup<'_>) -> Result<Found, Error>,
        write: impl FnOnce(Found, &mut Writer<'_>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let mut transaction = self.begin()?;
        let result = write(read(&mut transaction.lookup())?, &mut transaction.writer);
        transaction.commit().and(result)
    }

    /// The same in a transaction that it shares with whoever else waits, so `job` may run on another
    /// thread. It may say that it has to continue in a later one, and then costs no sync.
    pub(crate) fn share<T: Send + 'static, Later: Send + 'static>(
        &self,
        job: impl FnOnce(&mut IndexedWriter<'_>) -> Result<ControlFlow<T, Later>, Error>
        + Send
        + 'static,
    ) -> Result<ControlFlow<T, Later>, Error> {
        fn boxed(value: impl Any + Send) -> Box<dyn Any + Send> {
            Box::new(value)
        }
        fn unboxed<T: 'static>(value: Box<dyn Any + Send>) -> T {
            *value.downcast().expect("each caller gets the outcome of its own job")
        }
        let job: Job = Box::new(|it| Ok(job(it)?.map_break(boxed).map_continue(boxed)));
        let outcome = self.queue.submit(job, |jobs| self.serve(jobs));
        let outcome = outcome.ok_or_else(|| StoreError::new("the store panicked"))??;
        Ok(outcome.map_break(unboxed).map_continue(unboxed))
    }

    fn serve(&self, jobs: Vec<Job>) -> Vec<JobResult> {
        let (mut jobs, mut outcomes) = (jobs.into_iter(), Vec::new());
        while jobs.len() > 0 {
            match self.begin() {
                Ok(transaction) => outcomes.extend(run(transaction, &mut jobs)),
                Err(error) if error.code() == Code::Unavailable => {
                    outcomes.extend(fail_all(error, jobs.by_ref().count()));
                }
                // The next tries for itself, and so gets an error of its own.
                Err(error) => outcomes.extend(jobs.next().map(|_| Err(error))),
            }
        }
        outcomes
    }

    fn begin(&self) -> Result<IndexedWriter<'_>, Error> {
        let catch_up = || self.look_up(|_| Ok(()));
        self.read_ahead.run(&*self.ledger.store, catch_up);
        loop {
            let mut index = lock(&self.state);
            index.open();
            let writer = self.ledger.begin()?;
            if writer.log().own().start == index.start {
                let key = writer.chain_key().clone();
                index.lookup(writer.log(), &key)?;
                return Ok(IndexedWriter { writer, index, key, staged: Staged::new(), posted: 0 });
            }
            // After a prune the index is built anew, which takes long.
            drop((writer, index));
            catch_up()?;
        }
    }
}

fn run(mut transaction: IndexedWriter<'_>, jobs: impl Iterator<Item = Job>) -> Vec<JobResult> {
    let outcomes = Vec::from_iter(jobs.map(|job| job(&mut transaction)));
    let is_put_off = |outcome: &JobResult| matches!(outcome, Ok(ControlFlow::Continue(_)));
    if (transaction.writer.has_appended() || !outcomes.iter().all(is_put_off))
        && let Err(error) = transaction.commit()
    {
        return fail_all(error, outcomes.len());
    }
    outcomes
}

fn fail_all(error: Error, jobs: usize) -> Vec<JobResult> {
    let cause = error.to_string();
    let copies = iter::repeat_with(|| StoreError::new(&*cause).into());
    iter::once(error).chain(copies).take(jobs).map(Err).collect()
}
