//! A signer that fails costs its own signature, and nothing else.

use handseal::{
    Checker, Code, Draft, Keys, Policy, PublicKey, Settings, SignError, Signer,
    identity::Signature, store::MemoryStore,
};

use crate::support::*;

struct Down(&'static str);

impl Signer for Down {
    fn public(&self) -> PublicKey {
        key(self.0).public()
    }

    fn sign(&self, _: &[u8]) -> Result<Signature, SignError> {
        Err(SignError("it is down".into()))
    }
}

#[test]
fn nothing_is_logged_unsigned() {
    let (_site, home) = Site::new();
    let keys = Keys::new(&[key("owner").public().0], &home.export_keys().unwrap(), &seed("chain"));
    let settings = Settings { policy: Policy::default().allow(["*"]), ..Settings::default() };
    let checker = Checker::new(settings.clone(), keys.unwrap(), MemoryStore::default()).unwrap();

    let draft = Draft::new(home.session("ops").unwrap(), "hello").review(id("main"), &settings);
    assert_eq!(draft.unwrap().sign(&Down("main"), START).unwrap_err().code(), Code::Unavailable);
    let request =
        |key: &dyn Signer| checker.handoffs().request(&id("main"), key, &opening("a", "ops"));
    assert_eq!(request(&Down("main")).unwrap_err().code(), Code::Unavailable);
    assert_eq!(checker.handoffs().list().unwrap(), []);
    request(&key("main")).unwrap();
}
