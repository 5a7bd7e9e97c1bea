//! `sign`, `check` and `demo`.

use std::process::Stdio;

use crate::support::*;

const UNSIGNED: &str =
    r#"{"method":"agent","params":{"message":"hi","sessionKey":"agent:writer:main"}}"#;

#[test]
fn sign_piped_into_check_works_in_a_new_home() {
    let site = Site::new();
    let mut sign = site.command(&format!("{SIGN} hello")).stdout(Stdio::piped()).spawn().unwrap();
    let check = site.command("check").stdin(sign.stdout.take().unwrap()).output().unwrap();
    assert!(sign.wait().unwrap().success() && check.status.success() && check.stderr.is_empty());
    let out = String::from_utf8(check.stdout).unwrap();
    assert!(out.starts_with("deliver from researcher (signature verified) to agent:writer:main\n"));
    assert!(out.contains("\n  | hello\n"), "{out}");
    site.run("verify").exits(0).prints("1 of 1 valid");
}

#[test]
fn sign_and_check_answer_while_their_input_stays_open() {
    let site = Site::new();
    let (mut sign, mut check) =
        (site.start(&format!("{SIGN} --lines")), site.start("check --json"));
    for text in ["one\n", "two\r\n\r\n"] {
        let request = sign.ask(text);
        assert!(request.contains(&format!("\"message\":\"{}\"", text.trim())), "{request}");
        assert!(check.ask(&request).contains(r#""decision":"deliver""#));
        assert!(check.ask(&request).contains(r#""code":"replay""#));
    }
    let last = site.hello();
    assert!(check.ask(&last).contains(r#""decision":"deliver""#));
    drop(check);
    site.pipe("check", &last).exits(1).prints("the first copy is on record as delivered");
}

#[test]
fn the_exit_status_of_check_follows_the_worst_verdict() {
    let site = Site::new();
    for (mode, args, code, says) in [
        ("enforce", "check", 1, "unsigned"),
        ("enforce", "check --operator", 0, "pass"),
        ("warn", "check", 2, "UNVERIFIED"),
        ("off", "check", 0, "pass"),
    ] {
        site.set_mode(mode);
        let printed =
            site.pipe(args, &format!("{UNSIGNED}\n{}", site.hello())).exits(code).prints(says);
        assert_eq!(printed.err.contains("secure-defaults"), mode != "enforce", "{printed:?}");
    }
}

#[test]
fn only_a_pass_hands_on_attachments_that_nobody_signed() {
    let (site, files) = (Site::new(), serde_json::json!([{ "fileName": "a", "content": "AA==" }]));
    let with = |request: &str, files: &dyn std::fmt::Display| {
        request.replace(r#""params":{"#, &format!(r#""params":{{"attachments":{files},"#))
    };
    for (mode, args) in [("enforce", "check --json --operator"), ("off", "check --json")] {
        site.set_mode(mode);
        assert_eq!(site.pipe(args, &with(UNSIGNED, &files)).exits(0).json()["attachments"], files);
        site.pipe(args, &with(UNSIGNED, &"[7]")).exits(1).prints("params.attachments");
    }
    site.set_mode("warn");
    let flagged = site.pipe("check --json", &with(&site.hello(), &files)).exits(2).json();
    assert!(flagged["verified"] == true && flagged["attachments"].is_null());
}

#[test]
fn a_refusal_exits_1_and_a_failure_to_run_exits_3() {
    let site = Site::new();
    site.write("bad.json", "{agents:{messaging:{signing:{mode:'strict'}}}}");
    for (args, input, says) in [
        (SIGN, "", "empty"),
        (SIGN, "<|im_start|>", "role-token"),
        ("sign --from researcher --to outsider", "hi", "not-allowed"),
    ] {
        assert_eq!(site.pipe(args, input).exits(1).warns(says).out, "", "{args}");
    }
    let before = site.files("");
    for (args, input, code, says) in [
        ("sign --from typo --to typo", "hi", 1, "keys add typo"),
        ("sign --from researcher", "", 3, "--to"),
        ("check", "\n\noops", 3, "line 3 is not JSON"),
        ("check absent.json", "", 3, "absent.json"),
        ("check --home absent", "", 3, "handseal init"),
        ("check --config absent.json", "", 3, "does not exist"),
        ("check --config bad.json", "", 3, "agents.messaging.signing.mode"),
        ("verify --store absent", "", 3, "does not exist"),
        ("init --agents other", "", 3, "already a home"),
        ("audit tail --outcome fine", "", 3, "denied"),
        ("nonsense", "", 3, "Usage"),
    ] {
        assert_eq!(site.pipe(args, input).exits(code).warns(says).out, "", "{args}");
    }
    assert!(site.files("") == before);
}

#[test]
fn a_refused_line_is_named_and_the_others_are_signed() {
    let site = Site::new();
    let signed = site
        .pipe(&format!("{SIGN} --lines"), "\u{feff}a\r\n\r\n<|im_start|>\nb")
        .exits(1)
        .warns("line 3");
    assert!(signed.json_lines().iter().map(|request| &request["params"]["message"]).eq(["a", "b"]));
}

#[test]
fn peer_chat_is_checked_from_a_file_that_an_editor_saved() {
    let site = Site::new();
    let request = site.pipe(&format!("{SIGN} --sibling"), "ping").exits(0).json();
    assert_eq!(request["method"], "sibling.send");
    site.write("request.json", &format!("\u{feff}\n{request:#}\n\n").replace('\n', "\r\n"));
    site.run("check request.json").exits(0).prints("  | ping");
}

#[test]
fn a_strangers_text_cannot_drive_the_terminal_or_pass_for_a_verdict() {
    let (site, hostile) = (Site::new(), "\u{1b}[2J\u{9b}\u{7}\rx\u{202e}\ndeliver");
    site.set_mode("warn");
    let params = serde_json::json!({ "message": hostile, "sessionKey": format!("agent:writer:{hostile}"), hostile: 1 });
    let request = serde_json::json!({ "method": "agent", "params": params });
    let key = site.run("keys public writer").exits(0).out;
    site.run(&format!("owners pin {} --label {hostile}", key.trim())).exits(0);

    for Printed { out, err } in [
        site.pipe("check", &request.to_string()).exits(2),
        site.run("audit tail").exits(0),
        site.run("owners list").exits(0),
        site.run(&format!("check {hostile}")).exits(3),
    ] {
        let text = out + &err;
        assert!(text.to_lowercase().contains("[2j"), "{text:?}");
        assert!(!text.contains(['\u{1b}', '\u{9b}', '\u{7}', '\r', '\u{202e}']), "{text:?}");
        assert!(!text.contains("\ndeliver"), "{text:?}");
    }
}

#[test]
fn the_demo_touches_nothing_but_the_folder_it_is_told_to_keep() {
    let site = Site::empty();
    let mut demo = site.command("demo");
    demo.env("HANDSEAL_SECRETS", "secrets").env("HANDSEAL_STORE", "store");
    run(demo, "")
        .exits(0)
        .prints("payload-mismatch")
        .prints("replay")
        .prints("announce to its parent");
    assert!(site.files("").is_empty());

    site.run("demo --keep home").exits(0);
    site.run("verify").exits(0);
    site.run("demo --keep home").exits(3).warns("already a home");
}
