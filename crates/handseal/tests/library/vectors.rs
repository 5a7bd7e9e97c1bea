//! The cases in `fixtures/messages`.

use std::{fs, path::PathBuf};

use handseal::{Attachment, Caller, Draft, Mode, Request, Settings, Timestamp};
use handseal_gateway::Sender;
use handseal_identity::{Nonce, sha256};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json, value::RawValue};

use crate::support::*;

fn fixture(path: &str) -> PathBuf {
    [env!("CARGO_MANIFEST_DIR"), "../../fixtures/messages", path].iter().collect()
}

fn cases<T: DeserializeOwned>(file: &str) -> Vec<T> {
    let cases: Vec<T> = serde_json::from_slice(&fs::read(fixture(file)).unwrap()).unwrap();
    assert!(!cases.is_empty());
    cases
}

#[derive(Deserialize)]
struct Signing {
    name: String,
    method: String,
    input: Input,
    expect: Value,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Input {
    sender_agent_id: String,
    sender_session_key: Option<String>,
    #[serde(alias = "to")]
    recipient_session_key: String,
    #[serde(alias = "text")]
    message: String,
    extra_system_prompt: Option<String>,
    #[serde(default)]
    attachments: Vec<Attachment>,
    nonce: Nonce,
    timestamp: u64,
}

#[test]
fn signing() {
    // Warn, because some cases break the payload rules on purpose.
    let settings = Settings { mode: Mode::Warn, ..Settings::default() };
    for Signing { name, method, input, expect } in cases("signing.json") {
        if !input.attachments.is_empty() {
            let json = serde_json::to_string(&input.attachments).unwrap();
            assert_eq!(expect["attachmentsJson"], json, "{name}");
        }
        let (to, text) = (&input.recipient_session_key, &input.message);
        let draft = match &*method {
            "agent" => Draft::with_context(
                settings.sessions.resolve(to).unwrap(),
                text,
                input.extra_system_prompt,
            ),
            _ => Draft::sibling(to.parse().unwrap(), text, input.attachments),
        };
        let from: Sender = match &input.sender_session_key {
            Some(session) => settings.sessions.resolve(session).unwrap().into(),
            None => id(&input.sender_agent_id).into(),
        };
        let (key, now) = (key(&input.sender_agent_id), Timestamp(input.timestamp));
        let signed = draft.review(from, &settings).unwrap().sign_with_nonce(&key, now, input.nonce);
        let request = Request::from_json(&signed.unwrap().to_json()).unwrap();

        let (envelope, text) =
            (request.envelope().unwrap(), |member| expect[member].as_str().unwrap());
        assert_eq!(request.payload_hash(), sha256(text("payloadJson").as_bytes()), "{name}");
        assert_eq!(request.payload_hash().to_string(), text("payloadSha256"), "{name}");
        assert_eq!(envelope.signing_input(), text("signingInput").as_bytes(), "{name}");
        assert_eq!(json!(envelope)["signature"], expect["signature"], "{name}");
        assert_eq!(json!(envelope), expect["envelope"], "{name}");
    }
}

#[derive(Deserialize)]
struct Inbound {
    name: String,
    config: Box<RawValue>,
    now: u64,
    home: Option<String>,
    /// Raw, because attachments are hashed in the order of their keys.
    requests: Vec<Box<RawValue>>,
    expect: Vec<Value>,
}

#[test]
fn inbound() {
    for Inbound { name, config, now, home, requests, expect } in cases("inbound.json") {
        let site = Site::empty();
        let source = fixture(&home.map_or("home".into(), |home| format!("homes/{home}")));
        for file in [REGISTRY, NONCES, "policy/owners.json"] {
            if source.join(file).exists() {
                site.write(file, fs::read(source.join(file)).unwrap());
            }
        }
        site.write(CONFIG, config.get());
        site.clock.set(Timestamp(now));
        let home = site.restart();
        let checker = home.checker().unwrap();

        assert_eq!(requests.len(), expect.len(), "{name}");
        for (at, (request, expect)) in requests.iter().zip(&expect).enumerate() {
            let before = decisions(home.store()).len();
            let request = Request::from_json(request.get()).unwrap();
            let verdict = checker.check_from(Caller::Operator, request);
            let printed = json!(verdict);
            for member in ["decision", "verified", "sender", "wrapped", "audit"] {
                assert_eq!(printed[member], expect[member], "{name} {at}: {member} in {printed}");
            }
            let reasons =
                set(expect["reasons"].as_array().unwrap().iter().filter_map(Value::as_str));
            assert_eq!(set(codes(&verdict)), reasons, "{name} {at}");

            let logged = &decisions(home.store())[before..];
            assert_eq!(logged.len(), usize::from(!expect["audit"].is_null()), "{name} {at}");
            for record in logged {
                let detail = &record["detail"];
                let found = json!([
                    record["outcome"],
                    record["identity"],
                    detail["verified"],
                    detail["envelope"].is_object()
                ]);
                let wanted = json!([
                    expect["audit"],
                    expect["sender"],
                    expect["verified"],
                    expect["verified"]
                ]);
                assert_eq!(found, wanted, "{name} {at}");
                let logged = detail["reasons"].as_array().unwrap().iter();
                assert_eq!(
                    set(logged.filter_map(|reason| reason.as_str()?.split(':').next())),
                    reasons,
                    "{name} {at}"
                );
            }
        }
        let (report, mode) = (home.verify().unwrap(), home.config().settings.mode);
        let is_of_the_mode = |finding: &handseal::Finding| match mode {
            handseal::Mode::Off => finding.issue == "unchecked_period",
            handseal::Mode::Warn => {
                (finding.issue, finding.severity) == ("not_allowed", handseal::Severity::Warn)
            }
            handseal::Mode::Enforce => false,
        };
        assert!(report.findings().all(is_of_the_mode), "{name}: {report:?}");
    }
}

fn set<'a>(codes: impl IntoIterator<Item = &'a str>) -> std::collections::BTreeSet<&'a str> {
    codes.into_iter().collect()
}
