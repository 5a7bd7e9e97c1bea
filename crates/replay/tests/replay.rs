//! The replay store through its public API.

use std::{collections::HashSet, time::Duration};

use handseal_core::{AgentId, Digest, Timestamp};
use handseal_replay::{Error, FirstCopy, Guard, Limits, NonceEntry, NonceFile, Refusal, Use};
use proptest::{prelude::*, test_runner::RngSeed};

fn limits(capacity: usize, window_ms: u64) -> Limits {
    Limits {
        capacity: capacity.try_into().expect("not zero"),
        window: Duration::from_millis(window_ms),
    }
}

fn used<'a>(sender: &'a AgentId, nonce: &'a str, timestamp: u64) -> Use<'a> {
    let key_id = Digest([sender.as_str().as_bytes()[0]; 32]);
    Use { sender, key_id, nonce, timestamp: Timestamp(timestamp) }
}

fn agents() -> [AgentId; 3] {
    ["a", "b", "c"].map(|name| name.parse().expect("an id"))
}

#[test]
fn a_flood_raises_only_the_flooders_floor() {
    let ([flooder, quiet, _], now) = (agents(), Timestamp(100));
    let mut guard = Guard::new(limits(4, 1000));
    guard.accept(used(&quiet, "q", 2), now).unwrap();
    for n in 10..50 {
        guard.accept(used(&flooder, &n.to_string(), n), now).unwrap();
    }
    assert_eq!(guard.len(), 4);
    let forgotten = Refusal::Forgotten { timestamp: Timestamp(10), floor: Timestamp(46), now };
    assert_eq!(guard.accept(used(&flooder, "10", 10), now), Err(forgotten));
    assert_eq!(guard.accept(used(&quiet, "q", 2), now), Err(Refusal::Replay(FirstCopy::Accepted)));
    assert_eq!(guard.accept(used(&quiet, "older", 1), now), Ok(()));
}

#[test]
fn a_floor_in_the_future_names_the_way_out() {
    let [a, ..] = agents();
    let mut guard = Guard::new(limits(1, 10));
    guard.accept(used(&a, "1", 5000), Timestamp(5000)).unwrap();
    guard.accept(used(&a, "2", 5001), Timestamp(5001)).unwrap();
    let refusal = guard.accept(used(&a, "3", 100), Timestamp(100)).unwrap_err();
    assert!(refusal.to_string().contains("a clock was wrong"), "{refusal}");
}

#[test]
fn the_file_stays_bounded_and_survives_a_torn_line() {
    let ([a, ..], folder) = (agents(), tempfile::tempdir().unwrap());
    let path = folder.path().join("nonces.jsonl");
    std::fs::write(&path, r#"{"k":"a:torn"#).unwrap();
    let mut stores = [(); 2].map(|()| NonceFile::new(&path, limits(3, 1000)));
    for n in 0..30 {
        let nonce = n.to_string();
        let message = used(&a, &nonce, n);
        stores[n as usize % 2].accept(message, Timestamp(50)).unwrap();
        let again = stores[(n as usize + 1) % 2].accept(message, Timestamp(50));
        assert!(matches!(again, Err(Error::Refused(Refusal::Replay(_)))), "{again:?}");
        assert!(std::fs::read_to_string(&path).unwrap().lines().count() <= 7);
    }
}

#[test]
fn a_nonce_that_cannot_be_stored_is_not_accepted() {
    let ([a, ..], folder) = (agents(), tempfile::tempdir().unwrap());
    let path = folder.path().join("nonces.jsonl");
    std::fs::create_dir(&path).unwrap();
    let mut store = NonceFile::new(&path, Limits::default());
    assert!(matches!(store.accept(used(&a, "1", 1), Timestamp(1)), Err(Error::Unavailable(_))));
    std::fs::remove_dir(&path).unwrap();
    store.accept(used(&a, "1", 1), Timestamp(1)).unwrap();
}

#[derive(Clone, Debug)]
enum Step {
    Send { sender: usize, nonce: u8, timestamp: u64, now: u64 },
    Reconfigure { capacity: usize, window: u64 },
    Restart { now: u64 },
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        12 => (0..3usize, 0..4u8, 0..12u64, 0..24u64)
            .prop_map(|(sender, nonce, timestamp, now)| Step::Send { sender, nonce, timestamp, now }),
        1 => (1..8usize, 0..24u64).prop_map(|(capacity, window)| Step::Reconfigure { capacity, window }),
        1 => (0..24u64).prop_map(|now| Step::Restart { now }),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 1000, ..Default::default() })]

    /// The model is a set that forgets nothing.
    #[test]
    fn no_message_is_accepted_twice_under_any_order_clock_or_capacity(steps in prop::collection::vec(step(), 0..120)) {
        let agents = agents();
        let mut guard = Guard::new(limits(4, 10));
        let mut accepted = HashSet::new();
        for step in steps {
            match step {
                Step::Send { sender, nonce, timestamp, now } => {
                    let unseen_and_newest = accepted.iter().all(|&(s, n, t)| s != sender || (n != nonce && t < timestamp));
                    if guard.accept(used(&agents[sender], &nonce.to_string(), timestamp), Timestamp(now)).is_ok() {
                        prop_assert!(accepted.insert((sender, nonce, timestamp)));
                        prop_assert!(guard.len() <= guard.limits().capacity.get());
                    } else {
                        prop_assert!(!unseen_and_newest, "an honest message was refused");
                    }
                }
                Step::Reconfigure { capacity, window } => guard.set_limits(limits(capacity, window)),
                Step::Restart { now } => {
                    let mut file = Vec::new();
                    guard.lines(Timestamp(now)).for_each(|line| line.write(&mut file));
                    guard = Guard::new(guard.limits());
                    for line in file.split(|byte| *byte == b'\n').filter_map(NonceEntry::parse) {
                        guard.load(&line, Timestamp(now));
                    }
                }
            }
        }
    }
}
