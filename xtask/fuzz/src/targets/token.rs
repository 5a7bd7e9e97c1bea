//! A handoff's token, and the record in it.

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use handseal::SigningKey;
use handseal_handoff::{Handoff, Record};

use crate::{Harness, fixtures::key, on_text, only_signed};

const SIGNED: [&str; 4] = [
    include_str!("../../corpus/token/request"),
    include_str!("../../corpus/token/result"),
    include_str!("../../corpus/token/partner-tool"),
    include_str!("../../corpus/token/token"),
];

pub(super) fn harness() -> Harness {
    let key = key("main");
    let is_signed = only_signed(&SIGNED, |text| {
        // The bytes are a token, or what a token encodes.
        let encoded = format!("hs1.{}", URL_SAFE_NO_PAD.encode(text));
        let record = Record::from_token(text).or_else(|_| Record::from_token(&encoded)).ok()?;
        record.check_signature().ok().map(|()| record.token())
    });
    on_text(move |text| is_signed(text) | resign(text, &key).is_some())
}

/// Whatever a record says, it says the same in a token of our own.
fn resign(json: &str, key: &SigningKey) -> Option<()> {
    let given: Record = serde_json::from_str(json).ok()?;
    assert_eq!(Record::from_token(&given.token()).unwrap().hash(), given.hash());
    let record = Record::from_token(&given.body().clone().sign(key).token()).unwrap();
    record.check_signature().unwrap();
    assert_eq!(record.body(), given.body());
    let org = record.body().counterparty.org().map(|org| org.parse().unwrap());
    let seen = record.clone().seen_from(org.as_ref());
    assert_eq!(seen.token(), record.token());
    let _ = Handoff::open(seen);
    Some(())
}
