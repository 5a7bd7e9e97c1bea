//! Says whether the access rules admit a pair of agents, and why.

use handseal_gateway::Mode;
use handseal_ledger::KeySource;
use handseal_policy::Party;
use serde::Serialize;

use crate::{Error, GatewayAddress, Home};

/// What the rules say of one sender and one recipient.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Access {
    /// Whether they admit the pair.
    pub allowed: bool,
    /// The rule that does, or what to add.
    pub reason: String,
}

impl Home {
    /// Whether `from` may open a conversation or a handoff with `to` or, given a `tool`, call that.
    /// Each is a name or a session key. Nothing is signed or logged.
    pub fn access(&self, from: &str, to: &str, tool: Option<&str>) -> Result<Access, Error> {
        let (from, to, settings) = (self.session(from)?, self.session(to)?, self.files.settings());
        let (sender, recipient) = (from.agent(), to.agent());
        let admission = match tool {
            None => settings.policy.admission(Party::session(&from), Party::session(&to)).map_err(|pair| pair.to_string()),
            Some(tool) => settings.policy.tool_admission(sender, recipient, tool).ok_or_else(|| {
                format!("add {{ from: \"{sender}\", to: \"{recipient}\", tools: {tool:?} }} to agents.messaging.rules")
            }),
        };
        let allowed = admission.is_ok();
        let mut reason = admission.map_or_else(|advice| advice, |rule| rule.to_string());
        for unknown in [sender, recipient]
            .into_iter()
            .filter(|agent| agent.org().is_none() && !self.knows(agent))
        {
            reason += &format!(". Also, {}", self.unlisted(unknown));
        }
        for theirs in [sender, recipient].into_iter().filter(|agent| agent.org().is_some()) {
            let keyring = self.checker.ledger().read_keys_in_force()?.keyring.clone()?;
            if let Err(fault) = keyring.check_partner(theirs) {
                reason += &format!(". Also, {fault}");
            } else if keyring.current(theirs).is_none() {
                reason += &format!(". Also, the partner's bundle has no \"{theirs}\"");
            }
        }
        if let Some(GatewayAddress { url, .. }) = self.gateway()? {
            // Its own mode says nothing of the gateway's, and its own config holds no rules.
            reason += &format!(
                ". The rules are set in the config of the gateway at {url}, and `handseal keys sync` fetches the latest"
            );
        } else if !allowed && settings.mode != Mode::Enforce {
            reason +=
                &format!(". The mode is {}, so a message would still be delivered", settings.mode);
        }
        Ok(Access { allowed, reason })
    }
}
