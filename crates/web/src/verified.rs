//! One verification: from the reader's files to the report.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use handseal_audit::Report;
use handseal_core::Timestamp;
use handseal_report::{Page, ReportData, Source};
use handseal_verify::{Input, InputError, Observer, Seen, SeenLine};
use serde_json::json;

use crate::{
    folder::Folder,
    given::Given,
    host,
    index::Index,
    parts::{self, Part},
    problem::{EVIDENCE, Problem},
};

/// A module has 4 GiB of memory, and what is remembered of a log is about half its size.
const MAX_LOG_BYTES: u64 = 2 << 30;

/// The outcome, and all that a later question needs.
pub(crate) struct Verified {
    pub(crate) report: Report,
    pub(crate) index: Index,
    /// None for a proof.
    pub(crate) folders: Vec<Folder>,
}

impl Verified {
    /// Also gives the report's page.
    pub(crate) fn new(given: &Given) -> Result<(Self, String), Problem> {
        let parts = parts::sort(&given.evidence.files);
        if parts.is_empty() {
            return Err(Problem::new(EVIDENCE, "Choose the folder or the file that you were sent"));
        }
        let now = Timestamp(host::now() as u64);
        let folders = open_folders(&parts)?;
        let (mut index, mut data) = (Index::default(), ReportData::default());
        let bar = Bar { folders: &folders, ..Bar::default() };
        let mut counter = &bar;
        let report = given
            .verifier(now)?
            .observe(&mut index)
            .observe(&mut data)
            .observe(&mut counter)
            .progress(|_| bar.show())
            .verify_inputs(&inputs(&parts, &folders)?)
            .map_err(|error| match error {
                InputError::Unreadable(at, cause) => Problem::unreadable(&parts[at].name, cause),
                InputError::Store(cause) => Problem::unreadable("The evidence", cause),
            })?;
        let source = if folders.is_empty() { Source::Proof } else { Source::Export };
        let html = Page::new(&report, source, data, now).in_readers_browser().to_string();
        Ok((Self { report, index, folders }, html))
    }
}

fn open_folders(parts: &[Part]) -> Result<Vec<Folder>, Problem> {
    let open =
        |part: &Part| Folder::open(&part.files).map_err(|it| Problem::unreadable(&part.name, it));
    let folders: Vec<_> =
        parts.iter().filter(|it| it.is_folder).map(open).collect::<Result<_, _>>()?;
    if folders.iter().map(Folder::size).sum::<u64>() > MAX_LOG_BYTES {
        let advice = "Verify fewer archives at once, or use the command `handseal verify`";
        let limit = MAX_LOG_BYTES >> 30;
        let message =
            format!("A browser can verify {limit} GiB of records, and this is more. {advice}");
        return Err(Problem::new(EVIDENCE, message));
    }
    Ok(folders)
}

fn inputs<'a>(parts: &[Part], folders: &'a [Folder]) -> Result<Vec<Input<'a>>, Problem> {
    let mut folders = folders.iter();
    let input = |part: &Part| match part.is_folder.then(|| folders.next()).flatten() {
        Some(folder) => Ok(folder.input()),
        None => (part.files[0].file.decoded().map(Input::File))
            .map_err(|cause| Problem::unreadable(&part.name, cause)),
    };
    parts.iter().map(input).collect()
}

/// The progress bar.
#[derive(Default)]
struct Bar<'a> {
    folders: &'a [Folder],
    records: AtomicU64,
    is_rereading: AtomicBool,
}

impl Bar<'_> {
    fn show(&self) {
        let sum = |of: fn(&Folder) -> u64| self.folders.iter().map(of).sum::<u64>() as f64;
        let fraction = sum(Folder::reached) / sum(Folder::size).max(1.0);
        let (records, is_rereading) = (self.records.load(Relaxed), self.is_rereading.load(Relaxed));
        let progress =
            json!({ "records": records, "fraction": fraction, "is_rereading": is_rereading });
        host::progress(&progress.to_string());
    }
}

impl Observer for &Bar<'_> {
    fn see_line(&mut self, _: SeenLine<'_>) {
        // What was read before the first record was only for putting the parts together.
        if self.records.fetch_add(1, Relaxed) == 0 {
            self.folders.iter().for_each(Folder::rewind);
        }
    }

    fn see(&mut self, _: u64, _: Timestamp, _: Seen<'_>) {}

    fn restart(&mut self) {
        self.is_rereading.store(true, Relaxed);
        self.records.store(0, Relaxed);
    }
}
