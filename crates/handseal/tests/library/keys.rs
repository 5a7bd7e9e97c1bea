//! First sends, key files and owners.

use handseal::{Added, Error, Home, LedgerError, Request};
use handseal_identity::RegistryFault;

use crate::support::{forger::Forger, *};

const MAIN_KEY: &str = "secrets/agent-keys/main.json";

fn send(home: &Home, from: &str) -> Result<Request, Error> {
    home.agent(from)?.sign("ops", "hello")
}

#[test]
fn a_first_send_makes_a_key_only_for_an_agent_that_the_config_names() {
    for (list, allow, agent, enrolled) in [
        ("{id:'qa'}", "'*'", "qa", true),
        ("{id:'qa'}", "'*'", "typo", false),
        ("{id:'qa'}", "'*'", "main", false),
        ("", "'*'", "main", true),
        ("", "'*'", "qa", false),
        ("", "'qa','ops'", "qa", true),
    ] {
        let site = Site::empty();
        site.write(CONFIG, format!("{{agents:{{list:[{list}]}},tools:{{agentToAgent:{{enabled:true,allow:[{allow}]}}}}}}"));
        let home = site.restart();
        match send(&home, agent) {
            Ok(request) if enrolled => assert_delivered(&home.check(request)),
            Err(Error::Unlisted { .. }) if !enrolled => {}
            other => panic!("{agent} under [{list}] and [{allow}]: {other:?}"),
        }
        assert_eq!(home.keys().unwrap().len(), usize::from(enrolled));
        assert_verifies(&home);
    }
}

#[test]
fn a_first_send_finishes_one_that_made_its_key_and_no_owner_yet() {
    let site = Site::empty();
    site.write(CONFIG, "{tools:{agentToAgent:{enabled:true,allow:['*']}}}");
    site.write_key(MAIN_KEY, "main");
    let home = site.restart();
    assert_delivered(&home.check(hello(&home)));
    assert_eq!(home.public_key(&id("main")).unwrap(), key("main").public());
}

#[test]
fn without_the_owner_key_a_first_send_waits_for_the_owner() {
    let ((_owner_site, owner), site) = (Site::new(), Site::empty());
    site.write(
        CONFIG,
        "{agents:{list:[{id:'far'}]},tools:{agentToAgent:{enabled:true,allow:['*']}}}",
    );
    let home = site.options().init([""; 0], Some(key("owner").public())).unwrap();
    let Err(Error::Unregistered { key: public, .. }) = send(&home, "far") else { panic!("signed") };
    assert!(matches!(home.add_key(&id("x"), Some(key("x").public())), Err(Error::NotOwner(_))));
    assert!(!site.path(OWNER_KEY).exists());

    assert_eq!(owner.add_key(&id("far"), Some(public)).unwrap(), Added::Registered(public));
    home.import_keys(&owner.export_keys().unwrap()).unwrap();
    assert_delivered(&home.check(send(&home, "far").unwrap()));
}

#[test]
fn a_key_is_never_replaced() {
    let (site, home) = Site::new();
    let (registry, stranger) = (site.read(REGISTRY), key("stranger").public());
    assert!(matches!(home.add_key(&id("main"), Some(stranger)), Err(Error::OtherKeyRegistered(_))));
    assert!(matches!(home.add_key(&id("x"), Some(key("ops").public())), Err(Error::KeyInUse(_))));
    assert!(matches!(site.options().init(AGENTS, None), Err(Error::HomeExists(_))));

    site.write(MAIN_KEY, "damaged");
    assert!(matches!(send(&home, "main"), Err(Error::Ledger(LedgerError::Damaged { .. }))));
    assert_eq!(site.read(MAIN_KEY), "damaged");
    site.write_key(MAIN_KEY, "stranger");
    assert!(matches!(send(&home, "main"), Err(Error::OtherKeyRegistered(_))));
    site.remove(MAIN_KEY);
    assert!(matches!(send(&home, "main"), Err(Error::KeyMissing { .. })));
    assert!(matches!(home.add_key(&id("main"), None), Err(Error::KeyMissing { .. })));
    assert!(!site.path(MAIN_KEY).exists());
    assert_eq!(site.read(REGISTRY), registry);
}

#[test]
fn a_lost_or_altered_registry_is_not_signed_anew() {
    let (site, home) = Site::new();
    assert_delivered(&home.check(hello(&home)));
    site.write(REGISTRY, site.read(REGISTRY).replace("\"qa\"", "\"qb\""));
    assert!(matches!(
        home.add_key(&id("x"), None),
        Err(Error::Ledger(LedgerError::Registry(RegistryFault::Altered)))
    ));
    site.remove(REGISTRY);
    assert!(matches!(
        send(&home, "main"),
        Err(Error::Ledger(LedgerError::Registry(RegistryFault::Missing)))
    ));
    assert!(!site.path(REGISTRY).exists());
}

#[test]
fn an_unpinned_owner_vouches_for_the_past_alone() {
    let (site, home) = Site::new();
    let (old, new) = (key("owner").public(), key("owner-2").public());
    assert_delivered(&home.check(hello(&home)));
    assert!(matches!(home.unpin_owner(old), Err(Error::LastOwner)));
    assert!(matches!(home.unpin_owner(new), Err(Error::NotPinned(_))));
    assert_eq!([(); 2].map(|()| home.pin_owner(new, None).unwrap()), [true, false]);

    site.wait(1);
    home.unpin_owner(old).unwrap();
    site.wait(1);
    assert_rejected(&home.check(site.signed_with("main", "main")), "registry");
    assert_eq!(assert_verifies(&home), 1);

    let mut forger = Forger::of(&home);
    forger.records[4]["time"] = forger.records.last().unwrap()["time"].clone();
    assert_eq!(findings(&forger.verify(&home)), [("unknown_key", 4)]);
    let outsider = outsider(new).verify(&*home.store().snapshot().unwrap()).unwrap();
    assert_eq!(
        findings(&outsider),
        [
            ("untrusted_owner", 1),
            ("untrusted_owner", 2),
            ("checkpoint_invalid", 5),
            ("unknown_key", 4)
        ]
    );
}

#[test]
fn a_new_local_owner_takes_over_the_registry() {
    let (site, home) = Site::new();
    assert_delivered(&home.check(hello(&home)));
    site.write_key(OWNER_KEY, "owner-2");
    home.pin_owner(key("owner-2").public(), None).unwrap();
    home.unpin_owner(key("owner").public()).unwrap();
    site.wait(1);
    assert_delivered(&home.check(hello(&home)));
    assert_eq!(assert_verifies(&home), 2);
}
