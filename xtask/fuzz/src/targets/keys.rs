//! Registries, statements, bundles, join codes and key files.

use std::fs::File;

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use handseal::{Bundle, ChainKey, JoinCode, OutsideSigner, Owners, SigningKey};
use handseal_identity::{
    BundleKeys, Entry, Keyring, PackedKeys, SignedRegistry, Statement, Statements, sha256,
};
use serde_json::{Value, json};

use crate::{
    Harness,
    fixtures::{NOW, OWNERS, REGISTRY, key, seed, stored},
    on_text, only_signed,
    properties::{assert_same_json, round_trip_by},
};

const SIGNED: [&str; 6] = [
    REGISTRY,
    stored!("5/questions/agent-keys.json"),
    stored!("2/restored/identity/statements.json"),
    stored!("4/partners/globex.bundle"),
    stored!("3/joined/code"),
    include_str!("../../corpus/keys/excerpt"),
];

pub(super) fn harness() -> Harness {
    let (is_signed, owner) = (only_signed(&SIGNED, believed), key("owner"));
    let file: Value = SigningKey::file_for_seed(&seed("main"), NOW).parse().unwrap();
    let private = file["privateKeyPem"].as_str().unwrap().lines().nth(1).unwrap().to_owned();
    let opened: File = tempfile::tempfile().unwrap();
    let retired =
        Statement::retired("ops".parse().unwrap(), key("ops").public(), NOW, &owner).unwrap();
    let cached = PackedKeys::bulk(None, &Statements::from_iter([retired.clone()]));
    on_text(move |text| {
        as_join_code(text);
        as_cache(text, &cached, &retired);
        // The corpus holds no private key.
        let key_file = SigningKey::from_file(&text.replace("THE-KEY-OF-MAIN", &private));
        key_file.is_ok()
            | OutsideSigner::from_file(text, &opened, "key".as_ref()).is_ok_and(|it| it.is_some())
            | ChainKey::from_file(text).is_ok()
            | round_trip_by(text, |text| Owners::from_json(text).ok(), Owners::to_json)
            | is_signed(text)
            | as_entries(text, &owner).is_some()
            | as_statement(text, &owner).is_some()
            | as_bundle_keys(text, &owner).is_some()
    })
}

fn believed(text: &str) -> Vec<String> {
    let mut facts = Vec::new();
    if let Ok(registry) = SignedRegistry::from_proof(text) {
        let signed = format!("{} {}", registry.signer(), registry.signed_at());
        facts.extend(registry.changes_since(None).0.iter().map(|it| format!("{it:?} {signed}")));
    }
    facts.extend(Statement::list_from_json(text).iter().flatten().map(|said| format!("{said:?}")));
    facts.extend(Bundle::from_json(text).map(|bundle| bundle.to_json()));
    facts.extend(text.parse::<JoinCode>().map(|code| code.to_string()));
    facts
}

/// Has the owner sign any entries.
fn as_entries(text: &str, owner: &SigningKey) -> Option<()> {
    let mut entries: Vec<Entry> = serde_json::from_str(text).ok()?;
    entries.sort_by_cached_key(|entry| json!(entry)["agentId"].as_str().map(String::from));
    let agents = serde_json::to_string(&entries).unwrap();
    let hash = sha256(agents.as_bytes());
    let signature = json!({
        "alg": "ed25519", "keyId": owner.public().id(), "publicKey": owner.public(),
        "sha256": hash, "signedAt": NOW,
        "signature": owner.sign(format!("kolo-agent-registry-v1\n{hash}\n{NOW}").as_bytes()),
    });
    let file = format!(r#"{{"version":1,"agents":{agents},"signature":{signature}}}"#);
    let registry = SignedRegistry::from_json(&file).ok()?.trust(&OWNERS).unwrap();
    assert_eq!(SignedRegistry::from_json(&registry.to_json()).as_ref(), Ok(&*registry));
    assert_eq!(registry.changes_since(None).0, entries);
    let keyring = Keyring::new(&registry);
    for agent in keyring.agents() {
        assert!(keyring.current(&agent).is_none_or(|key| registry.key_of(&agent) == Some(key)));
    }
    Some(())
}

/// Has the owner sign any object as a statement. None of its members may then be lost.
fn as_statement(text: &str, owner: &SigningKey) -> Option<()> {
    let open = text.strip_suffix('}').filter(|_| Statement::is_of_known_kind(text))?;
    let signature = owner.sign(format!("handseal-statement-v1\n{text}").as_bytes());
    let signed = format!(r#"{open},"signature":"{signature}"}}"#);
    let statement: Statement = serde_json::from_str(&signed).ok()?;
    assert_same_json(signed.as_bytes(), &serde_json::to_vec(&statement).unwrap());
    Some(())
}

/// Has the owner publish any keys. A partner can read what it could issue.
fn as_bundle_keys(text: &str, owner: &SigningKey) -> Option<()> {
    let keys = serde_json::from_str::<BundleKeys>(text).ok()?;
    let said = Statement::org("acme".parse().unwrap(), keys.hash(), owner.public(), NOW, owner);
    let issued =
        Bundle::issue(said.unwrap(), keys, owner, NOW, Bundle::DEFAULT_LIFE).ok()?.to_json();
    assert_eq!(Bundle::from_json(&issued).unwrap().to_json(), issued);
    Some(())
}

/// Lays any bytes over a cache's `bulk`, and over its registry. Only what was signed comes out.
fn as_cache(text: &str, bulk: &[u8], retired: &Statement) {
    let unpack = |small, bulk| {
        serde_json::from_value::<PackedKeys>(small)
            .unwrap()
            .unpack((None, &Statements::default()), || Some(bulk))
    };
    let noise = text.bytes().chain(std::iter::repeat(0)).take(text.len().max(bulk.len()));
    let bytes = Vec::from_iter(noise.zip(bulk.iter().cycle()).map(|(noise, byte)| noise ^ byte));
    let small = json!({ "statements": [], "retirements": sha256(&bytes) });
    let (_, read) = unpack(small, bytes).unwrap();
    assert!(read.to_vec().iter().all(|said| said == retired));

    let seal = &REGISTRY.parse::<Value>().unwrap()["signature"];
    let small =
        json!({ "registry": [seal, text.len()], "statements": [], "retirements": sha256(&[]) });
    if let Some((registry, _)) = unpack(small, text.into()) {
        assert_eq!(registry, SignedRegistry::from_json(REGISTRY).ok());
    }
}

/// Gives any bytes a code's checksum, which is no signature.
fn as_join_code(text: &str) {
    let sum = sha256(["ops", text].concat().as_bytes());
    let encoded = URL_SAFE_NO_PAD.encode([text.as_bytes(), &sum.0[..4]].concat());
    assert_eq!(format!("hs1j.ops.{encoded}").parse::<JoinCode>().ok(), None);
}
