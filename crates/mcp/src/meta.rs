//! What two proxies tell each other. It travels in `_meta`, and neither the client nor the server
//! sees it.
//!
//! ```text
//! to the server's end   handseal/probe, before the first call
//! from it               the result                     "handseal/proxy": 1
//! to it                 tools/call                     "handseal/tokens": [request]
//! from it               the result                     "handseal/tokens": [ack, result]
//! to it                 notifications/handseal/steps   "handseal/tokens": [accept] or [cancel]
//! ```
//!
//! A JSON-RPC error has no `_meta`, so it travels as `handseal/error` in that of an empty result.

use handseal::handoff::{Error, Record};
use serde_json::{json, value::RawValue};

use crate::{
    json::{Members, raw},
    message::{self, Id, Message},
};

pub(crate) const META: &str = "_meta";
pub(crate) const STEPS: &str = "notifications/handseal/steps";
pub(crate) const PROBE: &str = "handseal/probe";
/// The version of this exchange that the server's end speaks.
const PROXY: &str = "handseal/proxy";
const VERSION: u32 = 1;
pub(crate) const TOKENS: &str = "handseal/tokens";
pub(crate) const ERROR: &str = "handseal/error";
/// Why a call did not reach the server, as a code. Clients see this one.
pub(crate) const REFUSED: &str = "handseal/refused";
const MAX_CODE_BYTES: usize = 24;

/// The `_meta` of a request's params, or of a result.
pub(crate) fn of<'a>(object: &Members<'a>) -> Members<'a> {
    object.read(META).unwrap_or_default()
}

/// The `N` steps that came with `object`. `None` if it has no such number of them.
pub(crate) fn steps<const N: usize>(object: &Members<'_>) -> Option<Result<[Record; N], Error>> {
    let tokens: Vec<String> = of(object).read(TOKENS).filter(|all: &Vec<_>| all.len() == N)?;
    let steps: Result<Vec<_>, _> = tokens.iter().map(|token| Record::from_token(token)).collect();
    Some(steps.map(|steps| steps.try_into().expect("there are N")))
}

/// The code with which the server's end says that it refused a call. Nobody has signed it.
pub(crate) fn refusal(result: &Members<'_>) -> Option<String> {
    let is_letter = |c: char| c.is_ascii_lowercase() || matches!(c, '-' | '_');
    of(result)
        .read(REFUSED)
        .filter(|code: &String| code.len() <= MAX_CODE_BYTES && code.chars().all(is_letter))
}

/// `object` with these steps, in place of all that another proxy put there.
pub(crate) fn with_steps(object: Members<'_>, steps: &[Record]) -> Box<RawValue> {
    with(object, steps, None)
}

/// The same, and with a JSON-RPC error.
pub(crate) fn with(
    object: Members<'_>,
    steps: &[Record],
    error: Option<&RawValue>,
) -> Box<RawValue> {
    let tokens = (!steps.is_empty()).then(|| raw(&Vec::from_iter(steps.iter().map(Record::token))));
    let mut meta = of(&object).without(|name| [TOKENS, ERROR].contains(&name));
    for (name, value) in [(TOKENS, tokens.as_deref()), (ERROR, error)] {
        if let Some(value) = value {
            meta = meta.with(name, value);
        }
    }
    let rest = object.without(|name| name == META);
    if meta.is_empty() { raw(&rest) } else { raw(&rest.with(META, &raw(&meta))) }
}

/// The line that takes a handoff's last step to the server's end.
pub(crate) fn notification(step: &Record) -> Vec<u8> {
    let params = json!({ META: { TOKENS: [step.token()] } });
    message::line(&json!({ "jsonrpc": "2.0", "method": STEPS, "params": params }))
}

/// The request that only the server's end answers with a [`probe_answer`].
pub(crate) fn probe(id: &Id) -> Vec<u8> {
    message::line(&json!({ "jsonrpc": "2.0", "id": id, "method": PROBE, "params": {} }))
}

pub(crate) fn probe_answer() -> Box<RawValue> {
    raw(&json!({ META: { PROXY: VERSION } }))
}

pub(crate) fn is_probe_answer(response: &Message<'_>) -> bool {
    response.members.read("result").is_some_and(|result| of(&result).read(PROXY) == Some(VERSION))
}
