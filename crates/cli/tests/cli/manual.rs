//! `completions` and `man`, which need no home.

use std::process::Command;

use crate::support::*;

#[test]
fn bash_completes_a_command_with_the_script() {
    let site = Site::empty();
    site.write("script", &site.run("completions bash").exits(0).out);
    let mut bash = Command::new("bash");
    let ask = r#". "$0"; COMP_WORDS=(handseal keys ro); COMP_CWORD=2
        _handseal handseal ro keys; echo "${COMPREPLY[@]}""#;
    bash.args(["-c", ask]).arg(site.path("script"));
    assert_eq!(run(bash, "").exits(0).out, "rotate\n");

    for shell in ["zsh", "fish", "elvish", "PowerShell"] {
        site.run(&format!("completions {shell}")).exits(0).prints("idempotency-key");
    }
    site.run("completions other").exits(3).warns("zsh");
}

#[test]
fn each_command_that_a_man_page_names_has_a_page() {
    let site = Site::empty();
    let front = site.run("man").exits(0).prints(".TH handseal 1").out;
    site.run("man --out man/man1").exits(0);
    assert_eq!(site.read("man/man1/handseal.1"), front);
    assert!(site.read("man/man1/handseal-keys-revoke.1").contains("handseal keys revoke writer"));
    for page in site.files("man").into_values() {
        let page = String::from_utf8(page).unwrap().replace("\\-", "-");
        for name in page.lines().filter_map(|line| line.strip_suffix("(1)")) {
            assert!(site.path(&format!("man/man1/{name}.1")).exists(), "{name}");
        }
    }
    site.run("man --out man/man1/handseal.1").exits(3).warns("cannot write to");
}
