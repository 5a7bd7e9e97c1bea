//! Proof of a key at the start of a connection. The client signs `handseal-connect-v1`, a line
//! feed, and this array as compact JSON:
//!
//! ```text
//! [gateway, nonce, host, agentId or null, receive, steer]
//! ```
//!
//! `host` is the name that the client dialled, which it does not take from the gateway. So an
//! answer that one gateway coaxes out of a client is of no use at another.

use std::fmt;

use handseal_core::{AgentId, text};
use handseal_identity::{
    Keyring, NoRandomness, Nonce, Owners, PublicKey, SignError, Signature, Signer,
};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{
    encode,
    frame::{Answer, Cause, Status},
    sync::SyncOnly,
};

/// The version of the frames, which is Kurahi's.
const PROTOCOL: u32 = 3;

/// The payload of the event `connect.challenge`. Checking an answer uses it up.
#[derive(Debug, Serialize, Deserialize)]
pub struct Challenge {
    gateway: Nonce,
    nonce: Nonce,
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
    pub fn new(gateway: Nonce) -> Result<Self, NoRandomness> {
        Ok(Self { gateway, nonce: Nonce::random()? })
    }

    /// The frame that opens a connection.
    pub fn frame(&self) -> String {
        encode::event("connect.challenge", self)
    }

    /// The client's `connect` frame. `host` is the name that it dialled, without the port.
    pub fn answer(
        &self,
        role: &Role,
        memory: &Memory,
        host: &str,
        key: &dyn Signer,
    ) -> Result<String, SignError> {
        let signature = key.sign(&self.signing_input(role, host))?;
        let auth =
            Auth { role: role.clone(), host: host.into(), public_key: key.public(), signature };
        let client = json!({ "id": "handseal", "version": env!("CARGO_PKG_VERSION"), "platform": "rust", "mode": "agent" });
        Ok(encode::request(
            "connect",
            "connect",
            &json!({ "minProtocol": PROTOCOL, "maxProtocol": PROTOCOL, "client": client, "auth": auth, "keys": memory.keys, "record": memory.record, "access": memory.access, "sync": memory.sync }),
        ))
    }

    /// Checks a `connect` frame. Returns the frame to answer with, and the peer if it is let in.
    pub fn admit(
        self,
        connect: &str,
        is_own_host: impl Fn(&str) -> bool,
        keys: Option<&Keyring>,
        owners: &Owners,
    ) -> (String, Result<Peer, Denied>) {
        #[derive(Deserialize)]
        struct Head {
            id: String,
        }
        let id = serde_json::from_str(connect)
            .map_or_else(|_| "connect".into(), |head: Head| text::clip(&head.id, 200));
        let peer =
            self.check(connect, is_own_host).and_then(|peer| match peer.is_trusted(keys, owners) {
                true => Ok(peer),
                false if keys.is_some_and(|keys| keys.is_revoked(peer.key)) => {
                    Err(Denied::Revoked(peer.to_string()))
                }
                false => Err(Denied::UnknownKey(peer.to_string())),
            });
        let response = match &peer {
            Ok(peer) => encode::success(
                &id,
                &json!({ "type": "hello-ok", "protocol": PROTOCOL, "agentId": peer.role.agent_id }),
            ),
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
            Err(denied) => encode::refusal(&id, "unauthenticated", denied),
        };
        (response, peer)
    }

    /// Whether a `connect` frame proves a key that newer keys than these might let in.
    pub fn proves_unknown_key(
        &self,
        connect: &str,
        keys: Option<&Keyring>,
        owners: &Owners,
    ) -> bool {
        self.check(connect, |_| true).is_ok_and(|peer| {
            !peer.is_trusted(keys, owners) && !keys.is_some_and(|keys| peer.is_spent(keys))
        })
    }

    fn check(&self, connect: &str, is_own_host: impl Fn(&str) -> bool) -> Result<Peer, Denied> {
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
            Ok(Peer { role, key: public_key, memory: params.memory })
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
        keys.is_spent(self.key)
    }

    /// Whether the key that it proved has been replaced, and is not revoked.
    pub fn is_retired(&self, keys: &Keyring) -> bool {
        let was_replaced = |agent| keys.retired_at(agent, self.key.id()).is_some();
        self.role.agent_id.as_ref().is_some_and(was_replaced) && !keys.is_revoked(self.key)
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
}
