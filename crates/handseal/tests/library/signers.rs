//! A signer that fails costs its own signature, and nothing else.

use std::sync::atomic::{AtomicBool, Ordering};

use handseal::{
    Checker, Code, Draft, Keys, Policy, PublicKey, Settings, SignError, Signer,
    identity::Signature,
    store::{MemoryStore, Store},
};

use crate::support::*;

struct Down(&'static str);

/// Fails once.
struct Flaky(AtomicBool);

impl Signer for Flaky {
    fn public(&self) -> PublicKey {
        key("log").public()
    }

    fn sign(&self, input: &[u8]) -> Result<Signature, SignError> {
        if self.0.swap(true, Ordering::Relaxed) {
            Signer::sign(&key("log"), input)
        } else {
            Down("log").sign(input)
        }
    }
}

impl Signer for Down {
    fn public(&self) -> PublicKey {
        key(self.0).public()
    }

    fn sign(&self, _: &[u8]) -> Result<Signature, SignError> {
        Err(SignError("it is down".into()))
    }
}

#[test]
fn nothing_is_logged_unsigned_and_a_log_key_stops_no_record() {
    let (_site, home) = Site::new();
    home.add_log_key(Some(key("log").public())).unwrap();
    let keys = Keys::new(&[key("owner").public().0], &home.export_keys().unwrap(), &seed("chain"));
    let settings = Settings { policy: Policy::default().allow(["*"]), ..Settings::default() };
    let (keys, store) = (keys.unwrap().with_log_key(Down("log")), MemoryStore::default());
    let checker = Checker::new(settings.clone(), keys, store).unwrap();

    let draft = Draft::new(home.session("ops").unwrap(), "hello").review(id("main"), &settings);
    assert_eq!(draft.unwrap().sign(&Down("main"), START).unwrap_err().code(), Code::Unavailable);
    let request =
        |key: &dyn Signer| checker.handoffs().request(&id("main"), key, &opening("a", "ops"));
    assert_eq!(request(&Down("main")).unwrap_err().code(), Code::Unavailable);
    assert_eq!(checker.handoffs().list().unwrap(), []);

    request(&key("main")).unwrap();
    assert_eq!(
        checker.evidence().checkpoint().unwrap_err().to_string(),
        "the signer failed: it is down"
    );
}

#[test]
fn a_checkpoint_that_could_not_be_signed_is_still_owed() {
    let (_site, home) = Site::new();
    home.add_log_key(Some(key("log").public())).unwrap();
    let keys = Keys::new(&[key("owner").public().0], &home.export_keys().unwrap(), &seed("chain"));
    let (keys, store) = (keys.unwrap().with_log_key(Flaky(false.into())), MemoryStore::default());
    let checker = Checker::new(Settings::default(), keys, store.clone()).unwrap();
    let _any_verdict = checker.check(hello(&home));
    assert!(store.snapshot().unwrap().checkpoint().is_none());
    drop(checker);
    assert!(store.snapshot().unwrap().checkpoint().is_some());
}
