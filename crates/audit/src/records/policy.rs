//! The access rules and the mode, as `gateway.policy` records hold them.
//!
//! ```json
//! {"v":1,"id":"<hex>","mode":"enforce","defaultAgent":"main","policy":{"allow":[],"subagents":{},"rules":[]}}
//! ```
//!
//! They hold for the records that follow, up to the next. `id` is the SHA-256 of `policy`. A long
//! policy that the log has had is named by its `id` alone. One that fits no record comes first in
//! numbered pieces of its text, `{"v":1,"id":"<hex>","part":0,"text":"…"}`.

use handseal_core::{AgentId, Digest};
use handseal_identity::sha256;
use handseal_policy::Policy;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};

use super::{action::GATEWAY_POLICY, message::Mode};
use crate::{Malformed, Record};

/// With every byte escaped, a piece of JSON this long still fits a record.
const PART_BYTES: usize = 400 << 10;
/// A policy up to this long is given in full each time, so that a reader need not look back.
const SHORT_BYTES: usize = 4 << 10;
const VERSION: u32 = 1;

/// What decisions are made under: a policy, and the settings that bear on it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Rules {
    /// Names the policy.
    pub id: Digest,
    /// What happens to a message that fails a check.
    pub mode: Mode,
    /// The agent to which a session belongs that names none.
    pub default_agent: AgentId,
}

/// The detail of one record.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Detail {
    v: u32,
    id: Digest,
    #[serde(skip_serializing_if = "Option::is_none")]
    mode: Option<Mode>,
    #[serde(skip_serializing_if = "Option::is_none")]
    default_agent: Option<AgentId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    policy: Option<Box<RawValue>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    part: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    text: Option<String>,
}

/// What one record says.
#[derive(Debug)]
pub enum PolicyRecord {
    /// This piece, counted from 0, of the policy with this id.
    Part(Digest, usize, String),
    /// This holds from here on. Its policy is given as JSON, unless earlier records have it.
    InForce(Rules, Option<Box<RawValue>>),
}

impl Rules {
    /// That of these settings.
    pub fn new(policy: &Policy, mode: Mode, default_agent: AgentId) -> Self {
        Self { id: Self::id_of(policy), mode, default_agent }
    }

    /// The hash that names `policy`.
    pub fn id_of(policy: &Policy) -> Digest {
        sha256(json(policy).get().as_bytes())
    }

    /// The details of the records that put it in force. `is_logged` if the log has had `policy`.
    pub fn details(&self, policy: &Policy, is_logged: bool) -> Vec<Detail> {
        let bare = || Detail {
            v: VERSION,
            id: self.id,
            mode: None,
            default_agent: None,
            policy: None,
            part: None,
            text: None,
        };
        let mut last = Detail {
            mode: Some(self.mode),
            default_agent: Some(self.default_agent.clone()),
            ..bare()
        };
        let (json, mut details) = (json(policy), Vec::new());
        match json.get().len() {
            bytes if bytes > SHORT_BYTES && is_logged => {}
            ..=PART_BYTES => last.policy = Some(json),
            _ => {
                let mut rest = json.get();
                while !rest.is_empty() {
                    let (text, later) = rest.split_at(rest.floor_char_boundary(PART_BYTES));
                    details.push(Detail {
                        part: Some(details.len()),
                        text: Some(text.into()),
                        ..bare()
                    });
                    rest = later;
                }
            }
        }
        details.push(last);
        details
    }
}

impl PolicyRecord {
    /// Reads a record. `None` if it has another action.
    pub fn read(record: &Record<'_>) -> Option<Result<Self, Malformed>> {
        (record.action == GATEWAY_POLICY).then(|| match record.detail()? {
            Detail { v: VERSION, id, part: Some(part), text: Some(text), mode: None, .. } => {
                Ok(Self::Part(id, part, text))
            }
            Detail {
                v: VERSION,
                id,
                mode: Some(mode),
                default_agent: Some(default_agent),
                policy,
                ..
            } => Ok(Self::InForce(Rules { id, mode, default_agent }, policy)),
            _ => Err(Malformed::Shape(
                "it is neither a policy of version 1 nor a part of one".into(),
            )),
        })
    }
}

fn json(policy: &Policy) -> Box<RawValue> {
    to_raw_value(policy).expect("a policy has string keys only")
}
