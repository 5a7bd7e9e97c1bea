//! Which bundle follows which, and what a home knows of a partner after a restart or a restore.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering},
    },
    time::{Duration, Instant},
};

use handseal::{
    Bundle, Clock, Imported, PartnerState,
    flow::{BundleUrl, Fetch, Fetched},
};
use serde_json::{Value, json};

use crate::support::{orgs::*, *};

fn revoke(org: &Org) {
    org.home.revoke_key(&id("assistant"), None, None).unwrap();
}

fn partner_records(org: &Org) -> Vec<Value> {
    let all = records(org.home.store()).into_iter();
    all.filter(|it| it["action"] == "registry.partner" && it["detail"]["org"] == "globex").collect()
}

#[test]
fn a_partner_cannot_roll_its_bundle_back() {
    let [acme, globex, _] = trio();
    let (first, second) = (globex.bundle(), globex.bundle());
    assert_eq!(acme.import(&second).unwrap(), Imported::Renewed);
    assert!(partner_records(&acme).pop().unwrap().to_string().len() < 600);
    assert_eq!(acme.import(&second).unwrap(), Imported::Unchanged);
    assert_refused(acme.import(&first), "bundle", "older");
    assert_refused(
        acme.import(&globex.home.bundle(2 * DAY).unwrap().to_json()),
        "bundle",
        "other content",
    );

    let (stolen, old) = (globex.hello(&acme), Bundle::from_json(&second).unwrap());
    revoke(&globex);
    assert_eq!(acme.refresh(&globex), Imported::Changed);
    // The old keys under a later counter, which the renewal key alone can sign.
    globex.site.wait(1);
    let keys = serde_json::from_str(&json!(old)["keys"].to_string()).unwrap();
    let renewed = Bundle::issue(
        old.statement().clone(),
        keys,
        &globex.key("log"),
        globex.site.clock.now(),
        DAY,
    );
    assert_refused(acme.import(&renewed.unwrap().to_json()), "bundle", "older");
    // And under a later statement, which takes no revocation back.
    acme.import(&globex.forge_bundle(|keys| *keys = json!(old)["keys"].take())).unwrap();
    assert_rejected(&acme.site.restart().check(stolen.clone()), "revoked");

    acme.home.remove_partner(&"globex".parse().unwrap()).unwrap();
    acme.home.add_partner(&"globex".parse().unwrap(), globex.owner(), None).unwrap();
    assert_refused(acme.import(&second), "bundle", "older");
    assert_rejected(&acme.home.check(stolen), "revoked");
    assert_verifies(&acme.home);
}

#[test]
fn no_change_to_a_bundle_on_its_way_is_accepted() {
    let [acme, globex, _] = trio();
    globex.home.rotate_key(&id("clerk"), None).unwrap();
    revoke(&globex);
    globex.home.rotate_owner(&[]).unwrap();
    let (bundle, before) = (globex.bundle(), records(acme.home.store()).len());
    for at in (0..bundle.len()).step_by(3) {
        let mut bytes = bundle.clone().into_bytes();
        bytes[at] = if bytes[at] == b'1' { b'2' } else { b'1' };
        assert_eq!(
            acme.import(&String::from_utf8(bytes).unwrap()).unwrap_err().code().as_str(),
            "bundle",
            "at {at}"
        );
    }
    assert_refused(
        acme.import(&bundle.replacen("\"version\":1", "\"version\":2", 1)),
        "bundle",
        "newer handseal",
    );
    assert_refused(
        acme.import(&format!("{{\"a\":\"{}\"}}", "a".repeat(1 << 20))),
        "bundle",
        "512 KiB",
    );
    assert_eq!(records(acme.home.store()).len(), before);
    let pretty = serde_json::to_string_pretty(&bundle.parse::<Value>().unwrap()).unwrap();
    assert_eq!(acme.import(&pretty.replace('\n', "\r\n")).unwrap(), Imported::Changed);
}

#[test]
fn no_bundle_stops_our_log_or_makes_it_fail() {
    let [acme, globex, _] = trio();
    acme.deal(&globex, "job");
    assert_delivered(&acme.home.check(globex.hello(&acme)));
    let revoking = |first: usize, count: usize| {
        let ended = |n| json!({ "agent": "a".repeat(64), "key": handseal::PublicKey(seed(&format!("{n}"))), "at": "1970-01-01T00:00:00.000Z" });
        globex.forge_bundle(|keys| keys["revoked"] = (first..first + count).map(ended).collect())
    };
    acme.import(&revoking(0, 1000)).unwrap();
    // The largest record: a full bundle, and all that is kept beside one.
    acme.import(&revoking(1000, 3200)).unwrap();
    assert_refused(acme.import(&revoking(0, 0)), "bundle", "leaves out 4200");

    let home = acme.site.restart();
    assert_delivered(&home.check(acme.assistant().sign("clerk", "hello").unwrap()));
    assert_delivered(&home.check(globex.hello(&acme)));
    assert_verifies(&home);
    // If that was a thief, the true owner's successor is still heard.
    globex.home.rotate_owner(&[]).unwrap();
    assert_eq!(acme.refresh(&globex), Imported::Changed);
    assert_verifies(&acme.home);
}

#[test]
fn expiry_and_removal_refuse_that_partner_alone_and_void_no_evidence() {
    let [acme, globex, initech] = trio();
    acme.deal(&globex, "job");
    acme.import(&initech.home.bundle(1000 * DAY).unwrap().to_json()).unwrap();
    acme.site.clock.advance(DAY);
    globex.refresh(&acme);
    assert_rejected(&acme.home.check(globex.hello(&acme)), "partner-expired");
    assert_refused(acme.record(&globex.ask(&acme, "late")), "partner-expired", "expired at");
    assert_delivered(&acme.home.check(initech.hello(&acme)));
    assert_delivered(&acme.home.check(acme.assistant().sign("clerk", "hello").unwrap()));
    let states = Vec::from_iter(acme.home.partners().unwrap().iter().map(|it| it.state));
    assert_eq!(states, [PartnerState::Expired, PartnerState::Active]);
    acme.site.clock.advance(6 * DAY);
    assert_rejected(&acme.home.check(initech.hello(&acme)), "partner-expired");

    acme.refresh(&globex);
    assert_delivered(&acme.home.check(globex.hello(&acme)));
    acme.home.remove_partner(&"globex".parse().unwrap()).unwrap();
    assert_rejected(&acme.home.check(globex.hello(&acme)), "unknown-sender");
    assert_refused(acme.import(&globex.bundle()), "bundle", "not a partner");
    assert!(acme.auditor(&globex).verify_proof(&acme.prove("job")).unwrap().is_clean());
    assert!(acme.export(acme.auditor(&globex)).is_clean());
}

#[test]
fn a_wrong_clock_on_either_side_leaves_nobody_stuck() {
    let [acme, globex, _] = trio();
    let now = acme.site.clock.now();
    acme.site.clock.set(now.after(300 * DAY));
    let ahead = globex.bundle();
    acme.site.clock.set(now.after(DAY / 24));
    assert_refused(acme.import(&ahead), "bundle", "check both clocks");

    acme.site.clock.set(now.after(300 * DAY));
    acme.import(&ahead).unwrap();
    acme.site.clock.set(now.after(DAY / 24));
    assert_rejected(&acme.home.check(globex.hello(&acme)), "partner-expired");
    assert_eq!(acme.refresh(&globex), Imported::Renewed);
    assert_delivered(&acme.home.check(globex.hello(&acme)));
}

#[test]
fn one_refresh_catches_up_after_a_month_of_rotations() {
    let [acme, globex, _] = trio();
    let thief = Org::new("globex", "globex", &acme.site.clock);
    for _ in 0..3 {
        acme.site.clock.advance(10 * DAY);
        globex.home.rotate_key(&id("assistant"), None).unwrap();
        globex.home.rotate_owner(&[]).unwrap();
    }
    globex.home.revoke_key(&id("clerk"), None, None).unwrap();
    assert_eq!(acme.refresh(&globex), Imported::Changed);
    assert_delivered(&acme.home.check(globex.hello(&acme)));
    assert_rejected(
        &acme.home.check(globex.forge("clerk", "clerk@globex", "assistant@acme")),
        "revoked",
    );
    assert_rejected(
        &acme.home.check(globex.forge("assistant", "assistant@globex", "assistant@acme")),
        "unknown-sender",
    );

    assert_refused(acme.import(&thief.forge_bundle(|_| {})), "bundle", "does not succeed");
    thief.home.rotate_owner(&[]).unwrap();
    assert_refused(acme.import(&thief.bundle()), "bundle", "does not succeed");
    assert_verifies(&acme.home);
}

#[test]
fn the_owner_key_stays_offline_and_only_the_named_key_renews() {
    let [acme, globex, _] = trio();
    let site = Site::by(&acme.site.clock);
    let server = site.options().init([""; 0], Some(globex.owner())).unwrap();
    let (key, copy) = (server.log_key().unwrap(), || {
        server.import_keys(&globex.home.export_keys().unwrap()).unwrap()
    });
    assert_refused(globex.home.name_renewer(key), "setup", "keys add --log");
    globex.home.add_log_key(Some(key)).unwrap();
    copy();
    assert_refused(server.bundle(DAY), "setup", "org renewer");

    let before = globex.bundle();
    globex.home.name_renewer(key).unwrap();
    revoke(&globex);
    copy();
    assert_refused(globex.home.bundle(DAY), "setup", "another home renews");
    acme.import(&server.bundle(DAY).unwrap().to_json()).unwrap();
    assert_rejected(
        &acme.home.check(globex.forge("assistant", "assistant@globex", "assistant@acme")),
        "revoked",
    );
    assert_refused(acme.import(&before), "bundle", "older");

    // A change that came without the owner's word for partners.
    globex.home.rotate_key(&id("clerk"), None).unwrap();
    let mut export: Value = globex.home.export_keys().unwrap().parse().unwrap();
    export["statements"].as_array_mut().unwrap().retain(|said| said["type"] != "org");
    server.import_keys(&export.to_string()).unwrap();
    assert_refused(server.bundle(DAY), "setup", "not those that the owner last signed");
    assert_eq!(globex.site.read(STATEMENTS).matches("\"type\": \"org\"").count(), 1);
}

#[test]
fn our_word_on_partners_travels_and_outlives_our_owner() {
    let [acme, globex, initech] = trio();
    let before = acme.home.export_keys().unwrap();
    acme.home.remove_partner(&"initech".parse().unwrap()).unwrap();
    let next = acme.home.rotate_owner(&[]).unwrap();
    assert_delivered(&acme.home.check(globex.hello(&acme)));

    let site = Site::by(&acme.site.clock);
    site.write(CONFIG, acme.site.read(CONFIG));
    let other = site.options().init([""; 0], Some(next)).unwrap();
    let mut export: Value = acme.home.export_keys().unwrap().parse().unwrap();
    other.import_keys(&export.to_string()).unwrap();
    export["partners"] = before.parse::<Value>().unwrap()["partners"].take();
    other.import_keys(&export.to_string()).unwrap();
    other.import_bundle(&globex.bundle()).unwrap();
    assert_delivered(&other.check(globex.hello(&acme)));
    assert_refused(other.import_bundle(&initech.bundle()), "bundle", "not a partner");
    assert_verifies(&other);
    assert_verifies(&acme.home);
}

#[test]
fn a_restore_or_a_recovery_forgets_no_revocation_and_no_removal() {
    let damages: [fn(&Site, &[String; 2]); 3] = [
        |site, [log, checkpoint]| {
            site.write(LOG, log);
            site.write(CHECKPOINT, checkpoint);
        },
        |site, _| site.remove(CHAIN_KEY),
        |site, _| {
            site.edit_lines(LOG, |lines| lines[1] = "damaged\n".into());
            std::fs::remove_dir_all(site.path("identity/partners")).unwrap();
        },
    ];
    for damage in damages {
        let [acme, globex, initech] = trio();
        let (backup, old) = ([LOG, CHECKPOINT].map(|file| acme.site.read(file)), globex.bundle());
        revoke(&globex);
        acme.refresh(&globex);
        acme.home.remove_partner(&"initech".parse().unwrap()).unwrap();
        acme.home.flush();
        damage(&acme.site, &backup);
        let home = acme.site.restart();
        home.recover().unwrap();
        acme.site.wait(1);

        assert_refused(home.import_bundle(&old), "bundle", "older");
        assert_rejected(
            &home.check(globex.forge("assistant", "assistant@globex", "assistant@acme")),
            "revoked",
        );
        assert_rejected(&home.check(initech.hello(&acme)), "unknown-sender");
        assert_delivered(&acme.site.restart().check(globex.forge(
            "clerk",
            "clerk@globex",
            "assistant@acme",
        )));
        assert_ne!(home.verify().unwrap().severity(), Some(handseal::Severity::Fail));
    }
}

#[test]
fn the_counter_survives_the_issuers_recovery() {
    let [acme, globex, _] = trio();
    acme.refresh(&globex);
    globex.site.remove(CHAIN_KEY);
    globex.site.wait(1);
    let home = globex.site.restart();
    home.recover().unwrap();
    assert_eq!(acme.import(&home.bundle(DAY).unwrap().to_json()).unwrap(), Imported::Renewed);
}

/// Answers for `globex` with what a closure gives, and never for anybody else.
struct Server(Box<dyn Fn() -> String + Send + Sync>, Arc<AtomicUsize>, Mutex<Vec<Fetched>>);

impl Fetch for Server {
    fn fetch(&self, url: &BundleUrl, _: usize, done: Fetched) {
        if url.to_string() != "https://globex.example/.well-known/handseal" {
            return self.2.lock().unwrap().push(done);
        }
        self.1.fetch_add(1, Ordering::SeqCst);
        done(Ok(self.0().into()));
    }
}

fn poll(
    acme: &Org,
    globex: &Arc<Org>,
    seconds: u64,
    serve: fn(&Org) -> String,
) -> (handseal::flow::Polling, Arc<AtomicUsize>) {
    acme.site.configure(json!({ "partnerPollSeconds": seconds }));
    let url = "https://globex.example".parse().unwrap();
    acme.home.add_partner(&"globex".parse().unwrap(), globex.owner(), Some(&url)).unwrap();
    let (fetches, globex) = (Arc::<AtomicUsize>::default(), globex.clone());
    let server = Server(Box::new(move || serve(&globex)), fetches.clone(), Mutex::default());
    (acme.home.poll_partners(server).unwrap(), fetches)
}

fn until(mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < Duration::from_secs(50), "it never came to hold");
        std::thread::sleep(Duration::from_millis(20));
    }
}

#[test]
fn polling_logs_a_revocation_and_no_needless_renewal_while_others_hang() {
    let [acme, globex, initech] = trio();
    for number in 0..20 {
        let url = format!("https://hangs-{number}.example").parse().unwrap();
        acme.home
            .add_partner(&format!("a{number}").parse().unwrap(), initech.owner(), Some(&url))
            .unwrap();
    }
    let globex = Arc::new(globex);
    let (_polling, fetches) = poll(&acme, &globex, 1, Org::bundle);
    let before = partner_records(&acme).len();
    until(|| fetches.load(Ordering::SeqCst) >= 2);
    revoke(&globex);
    until(|| {
        codes(&acme.home.check(globex.forge("assistant", "assistant@globex", "assistant@acme")))
            == ["revoked"]
    });
    assert_eq!(partner_records(&acme).len(), before + 1);
}

#[test]
fn an_unknown_key_brings_the_next_poll_forward() {
    let [acme, globex, _] = trio();
    let globex = Arc::new(globex);
    let (_polling, fetches) = poll(&acme, &globex, 3600, Org::bundle);
    until(|| fetches.load(Ordering::SeqCst) == 1);
    globex.home.rotate_key(&id("assistant"), None).unwrap();
    until(|| acme.home.check(globex.hello(&acme)).is_verified());
    assert_eq!(fetches.load(Ordering::SeqCst), 2);
}

#[test]
fn a_url_is_https_or_on_loopback() {
    let read = |url: &str| url.parse::<BundleUrl>().map(|url| url.to_string());
    assert_eq!(read(" HTTPS://a.example/ ").unwrap(), "https://a.example/.well-known/handseal");
    assert_eq!(read("http://[::1]:8/acme.bundle").unwrap(), "http://[::1]:8/acme.bundle");
    for url in [
        "http://a.example",
        "http://127.0.0.1@a.example",
        "https://u:p@a.example",
        "wss://a.example",
        "a.example",
        "https://a:x",
    ] {
        assert!(read(url).is_err(), "{url}");
    }
}

#[test]
fn a_publisher_that_is_restored_is_believed_again_even_after_a_fast_clock() {
    for ahead in [Duration::ZERO, 30 * DAY] {
        let [acme, globex, _] = trio();
        // It stands for the state that the restore has lost.
        let lost = Org::new(
            "globex",
            "globex",
            &Arc::new(handseal::ManualClock::new(START.after(DAY / 2 + ahead))),
        );
        acme.site.clock.advance(DAY / 2);
        lost.site.clock.set(acme.site.clock.now());
        acme.refresh(&lost);
        if ahead.is_zero() {
            assert!(
                acme.import(&globex.bundle())
                    .unwrap_err()
                    .to_string()
                    .contains("recover --restored")
            );
        }
        globex.site.clock.advance(Duration::from_secs(1));
        globex.home.recover_restored().unwrap();
        assert_eq!(acme.refresh(&globex), Imported::Changed);
    }
}

#[test]
fn pinning_another_key_and_the_first_again_forgets_no_revocation() {
    let [acme, globex, _] = trio();
    let (old, hello) = (globex.bundle(), globex.hello(&acme));
    revoke(&globex);
    acme.refresh(&globex);
    acme.trust(&Org::new("globex", "other", &acme.site.clock));
    acme.home.add_partner(&"globex".parse().unwrap(), globex.owner(), None).unwrap();
    acme.import(&old).unwrap();
    assert_eq!(codes(&acme.home.check(hello)), ["revoked"]);
}

#[test]
fn a_url_with_anothers_bundle_adds_no_partner() {
    let [acme, globex, initech] = trio();
    let (bundle, url) = (globex.bundle(), "https://globex.example".parse().unwrap());
    let server = Server(Box::new(move || bundle.clone()), Arc::default(), Mutex::default());
    let add =
        |name: &str, owner| acme.home.add_partner_at(&name.parse().unwrap(), owner, &url, &server);
    let before = partner_records(&acme).len();
    assert!(add("globex", initech.owner()).unwrap_err().to_string().contains("nor its successor"));
    assert!(add("globx", globex.owner()).unwrap_err().to_string().contains("and not of"));
    assert_eq!(partner_records(&acme).len(), before);
    assert_eq!(add("globex", globex.owner()).unwrap().unwrap(), Imported::Renewed);
}
