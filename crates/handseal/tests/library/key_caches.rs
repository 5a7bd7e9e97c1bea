//! A home with many keys starts from caches, and no cache makes a key count.

use std::{fs, thread, time::Duration};

use handseal::{ChainKey, Clock, Home, KeyState, PublicKey, Reason, Registry, identity::Statement};
use handseal_identity::{Fault, RegistryFault, sha256};
use serde_json::Value;

use crate::support::*;

const OF_FILES: &str = "identity/keys.cache";
const OF_LOG: &str = "cache/keys";
const TREE: &str = "cache/registry-tree";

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

/// Changes a cache's retirements and its JSON, as the holder of the chain key could.
fn forge(site: &Site, file: &str, edit: impl Fn(&mut Vec<u8>, &mut String)) {
    let mut bytes = fs::read(site.path(file)).unwrap();
    let end = bytes.iter().rposition(|byte| *byte == b'\n').unwrap();
    let mut json = String::from_utf8(bytes.split_off(end + 1)).unwrap();
    let cache: Value = json.parse().unwrap();
    let keys = if file == OF_LOG { &cache["state"][1][0] } else { &cache["keys"] };
    let mut retirements = bytes.split_off(keys["registry"][1].as_u64().unwrap() as usize);
    retirements.pop();
    edit(&mut retirements, &mut json);
    let hash = sha256(&retirements).to_string();
    let mut json = json.replace(keys["retirements"].as_str().unwrap(), &hash).into_bytes();
    if file == OF_LOG {
        json.truncate(json.len() - r#","mac":""}"#.len() - 64);
        ChainKey::new(&seed("chain")).derive(file).seal(&mut json);
    }
    site.write(file, [&bytes[..], &retirements, b"\n", &json].concat());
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
    for file in [OF_FILES, OF_LOG] {
        forge(&site, file, |retirements, _| {
            let at = retirements.windows(32).position(|bytes| bytes == old.0).unwrap();
            retirements[at..][..32].copy_from_slice(&thief.0);
        });
    }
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
    let files = [OF_FILES, OF_LOG, "cache/head.json", TREE];
    let older = files.map(|file| fs::read(site.path(file)).unwrap());
    home.revoke_key(&id("qa"), None, None).unwrap();
    home.rotate_key(&id("ops"), None).unwrap();
    finish(&home, "later");
    drop(home);
    for (file, older) in files.into_iter().zip(older) {
        for damage in 0..3 {
            cache(&site);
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
    let is_statement = |record: &Value| record["action"] == "identity.statement";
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
