//! Proofs of a handoff or of one record, in each version.

use handseal::{Observer, Seen, SeenLine, Timestamp, Verifier};

use crate::{
    Harness,
    fixtures::{NOW, OWNERS, stored},
    on_text, only_signed,
};

const SIGNED: [&str; 6] = [
    stored!("1/proof"),
    stored!("2/proof"),
    stored!("4/partners/acme.proof"),
    stored!("5/questions/handoff.proof"),
    stored!("5/questions/message.proof"),
    stored!("5/witnesses/proof"),
];

/// The verifier parses and judges every record, whether or not the proof's signature holds.
pub(super) fn harness() -> Harness {
    on_text(only_signed(&SIGNED, |text| {
        let mut vouched = Vouched::default();
        let _ = Verifier::new(OWNERS.clone(), NOW).observe(&mut vouched).verify_proof(text);
        vouched.0
    }))
}

/// The lines that a proof vouches for, and the steps in them that it shows to be valid.
#[derive(Default)]
struct Vouched(Vec<String>);

impl Observer for Vouched {
    fn see(&mut self, at: u64, time: Timestamp, seen: Seen<'_>) {
        if let Seen::Handoff { record, valid: true } = seen {
            self.0.push(format!("{at} {time} {}", record.token()));
        }
    }

    fn see_line(&mut self, line: SeenLine<'_>) {
        self.0.extend(line.is_vouched.then(|| format!("{} {}", line.at, line.leaf)));
    }

    fn restart(&mut self) {
        self.0.clear();
    }
}
