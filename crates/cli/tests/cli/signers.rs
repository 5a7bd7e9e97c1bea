//! `--signer`, with a script for a signer. Real ones are in the test binary `signers`.

use std::{
    env, fs,
    io::{self, Read},
    os::unix::{fs::PermissionsExt, net::UnixListener},
    process::Command,
};

use handseal::SigningKey;

use crate::support::*;

const SEED: &str = "MOCK_SIGNER_SEED";
const WRITE: &str = "sign --from writer --to researcher";

fn key(seed: u8) -> SigningKey {
    SigningKey::from_seed(&[seed; 32])
}

/// The shell cannot sign, so the script runs this test again to do it.
#[test]
fn the_mock_signer_signs_standard_input() {
    if let Ok(seed) = env::var(SEED) {
        let mut input = Vec::new();
        io::stdin().read_to_end(&mut input).unwrap();
        return eprintln!("{}", key(seed.parse().unwrap()).sign(&input));
    }
    let mut script = Command::new("sh");
    let site = with_mocks(Site::empty());
    script.args(["./1", "sign"]).current_dir(site.path(""));
    assert_eq!(run(script, "text").exits(0).out.trim(), key(1).sign(b"text").to_string());
}

/// With the signers `./1` to `./4`, each of which first runs the file `N.fault`, if there is one.
fn with_mocks(site: Site) -> Site {
    let test = env::current_exe().unwrap();
    for seed in 1..=4 {
        let script = format!(
            "#!/bin/sh\nexport {SEED}={seed}\n[ $1 = public-key ] && exec printf %s {}\n[ -f $0.fault ] && . $0.fault\n'{}' the_mock_signer --nocapture 2>&1 >/dev/null\n",
            key(seed).public(),
            test.display()
        );
        // Written by another process, since a file that a thread here has open cannot be run.
        let mut write = Command::new("sh");
        write.args(["-c", "cat > $0; chmod +x $0"]).arg(site.path(&seed.to_string()));
        run(write, &script).exits(0);
    }
    site
}

/// The owner's key is at `./1`, and the writer's at `./2`.
fn outside() -> Site {
    let site = with_mocks(Site::empty());
    site.run("init --agents researcher,writer --owner-signer exec:./1").exits(0);
    site.run("keys rotate writer --signer exec:./2").exits(0);
    site
}

#[test]
fn a_home_holds_references_that_work_from_any_folder() {
    let site = outside();
    for file in ["policy-owner.json", "agent-keys/writer.json"] {
        assert!(!site.read(&format!("home/secrets/{file}")).contains("PRIVATE"));
    }
    let mut sign = site.command(WRITE);
    sign.current_dir(site.path("home")).env("HANDSEAL_HOME", ".");
    site.pipe("check", &run(sign, "hello").exits(0).out).exits(0).prints("hello");
    let listed = site.run("keys list").exits(0).prints("active, key at exec:./2, which answers");
    listed.prints("The owner's key is at exec:./1, which answers");
    site.run("owners list").exits(0).prints("(key at exec:./1)");
    site.run("doctor").exits(0);

    site.write("2.fault", "touch asked; echo 'no lease' >&2; exit 7");
    site.run("keys public writer").exits(0).prints(&key(2).public().to_string());
    assert!(!site.path("asked").exists());
    site.run("keys list").exits(0).prints("exec:./2, which does not sign");
    site.run("doctor").exits(2).prints("keys.signer").prints("exit status: 7: no lease");

    // The same key, at a new place.
    fs::rename(site.path("2"), site.path("moved")).unwrap();
    site.run("keys add writer --signer exec:./moved").exits(0);
    site.pipe(WRITE, "hello").exits(0);
}

#[test]
fn the_owners_key_gets_a_new_reference() {
    let site = outside();
    let before = site.files("home/secrets");
    site.run("owners move --signer exec:./3").exits(3).warns("holds another key than the signer's");
    assert_eq!(site.files("home/secrets"), before);
    fs::rename(site.path("1"), site.path("moved")).unwrap();
    site.run("keys add editor").exits(3).warns("cannot run");
    site.run("owners move --signer exec:./moved").exits(0);
    site.run("keys add editor").exits(0);
}

#[test]
fn a_commands_words_reach_it_as_they_are() {
    let site = outside();
    site.write("words", "printf '[%s]' \"$@\" >&2; exit 1");
    let mut add = site.command("keys add editor --signer");
    add.arg("exec:sh words $HOME '$(id) *' ; `id` >x");
    run(add, "").exits(3).warns("[$HOME][$(id) *][;][`id`][>x][public-key]");
}

#[test]
fn a_plain_rotation_does_not_bring_a_key_back_to_disk() {
    let site = outside();
    for (command, file) in
        [("keys rotate writer", "agent-keys/writer"), ("owners rotate", "policy-owner")]
    {
        let before = site.files("home/secrets");
        site.run(command).exits(3).warns("the key is outside the process, at exec:./");
        assert_eq!(site.files("home/secrets"), before);
        site.run(&format!("{command} --on-disk")).exits(0);
        assert!(site.read(&format!("home/secrets/{file}.json")).contains("PRIVATE KEY"));
    }
    site.run("verify").exits(0);
}

#[test]
fn a_bad_reference_is_explained_and_changes_nothing() {
    let site = outside();
    site.write("3.fault", &format!("{SEED}=4"));
    site.write("4.fault", "exec yes");
    site.write("key.pub", &key(3).public().to_string());
    site.write("fido.pub", "sk-ssh-ed25519@openssh.com AAAA");
    let before = site.files("home/secrets");
    for (reference, cause) in [
        ("vault:writer", "a reference is ssh-agent:FILE.pub"),
        ("ssh-agent:", "needs the key's .pub file"),
        ("ssh-agent:none.pub", "none.pub does not exist"),
        ("ssh-agent:fido.pub", "is a FIDO key"),
        ("ssh-agent:key.pub", "SSH_AUTH_SOCK is not set"),
        ("pkcs11:object=a;pin-value=secret", "add ?module-path=FILE"),
        ("pkcs11:object=a;pin=secret", "attribute 2 of the URI"),
        ("pkcs11:object=a;object=b", "has object twice"),
        ("pkcs11:?module-path=./none.so&pin-value=secret", "cannot load"),
        ("exec:", "needs a command"),
        ("exec:'a", "quote that is not closed"),
        ("exec:TOKEN=secret", "set its variables in the environment"),
        ("exec:./none", "cannot run"),
        ("exec:false", "`public-key` ended with exit status: 1"),
        ("exec:echo", "printed 11 bytes, which are not an Ed25519 public key"),
        ("exec:./3", "wrong signature"),
        ("exec:./4", "printed over 64 KiB"),
    ] {
        for command in
            ["keys add editor --signer", "owners rotate --signer", "--home new init --owner-signer"]
        {
            let mut command = site.command(&format!("{command} {reference}"));
            command.env_remove("SSH_AUTH_SOCK");
            assert!(!run(command, "").exits(3).warns(cause).err.contains("secret"));
        }
    }
    for (command, cause) in [
        ("keys add editor --signer exec:./1", "that key is an owner's"),
        ("keys add editor --signer exec:./2", "belongs to \"writer\""),
        ("keys add researcher --signer exec:./2", "holds another key than the signer's"),
        ("keys rotate writer --signer exec:./2", "already in force"),
        ("owners rotate --signer exec:./1", "already in force"),
        ("owners rotate --signer exec:./2", "belongs to \"writer\""),
        ("owners rotate --signer exec:./2 --signer-timeout 0s", "from a millisecond to an hour"),
        ("keys add --log --signer exec:./2", "cannot be used with"),
    ] {
        site.run(command).exits(3).warns(cause);
    }
    assert_eq!(site.files("home/secrets"), before);
    assert!(!site.path("new").exists());
}

#[test]
fn a_command_that_hangs_is_killed_with_its_children() {
    let site = with_mocks(Site::new());
    site.write("3.fault", "sleep 600 & echo $! > pid; wait");
    let hung = site.run("keys add editor --signer exec:./3 --signer-timeout 2s");
    hung.exits(3).warns("exec:./3: it did not answer within 2s");
    until(|| has_ended(&site.read("pid")));
}

#[test]
fn an_ssh_agent_that_hangs_times_out() {
    let site = Site::new();
    let _silent = UnixListener::bind(site.path("agent")).unwrap();
    site.write("key.pub", &key(3).public().to_string());
    let mut add = site.command("keys add editor --signer ssh-agent:key.pub --signer-timeout 50ms");
    add.env("SSH_AUTH_SOCK", site.path("agent"));
    run(add, "").exits(3).warns("ssh-agent: it did not answer within 50ms");
}

#[test]
fn a_reference_that_others_could_have_written_is_not_run() {
    let site = outside();
    site.write("2.fault", "touch asked");
    let file = site.path("home/secrets/agent-keys/writer.json");
    fs::set_permissions(file, PermissionsExt::from_mode(0o620)).unwrap();
    site.pipe(WRITE, "hello").exits(3).warns("others can write it, so it is not followed");
    assert!(!site.path("asked").exists());
}
