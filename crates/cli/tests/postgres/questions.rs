//! Questions to a log in a database, whose lines are read in batches.

use crate::fleet::Database;

#[test]
fn a_family_the_open_handoffs_and_a_resumed_tail_come_from_the_database() {
    let [a, b] = Database::new().machines();
    a.pipe("handoff request --from researcher --to writer --id job", "task").exits(0);
    a.pipe("handoff ack --as writer job", "task").exits(0);
    for child in ["one", "two"] {
        let request = "handoff request --from writer --to researcher --parent job";
        a.pipe(&format!("{request} --id {child}"), "part").exits(0);
    }
    a.run("handoff cancel --as writer one").exits(0);

    let family = b.run("handoff show job --json").exits(0).json();
    assert_eq!([0, 1].map(|at| &family["children"][at]["state"]), ["cancelled", "requested"]);
    let open = b.run("handoff list --open --json").exits(0).json();
    assert_eq!([0, 1].map(|at| &open["handoffs"][at]["interaction_id"]), ["job", "two"]);
    assert_eq!(b.run("audit tail --json --after 1 -n 1").exits(0).json()["seq"], 2);
}
