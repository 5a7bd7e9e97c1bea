//! A revocation at one machine, in the handoffs and the evidence of another.

use serde_json::Value;

use crate::fleet::Database;

#[test]
fn a_revocation_at_one_machine_stops_a_handoff_at_another() {
    let [a, b] = Database::new().machines();
    b.pipe("handoff request --from researcher --to writer --id job", "task").exits(0);
    b.write("kept", &b.run("checkpoint").exits(0).out);
    a.run("keys revoke researcher --since 2020-01-01").exits(0);

    b.run("handoff show job").exits(0).prints("key revoked");
    b.run("handoff list").exits(0).prints("key revoked");
    b.pipe("handoff ack --as writer job", "task").exits(1).warns("key_revoked");
    b.run("verify --new-since kept").exits(1).prints("  fail key_revoked");
    b.run("handoff decline --as writer job").exits(0);

    let mut proof: Value = b.run("prove job").exits(0).out.parse().unwrap();
    proof["statements"].as_array_mut().unwrap().retain(|said| said["type"] != "revoked");
    b.write("proof", &proof.to_string());
    let owner = a.run("keys public --owner").exits(0).out;
    b.site.run(&format!("verify --owner {} proof", owner.trim())).exits(1).prints("proof_invalid");
}
