//! One verification: from the reader's files to the report.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use handseal_audit::{Report, files::is_log_file};
use handseal_core::Timestamp;
use handseal_report::{Page, ReportData, Source};
use handseal_verify::{Input, InputError, Observer, Seen, SeenLine};
use serde::Serialize;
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

/// The report in each form that the page offers.
#[derive(Serialize)]
pub(crate) struct Forms {
    html: String,
    /// Whoever is sent the file did not work it out, so it says that it is unsigned.
    saved: String,
    /// As `verify --json` prints it.
    json: String,
}

impl Verified {
    pub(crate) fn new(given: &Given) -> Result<(Self, Forms), Problem> {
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
        let page = Page::new(&report, source, data, now);
        let forms = Forms {
            saved: page.to_string(),
            html: page.in_readers_browser().to_string(),
            json: serde_json::to_string(&report).expect("a report has only text for keys"),
        };
        Ok((Self { report, index, folders }, forms))
    }
}

fn open_folders(parts: &[Part]) -> Result<Vec<Folder>, Problem> {
    let folders = parts.iter().filter(|part| part.is_folder);
    let files = folders.clone().flat_map(|part| &part.files).filter(|it| is_log_file(it.as_ref()));
    if files.map(|it| it.file.size).sum::<u64>() > MAX_LOG_BYTES {
        let advice = "Verify fewer archives at once, or use the command `handseal verify`";
        let limit = MAX_LOG_BYTES >> 30;
        let message =
            format!("This page verifies up to {limit} GiB of records, and this is more. {advice}");
        return Err(Problem::new(EVIDENCE, message));
    }
    folders
        .map(|it| Folder::open(&it.files).map_err(|cause| Problem::unreadable(&it.name, cause)))
        .collect()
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
