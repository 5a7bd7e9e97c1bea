//! Keys outside the process: giving a home their signers, and asking whether those answer.

use std::{sync::Arc, thread};

use handseal_core::AgentId;
use handseal_identity::{PublicKey, Signer};
use handseal_signers::OutsideSigner;
use serde::Serialize;

use super::{Home, HomeOptions, layout::read_key};
use crate::Error;

/// So that signers that hang take one time-out together, and not one each.
const PROBES_AT_ONCE: usize = 32;

impl HomeOptions {
    /// Gives the signer of an agent's key.
    ///
    /// Wherever the home would make the agent a private key, it stores this signer's reference and
    /// public key: in [`init`](Self::init), [`Home::add_key`] and [`Home::rotate_key`], and on first
    /// use. A reference is then found again by any process, but a
    /// [host's signer](OutsideSigner::host) has to be given at each opening. To rotate from one
    /// such to another, give the old one and then the new one.
    pub fn agent_signer(mut self, agent: AgentId, signer: OutsideSigner) -> Self {
        Arc::make_mut(&mut self.layout.signers).agents.entry(agent).or_default().push(signer);
        self
    }

    /// The same for the owner's key, which [`init`](Self::init) and [`Home::rotate_owner`] store.
    pub fn owner_signer(mut self, signer: OutsideSigner) -> Self {
        Arc::make_mut(&mut self.layout.signers).owner.push(signer);
        self
    }

    /// Gives the host's signer of a key that is to be replaced by one on disk. It signs for as long
    /// as that key is in use, and is never taken for a new key.
    pub fn former_signer(mut self, signer: OutsideSigner) -> Self {
        Arc::make_mut(&mut self.layout.signers).former.push(signer);
        self
    }

    /// Lets a rotation replace a key that is outside the process with a private key on disk.
    pub fn allow_return_to_disk(mut self) -> Self {
        Arc::make_mut(&mut self.layout.signers).may_return_to_disk = true;
        self
    }
}

/// Where one of a home's keys is, and whether its signer answers.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct SignerStatus {
    /// Whose key it is. `None` for the owner's.
    pub agent_id: Option<AgentId>,
    /// The key.
    pub public_key: PublicKey,
    /// Its reference, without a PIN, or `host`.
    pub signer: String,
    /// Whether it gave a good signature just now. `None` if only another program can ask it.
    pub answers: Option<bool>,
    /// Why it did not.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

impl Home {
    /// Asks the signer of each key that is outside the process for a test signature. A key file
    /// that cannot be read is left out.
    pub fn signers(&self) -> Result<Vec<SignerStatus>, Error> {
        let mut outside = Vec::new();
        for agent in [None].into_iter().chain(self.local_agents()?.into_iter().map(Some)) {
            let layout = &self.files.layout;
            let path = agent.as_ref().map_or_else(|| layout.owner_key(), |it| layout.agent_key(it));
            let signer = read_key(&path).ok().flatten().and_then(|key| key.outside().cloned());
            outside.extend(signer.map(|signer| (agent, signer)));
        }
        let probe_all = |some: &[(Option<AgentId>, OutsideSigner)]| {
            thread::scope(|scope| {
                let probes = Vec::from_iter(
                    some.iter()
                        .map(|(agent, signer)| scope.spawn(|| status(agent.clone(), signer))),
                );
                Vec::from_iter(
                    probes.into_iter().map(|it| it.join().expect("a probe does not panic")),
                )
            })
        };
        Ok(outside.chunks(PROBES_AT_ONCE).flat_map(probe_all).collect())
    }

    /// Stores that the owner's key is now at `signer`. It has to be the same key, and a private key
    /// in its file is written over.
    pub fn move_owner_key(&self, signer: &OutsideSigner) -> Result<(), Error> {
        signer.probe_if_untested()?;
        let (path, _lock) = (self.files.layout.owner_key(), self.files.layout.lock()?);
        if self.local_owner()?.ok_or_else(|| self.not_owner())? != signer.public() {
            return Err(Error::OtherKeyInFile(path.into()));
        }
        Ok(handseal_fs::replace(&path, signer.to_file(self.checker.now()).as_bytes())?)
    }

    /// The reference of the owner key in this home, if that key is outside the process.
    pub fn owner_signer(&self) -> Result<Option<String>, Error> {
        let key = read_key(&self.files.layout.owner_key())?;
        Ok(key.and_then(|key| Some(key.outside()?.to_string())))
    }
}

fn status(agent_id: Option<AgentId>, signer: &OutsideSigner) -> SignerStatus {
    let probed = (!signer.is_of_other_host()).then(|| signer.probe());
    SignerStatus {
        agent_id,
        public_key: signer.public(),
        signer: signer.to_string(),
        answers: probed.as_ref().map(Result::is_ok),
        error: probed.and_then(Result::err).map(|error| error.0),
    }
}
