//! A prune is stopped before each call that changes the disk, by a kill or a power cut.

use std::{
    io,
    path::PathBuf,
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use handseal::{Clock, Home, ManualClock, SystemClock, Timestamp};
use handseal_fs::faults::{DiskOp, watch};

use crate::support::*;

const DAY: Duration = Duration::from_secs(86_400);
const MESSAGES: u64 = 9;

/// A log of three days that was pruned once, and the time before which the second day lies.
fn stage() -> (Site, Timestamp) {
    let start = SystemClock.now().before(5 * DAY);
    let (site, clock) = (Site::empty(), Arc::new(ManualClock::new(start)));
    let home = site.options().clock(clock.clone()).init(["ann", "bob"], None).unwrap();
    for _ in 0..3 {
        (0..MESSAGES / 3).for_each(|_| assert!(home.check(hello(&home)).is_verified()));
        clock.advance(DAY);
    }
    home.prune(start.after(DAY), Some(&site.path("first"))).unwrap();
    (site, start.after(2 * DAY))
}

/// The log verifies and takes a message as it is, and the same prune then leaves every record.
fn finish(site: &Site, before: Timestamp, place: &str) {
    let verified = |home: &Home, archives: &[PathBuf]| {
        let report = home.verify_with_archives(home.verifier().unwrap(), archives).unwrap();
        assert!(report.is_clean(), "{place}: {report:?}");
        report.messages.messages_valid
    };
    let (home, archives) = (site.open(), ["first", "second"].map(|name| site.path(name)));
    assert!(home.check(hello(&home)).is_verified(), "{place}");
    verified(&home, &[]);
    home.prune(before, Some(&archives[1])).map_err(|error| format!("{place}: {error}")).unwrap();
    assert_eq!(verified(&home, &archives), MESSAGES + 1, "{place}");
    let left =
        String::from_iter(site.log_files().iter().map(|it| std::fs::read_to_string(it).unwrap()));
    assert_eq!(left.matches("agent.message.verify").count() as u64, MESSAGES / 3 + 1, "{place}");
}

fn side_by_side<T: Send>(cases: Vec<T>, run: impl Fn(T) + Sync) {
    let cases = Mutex::new(cases);
    let next = || cases.lock().unwrap().pop();
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| std::iter::from_fn(next).for_each(&run));
        }
    });
}

#[test]
fn a_power_cut_in_a_prune_loses_nothing() {
    for loss in [Loss::All, Loss::Torn] {
        let (site, before) = stage();
        let state = Arc::new(Mutex::new((Drive::beneath(&site), Rng::with_seed(1), Vec::new())));
        let shared = state.clone();
        let watching = watch(site.root(), move |call| {
            let (drive, rng, images) = &mut *shared.lock().unwrap();
            let image = drive.image(loss, rng);
            images.pop_if(|(_, last)| *last == image);
            images.push((format!("{loss:?} before {:.120}", format!("{call:?}")), image));
            drive.take(call)
        });
        site.open().prune(before, Some(&site.path("second"))).unwrap();
        drop(watching);
        let images = std::mem::take(&mut state.lock().unwrap().2);
        assert!(images.len() > 5);
        side_by_side(images, |(place, image)| finish(&image.mount(), before, &place));
    }
}

#[test]
fn a_prune_that_can_write_no_more_loses_nothing() {
    let stop_at = |last: usize| {
        let ((site, before), calls) = (stage(), Arc::new(AtomicUsize::new(0)));
        let counted = calls.clone();
        let watching = watch(site.root(), move |_| match counted.fetch_add(1, SeqCst) {
            call if call < last => Ok(()),
            _ => Err(io::ErrorKind::StorageFull.into()),
        });
        let _ = site.open().prune(before, Some(&site.path("second")));
        drop(watching);
        finish(&site, before, &format!("call {last}"));
        calls.load(SeqCst)
    };
    side_by_side(Vec::from_iter(0..stop_at(usize::MAX)), |last| assert!(stop_at(last) > last));
}

#[test]
fn an_archive_that_vanishes_takes_nothing_out_and_the_log_is_not_blamed() {
    let (site, before) = stage();
    let (archive, root) = (site.path("second"), site.root().to_owned());
    let _watching = watch(site.root(), move |call| {
        if matches!(call, DiskOp::Make(path) if path.ends_with("second/checkpoint")) {
            handseal_fs::list(&root.join("second"), "jsonl")
                .unwrap()
                .iter()
                .try_for_each(std::fs::remove_file)?;
        }
        Ok(())
    });
    let refused = site.open().prune(before, Some(&archive)).unwrap_err().to_string();
    assert!(refused.contains("the log is sound"), "{refused}");
    assert_eq!(site.open().verify().unwrap().messages.messages_valid, MESSAGES * 2 / 3);
}
