//! An owner's judgement of the code that an agent has printed.

use std::time::Duration;

use handseal_core::{AgentId, Timestamp};
use handseal_identity::{Fact, JoinCode, Owners, PublicKey};
use handseal_ledger::KeysInForce;
use serde::Serialize;

use super::Home;
use crate::Error;

/// How long a replaced key goes on signing: several polls of a home that waits for its new key.
const HANDOVER: Duration = Duration::from_secs(10);

/// What approving a code does.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Approval {
    /// The agent.
    pub agent_id: AgentId,
    /// The key that it gets.
    pub public_key: PublicKey,
    /// Its key in force until now, which is retired unless it is that very key.
    pub previous_key: Option<PublicKey>,
    /// Whether that key signed the code too.
    pub countersigned: bool,
}

impl Home {
    /// Says what [`approve`](Self::approve) would do, or why it would refuse. Changes nothing.
    pub fn review_code(&self, code: &JoinCode, replace: bool) -> Result<Approval, Error> {
        self.judge_code(code, replace, &*self.checker.ledger().read_keys_in_force()?)
    }

    fn judge_code(
        &self,
        code: &JoinCode,
        replace: bool,
        keys: &KeysInForce,
    ) -> Result<Approval, Error> {
        let (agent, key) = (code.agent(), code.key());
        let owner = self.local_owner()?.ok_or_else(|| self.not_owner())?;
        if heir_of(code.owner(), keys) != owner {
            return Err(Error::CodeForAnotherOwner(code.owner()));
        }
        let keyring = keys.registered()?.map(|(_, keyring)| keyring).unwrap_or_default();
        let previous_key = keyring.current(agent);
        let countersigned = previous_key.is_some_and(|old| code.is_countersigned_by(old));
        let had_key = previous_key.is_some()
            || keys.all_statements().iter().any(
                |said| matches!(said.fact(), Fact::Retired(of) | Fact::Revoked(of) if of == agent),
            );
        if previous_key != Some(key) {
            if keyring.is_spent(key) {
                let state = if keyring.is_revoked(key) { "revoked" } else { "retired" };
                return Err(Error::CodeForSpentKey { agent: agent.clone(), state });
            } else if had_key && !countersigned && !replace {
                return Err(Error::NameHasHadKey(agent.clone()));
            }
        }
        Ok(Approval { agent_id: agent.clone(), public_key: key, previous_key, countersigned })
    }

    /// Registers the key in `code`. Approving it again changes nothing.
    ///
    /// A name that has ever had a key needs `replace`, unless its key in force signed the code too.
    /// To tell a gateway, call this inside [`change_keys_at`](Self::change_keys_at).
    pub fn approve(&self, code: &JoinCode, replace: bool) -> Result<Approval, Error> {
        // For a gateway that shares this home or its log, and so knows before the agent.
        self.register_if(code.agent(), code.key(), |keys| {
            let approval = self.judge_code(code, replace, keys)?;
            let handover = if approval.countersigned { HANDOVER } else { Duration::ZERO };
            Ok((approval, handover))
        })
    }
}

/// What has become of an owner's `key`, by the successions among `keys`: its last heir, or itself.
pub(super) fn heir_of(key: PublicKey, keys: &KeysInForce) -> PublicKey {
    Owners::from_iter([key]).follow(&keys.statements, Timestamp::default()).pop().unwrap_or(key)
}
