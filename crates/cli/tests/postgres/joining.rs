//! Agents join gateways that share a database, and whose homes keep no registry.

use crate::{
    command::{CONFIG, Site},
    fleet::Database,
};

#[test]
fn key_changes_at_either_gateway_reach_the_agents_of_both() {
    let (database, owner, first) = (Database::new(), Site::empty(), Site::empty());
    owner.run("init").exits(0);
    let owner_key = owner.run("keys public --owner").exits(0).out.trim().to_owned();
    first.run(&format!("init --owner {owner_key}")).exits(0);
    let messaging = "{ signing: { mode: 'enforce' }, rules: [{ from: 'planner', to: 'writer' }] }";
    first.write(CONFIG, &format!("{{ agents: {{ messaging: {messaging} }} }}"));
    let machines = [(); 2].map(|()| database.machine_like(&first));
    let [(_leader, leader), (_follower, follower)] = machines.each_ref().map(|it| it.serve());
    let at_follower = |args: &str| owner.run(&format!("{args} --gateway {follower}")).exits(0);

    let [planner, writer] = [("planner", &leader), ("writer", &follower)].map(|(name, url)| {
        let site = Site::empty();
        let join = site.start(&format!("join {url} --owner {owner_key} --agent {name}"));
        at_follower(&format!("keys approve {}", join.line()));
        assert_eq!(join.wait(), Some(0));
        site
    });
    let writing = writer.start("agent writer -- echo Written.");
    assert_eq!(writing.line(), "ready");
    let send = || planner.run("send --from planner --to writer hello");
    send().exits(0).prints("Written.");

    let log_key = machines[0].run("keys public --log").exits(0).out;
    at_follower(&format!("keys add --log --public {}", log_key.trim()));
    at_follower("owners rotate");
    at_follower(&format!(
        "keys approve {}",
        planner.run("keys rotate planner").exits(0).out.trim()
    ));
    send().exits(0).prints("Written.");
    owner.run(&format!("keys revoke planner --gateway {leader}")).exits(0);
    send().exits(1).warns("revoked");

    assert!(machines.iter().all(|it| !it.path("home/identity/agent-keys.json").exists()));
    machines[0].run("export evidence").exits(0);
    machines[0].site.run(&format!("verify evidence --owner {owner_key}")).exits(0);
}
