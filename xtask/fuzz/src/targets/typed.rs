//! The short texts that people type: names, times, and where a key, a server or a database is.

use std::{fs::File, path::Path};

use handseal::{
    AgentId, Digest, Mode, OrgName, OutsideSigner, PartnerKey, PublicKey, Sessions, Timestamp,
    flow::{BundleUrl, WitnessUrl},
    local_time,
};
use handseal_core::text::Printable;
use handseal_handoff::{Deadline, HandoffId, Remark, ToolName};
use handseal_identity::Binding;
use handseal_postgres::{Address, password, section};
use serde_json::{Value, json};

use crate::{
    Harness,
    fixtures::stored,
    on_text,
    properties::{round_trip, round_trip_by},
};

/// The corpus's PIN and password.
const SECRET: &str = "hunter2";

pub(super) fn harness() -> Harness {
    let key_file: Value = stored!("3/signers/ops.json").parse().unwrap();
    let (opened, empty) = (tempfile::tempfile().unwrap(), tempfile::tempdir().unwrap());
    on_text(move |text| {
        assert!(!Printable(text).to_string().contains(|c: char| c.is_control() && c != '\t'));
        names(text)
            | sessions(text)
            | times(text)
            | signer(text, key_file.clone(), &opened)
            | database(text, empty.path())
    })
}

fn names(text: &str) -> bool {
    round_trip::<AgentId>(text)
        | round_trip_by(text, |text| AgentId::from_display_name(text).ok(), AgentId::to_string)
        | round_trip::<OrgName>(text)
        | round_trip::<Digest>(text)
        | round_trip::<HandoffId>(text)
        | round_trip::<ToolName>(text)
        | round_trip::<Remark>(text)
        | round_trip::<Mode>(text)
        | round_trip::<BundleUrl>(text)
        | round_trip::<WitnessUrl>(text)
        | round_trip_by(text, |text| PublicKey::from_pasted(text).ok(), PublicKey::to_string)
        | round_trip_by(
            text,
            |text| text.parse::<PartnerKey>().ok(),
            |it| format!("{}={}", it.org, it.owner),
        )
        | text.to_owned().try_into().is_ok_and(|nonce| Binding::of(&nonce).is_some())
        | handseal_a2a::paginate(&[], text, 1).is_ok()
}

/// A session's canonical key means that session, and so the same agent.
fn sessions(text: &str) -> bool {
    let sessions = Sessions { main_key: "home".into(), ..Sessions::default() };
    sessions.logged_as(text);
    let resolves = |read: &dyn Fn(&str) -> Option<handseal::SessionKey>| {
        let session = read(text)?;
        assert_eq!(sessions.resolve(session.as_str()).unwrap().agent(), session.agent());
        Some(())
    };
    resolves(&|text| sessions.resolve(text).ok()).is_some()
        | resolves(&|text| sessions.typed_in(text, "acme".parse().ok().as_ref()).ok()).is_some()
}

fn times(text: &str) -> bool {
    round_trip::<Timestamp>(text)
        | text.parse::<Deadline>().is_ok()
        | local_time::parse(text).map(local_time::display).is_ok()
        | local_time::parse_deadline(text).is_ok()
}

/// A key file is the one way to read a reference without calling its signer. No PIN is shown.
fn signer(reference: &str, mut file: Value, opened: &File) -> bool {
    let is_uri = reference.starts_with("pkcs11:") && !reference.contains(SECRET);
    file["signer"] =
        json!(if is_uri { format!("{reference}&pin-value={SECRET}") } else { reference.into() });
    let read = OutsideSigner::from_file(&file.to_string(), opened, "key".as_ref());
    assert!(!is_uri || !format!("{read:?}").contains(SECRET), "{read:?}");
    read.is_ok() | OutsideSigner::read_public_key(reference.as_bytes()).is_ok()
}

/// A URL, a line of a password file, or a service file. No error shows a password.
fn database(text: &str, home: &Path) -> bool {
    let address = Address::parse(text, &|name| (name == "HOME").then(|| home.into()));
    let address = address.inspect_err(|error| assert!(!error.to_string().contains(SECRET)));
    let escaped = text.replace('\\', r"\\").replace(':', r"\:");
    let line = format!("*:{escaped}:db:me:{SECRET}");
    assert_eq!(password(line.as_bytes(), ["host", text, "db", "me"]).unwrap(), SECRET.as_bytes());
    address.is_ok()
        | password(text.as_bytes(), ["host", "5432", "db", "me"]).is_some()
        | section(text, "log", |name| name != "unknown").is_some_and(|pairs| pairs.is_ok())
}
