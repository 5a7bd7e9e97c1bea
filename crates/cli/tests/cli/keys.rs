//! `keys` and `owners`, between two homes.

use crate::support::*;

fn public(site: &Site, whose: &str) -> String {
    site.run(&format!("keys public {whose}")).exits(0).out.trim().into()
}

#[test]
fn an_agent_on_another_machine_is_enrolled_as_init_says() {
    let (owner, far) = (Site::empty(), Site::empty());
    owner.run("init --agents writer").exits(0);
    let init = far
        .run(&format!("init --agents researcher --owner {}", public(&owner, "--owner")))
        .exits(0);
    for site in [&owner, &far] {
        site.write(CONFIG, "{tools:{agentToAgent:{enabled:true,allow:['researcher','writer']}}}");
    }
    far.pipe(SIGN, "hello").exits(1).warns("is not registered");
    far.run("keys list").exits(0).prints("unregistered");

    let add = init.out.lines().find_map(|line| line.strip_prefix("  handseal ")).unwrap();
    far.run(add).exits(3).warns("where the owner key is");
    owner.run(add).exits(0).prints("Registered researcher");
    let exported = owner.run("keys export").exits(0).out;
    assert!(!exported.contains("PRIVATE"));
    far.pipe("keys import -", &exported).exits(0);
    let endorse = format!("keys add --log --public {}", public(&far, "--log"));
    far.run("doctor").exits(2).prints("keys.log-key-unendorsed").prints(&endorse);

    owner.pipe("check", &far.hello()).exits(0);
    far.pipe("check", &owner.run("sign --from writer --to researcher hi").exits(0).out).exits(0);
    for (site, local) in [(&far, [true, false]), (&owner, [false, true])] {
        let keys = site.run("keys list --json").exits(0).json();
        assert_eq!([0, 1].map(|at| keys["keys"][at]["local"] == true), local);
        site.run("verify").exits(0);
    }
}

#[test]
fn another_owners_keys_count_only_while_that_owner_is_pinned() {
    let (here, there) = (Site::new(), Site::new());
    let (owner, older) = (public(&there, "--owner"), there.run("keys export").exits(0).out);
    there.run("keys add editor").exits(0).prints("add to the config");
    here.write("keys.json", &there.run("keys export").exits(0).out);
    here.run("keys import keys.json").exits(1).warns("pinned");
    here.pipe("check", &there.hello()).exits(1).prints("unknown-sender");

    here.run(&format!("owners pin {owner} --label security")).exits(0);
    assert_eq!(here.run("owners list --json").exits(0).json()["owners"][1]["label"], "security");
    here.run("keys import --replace keys.json").exits(0).prints("editor");
    here.pipe("keys import -", &older).exits(1).warns("older");
    here.pipe("keys import -", &older.replace("writer", "wrote")).exits(1).warns("changed");
    here.pipe("keys import -", "not an export").exits(3).warns("malformed");
    here.pipe("check", &there.hello()).exits(0);

    here.run(&format!("owners unpin {owner}")).exits(0);
    assert!(!here.run("owners list").exits(0).out.contains(&owner));
    here.run("keys import keys.json").exits(1).warns("pinned");
    here.run("verify").exits(0).prints("1 of 1 valid");
}

#[test]
fn a_key_for_which_anybody_can_sign_is_not_taken() {
    let (site, zeros) = (Site::new(), "A".repeat(43));
    for command in ["keys add editor --public", "owners pin", "--home other init --owner"] {
        site.run(&format!("{command} {zeros}")).exits(3).warns("anybody can sign");
    }
}

#[test]
fn an_import_says_which_file_failed_and_which_keys_it_displaced() {
    let (here, there) = (Site::new(), Site::empty());
    there.run("init --agents writer").exits(0);
    here.write("keys.json", &there.run("keys export").exits(0).out);
    here.run("keys import keys.json").exits(1).warns("keys.json was not imported");
    here.run(&format!("owners pin {}", public(&there, "--owner"))).exits(0);
    here.run("keys import keys.json").exits(1).warns("keys import --replace");
    let imported = here.run("keys import --replace keys.json").exits(0);
    imported.warns("removed \"researcher\"").warns("replaced the key of \"writer\"");
    assert_eq!(here.run("keys import keys.json").exits(0).err, "");
}
