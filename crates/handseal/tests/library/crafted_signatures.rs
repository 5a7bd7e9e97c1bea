//! Signatures on which Ed25519's libraries disagree: what admits them, and what verifies them.

use curve25519_dalek::{EdwardsPoint, Scalar, constants::EIGHT_TORSION};
use handseal::{
    Home, Observer, PublicKey, Seen, SignError, Signer, Timestamp,
    handoff::{Body, Record},
    identity::Signature,
};
use handseal_identity::Nonce;
use ring::digest::{SHA512, digest};
use serde_json::{Value, json};

use crate::support::{forger::Forger, *};

/// Signs as `main`, with a point of small order added to each commitment.
struct Skewed(EdwardsPoint);

impl Signer for Skewed {
    fn public(&self) -> PublicKey {
        key("main").public()
    }

    fn sign(&self, message: &[u8]) -> Result<Signature, SignError> {
        let hash = |parts: &[&[u8]]| {
            <[u8; 64]>::try_from(digest(&SHA512, &parts.concat()).as_ref()).unwrap()
        };
        let secret = hash(&[&seed("main")])[..32].try_into().unwrap();
        let secret = Scalar::from_bytes_mod_order(curve25519_dalek::scalar::clamp_integer(secret));
        let once = Scalar::from_bytes_mod_order_wide(&hash(&[message]));
        let commitment = (EdwardsPoint::mul_base(&once) + self.0).compress().0;
        let challenge =
            Scalar::from_bytes_mod_order_wide(&hash(&[&commitment, &self.public().0, message]));
        Ok(Signature(
            [commitment, (once + challenge * secret).to_bytes()].concat().try_into().unwrap(),
        ))
    }
}

/// Has a key of small order, under which this signature holds for any message by ZIP 215.
struct Weak;

impl Signer for Weak {
    fn public(&self) -> PublicKey {
        PublicKey(EIGHT_TORSION[1].compress().0)
    }

    fn sign(&self, _: &[u8]) -> Result<Signature, SignError> {
        Ok(Signature([EIGHT_TORSION[2].compress().0, [0; 32]].concat().try_into().unwrap()))
    }
}

/// A log with one finished handoff, and a way to sign more requests like its own.
fn stage() -> (Site, Home, Forger, impl Fn(usize, &dyn Signer) -> Record) {
    let (site, home) = Site::new();
    let body = agents(&home)[0].request_with(&opening("job", "ops")).unwrap().body().clone();
    let forger = Forger::of(&home);
    (site, home, forger, move |number, key: &dyn Signer| {
        let (id, nonce) = (format!("job-{number}").parse().unwrap(), Nonce::random().unwrap());
        Body { id, nonce, ..body.clone() }.try_sign(key).unwrap()
    })
}

fn line(record: &Record) -> Value {
    let mut line = json!(record.event());
    line["time"] = json!(START);
    line
}

#[test]
fn no_verdict_depends_on_how_records_fall_into_batches() {
    let (_site, home, honest, request) = stage();
    let crafted = Vec::from_iter((0..8).map(|at| line(&request(at, &Skewed(EIGHT_TORSION[at])))));
    let mut false_one = line(&request(8, &key("main")));
    false_one["detail"]["interaction_id"] = json!("changed");
    let weak = line(&request(9, &Weak));
    let padding = json!({ "action": "padding", "outcome": "ok", "time": START, "detail": null });
    // The first few records are checked singly. A batch then ends at each place among the crafted ones.
    for before in [0, 10].into_iter().chain(376..388) {
        for beside in [vec![], vec![false_one.clone()], vec![weak.clone()]] {
            let mut forger = honest.clone();
            forger.records.extend(vec![padding.clone(); before].into_iter().chain(crafted.clone()));
            let expected = Vec::from_iter(
                beside.iter().map(|_| ("signature_invalid", forger.records.len() as u64)),
            );
            forger.records.extend(beside);
            let mut found = findings(&forger.verify(&home));
            found.retain(|(issue, _)| *issue != "missing_ack");
            assert_eq!(found, expected, "after {before} records");
        }
    }
}

#[test]
fn what_ring_refuses_is_not_admitted_even_after_a_verifier_has_passed_it() {
    struct Keep(Vec<Record>);
    impl Observer for Keep {
        fn see(&mut self, _: u64, _: Timestamp, seen: Seen<'_>) {
            if let Seen::Handoff { record, valid: true } = seen {
                self.0.push(record.clone());
            }
        }

        fn restart(&mut self) {}
    }
    let (site, home, mut forger, request) = stage();
    forger.records.push(line(&request(0, &Skewed(EIGHT_TORSION[1]))));
    let (store, mut kept) = (forger.store(), Keep(Vec::new()));
    let log = handseal::store::Store::snapshot(&store).unwrap();
    assert!(home.verifier().unwrap().observe(&mut kept).verify(&*log).unwrap().integrity.valid);
    assert_eq!(home.record(&kept.0[1]).unwrap_err().code().to_string(), "bad-signature");
    assert!(
        home.record(&request(1, &Skewed(EIGHT_TORSION[0]))).unwrap(),
        "with no skew it is sound"
    );

    let policy = handseal::Policy::default().allow(["*"]);
    let settings = handseal::Settings { policy, ..Default::default() };
    let draft = handseal::Draft::new(settings.sessions.main_of(id("ops")), "hello");
    let message =
        draft.review(id("main"), &settings).unwrap().sign(&Skewed(EIGHT_TORSION[1]), START);
    assert_rejected(&site.restart().check(message.unwrap()), "bad-signature");
}
