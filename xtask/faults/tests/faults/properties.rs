//! Properties of a whole home, which no one crate can show.

use std::{fs, sync::Arc, time::Duration};

use handseal::{Clock, ManualClock, Request, Severity, Timestamp, Verifier};

use crate::support::*;

const START: Timestamp = Timestamp(1_790_000_000_000);

#[test]
fn a_change_to_any_byte_of_a_log_is_noticed() {
    let (plan, mut rng) = Plan::new("properties", 600, 30_000);
    let site = Site::new();
    let home = site.open();
    let request = hello(&home);
    deliver(&home, request.clone()).unwrap();
    deliver(&home, request).unwrap_err();
    let handoff = home.agent("ann").unwrap().request("bob", "task").unwrap();
    home.agent("bob").unwrap().decline(&handoff, None).unwrap();
    home.rotate_key(&id("bob"), None).unwrap();
    // An outsider has no chain key, so no MAC helps.
    let (owners, mut changes) = (home.owners().unwrap(), 0);
    let severity = || {
        Verifier::new(owners.clone(), Timestamp(0))
            .verify(&*home.store().snapshot().unwrap())
            .unwrap()
            .severity()
    };
    assert_eq!((severity(), home.verify().unwrap().severity()), (None, None));
    assert!(site.log_files().len() > 1);

    for file in site.log_files() {
        let sound = fs::read(&file).unwrap();
        let mut places = Vec::from_iter(0..sound.len());
        rng.shuffle(&mut places);
        for at in places.into_iter().cycle().take(plan.runs / site.log_files().len()) {
            let mut bytes = sound.clone();
            let other = rng.choice([0, b' ', b'\n', b'\r', bytes[at] ^ 1, bytes[at] ^ 32]).unwrap();
            match rng.u8(..4) {
                0 => drop(bytes.remove(at)),
                1 => bytes.insert(at, other),
                _ if other != bytes[at] => bytes[at] = other,
                _ => bytes[at] ^= rng.u8(1..),
            }
            fs::write(&file, bytes).unwrap();
            let found = if rng.bool() { severity() } else { home.verify().unwrap().severity() };
            assert_eq!(found, Some(Severity::Fail), "byte {at} of {file:?}");
            changes += 1;
        }
        fs::write(&file, sound).unwrap();
    }
    plan.report(format_args!("{changes} changes of one byte"));
}

#[test]
fn checkers_deliver_nothing_twice_and_all_that_is_new() {
    let (plan, mut rng) = Plan::new("properties", 10, 500);
    let (mut delivered, mut refused) = (0, 0);
    for _ in 0..plan.runs {
        let (site, clock) = (Site::empty(), Arc::new(ManualClock::new(START)));
        let options = || site.options().clock(clock.clone());
        options().init(["ann", "bob"], None).unwrap();
        site.configure("");
        let mut homes = [(); 2].map(|()| options().open().unwrap());
        // Each request that was ever made, and whether it has been delivered.
        let mut requests: Vec<(Request, bool)> = Vec::new();
        let (mut latest, mut older_file) = (START, Vec::new());
        for _ in 0..150 {
            let (which, span) = (rng.usize(..2), Duration::from_millis(1 << rng.u8(..20)));
            match rng.u8(..16) {
                0 => homes[which] = options().open().unwrap(),
                1 => drop(fs::remove_file(site.path(NONCES))),
                2 => older_file = fs::read(site.path(NONCES)).unwrap_or_default(),
                3 => {
                    let len = older_file.len().min(rng.usize(..=2 * older_file.len()));
                    fs::write(site.path(NONCES), &older_file[..len]).unwrap();
                }
                4 => clock.advance(span),
                5 => clock.set(clock.now().before(span)),
                6 => {
                    let (nonces, age) = (1 << rng.u8(..6), 1 << rng.u8(..12));
                    site.configure(&format!("maxNonces:{nonces},maxAgeSeconds:{age}"));
                }
                7 | 8 => requests.push((hello(&homes[which]), false)),
                9 => {
                    // No floor can stand above a time that the clock has never reached.
                    clock.set(latest.after(Duration::from_millis(1)));
                    let request = hello(&homes[which]);
                    deliver(&homes[which], request.clone()).unwrap();
                    requests.push((request, true));
                }
                _ => {
                    let Some((request, was_delivered)) = rng.choice(&mut requests) else {
                        continue;
                    };
                    let verdict = homes[which].check(request.clone());
                    match verdict.reasons() {
                        [] => assert!(!std::mem::replace(was_delivered, true), "delivered twice"),
                        [why] if why.code() == "stale" => {}
                        [why] if why.code() == "replay" && *was_delivered => refused += 1,
                        reasons => panic!("{reasons:?}"),
                    }
                }
            }
            latest = latest.max(clock.now());
        }
        delivered += requests.iter().filter(|(_, was_delivered)| *was_delivered).count();
    }
    assert!(refused > 0);
    plan.report(format_args!("{delivered} deliveries, and {refused} replays refused"));
}
