//! A second pinned owner does not displace the first one's agents unless somebody says so.

use handseal::{Error, Home};

use crate::support::*;

/// A home, and that of another owner whom it has pinned. Both have a `main` and an `ops`.
fn neighbours() -> ((Site, Home), (Site, Home)) {
    let ((site, home), other_site) = (Site::new(), Site::empty());
    other_site.wait(1);
    let other = other_site.options().init(["main", "ops"], None).unwrap();
    home.pin_owner(other.local_owner().unwrap().unwrap(), None).unwrap();
    ((site, home), (other_site, other))
}

#[test]
fn an_unrelated_owners_import_displaces_no_key_unless_it_is_told_to() {
    let ((site, home), (_other_site, other)) = neighbours();
    let files = || [REGISTRY, STATEMENTS, LOG].map(|file| site.read(file));
    let (before, exported) = (files(), other.export_keys().unwrap());
    let refused = home.import_keys(&exported).unwrap_err();
    assert!(
        matches!(refused, Error::ImportTakesOver(_)) && refused.to_string().contains("--replace")
    );
    assert_eq!(files(), before);
    assert_rejected(&home.check(hello(&other)), "unknown-sender");

    home.import_keys_replacing(&exported).unwrap();
    assert_delivered(&site.restart().check(hello(&other)));
    // From now on the agents are that owner's, and its successor's.
    other.rotate_key(&id("main"), None).unwrap();
    other.rotate_owner(&[]).unwrap();
    home.import_keys(&other.export_keys().unwrap()).unwrap();
    assert_delivered(&home.check(hello(&other)));
    // Either owner may replace a key by name.
    home.rotate_key(&id("main"), None).unwrap();
    assert_delivered(&home.check(hello(&home)));
    assert_eq!(assert_verifies(&home), 3);
}

#[test]
fn an_unrelated_owner_may_add_agents() {
    let ((_site, home), other_site) = (Site::new(), Site::empty());
    other_site.wait(1);
    let other = other_site.options().init(["new"], None).unwrap();
    for agent in AGENTS {
        other.add_key(&id(agent), Some(key(agent).public())).unwrap();
    }
    home.pin_owner(other.local_owner().unwrap().unwrap(), None).unwrap();
    home.import_keys(&other.export_keys().unwrap()).unwrap();
    assert_delivered(&home.check(hello(&home)));
}

#[test]
fn an_unrelated_owners_registry_does_not_take_over_as_a_copied_file() {
    let ((site, home), (other_site, other)) = neighbours();
    let copy = || site.write(REGISTRY, other_site.read(REGISTRY));
    copy();
    for home in [&home, &site.restart()] {
        assert_rejected(&home.check(hello(&other)), "registry");
    }
    assert!(matches!(home.import_keys(&site.read(REGISTRY)), Err(Error::ImportTakesOver(_))));

    assert!(home.recover().unwrap().registry);
    assert_delivered(&home.check(hello(&home)));
    copy();
    home.import_keys_replacing(&site.read(REGISTRY)).unwrap();
    assert_delivered(&home.check(hello(&other)));
    assert_eq!(assert_verifies(&home), 2);
}
