//! The one function that the page's worker calls. `page/types.d.ts` has the same types.

use std::cell::RefCell;

use serde::Deserialize;
use serde_json::{Value, json};
use wasm_bindgen::prelude::*;

use crate::{
    given::Given,
    host::Picked,
    parts,
    problem::{EVIDENCE, Problem},
    verified::Verified,
};

thread_local! {
    static LAST: RefCell<Option<Verified>> = const { RefCell::new(None) };
}

#[derive(Deserialize)]
#[serde(tag = "name", content = "given", rename_all = "snake_case")]
enum Call {
    Parts(Vec<Picked>),
    Verify(Box<Given>),
    LookUp(String),
    WhoSigned { content: Picked, context: Option<Picked> },
}

/// Takes a call as JSON, and gives `{"result":…}` or `{"problem":…}`.
#[wasm_bindgen]
pub fn call(json: &str) -> String {
    match LAST.with_borrow_mut(|last| answer(json, last)) {
        Ok(result) => json!({ "result": result }),
        Err(problem) => json!({ "problem": problem }),
    }
    .to_string()
}

fn answer(json: &str, last: &mut Option<Verified>) -> Result<Value, Problem> {
    let invalid = |cause: serde_json::Error| Problem::new(EVIDENCE, cause);
    Ok(match (serde_json::from_str(json).map_err(invalid)?, &*last) {
        (Call::Parts(picked), _) => json!(parts::sort(&picked)),
        (Call::Verify(given), _) => {
            *last = None;
            let (verified, forms) = Verified::new(&given)?;
            *last = Some(verified);
            json!(forms)
        }
        (Call::LookUp(typed), Some(verified)) => json!(verified.look_up(&typed)),
        (Call::WhoSigned { content, context }, Some(verified)) => {
            json!(verified.who_signed(&content, context.as_ref())?)
        }
        (_, None) => return Err(Problem::new(EVIDENCE, "Verify the evidence first")),
    })
}
