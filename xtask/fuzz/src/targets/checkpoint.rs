//! Checkpoints, their cosignatures, witnesses' answers and keys, and consistency proofs.

use handseal_audit::{Checkpoint, Earlier, WitnessKey};

use crate::{
    Harness,
    fixtures::{key, stored},
    on_text, only_signed,
    properties::{round_trip, round_trip_by},
};

const SIGNED: &str = stored!("1/chain/checkpoint");
const COSIGNED: &str = stored!("5/witnesses/kept");

pub(super) fn harness() -> Harness {
    let witness: WitnessKey = stored!("5/witnesses/witness").parse().unwrap();
    let (log_key, kept) = (key("log").public(), Checkpoint::parse(COSIGNED).unwrap());
    let (size, root) = (kept.size(), kept.root());
    let is_signed = only_signed(&[SIGNED, COSIGNED], move |text| {
        let answered = witness.take_cosignature(text, &mut kept.clone()).ok();
        let mut facts = Vec::from_iter(answered.map(|time| time.to_string()));
        if let Ok(note) = Checkpoint::parse(text) {
            let says = format!("{} {} {}", note.origin(), note.size(), note.root());
            let cosigned = witness.cosigned_at(&note).ok().flatten();
            facts.extend(cosigned.map(|time| format!("{says} by {time}")));
            facts.extend(note.is_signed_by(log_key).then_some(says));
        }
        facts
    });
    on_text(move |text| {
        let earlier = serde_json::from_str::<Earlier>(text).inspect(|earlier| {
            assert!(!earlier.leads_to(size, root) || earlier.checkpoint.size() <= size);
        });
        is_signed(text)
            | round_trip_by(text, |text| Checkpoint::parse(text).ok(), Checkpoint::to_string)
            | round_trip::<WitnessKey>(text)
            | earlier.is_ok()
    })
}
