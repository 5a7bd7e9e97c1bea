//! Each call that changes the disk fails in turn. The disk comes back, and then the power fails.

use std::{
    fs,
    io::ErrorKind,
    sync::{Arc, Mutex},
    thread,
};

use handseal_fs::faults::{DiskOp, watch};

use crate::support::*;

#[derive(Clone, Copy, Debug)]
struct Case {
    failure: Failure,
    /// Whether the work is taken up by a new process, which knows nothing of the failure.
    restarts: bool,
}

/// Tells a story up to the step that meets the failure. Says which calls were syncs.
fn tell(story: &Story, case: Option<Case>, rng: &mut Rng) -> Outcome<Vec<bool>> {
    let mut stage = (story.set)();
    let shared = Arc::new(Mutex::new(Drive::beneath(&stage.site)));
    let (watched, drive) = (shared.clone(), || shared.lock().unwrap());
    drive().failure = case.map(|case| case.failure);
    let _watching = watch(stage.site.root(), move |call| watched.lock().unwrap().take(call));
    let mut go_on = || -> Outcome {
        for step in story.steps {
            let outcome = step(&mut stage);
            if drive().failed.is_none() {
                outcome?;
                continue;
            }
            if case.is_some_and(|case| case.restarts) {
                stage.restart();
            }
            drive().failure = None;
            if let Err(error) = outcome {
                ensure!(!error.to_string().starts_with("wrong"), "{error}");
                step(&mut stage).map_err(|error| format!("service did not return: {error}"))?;
            }
            // Whatever was wrongly trusted, this comes to rest on it.
            stage.promises.add(deliver(&stage.home, stage.home.agent("ann")?.sign("bob", "hi")?)?);
            break;
        }
        let promises = stage.promises.so_far();
        let image = drive().image(Loss::All, rng);
        audit(&image.mount(), &promises, stage.was_broken)
    };
    go_on().map_err(|error| format!("{}, {case:?}, {:?}: {error}", story.name, drive().failed))?;
    Ok(drive().calls.clone())
}

/// All of these, even in a quick run: they are where a failure is most easily trusted.
#[test]
fn nothing_comes_to_rest_on_a_failed_sync() {
    let (story, mut rng) = (Story::named("keys"), Rng::with_seed(1));
    let calls = tell(story, None, &mut rng).unwrap();
    for at in (0..calls.len()).filter(|at| calls[*at]) {
        let failure = Failure { at, kind: ErrorKind::Other, lasts: true };
        tell(story, Some(Case { failure, restarts: true }), &mut rng).unwrap();
    }
}

#[test]
fn a_failing_disk_breaks_no_promise_and_service_returns_with_it() {
    let (plan, mut rng) = Plan::new("disk", 30, 100_000);
    let mut cases = Vec::new();
    for story in &STORIES {
        for at in 0..tell(story, None, &mut rng).unwrap().len() {
            for kind in [ErrorKind::StorageFull, ErrorKind::Other] {
                for lasts in [false, true] {
                    let restarts = (kind == ErrorKind::Other) == (at % 2 == 0);
                    cases.push((story, Case { failure: Failure { at, kind, lasts }, restarts }));
                }
            }
        }
    }
    let all = cases.len();
    rng.shuffle(&mut cases);
    cases.truncate(plan.runs);
    // Side by side, since a gateway's client spends most of an outage waiting.
    let failures: Vec<_> = thread::scope(|scope| {
        let start = |share| {
            let (share, mut rng): (&[(&Story, Case)], _) = (share, rng.fork());
            scope.spawn(move || {
                let errors = share
                    .iter()
                    .filter_map(|(story, case)| tell(story, Some(*case), &mut rng).err());
                errors.map(|error| format!("{error:.500}")).collect::<Vec<_>>()
            })
        };
        let threads: Vec<_> = cases.chunks(cases.len() / 8 + 1).map(start).collect();
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    });
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    plan.report(format_args!("{} of {all} failures", cases.len()));
}

#[test]
fn each_byte_of_a_copy_passes_the_hook() {
    let (site, bytes, seen) = (Site::empty(), "words ".repeat(9000), Arc::new(Mutex::new(vec![])));
    fs::write(site.path("from"), &bytes).unwrap();
    let written = seen.clone();
    let _watching = watch(site.root(), move |call| {
        if let DiskOp::Write(_, bytes) = call {
            written.lock().unwrap().extend_from_slice(bytes);
        }
        Ok(())
    });
    handseal_fs::copy(&site.path("from"), &site.path("to")).unwrap();
    assert!(*seen.lock().unwrap() == bytes.as_bytes());
    assert!(fs::read_to_string(site.path("to")).unwrap() == bytes);
}
