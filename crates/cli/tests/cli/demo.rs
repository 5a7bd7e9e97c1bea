//! `demo`, whose kept home people compare with the docs.

use std::thread;

use serde_json::Value;

use crate::support::*;

#[test]
fn the_demo_leaves_the_same_records_each_time() {
    let records = || {
        let site = Site::empty();
        site.run("demo --keep home").exits(0);
        let log = site.read(LOG);
        let records = log.lines().map(|line| line.parse::<Value>().unwrap());
        Vec::from_iter(records.map(|record| format!("{} {}", record["action"], record["outcome"])))
    };
    let runs = thread::scope(|scope| {
        [(); 20].map(|()| scope.spawn(records)).map(|run| run.join().unwrap())
    });
    assert!(runs[0].iter().any(|record| record.contains("agent.message.verify")));
    assert!(!runs[0].iter().any(|record| record.contains("gateway.drop")));
    runs.iter().for_each(|run| assert_eq!(*run, runs[0]));
}
