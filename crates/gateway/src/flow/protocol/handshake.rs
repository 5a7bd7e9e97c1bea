//! Proof of a key at the start of a connection. The client signs `handseal-connect-v1`, a line
//! feed, and this array as compact JSON:
//!
//! ```text
//! [gateway, nonce, host, agentId or null, receive, steer]
//! ```
//!
//! `host` is the name that the client dialled, which it does not take from the gateway. So an
//! answer that one gateway coaxes out of a client is of no use at another.

use std::{collections::HashMap, fmt};

use handseal_core::{AgentId, OrgName, Timestamp, text};
use handseal_identity::{
    Keyring, NoRandomness, Nonce, Owners, PartnerFault, PublicKey, SignError, Signature, Signer,
    SigningKey,
};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{
    encode,
    frame::{Answer, Cause, Status},
    sync::{PartnerVersion, SyncOnly},
};

/// The version of the frames, which is Kurahi's.
const PROTOCOL: u32 = 3;

/// The payload of the event `connect.challenge`. Checking an answer uses it up.
#[derive(Debug, Serialize, Deserialize)]
pub struct Challenge {
    gateway: Nonce,
    nonce: Nonce,
    /// The organisation that the gateway says it is of.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub org: Option<OrgName>,
}

/// The payload of the response to `connect`, as far as a client reads it.
#[derive(Debug, Default, Deserialize)]
pub struct Hello {
    proof: Option<Signature>,
}

impl Hello {
    /// Whether one of `log_keys` has let in the client that `signed` so, which no partner's can do.
    pub fn is_from(&self, log_keys: &[PublicKey], signed: Signature) -> bool {
        let input = proof_input(signed);
        self.proof.is_some_and(|proof| log_keys.iter().any(|key| key.verifies(&input, &proof)))
    }
}

fn proof_input(signed: Signature) -> Vec<u8> {
    format!("handseal-gateway-v1\n{signed}").into_bytes()
}

/// What a client asks to be.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Role {
    /// The agent. `None` is the operator, who proves an owner's key.
    pub agent_id: Option<AgentId>,
    /// Whether it takes runs or, for the operator, announcements.
    #[serde(default)]
    pub receive: bool,
    /// Whether its runs can take in a message while they are going.
    #[serde(default)]
    pub steer: bool,
}

/// What a client that checks messages itself says of its own state. No signature covers it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Memory {
    /// Names the keys that it has. It asks to be given others.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub keys: Option<String>,
    /// Names its record of the runs that it has started.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub record: Option<Nonce>,
    /// Names the access rules that it has. It asks to be given others.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub access: Option<String>,
    /// Given by a client that has come only to sync.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sync: Option<SyncOnly>,
    /// What it has been given of each partner, on this connection.
    #[serde(skip)]
    pub partners: HashMap<OrgName, PartnerVersion>,
}

/// A client that has proved its key.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Peer {
    pub(crate) role: Role,
    pub(crate) key: PublicKey,
    /// What it has said of its state.
    #[serde(flatten)]
    pub memory: Memory,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Auth {
    #[serde(flatten)]
    role: Role,
    host: String,
    public_key: PublicKey,
    signature: Signature,
}

impl Challenge {
    /// A fresh challenge from the gateway with this id.
    pub fn new(gateway: Nonce, org: Option<OrgName>) -> Result<Self, NoRandomness> {
        Ok(Self { gateway, nonce: Nonce::random()?, org })
    }

    /// The frame that opens a connection.
    pub fn frame(&self) -> String {
        encode::event("connect.challenge", self)
    }

    /// The client's `connect` frame, and the signature in it. `host` is the name that it dialled, without the port.
    pub fn answer(
        &self,
        role: &Role,
        memory: &Memory,
        host: &str,
        key: &dyn Signer,
    ) -> Result<(String, Signature), SignError> {
        let signature = key.sign(&self.signing_input(role, host))?;
        let auth =
            Auth { role: role.clone(), host: host.into(), public_key: key.public(), signature };
        let client = json!({ "id": "handseal", "version": env!("CARGO_PKG_VERSION"), "platform": "rust", "mode": "agent" });
        let frame = encode::request(
            "connect",
            "connect",
            &json!({ "minProtocol": PROTOCOL, "maxProtocol": PROTOCOL, "client": client, "auth": auth, "keys": memory.keys, "record": memory.record, "access": memory.access, "sync": memory.sync }),
        );
        Ok((frame, signature))
    }

    /// Checks a `connect` frame. Returns the frame to answer with, and the peer if it is let in.
    /// `log_key` signs the answer, to show which organisation's gateway this is.
    pub fn admit(
        self,
        connect: &str,
        is_own_host: impl Fn(&str) -> bool,
        keys: Option<&Keyring>,
        owners: &Owners,
        log_key: Option<&SigningKey>,
    ) -> (String, Result<Peer, Denied>) {
        #[derive(Deserialize)]
        struct Head {
            id: String,
        }
        let id = serde_json::from_str(connect)
            .map_or_else(|_| "connect".into(), |head: Head| text::clip(&head.id, 200));
        let peer = self.check(connect, is_own_host).and_then(|(peer, signed)| {
            let agent = peer.role.agent_id.as_ref().zip(keys);
            // Only a partner's own agent is told why its organisation is refused.
            let is_listed = |(agent, keys): &(&AgentId, &Keyring)| {
                let partner = agent.org().and_then(|org| keys.partner(org).ok());
                partner.is_some_and(|it| it.bundle().is_some_and(|it| it.lists(agent, peer.key)))
            };
            agent
                .filter(is_listed)
                .iter()
                .try_for_each(|(agent, keys)| keys.check_partner(agent))?;
            match peer.is_trusted(keys, owners) {
                true if peer.partner().is_some() && peer.memory.sync.is_some() => {
                    Err(Denied::PartnerSync)
                }
                true => Ok((peer, signed)),
                false if keys.is_some_and(|keys| peer.is_revoked(keys)) => {
                    Err(Denied::Revoked(peer.to_string()))
                }
                false => match agent.filter(|_| peer.partner().is_some()) {
                    // Asking for the key has the partner polled sooner.
                    Some((agent, keys)) => {
                        let _ = keys.key(agent, peer.key.id(), Timestamp::LATEST);
                        Err(Denied::UnknownPartner(agent.clone()))
                    }
                    None => Err(Denied::UnknownKey(peer.to_string())),
                },
            }
        });
        let response = match &peer {
            Ok((peer, signed)) => {
                let mut hello = json!({ "type": "hello-ok", "protocol": PROTOCOL, "agentId": peer.role.agent_id });
                if let Some(key) = log_key.filter(|_| peer.partner().is_none()) {
                    hello["proof"] = json!(key.sign(&proof_input(*signed)));
                }
                encode::success(&id, &hello)
            }
            Err(denied @ Denied::UnknownKey(_)) => {
                // The second tells a client which waits for the owner that waiting can help.
                let causes = vec![
                    Cause::new("unauthenticated", denied),
                    Cause::new("unknown-sender", "no owner has registered it here"),
                ];
                encode::failure(
                    &id,
                    "request refused",
                    Answer::new(Status::Rejected, "", causes),
                    None,
                )
            }
            Err(denied @ Denied::Partner(fault)) => encode::refusal(&id, fault.code(), denied),
            Err(denied) => encode::refusal(&id, "unauthenticated", denied),
        };
        (response, peer.map(|(peer, _)| peer))
    }

    /// Whether a `connect` frame proves a key that newer keys than these might let in.
    pub fn proves_unknown_key(
        &self,
        connect: &str,
        keys: Option<&Keyring>,
        owners: &Owners,
    ) -> bool {
        self.check(connect, |_| true).is_ok_and(|(peer, _)| {
            !peer.is_trusted(keys, owners) && !keys.is_some_and(|keys| peer.is_spent(keys))
        })
    }

    fn check(
        &self,
        connect: &str,
        is_own_host: impl Fn(&str) -> bool,
    ) -> Result<(Peer, Signature), Denied> {
        #[derive(Deserialize)]
        struct Connect {
            method: String,
            params: Params,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Params {
            min_protocol: u32,
            max_protocol: u32,
            auth: Auth,
            #[serde(flatten)]
            memory: Memory,
        }
        let malformed = |cause: &str| Denied::Malformed(text::clip(cause, 200));
        let Connect { method, params } =
            serde_json::from_str(connect).map_err(|error| malformed(&error.to_string()))?;
        let Auth { role, host, public_key, signature } = params.auth;
        if method != "connect" {
            Err(malformed("the method is not connect"))
        } else if !(params.min_protocol..=params.max_protocol).contains(&PROTOCOL) {
            Err(Denied::Protocol)
        } else if !public_key.verifies(&self.signing_input(&role, &host), &signature) {
            Err(Denied::BadSignature)
        } else if !is_own_host(&host) {
            Err(Denied::OtherHost(text::clip(&host, 100)))
        } else {
            Ok((Peer { role, key: public_key, memory: params.memory }, signature))
        }
    }

    fn signing_input(&self, role: &Role, host: &str) -> Vec<u8> {
        let fields =
            json!([self.gateway, self.nonce, host, role.agent_id, role.receive, role.steer]);
        format!("handseal-connect-v1\n{fields}").into_bytes()
    }
}

impl Peer {
    /// What it is.
    pub fn role(&self) -> &Role {
        &self.role
    }

    /// Its organisation, if that is not the gateway's.
    pub fn partner(&self) -> Option<&str> {
        self.role.agent_id.as_ref()?.org()
    }

    fn is_revoked(&self, keys: &Keyring) -> bool {
        match &self.role.agent_id {
            Some(agent) => keys.is_revoked_for(agent, self.key),
            None => keys.is_revoked(self.key),
        }
    }

    /// Whether the key that it proved is, now, its agent's or an owner's.
    pub fn is_trusted(&self, keys: Option<&Keyring>, owners: &Owners) -> bool {
        match &self.role.agent_id {
            Some(agent) => keys.is_some_and(|keys| keys.current(agent) == Some(self.key)),
            None if owners.is_pinned(self.key) => true,
            // An owner's successor, who has come to say so.
            None => self.memory.sync.iter().any(|sync| sync.leads_to(self.key, owners.clone())),
        }
    }

    /// Whether the key that it proved has been replaced or revoked.
    pub fn is_spent(&self, keys: &Keyring) -> bool {
        self.is_revoked(keys) || self.is_retired(keys)
    }

    /// Whether the key that it proved has been replaced, and is not revoked.
    pub fn is_retired(&self, keys: &Keyring) -> bool {
        let was_replaced = |agent| {
            keys.retired_at(agent, self.key.id()).is_some() && keys.check_partner(agent).is_ok()
        };
        self.role.agent_id.as_ref().is_some_and(was_replaced) && !self.is_revoked(keys)
    }
}

impl fmt::Display for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.role.agent_id {
            Some(agent) => write!(f, "agent \"{agent}\""),
            None => f.write_str("the operator"),
        }
    }
}

/// Why a connection is not let in.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each message says what its variant means")]
pub enum Denied {
    #[error("the first frame must be a connect request with auth: {0}")]
    Malformed(String),
    #[error("this gateway speaks protocol {PROTOCOL}")]
    Protocol,
    #[error("the signature is not over this connection's challenge")]
    BadSignature,
    #[error(
        "the client dialled {0:?}, which is not a name of this gateway: behind a proxy, give `serve --host`"
    )]
    OtherHost(String),
    #[error(
        "the key of {0} is not the one in force at the gateway. If the gateway was restored or missed a change, its owner runs `handseal keys sync`. If this home is an old copy, replace the key: see \"After a restore\" in docs/joining.md"
    )]
    UnknownKey(String),
    #[error("the key of {0} is revoked: run `handseal keys rotate` in its home")]
    Revoked(String),
    #[error("at the gateway, {0}")]
    Partner(#[from] PartnerFault),
    #[error("a partner's agent is given no keys and no rules")]
    PartnerSync,
    #[error(
        "the gateway does not know this key of \"{0}\": that organisation has to be a partner there, with a bundle that lists the key"
    )]
    UnknownPartner(AgentId),
}
