//! The work of the one gateway that leads: checking, logging and storing what conversations need.

use std::{collections::HashSet, sync::Arc};

use handseal_audit::Record;
use handseal_core::{OrgName, lock, text};
use handseal_gateway::{
    Mode, Reasons, Settings,
    flow::{
        Conversations, Logged, Unreadable,
        protocol::{encode, handshake::Peer, sync::Access},
    },
};
use handseal_identity::sha256;
use handseal_ledger::KeysInForce;
use handseal_store::GatewayState;
use serde_json::value::RawValue;

use super::{cipher::Cipher, clock_watch::warn_of_jump, shared::Shared};
use crate::Error;

/// The conversations, and the stored state that makes them durable. One gateway of a store has
/// them at a time.
pub(super) struct Leader {
    pub(super) conversations: Conversations,
    pub(super) state: Box<dyn GatewayState>,
    /// The keys that the conversations and their connections were last held to.
    keys: Option<Arc<KeysInForce>>,
    /// Their fingerprint, and the event that passes them on.
    offer: Option<(String, String)>,
    /// The same for the settings, of which clients are passed the access rules.
    settings: Option<Arc<Settings>>,
    access: Option<(String, String)>,
    /// The partners whose agents have connected. Our own clients need their bundles.
    present: HashSet<OrgName>,
}

impl Leader {
    /// Carries on from where the last gateway stopped. `None` while another holds the stored state.
    pub(super) fn claim(shared: &Shared, cipher: &Cipher) -> Result<Option<Self>, Error> {
        let checker = &shared.checker;
        let Some(mut state) = checker.store().claim_gateway_state()? else { return Ok(None) };
        let open = |(name, sealed): (String, _)| match cipher.open(&name, sealed) {
            Some(opened) => Ok((name, opened)),
            None => Err(Unreadable(
                text::clip(&name, 100),
                "it is damaged, or under another chain key".into(),
            )),
        };
        let stored = state
            .load()?
            .into_iter()
            .map(open)
            .collect::<Result<Vec<_>, _>>()
            .map_err(Error::State)?;
        let (log, key) = checker.ledger().snapshot()?;
        let mut failure = None;
        let lines = log.read_back().map_while(|line| line.map_err(|it| failure = Some(it)).ok());
        let mut records = lines
            .filter(|line| key.wrote(&line.bytes))
            .filter_map(|line| Some(Logged::read(&Record::parse(&line.bytes).ok()?)));
        let conversations =
            Conversations::new(checker.settings(), checker.clock(), stored, &mut records)
                .map_err(Error::State)?;
        drop(records);
        drop(log);
        failure.map_or(Ok(()), Err)?;
        if let Some(last) = conversations.last_accepted().filter(|last| *last > checker.now()) {
            warn_of_jump(last, checker.now());
        }
        let mut leader = Self {
            conversations,
            state,
            keys: None,
            offer: None,
            settings: None,
            access: None,
            present: HashSet::new(),
        };
        // So that no message is logged before the state has a round of its own.
        leader.commit(shared, cipher)?;
        Ok(Some(leader))
    }

    /// Notes a client's organisation. Returns true if it is a partner that has not been here before.
    pub(super) fn meet(&mut self, peer: &Peer) -> bool {
        peer.partner().and_then(|org| org.parse().ok()).is_some_and(|org| self.present.insert(org))
    }

    /// The events that give a client the keys, the rules and the partners in force, if it asks and
    /// has others. A partner's agent is given none.
    pub(super) fn offers(&self, peer: &mut Peer) -> Vec<String> {
        if peer.partner().is_some() {
            return Vec::new();
        }
        let memory = &mut peer.memory;
        let offer = |(known, offer): (&mut Option<String>, &Option<(String, String)>)| {
            let (known, (fingerprint, frame)) = (known.as_mut()?, offer.as_ref()?);
            (known != fingerprint).then(|| {
                known.clone_from(fingerprint);
                frame.clone()
            })
        };
        let own = [(&mut memory.keys, &self.offer), (&mut memory.access, &self.access)].map(offer);
        let partners =
            self.keys.as_ref().filter(|_| memory.keys.is_some()).map(|keys| &keys.partners);
        let updates = self.present.iter().filter_map(|org| {
            let version = partners?.version(org.as_str())?;
            let is_new = memory.partners.insert(org.clone(), version) != Some(version);
            let partner = is_new.then(|| partners?.get(org.as_str()).ok())??;
            Some(encode::event("partner", &partner.update()))
        });
        own.into_iter().flatten().chain(updates).collect()
    }

    /// Prepares the offer of the rules now in force. Returns whether they may have changed.
    pub(super) fn apply_settings(&mut self, settings: Arc<Settings>) -> bool {
        if self.settings.as_ref().is_some_and(|last| Arc::ptr_eq(last, &settings)) {
            return false;
        }
        let access = Access::json_of(&settings);
        let fingerprint = sha256(access.get().as_bytes()).to_string();
        self.access = Some((fingerprint, encode::event("access", &access)));
        self.settings = Some(settings);
        true
    }

    /// Logs what the conversations have decided, and then stores what they must remember. Returns
    /// whether it has read the log to its end.
    pub(super) fn commit(&mut self, shared: &Shared, cipher: &Cipher) -> Result<bool, Error> {
        let effects = self.conversations.effects();
        let ((checked, checks), (noted, notes)): ((Vec<_>, Vec<_>), (Vec<_>, Vec<_>)) =
            (effects.checks.into_iter().unzip(), effects.notes.into_iter().unzip());
        let (verdicts, logged) = shared.checker.check_batch(checks, &notes);
        let has_read_log = verdicts.iter().any(|verdict| verdict.audit().is_some());
        for (job, verdict) in checked.into_iter().zip(verdicts) {
            lock(&shared.stats).count(&verdict);
            if !verdict.reasons().is_empty() {
                let sender = verdict.claimed_sender().map(|id| id.as_str());
                tracing::info!(decision = %verdict.decision(), sender, reasons = %Reasons(verdict.reasons()), "a message failed a check");
            }
            self.conversations.checked(job, verdict);
        }
        noted.into_iter().flatten().for_each(|job| self.conversations.noted(job, logged));

        let seal = |(name, value): (String, Option<Vec<u8>>)| {
            Ok((name.clone(), value.map(|value| cipher.seal(&name, value)).transpose()?))
        };
        let changes = self
            .conversations
            .changes()
            .into_iter()
            .map(seal)
            .collect::<Result<Vec<_>, Error>>()?;
        if !changes.is_empty() {
            self.state.write(&changes)?;
        }
        Ok(has_read_log)
    }

    pub(super) fn has_applied(&self, keys: &Arc<KeysInForce>) -> bool {
        self.keys.as_ref().is_some_and(|last| Arc::ptr_eq(last, keys))
    }

    /// Holds the conversations to the keys now in force, and returns those if they have changed.
    pub(super) fn apply_keys(
        &mut self,
        shared: &Shared,
        has_read_log: bool,
    ) -> Result<Option<Arc<KeysInForce>>, Error> {
        let checker = &shared.checker;
        // A revocation in this home shows in its files. One at another shows only in the log.
        if !has_read_log
            && checker.store().is_shared()
            && self.conversations.has_revocable_frames()
            && let Err(error) = checker.ledger().read_keys_in_force()
            && checker.settings().mode == Mode::Enforce
        {
            return Err(error.into());
        }
        let keys = checker.keys_in_force();
        if self.has_applied(&keys) {
            return Ok(None);
        }
        self.conversations
            .apply_revocations(&keys.statements, &Vec::from_iter(keys.partners.all().flatten()));
        let exported = keys.export().ok().and_then(|json| RawValue::from_string(json).ok());
        self.offer =
            exported.map(|it| (keys.fingerprint().to_string(), encode::event("keys", &it)));
        Ok(Some(self.keys.insert(keys).clone()))
    }
}
