//! Nothing is written that cannot be read back, and a revocation always has room.

use handseal::{
    AgentId, AppEvent, Error, Home, PublicKey, Recovered, Registry, Timestamp, identity::Statement,
};

use crate::support::*;

const LIMIT: usize = 16 << 20;

/// Agents with the longest names, of which the fewest fill a registry.
fn crowd(count: usize) -> Vec<AgentId> {
    (0..count).map(|number| id(&format!("a{number:063}"))).collect()
}

/// The home's registry with these agents too.
fn with(site: &Site, home: &Home, agents: &[AgentId]) -> Registry {
    let registry = Registry::from_json(&site.read(REGISTRY), &home.owners().unwrap()).unwrap();
    let entries = agents.iter().map(|agent| (agent, PublicKey(seed(agent.as_str()))));
    registry.with(entries, &key("owner"), START).unwrap()
}

#[test]
fn rotating_the_owner_does_not_multiply_the_statements() {
    let ((site, home), far_site) = (Site::new(), Site::empty());
    let far = far_site.options().init(AGENTS, Some(key("owner").public())).unwrap();
    let (mut statements, owner) =
        (Statement::list_from_json(&site.read(STATEMENTS)).unwrap(), key("owner"));
    let retire = |n| Statement::retired(id("qa"), PublicKey([n; 32]), START, &owner).unwrap();
    statements.extend((0..100).map(retire));
    site.write(STATEMENTS, Statement::list_to_json(&statements));
    home.revoke_key(&id("qa"), None, None).unwrap();
    for _ in 0..4 {
        home.rotate_owner(&[]).unwrap();
    }
    // Each rotation adds its succession, and the endorsement of a new log key.
    for text in [site.read(STATEMENTS), home.export_keys().unwrap()] {
        assert_eq!(Statement::list_from_json(&text).unwrap().len(), 102 + 4 * 2);
    }
    assert_eq!(home.recover().unwrap(), Recovered::default());

    far.import_keys(&home.export_keys().unwrap()).unwrap();
    site.remove(LOG);
    home.recover().unwrap();
    site.wait(1);
    for home in [&home, &far] {
        assert_rejected(&home.check(site.signed_with("qa", "qa")), "revoked");
        assert_delivered(&home.check(site.signed_with("main", "main")));
    }
}

#[test]
fn statements_have_no_limit_that_could_stop_a_revocation() {
    let (site, home) = Site::new();
    site.write(STATEMENTS, site.read(STATEMENTS) + &" ".repeat(LIMIT));
    assert_delivered(&home.check(hello(&home)));
    home.revoke_key(&id("qa"), None, None).unwrap();
    assert_rejected(&home.check(site.signed_with("qa", "qa")), "revoked");
}

#[test]
fn a_proof_under_several_large_registries_can_be_read() {
    let (site, home) = Site::new();
    let [main, ops, _] = agents(&home);
    // As Kurahi signs them, with no tree.
    let add = |agents: &[_]| {
        let json = with(&site, &home, agents).to_json();
        site.write(REGISTRY, json.replace("treeSignature", "unknown"));
    };
    add(&crowd(20_000));
    main.request_with(&opening("job", "ops")).unwrap();
    add(&[id("one")]);
    let work = ops.ack("job", TASK).unwrap();
    add(&[id("two")]);
    work.result("done").unwrap();
    let proof = home.prove(&"job".parse().unwrap()).unwrap();
    assert!(proof.len() > LIMIT);
    site.write("proof", proof);
    let report = handseal::verify_path(outsider(key("owner").public()), &site.path("proof"));
    assert!(report.unwrap().is_clean());
}

#[test]
fn a_full_registry_refuses_an_agent_until_a_revocation_makes_room() {
    let (site, home) = Site::new();
    let size = |count| with(&site, &home, &crowd(count)).to_json().len();
    let agents = crowd((LIMIT - size(0)) / (size(1) - size(0)));
    site.write(REGISTRY, with(&site, &home, &agents).to_json());
    let (before, new) = (site.read(REGISTRY), id(&"n".repeat(64)));
    assert!(matches!(home.add_key(&new, None), Err(Error::RegistryFull)));
    assert!(site.read(REGISTRY) == before && home.public_key(&new).is_err());

    home.revoke_key(&agents[0], None, None).unwrap();
    home.add_key(&new, None).unwrap();
    assert_delivered(&home.check(hello(&home)));
}

#[test]
fn init_refuses_more_agents_than_a_registry_holds_and_makes_nothing() {
    let site = Site::empty();
    let names = crowd(60_000).into_iter().map(|agent| agent.to_string());
    assert!(matches!(site.options().init(names, None), Err(Error::RegistryFull)));
    assert_eq!(site.path("").read_dir().unwrap().count(), 0);
    site.options().init(AGENTS, None).unwrap();
}

#[test]
fn an_owner_whose_label_would_overfill_the_file_is_not_pinned() {
    let ((_site, home), other) = (Site::new(), key("owner-2").public());
    assert!(matches!(home.pin_owner(other, Some("a".repeat(LIMIT))), Err(Error::OwnersFull)));
    assert!(home.pin_owner(other, Some("short".into())).unwrap());
    assert_delivered(&home.check(hello(&home)));
}

#[test]
fn a_time_that_is_no_date_is_not_logged() {
    let (site, home) = Site::new();
    site.clock.set(Timestamp(1 << 52));
    let refused = home.append_event(AppEvent::new("note"), &()).unwrap_err();
    assert!(refused.to_string().contains("correct the clock"), "{refused}");
    site.clock.set(START);
    pad(&home, 1);
    assert_verifies(&home);
}
