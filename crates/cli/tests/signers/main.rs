//! The owner's key and an agent's in a real ssh-agent, SoftHSM and Vault: `cargo xtask signers`.
//!
//! Each test starts its own, and no program here sees the developer's environment.
#![allow(clippy::unwrap_used, reason = "helpers fail as their tests do")]

#[path = "../cli/support.rs"]
#[allow(dead_code, reason = "the other test binary uses the rest")]
mod support;

use std::{env, net::TcpListener, process::Command};

use support::*;

const HANDSEAL: &str = env!("CARGO_BIN_EXE_handseal");
/// The keys that each service holds.
const KEYS: [&str; 4] = ["owner", "writer", "owner2", "writer2"];

/// A folder, and the variables that lead to the test's own service.
struct Lab {
    site: Site,
    variables: Vec<(&'static str, String)>,
}

impl Lab {
    fn new(variables: impl FnOnce(&Site) -> Vec<(&'static str, String)>) -> Self {
        let site = Site::empty();
        site.write("elsewhere/empty", "");
        Self { variables: variables(&site), site }
    }

    fn command(&self, line: &str) -> Command {
        let words = shlex::split(line).unwrap();
        let mut command = Command::new(if words[0] == "handseal" { HANDSEAL } else { &words[0] });
        command.args(&words[1..]).current_dir(self.site.path("")).env_clear();
        command.env("PATH", env::var_os("PATH").unwrap()).env("HOME", self.site.path(""));
        command.env("HANDSEAL_HOME", self.site.path("home")).envs(self.variables.clone());
        command
    }

    fn run(&self, line: &str) -> Ran {
        run(self.command(line), "")
    }

    /// Runs it away from the relative paths in the references.
    fn elsewhere(&self, line: &str, input: &str) -> Ran {
        let mut command = self.command(line);
        command.current_dir(self.site.path("elsewhere"));
        run(command, input)
    }

    fn assert_writer_is_heard(&self) {
        let request = self.elsewhere("handseal sign --from writer --to writer", "hello").exits(0);
        self.elsewhere("handseal check", &request.out).exits(0).prints("hello");
    }

    /// Takes a home through its life with the keys at `reference`.
    fn assert_keys_work(&self, reference: impl Fn(&str) -> String) {
        let with = |line: &str, key| self.run(&format!("handseal {line} '{}'", reference(key)));
        with("init --owner-signer", "owner").exits(0);
        let first_owner = self.run("handseal keys public --owner").exits(0).out;
        with("keys add writer --signer", "writer").exits(0).prints("Registered writer");
        self.assert_writer_is_heard();
        with("keys rotate writer --signer", "writer2").exits(0);
        with("owners rotate --signer", "owner2").exits(0);
        self.assert_writer_is_heard();

        let listed = self.elsewhere("handseal keys list --json", "").exits(0).json();
        for (status, key) in [(&listed["signers"][0], "owner2"), (&listed["signers"][1], "writer2")]
        {
            assert_eq!(
                (&status["signer"], &status["answers"]),
                (&reference(key).into(), &true.into())
            );
        }
        self.elsewhere("handseal doctor", "").exits(0);
        self.run("handseal export evidence").exits(0);
        self.run(&format!("handseal verify evidence --owner={}", first_owner.trim())).exits(0);

        let files = self.site.files("home").into_iter();
        let private =
            files.filter(|(_, bytes)| String::from_utf8_lossy(bytes).contains("PRIVATE KEY"));
        assert_eq!(
            Vec::from_iter(private.map(|(path, _)| path)),
            [self.site.path("home/secrets/log-key.json")]
        );
    }

    #[track_caller]
    fn assert_refused(&self, reference: &str, cause: &str) -> Printed {
        let before = self.site.files("home");
        let ran = self.run(&format!("handseal keys add editor --signer '{reference}'"));
        assert_eq!(self.site.files("home"), before);
        ran.exits(3).warns(cause)
    }

    #[track_caller]
    fn assert_writer_cannot_sign(&self, cause: &str) {
        self.elsewhere("handseal sign --from writer --to writer", "hello").exits(3).warns(cause);
        self.run("handseal doctor").exits(2).prints("keys.signer").prints(cause);
    }
}

#[test]
fn keys_work_from_ssh_agent() {
    let lab = Lab::new(|site| vec![("SSH_AUTH_SOCK", site.path("agent").display().to_string())]);
    let agent = Running::start(lab.command(&format!("ssh-agent -D -a {}", lab.variables[0].1)));
    until(|| lab.run("ssh-add -l").code == Some(1));
    for key in KEYS {
        lab.run(&format!("ssh-keygen -q -t ed25519 -N '' -f {key}")).exits(0);
        lab.run(&format!("ssh-add {key}")).exits(0);
        lab.site.remove(key);
    }
    lab.assert_keys_work(|key| format!("ssh-agent:{key}.pub"));

    lab.run("ssh-keygen -q -t ed25519 -N '' -f absent").exits(0);
    lab.run("ssh-keygen -q -t ecdsa -N '' -f ecdsa").exits(0);
    lab.assert_refused("ssh-agent:absent.pub", "it does not hold the key");
    lab.assert_refused("ssh-agent:absent", "is a private key");
    lab.assert_refused("ssh-agent:ecdsa.pub", "holds no Ed25519 public key");
    drop(agent);
    lab.assert_writer_cannot_sign("no agent answers at");
}

#[test]
fn keys_work_from_softhsm() {
    const MODULE: &str = "module-path=/usr/lib/softhsm/libsofthsm2.so";
    const PIN: &str = "pin-271828";
    let lab =
        Lab::new(|site| vec![("SOFTHSM2_CONF", site.path("softhsm.conf").display().to_string())]);
    std::fs::create_dir(lab.site.path("tokens")).unwrap();
    lab.site.write(
        "softhsm.conf",
        &format!("directories.tokendir = {}\n", lab.site.path("tokens").display()),
    );
    lab.site.write("pin", &format!("{PIN}\r\n"));
    lab.run(&format!(
        "softhsm2-util --init-token --free --label 'My token' --pin {PIN} --so-pin 314159"
    ))
    .exits(0);
    for (id, key) in KEYS.into_iter().chain(["editor"]).enumerate() {
        lab.run("openssl genpkey -algorithm ed25519 -out key.pem").exits(0);
        let import =
            format!("--import key.pem --token 'My token' --label {key} --id 0{id} --pin {PIN}");
        lab.run(&format!("softhsm2-util {import}")).exits(0);
        lab.site.remove("key.pem");
    }
    lab.assert_keys_work(|key| {
        format!("pkcs11:token=My%20token;object={key}?{MODULE}&pin-source=file:pin")
    });
    assert!(
        lab.site.files("home").values().all(|bytes| !String::from_utf8_lossy(bytes).contains(PIN))
    );

    let refused = |path: &str, pin: &str, cause| {
        lab.assert_refused(&format!("pkcs11:{path}?{MODULE}&{pin}"), cause)
    };
    refused("token=other", "pin-source=pin", "matches 0 tokens");
    refused("object=other", "pin-source=pin", "matches 0 Ed25519 public keys");
    refused("", "pin-source=pin", "matches 5 Ed25519 public keys");
    refused("object=editor", "", "needs a PIN");
    assert!(
        !refused("object=editor", "pin-value=999999", "refused the PIN").err.contains("999999")
    );

    // The owner's key and the writer's share the PIN, which one process tries once.
    lab.site.write("pin", "999999");
    let listed = lab.run("handseal keys list").exits(0).out;
    assert_eq!(["refused the PIN", "the PIN before"].map(|it| listed.matches(it).count()), [2, 1]);
    // Only now: a right PIN logs the whole process in, and a wrong one is then not tried.
    lab.site.write("pin", PIN);
    lab.run(&format!("handseal keys add editor --signer 'pkcs11:id=%04?{MODULE}&pin-value={PIN}'"))
        .exits(0);
    lab.site.remove("pin");
    lab.assert_writer_cannot_sign("pin-source names is missing");
    for command in ["keys list", "keys list --json", "keys rotate editor"] {
        let Ran { out, err, .. } = lab.run(&format!("handseal {command}"));
        let said = out + &err;
        assert!(said.contains("pin-value=…") && !said.contains(PIN), "{said}");
    }
}

#[test]
fn keys_work_from_vault_by_the_recipe() {
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let lab = Lab::new(|_| {
        vec![("VAULT_ADDR", format!("http://{address}")), ("VAULT_TOKEN", "test".into())]
    });
    let options =
        format!("-dev -dev-no-store-token -dev-root-token-id=test -dev-listen-address={address}");
    let vault = Running::start(lab.command(&format!("vault server -log-level=error {options}")));
    // Until then, the port could be another program's.
    while !vault.line().contains("Root Token") {}
    lab.run("vault secrets enable transit").exits(0);
    for key in ["owner", "writer"] {
        lab.run(&format!("vault write transit/keys/{key} type=ed25519")).exits(0);
        lab.run(&format!("vault write -f transit/keys/{key}/rotate")).exits(0);
    }
    let recipe = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/signers/vault-transit.sh");
    lab.run(&format!("cp '{recipe}' .")).exits(0);
    lab.assert_keys_work(|key| match key.strip_suffix('2') {
        Some(key) => format!("exec:./vault-transit.sh {key} 2"),
        None => format!("exec:./vault-transit.sh {key} 1"),
    });

    lab.assert_refused("exec:./vault-transit.sh other 1", "No value found at transit/keys/other");
    lab.run("vault operator seal").exits(0);
    lab.assert_writer_cannot_sign("Vault is sealed");
}
