//! A first walk over a config, for what reading it into types cannot see: how deep it nests, and
//! which of the keys that handseal ignores look like slips.

use std::{borrow::Cow, fmt};

use handseal_core::text;
use handseal_gateway::MAX_DEPTH;
use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};

/// The keys that handseal reads in a section where it ignores others, with the sections below them.
#[derive(Clone, Copy)]
struct Keys(&'static [(&'static str, Keys)]);

const VALUE: Keys = Keys(&[]);
const SANDBOX: Keys = Keys(&[("mode", VALUE), ("sessionToolsVisibility", VALUE)]);
const AGENT: Keys = Keys(&[
    ("default", VALUE),
    ("subagents", Keys(&[("allowAgents", VALUE)])),
    ("sandbox", SANDBOX),
]);
const AGENTS: Keys =
    Keys(&[("list", AGENT), ("defaults", Keys(&[("sandbox", SANDBOX)])), ("messaging", VALUE)]);
const SESSION: Keys =
    Keys(&[("mainKey", VALUE), ("agentToAgent", Keys(&[("maxPingPongTurns", VALUE)]))]);
const QUEUE: Keys =
    Keys(&[("mode", VALUE), ("debounceMs", VALUE), ("cap", VALUE), ("drop", VALUE)]);
const FILE: Keys = Keys(&[
    ("agents", AGENTS),
    ("tools", Keys(&[("agentToAgent", VALUE)])),
    ("session", SESSION),
    ("messages", Keys(&[("queue", QUEUE)])),
]);

/// A sentence on each likely slip. Fails if the text is not JSON5, or nests too deep: the parser
/// recurses without a limit of its own, and would overflow the stack.
pub(super) fn slips(text: &str) -> Result<Vec<String>, json5::Error> {
    let mut found = Vec::new();
    let walk = Walk { depth: 0, keys: FILE, found: &mut found };
    json5::Deserializer::from_str(text).deserialize_any(walk)?;
    Ok(found)
}

struct Walk<'a> {
    depth: usize,
    keys: Keys,
    found: &'a mut Vec<String>,
}

impl Walk<'_> {
    fn below<E: Error>(&mut self, keys: Keys) -> Result<Walk<'_>, E> {
        if self.depth == MAX_DEPTH {
            return Err(E::custom(format_args!("nested over {MAX_DEPTH} deep")));
        }
        Ok(Walk { depth: self.depth + 1, keys, found: self.found })
    }
}

impl<'de> DeserializeSeed<'de> for Walk<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, from: D) -> Result<(), D::Error> {
        from.deserialize_any(self)
    }
}

macro_rules! accept {
    ($($visit:ident($($scalar:ty)?)),*) => {
        $(fn $visit<E>(self $(, _: $scalar)?) -> Result<(), E> { Ok(()) })*
    };
}

impl<'de> Visitor<'de> for Walk<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    accept!(visit_unit(), visit_bool(bool), visit_str(&str), visit_f64(f64));
    accept!(visit_i64(i64), visit_u64(u64), visit_i128(i128), visit_u128(u128));

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<(), A::Error> {
        while items.next_element_seed(self.below(self.keys)?)?.is_some() {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut members: A) -> Result<(), A::Error> {
        let (mut missing, mut ignored) = (self.keys.0.to_vec(), Vec::new());
        while let Some(key) = members.next_key::<Cow<'_, str>>()? {
            let known = missing.iter().position(|(name, _)| *name == key);
            let keys = known.map_or(VALUE, |at| missing.remove(at).1);
            members.next_value_seed(self.below(keys)?)?;
            ignored.extend(known.is_none().then_some(key));
        }
        for key in ignored {
            if let Some(meant) = text::near_miss(&key, missing.iter().map(|(name, _)| name)) {
                self.found
                    .push(format!("the key {key:?} is ignored: write {meant:?} if you meant that"));
            }
        }
        Ok(())
    }
}
