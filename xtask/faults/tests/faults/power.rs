//! The power fails before each call that changes the disk, and after each step.

use std::{
    path::Path,
    sync::{Arc, Mutex},
};

use handseal_fs::faults::{DiskOp, watch};

use crate::support::*;

struct Cut {
    place: String,
    image: Image,
    promises: Vec<Promise>,
}

struct Recorder {
    drive: Drive,
    promises: Promises,
    loss: Loss,
    rng: Rng,
    cuts: Vec<Cut>,
}

impl Recorder {
    fn cut(&mut self, place: String) {
        // The promises first, since another thread may be making more.
        let promises = self.promises.so_far();
        let image = self.drive.image(self.loss, &mut self.rng);
        self.cuts.pop_if(|last| last.image == image);
        self.cuts.push(Cut { place, image, promises });
    }
}

/// Audits each state that a cut could leave, and counts them. Syncs of `unsynced` do nothing.
fn cut_everywhere(
    story: &Story,
    loss: Loss,
    rng: Rng,
    unsynced: fn(&Path) -> bool,
) -> Outcome<usize> {
    let mut stage = (story.set)();
    let (drive, promises) = (Drive::beneath(&stage.site), stage.promises.clone());
    let recorder = Arc::new(Mutex::new(Recorder { drive, promises, loss, rng, cuts: Vec::new() }));
    let shared = recorder.clone();
    let watching = watch(stage.site.root(), move |call| {
        let mut recorder = shared.lock().unwrap();
        recorder.cut(format!("before {call:?}"));
        match call {
            DiskOp::Sync(path) if unsynced(path) => Ok(()),
            _ => recorder.drive.take(call),
        }
    });
    for (number, step) in story.steps.iter().enumerate() {
        step(&mut stage).unwrap();
        recorder.lock().unwrap().cut(format!("after step {number}"));
    }
    stage.restart();
    drop(watching);
    let cuts = std::mem::take(&mut recorder.lock().unwrap().cuts);
    for Cut { place, image, promises } in &cuts {
        audit(&image.mount(), promises, stage.was_broken)
            .map_err(|error| format!("{}, {loss:?}, {place:.120}: {error}", story.name))?;
    }
    Ok(cuts.len())
}

#[test]
fn a_power_cut_breaks_no_promise() {
    let (plan, mut rng) = Plan::new("power", 1, 20);
    let (mut states, mut failures) = (0, Vec::new());
    for run in 0..plan.runs {
        for (number, story) in STORIES.iter().enumerate() {
            // In the first two passes, each story meets both.
            let loss = if run == (number + 1) % 2 { Loss::All } else { Loss::Torn };
            match cut_everywhere(story, loss, rng.fork(), |_| false) {
                Ok(count) => states += count,
                Err(error) => failures.push(error.to_string()),
            }
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    plan.report(format_args!("{states} states after a power cut"));
}

#[test]
fn the_harness_notices_a_missing_sync() {
    type Unsynced = fn(&Path) -> bool;
    let cases: [(&str, Unsynced, &str); 4] = [
        ("messages", |path| path.extension().is_some_and(|kind| kind == "jsonl"), "not verify"),
        ("handoffs", |path| path.ends_with("chain"), "log_truncated"),
        ("keys", |path| path.ends_with("agent-keys"), "has lost its key"),
        ("spawn", |path| path.ends_with("gateway.jsonl"), "announced 0 times"),
    ];
    for (name, unsynced, harm) in cases {
        let story = Story::named(name);
        let error = cut_everywhere(story, Loss::All, Rng::with_seed(1), unsynced).unwrap_err();
        assert!(error.to_string().contains(harm), "{error}");
    }
}
