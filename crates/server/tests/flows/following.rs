//! A client at another home learns of each change of keys from its gateway.

use handseal::KeyState;

use crate::support::*;

fn state_at(home: &handseal::Home, agent: &str) -> KeyState {
    let id = key(agent).public().id();
    home.keys().unwrap().into_iter().find(|it| it.key_id == id).unwrap().state
}

#[test]
fn a_far_home_keeps_rotations_revocations_and_a_new_owner() {
    let world = World::new(Wire::InProcess);
    let (_folder, far) = world.far_home("bob");
    world.pass(1);
    world.home.rotate_key(&"ann".parse().unwrap(), None).unwrap();
    let bob = Puppet::serve(&Client::new(far.agent("bob").unwrap(), world.relay()), false);
    post(&world.client("ann"), "bob", "under a new key");
    assert_eq!(bob.next(Step::Message, "new key").signer(), Some("ann"));
    assert_eq!(state_at(&far, "ann"), KeyState::Retired);

    world.pass(1);
    let owner = world.home.rotate_owner(&[]).unwrap();
    world.home.revoke_key(&"cat".parse().unwrap(), None, None).unwrap();
    world.until(|_| state_at(&far, "cat") == KeyState::Revoked);
    assert_eq!(far.owners().unwrap().keys(), [owner]);
    post(&world.operator(), "bob", "from the new owner");
    assert!(bob.next(Step::Message, "new owner").verified);
}

#[test]
fn keys_from_a_stranger_or_from_the_past_change_nothing() {
    let (world, strangers) = (World::new(Wire::InProcess), World::new(Wire::InProcess));
    let ((folder, far), relay) = (world.far_home("bob"), world.relay());
    // Not even a home that cannot keep them goes back.
    std::fs::set_permissions(folder.path(), std::os::unix::fs::PermissionsExt::from_mode(0o500))
        .unwrap();
    let past = world.home.export_keys().unwrap();
    relay.hold("run");
    let _bob = Puppet::serve(&Client::new(far.agent("bob").unwrap(), relay.clone()), false);
    post(&world.client("ann"), "bob", "hi");
    let run = relay.overhear(|frame| frame["event"] == "run");
    world.pass(1);
    world.home.revoke_key(&"ann".parse().unwrap(), None, None).unwrap();
    relay.overhear(|frame| frame["event"] == "keys");
    strangers.pass(60);
    strangers.home.rotate_key(&"cat".parse().unwrap(), None).unwrap();
    for keys in [past, strangers.home.export_keys().unwrap()] {
        relay.deliver("keys", &keys.parse().unwrap());
        assert_eq!(relay.offer("run", run.clone())["refused"][0]["code"], "revoked");
    }
    std::fs::set_permissions(folder.path(), std::os::unix::fs::PermissionsExt::from_mode(0o700))
        .unwrap();
}

#[test]
fn a_revoked_agent_is_told_who_and_why() {
    let world = World::new(Wire::InProcess);
    let (_folder, far) = world.far_home("bob");
    world.home.revoke_key(&"bob".parse().unwrap(), None, None).unwrap();
    let refused =
        Client::new(far.agent("bob").unwrap(), world.relay()).send("ann", "hi").unwrap_err();
    assert_has(&refused.to_string(), &["agent \"bob\" is revoked", "keys rotate"]);
}
