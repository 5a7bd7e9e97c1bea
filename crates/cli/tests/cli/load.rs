//! Many processes, and many messages.

use std::{sync::Barrier, thread};

use crate::support::*;

fn eight_at_once(work: impl Fn() -> Ran + Sync) -> [Ran; 8] {
    let start = Barrier::new(8);
    let work = || {
        start.wait();
        work()
    };
    thread::scope(|scope| [(); 8].map(|()| scope.spawn(work)).map(|thread| thread.join().unwrap()))
}

fn sign_many(site: &Site, count: usize) -> String {
    site.pipe(&format!("{SIGN} --lines"), &"hello\n".repeat(count)).exits(0).out
}

#[test]
fn eight_checkers_deliver_each_of_a_thousand_requests_once() {
    let site = Site::new();
    let requests = sign_many(&site, 1000);
    let mut deliveries = [0; 1000];
    for ran in eight_at_once(|| site.pipe("check --json", &requests)) {
        assert_eq!((ran.out.lines().count(), &*ran.err), (1000, ""));
        for (verdict, count) in ran.out.lines().zip(&mut deliveries) {
            let verdict: serde_json::Value = verdict.parse().unwrap();
            match verdict["decision"].as_str() {
                Some("deliver") => *count += 1,
                _ => assert_eq!(verdict["reasons"][0]["code"], "replay"),
            }
        }
    }
    assert_eq!(deliveries, [1; 1000]);
    assert_eq!(site.run("verify --json").exits(0).json()["messages"]["messages_valid"], 1000);
    assert_eq!(site.run("audit tail -n 9000 --outcome denied").exits(0).out.lines().count(), 7000);
}

#[test]
fn eight_first_sends_leave_one_key_and_a_valid_registry() {
    let site = Site::empty();
    site.write(CONFIG, "{tools:{agentToAgent:{enabled:true,allow:['researcher','writer']}}}");
    let requests = eight_at_once(|| site.pipe(SIGN, "hello")).map(|ran| ran.exits(0).out);

    assert_eq!(site.files("home/secrets/agent-keys").len(), 1);
    assert_eq!(site.run("keys list").exits(0).prints("active").out.lines().count(), 1);
    site.pipe("check", &requests.concat()).exits(0);
    assert_eq!(site.run("verify --json").exits(0).json()["messages"]["messages_valid"], 8);
}

#[test]
fn fifty_thousand_messages_free_no_nonce_and_shut_out_no_other_sender() {
    let site = Site::new();
    let [older, also_older] =
        [(); 2].map(|()| site.run("sign --from writer --to researcher slow").exits(0).out);
    let first = site.hello();
    site.pipe("check", &first).exits(0);
    let flood = sign_many(&site, 50_000);
    assert_eq!(site.pipe("check --json", &flood).exits(0).out.lines().count(), 50_000);

    let refuses_replays_and_delivers = |older| {
        let input = [&first, flood.lines().last().unwrap(), older, &site.hello()].concat();
        let verdicts = site.pipe("check --json", &input).exits(1).json_lines();
        let codes: Vec<_> =
            verdicts.iter().map(|verdict| verdict["reasons"][0]["code"].as_str()).collect();
        assert_eq!(codes, [Some("replay"), Some("replay"), None, None]);
    };
    refuses_replays_and_delivers(&older);
    site.remove(NONCES);
    refuses_replays_and_delivers(&also_older);
}
