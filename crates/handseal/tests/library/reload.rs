//! Files that change under a running checker.

use handseal::{Disposition, Error, LedgerError, Mode, Registry};
use handseal_identity::RegistryFault;
use serde_json::json;

use crate::support::*;

#[test]
fn a_new_config_takes_effect_and_an_invalid_one_is_kept_out() {
    let (site, home) = Site::new();
    let checker = home.checker().unwrap();
    let forged = || checker.check(site.signed_with("main", "stranger")).decision();
    let modes = [
        ("off", Disposition::Pass),
        ("warn", Disposition::Deliver),
        ("enforce", Disposition::Reject),
    ];
    for (mode, decision) in modes {
        site.configure(json!({ "mode": mode }));
        assert_eq!(forged(), decision);
        let valid = site.read(CONFIG);
        for invalid in ["", "{", "{agents:{messaging:{signing:{mode:'off',maxAgeSeconds:0}}}}"] {
            site.write(CONFIG, invalid);
            assert_eq!(forged(), decision, "{invalid}");
            assert!(matches!(site.options().open(), Err(Error::Config { .. })));
        }
        site.remove(CONFIG);
        assert_eq!(forged(), decision);
        site.write(CONFIG, valid);
    }
    assert_delivered(&checker.check(hello(&home)));
}

#[test]
fn a_config_from_an_editor_is_read() {
    let (site, home) = Site::new();
    site.write(
        CONFIG,
        "\u{feff}// mine\r\n\r\n{ agents: { messaging: { signing: { mode: 'warn', }, }, }, }\r\n",
    );
    assert_eq!(home.config().settings.mode, Mode::Warn);
}

#[test]
fn a_replaced_key_takes_effect_and_cannot_be_rolled_back() {
    let (site, home) = Site::new();
    let check = |key_name| home.check(site.signed_with("main", key_name));
    assert_delivered(&check("main"));
    let old = site.read(REGISTRY);
    let registry = Registry::from_json(&old, &home.owners().unwrap()).unwrap();
    let new = registry
        .with([(&id("main"), key("main-2").public())], &key("owner"), START)
        .unwrap()
        .to_json();

    site.write(REGISTRY, &new);
    assert_rejected(&check("main"), "unknown-sender");
    assert_delivered(&check("main-2"));

    assert!(matches!(
        home.import_keys(&old),
        Err(Error::KeysRefused(RegistryFault::RolledBack { .. }))
    ));
    site.write(REGISTRY, &old);
    assert_rejected(&check("main"), "registry");
    assert_rejected(&site.restart().check(site.signed_with("main", "main")), "registry");
    assert!(matches!(
        home.add_key(&id("new"), None),
        Err(Error::Ledger(LedgerError::Registry(RegistryFault::RolledBack { .. })))
    ));
    assert!(
        site.options().doctor().unwrap().iter().any(|found| found.id == "registry.rolled-back")
    );

    home.import_keys(&new).unwrap();
    assert_delivered(&check("main-2"));
    assert_eq!(assert_verifies(&home), 3);
}

#[test]
fn a_damaged_registry_stops_messages_until_it_is_restored() {
    let (site, home) = Site::new();
    assert_delivered(&home.check(hello(&home)));
    let (request, sound) = (hello(&home), site.read(REGISTRY));
    site.write(REGISTRY, sound.replace("\"qa\"", "\"qb\""));
    assert_rejected(&home.check(request.clone()), "registry");
    site.write(REGISTRY, sound);
    assert_delivered(&home.check(request));
}
