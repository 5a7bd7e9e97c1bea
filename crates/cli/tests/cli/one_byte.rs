//! Changes each byte of an export in turn, and looks at every view of the result.

use handseal::{
    Home, Owners, PayloadSearch, Report, Standing, Timestamp, Verifier, store::StoreError,
};
use handseal_audit::{Lines, Log, LogLine};
use handseal_report::{Page, ReportData, Source};

use crate::support::*;

const TEXT: &str = "Summarise";

/// An export's two files, in memory.
struct Export {
    log: Vec<u8>,
    checkpoint: Vec<u8>,
}

impl Export {
    fn lines(&self) -> impl DoubleEndedIterator<Item = Result<LogLine, StoreError>> {
        let whole = self.log.split_inclusive(|byte| *byte == b'\n');
        let lines = (0..).zip(whole.filter_map(|line| line.strip_suffix(b"\n")));
        Vec::from_iter(lines.map(|(cursor, line)| Ok(LogLine { cursor, bytes: line.into() })))
            .into_iter()
    }
}

impl Log for Export {
    fn read(&self, cursor: u64) -> Lines<'_> {
        Box::new(self.lines().skip(cursor as usize))
    }

    fn read_back(&self) -> Lines<'_> {
        Box::new(self.lines().rev())
    }

    fn checkpoint(&self) -> Option<&[u8]> {
        Some(&self.checkpoint)
    }
}

/// The report, the page, and the records that `--payload` finds.
fn views(owners: &Owners, export: &Export) -> (Report, String, usize) {
    let mut data = ReportData::default();
    let mut search = PayloadSearch::new(TEXT.as_bytes(), None).unwrap();
    let verifier = Verifier::new(owners.clone(), Timestamp(0));
    let report = verifier.observe(&mut data).observe(&mut search).verify(export).unwrap();
    let page = Page::new(&report, Source::Export, data, Timestamp(0)).to_string();
    (report, page, search.finish().matches.len())
}

/// What a page says only of sound records.
const SOUND: [&str; 5] =
    [">Passed<", "<li class=\"ok\"", "Messages delivered", "Key registered", "Enforced"];

#[test]
fn after_any_one_byte_change_no_view_shows_the_changed_record_as_sound() {
    let site = Site::empty();
    let home = Home::init(site.path("home"), ["a", "b"]).unwrap();
    let (a, b) = (home.agent("a").unwrap(), home.agent("b").unwrap());
    assert!(home.check(a.sign("b", TEXT).unwrap()).delivery().is_some());
    let request = a.request("b", TEXT).unwrap();
    b.decline(request.id().as_str(), None).unwrap();
    home.export(&site.path("out")).unwrap();
    let owners = home.owners().unwrap();
    let [log, checkpoint] =
        ["out/0000000000000000.jsonl", "out/checkpoint"].map(|file| site.read(file).into_bytes());
    let mut export = Export { log: log.clone(), checkpoint };

    let (report, page, matches) = views(&owners, &export);
    assert!(report.is_clean() && matches == 2 && SOUND.iter().all(|claim| page.contains(claim)));
    let (last, mut record) = (report.integrity.records - 1, 0);
    for (at, &byte) in log.iter().enumerate() {
        // A digit keeps dates, numbers, hashes and signatures well formed.
        export.log[at] = if byte == b'1' { b'2' } else { b'1' };
        let (report, page, matches) = views(&owners, &export);
        let change = String::from_utf8_lossy(&export.log[at.saturating_sub(40)..=at]).into_owned();
        export.log[at] = byte;

        let Report { integrity, handoffs, messages, .. } = &report;
        assert!(
            !integrity.valid && (record >= integrity.records || !report.vouches_for(record)),
            "{change}"
        );
        assert_eq!(
            (handoffs.handoffs_valid, messages.messages_valid, matches),
            (0, 0, 0),
            "{change}"
        );
        for issues in [&handoffs.issues, &messages.issues] {
            assert!(report.standing(issues) >= Standing::Unvouched, "{change}");
        }
        assert_eq!(SOUND.iter().find(|claim| page.contains(*claim)), None, "{change}");
        // No later record links to the last, so there the checkpoint alone can tell.
        let named = integrity.issues.iter().find(|it| it.issue == "chain_broken" || record == last);
        assert_eq!(named.map(|finding| finding.record), Some(record), "{change}");
        record += u64::from(byte == b'\n');
    }
    for at in 0..export.checkpoint.len() {
        export.checkpoint[at] ^= 1 << 6;
        let (report, page, matches) = views(&owners, &export);
        export.checkpoint[at] ^= 1 << 6;
        assert_eq!((report.vouches_for(last), matches), (false, 0), "byte {at} of the checkpoint");
        assert_eq!(SOUND.iter().find(|claim| page.contains(*claim)), None, "byte {at}");
    }
}
