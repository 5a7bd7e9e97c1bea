//! A home with many keys starts from caches, and no cache makes a key count.

use std::{fs, thread, time::Duration};

use handseal::{ChainKey, Clock, Home, KeyState, PublicKey, Reason, Registry, identity::Statement};
use handseal_identity::{Fault, RegistryFault, sha256};
use serde_json::Value;

use crate::support::*;

const OF_FILES: &str = "identity/keys.cache";
const OF_LOG: &str = "cache/keys-1";
const TREE: &str = "cache/registry-tree-1";
const HEAD: &str = "cache/head.json";

/// A home with 300 more agents and as many retirements. The last is of `qa`'s key `old`.
fn site() -> Site {
    let ((site, home), owner) = (Site::new(), key("owner"));
    let named = |name: String| (id(&name), PublicKey(seed(&name)));
    let agents = Vec::from_iter((0..300).map(|n| named(format!("agent-{n}"))));
    let retired = |key| Statement::retired(id("qa"), key, START, &owner).unwrap();
    let mut statements = Statement::list_from_json(&site.read(STATEMENTS)).unwrap();
    statements.extend((0..300).map(|n| retired(PublicKey(seed(&n.to_string())))));
    statements.push(retired(key("old").public()));
    site.write(STATEMENTS, Statement::list_to_json(&statements));
    let registry = Registry::from_json(&site.read(REGISTRY), &home.owners().unwrap()).unwrap();
    let added = agents.iter().map(|(agent, key)| (agent, *key));
    site.write(REGISTRY, registry.with(added, &owner, START).unwrap().to_json());
    cache(&site);
    site
}

/// A file that has only just changed is not cached, since it could change again unnoticed.
fn cache(site: &Site) {
    thread::sleep(Duration::from_millis(50));
    let home = site.restart();
    assert_delivered(&home.check(hello(&home)));
    assert!(site.path(OF_FILES).exists() && site.path(OF_LOG).exists());
}

fn fault(home: &Home) -> RegistryFault {
    home.checker().unwrap().keys_in_force().registry.clone().unwrap_err()
}

/// Puts one key in the place of another in both caches, as the holder of the chain key could.
fn forge(site: &Site, retired: PublicKey, forged: PublicKey) {
    let (mut bulk, head) = (fs::read(site.path(OF_LOG)).unwrap(), site.read(HEAD));
    let json = fs::read(site.path(OF_FILES)).unwrap().split_off(bulk.len());
    let json = String::from_utf8(json).unwrap();
    let start = json.parse::<Value>().unwrap()["keys"]["registry"][1].as_u64().unwrap() as usize;
    let before = sha256(&bulk[start..]).to_string();
    let at = bulk.windows(32).position(|bytes| bytes == retired.0).unwrap();
    bulk[at..][..32].copy_from_slice(&forged.0);
    let [json, head] =
        [json, head].map(|it| it.replace(&before, &sha256(&bulk[start..]).to_string()));
    let key = ChainKey::new(&seed("chain")).derive(HEAD);
    let mut head = head.as_bytes()[..head.rfind(r#","mac":"#).unwrap()].to_vec();
    key.seal(&mut head);
    site.write(HEAD, head);
    site.write(OF_FILES, [&bulk, json.as_bytes()].concat());
    site.write(OF_LOG, bulk);
}

#[test]
fn a_cached_retirement_lets_its_key_count_until_its_time_and_keeps_it_spent() {
    let site = site();
    assert_delivered(&site.restart().check(site.signed_with("qa", "old")));
    site.wait(1);
    let verdict = site.restart().check(site.signed_with("qa", "old"));
    assert!(matches!(verdict.reasons(), [Reason::Envelope(Fault::Retired { .. })]), "{verdict:?}");
    let again = site.restart().add_key(&id("new"), Some(key("old").public()));
    assert!(matches!(again, Err(handseal::Error::KeySpent)), "{again:?}");
}

#[test]
fn a_retirement_forged_in_the_caches_counts_for_nothing_and_is_passed_on_to_nobody() {
    let (site, [old, thief]) = (site(), ["old", "thief"].map(|name| key(name).public()));
    forge(&site, old, thief);
    let home = site.restart();
    assert_rejected(&home.check(site.signed_with("qa", "thief")), "unknown-sender");
    // So the caches were read.
    assert_rejected(&home.check(site.signed_with("qa", "old")), "unknown-sender");
    assert!(home.keys().unwrap().iter().all(|key| key.public_key != thief));
    home.revoke_key(&id("qa"), None, None).unwrap();
    let passed_on = [home.export_keys().unwrap(), site.read(STATEMENTS), site.read(LOG)];
    assert!(!passed_on.concat().contains(&thief.to_string()));
    assert_rejected(&site.restart().check(site.signed_with("qa", "qa")), "revoked");
}

#[test]
fn a_registry_forged_in_a_cache_is_passed_over() {
    let (site, [real, thief]) = (site(), ["qa", "thief"].map(|name| key(name).public()));
    let mut bytes = fs::read(site.path(OF_FILES)).unwrap();
    for (from, to) in
        [(real.to_string(), thief.to_string()), (real.id().to_string(), thief.id().to_string())]
    {
        let at = bytes.windows(from.len()).position(|it| it == from.as_bytes()).unwrap();
        bytes[at..][..to.len()].copy_from_slice(to.as_bytes());
    }
    site.write(OF_FILES, bytes);
    assert_rejected(&site.restart().check(site.signed_with("qa", "thief")), "unknown-sender");
    assert_delivered(&site.restart().check(site.signed_with("qa", "qa")));
}

#[test]
fn a_change_to_a_file_outweighs_its_cache() {
    let site = site();
    let (statements, registry) = (site.read(STATEMENTS), site.read(REGISTRY));
    let [old, thief] = ["old", "thief"].map(|name| key(name).public().to_string());
    let running = site.restart();
    assert_delivered(&running.check(hello(&running)));
    site.write(STATEMENTS, statements.replace(&old, &thief));
    for home in [&running, &site.restart()] {
        assert!(
            matches!(fault(home), RegistryFault::Statements(why) if why.contains("not verify"))
        );
    }
    site.write(STATEMENTS, &statements);
    cache(&site);
    site.write(REGISTRY, registry.replace("agent-299", "agent-300"));
    assert_eq!(fault(&site.restart()), RegistryFault::Altered);

    site.write(REGISTRY, registry);
    cache(&site);
    let revoked = Statement::revoked(id("qa"), key("qa").public(), site.clock.now(), &key("owner"));
    let all = [Statement::list_from_json(&statements).unwrap(), vec![revoked.unwrap()]].concat();
    site.write(STATEMENTS, Statement::list_to_json(&all));
    assert_rejected(&site.restart().check(site.signed_with("qa", "qa")), "revoked");
}

#[test]
fn a_cache_that_is_torn_lost_or_old_changes_no_answer() {
    let site = site();
    let home = site.restart();
    finish(&home, "job");
    home.prove(&"job".parse().unwrap()).unwrap();
    let files = [OF_FILES, OF_LOG, HEAD, TREE];
    let older = files.map(|file| fs::read(site.path(file)).unwrap());
    let statements = site.read(STATEMENTS);
    home.revoke_key(&id("qa"), None, None).unwrap();
    home.rotate_key(&id("ops"), None).unwrap();
    finish(&home, "later");
    drop(home);
    for (file, older) in files.into_iter().zip(older) {
        for damage in 0..3 {
            cache(&site);
            // Then the log's keys are not those of the files, and need their own cache.
            site.write(STATEMENTS, &statements);
            let mut bytes = fs::read(site.path(file)).unwrap();
            let middle = bytes.len() * 2 / 3;
            bytes[middle] ^= 1;
            site.write(file, [&bytes[..], &older, &[]][damage]);
            let home = site.restart();
            assert_rejected(&home.check(site.signed_with("qa", "qa")), "revoked");
            let keys = home.keys().unwrap();
            assert_eq!(keys.iter().filter(|key| key.state == KeyState::Retired).count(), 302);
            let proof = home.prove(&"later".parse().unwrap()).unwrap();
            let report = outsider(key("owner").public()).verify_proof(&proof).unwrap();
            assert!(report.is_clean() && !proof.contains("agent-1"), "{file} {damage}: {report:?}");
        }
    }
    let is_statement = |record: &Value| record["action"] == "keys.statement";
    assert_eq!(records(site.restart().store()).into_iter().filter(is_statement).count(), 304);
}

#[test]
fn a_retirement_that_a_stranger_put_in_the_file_makes_no_key_count() {
    let (site, home) = Site::new();
    let said = Statement::retired(id("qa"), key("thief").public(), START, &key("thief")).unwrap();
    let all = [Statement::list_from_json(&site.read(STATEMENTS)).unwrap(), vec![said]].concat();
    site.write(STATEMENTS, Statement::list_to_json(&all));
    assert_rejected(&home.check(site.signed_with("qa", "thief")), "unknown-sender");
    assert_verifies(&home);
}

#[test]
fn only_signing_and_logging_write_the_cache_of_the_files() {
    let site = site();
    site.remove(OF_FILES);
    let home = site.restart();
    assert_verifies(&home);
    home.export_keys().unwrap();
    assert!(!site.path(OF_FILES).exists());
    hello(&home);
    assert!(site.path(OF_FILES).exists());
}
