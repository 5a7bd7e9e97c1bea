//! No message is delivered twice, whatever happens in between.

use std::fs;

use handseal::{Home, Request};
use serde_json::json;

use crate::support::*;

fn deliver(home: &Home, count: usize) -> Vec<Request> {
    let requests: Vec<_> = (0..count).map(|_| hello(home)).collect();
    requests.iter().for_each(|request| assert_delivered(&home.check(request.clone())));
    requests
}

#[test]
fn nothing_done_to_the_nonce_file_lets_a_replay_through() {
    // Each is given the file as it was after the first message.
    type Damage = fn(&Site, &str);
    let damages: [(&str, Damage); 10] = [
        ("untouched", |_, _| {}),
        ("deleted", |site, _| site.remove(NONCES)),
        ("emptied", |site, _| site.write(NONCES, "")),
        ("older", |site, older| site.write(NONCES, older)),
        ("not text", |site, _| site.write(NONCES, [0xff, 0, b'\n', 0xfe])),
        ("one nonce removed", |site, _| site.edit_lines(NONCES, |lines| drop(lines.remove(2)))),
        ("a nonce and its mark removed", |site, _| {
            site.edit_lines(NONCES, |lines| drop(lines.drain(2..4)))
        }),
        ("only marks left", |site, _| {
            site.edit_lines(NONCES, |lines| lines.retain(|line| line.contains("\"mac\"")))
        }),
        ("torn", |site, older| site.write(NONCES, &site.read(NONCES)[..older.len() + 20])),
        // Unlike a file mode, this also stops root from writing.
        ("a folder in its place", |site, _| {
            site.remove(NONCES);
            fs::create_dir(site.path(NONCES)).unwrap();
        }),
    ];
    for (name, damage) in damages {
        for restart in [true, false] {
            println!("{name}, restart: {restart}");
            let (site, home) = Site::new();
            let mut spent = deliver(&home, 1);
            let older = site.read(NONCES);
            spent.extend(deliver(&home, 2));
            damage(&site, &older);

            let home = if restart { site.restart() } else { home };
            spent.extend(deliver(&home, 1));
            for home in [home, site.restart()] {
                spent
                    .iter()
                    .for_each(|request| assert_rejected(&home.check(request.clone()), "replay"));
                assert_verifies(&home);
            }
        }
    }
}

#[test]
fn a_flood_frees_no_nonce_and_shuts_out_no_other_sender() {
    for lose_file in [false, true] {
        let (site, home) = Site::new();
        site.configure(json!({ "maxNonces": 8 }));
        let [older, oldest] =
            [(); 2].map(|()| home.agent("qa").unwrap().sign("ops", "slow").unwrap());
        site.wait(1);
        let mut flood = Vec::new();
        for _ in 0..40 {
            flood.extend(deliver(&home, 1));
            site.wait(1);
        }
        assert_rejected(&home.check(flood[0].clone()), "stale");
        assert_delivered(&home.check(older));

        if lose_file {
            site.remove(NONCES);
        }
        let home = site.restart();
        assert_rejected(&home.check(flood[0].clone()), "stale");
        assert_rejected(&home.check(flood[39].clone()), "replay");
        assert!(flood.into_iter().all(|request| home.check(request).delivery().is_none()));
        assert_delivered(&home.check(oldest));
        deliver(&home, 1);
    }
}

#[test]
fn an_expired_message_stays_out_when_it_is_in_the_window_again() {
    let widen: fn(&Site) = |site| site.configure(json!({ "maxAgeSeconds": 3600 }));
    for bring_back in [widen, |site| site.clock.set(START)] {
        let (site, home) = Site::new();
        let first = deliver(&home, 1).remove(0);
        site.wait(1000);
        deliver(&home, 1);
        bring_back(&site);

        let refused = |home: &Home| {
            let verdict = home.check(first.clone());
            assert!(verdict.delivery().is_none());
            assert!(matches!(verdict.reasons(), [handseal::Reason::Replay(_)]), "{verdict:?}");
        };
        refused(&home);
        refused(&site.restart());
        site.remove(NONCES);
        refused(&site.restart());
        site.wait(1);
        deliver(&home, 1);
    }
}

#[test]
fn a_sender_that_sends_again_learns_what_became_of_the_first_copy() {
    let (site, home) = Site::new();
    let (delivered, barred) = (deliver(&home, 1).remove(0), hello(&home));
    let config = site.read(CONFIG);
    site.write(CONFIG, "{}");
    assert_rejected(&home.check(barred.clone()), "not-allowed");
    site.write(CONFIG, config);

    for (request, fate) in [(delivered, "as delivered"), (barred, "as rejected")] {
        let verdict = site.restart().check(request);
        assert_rejected(&verdict, "replay");
        assert!(verdict.reasons()[0].to_string().contains(fate), "{verdict:?}");
    }
}
