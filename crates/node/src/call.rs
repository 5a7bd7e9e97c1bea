//! A home's calls. They arrive as JSON, so serde checks their types, and no text is changed on its way.

use std::path::PathBuf;

use anyhow::{Context, Result};
use handseal::{Agent, AppEvent, Home, OutsideSigner, PublicKey, handoff::Payload};
use handseal_bindings::{
    Remote, agent_id, evidence, handoff, keys, log, message, partners, slot::Slot, witnesses,
};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

/// `{ "keysPublic": { "agent": "writer" } }`, and so on. Content is a `file`, or the bytes beside the call.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase", deny_unknown_fields)]
pub(crate) enum Call {
    Close {},
    Identify {
        agent: String,
    },
    Sign {
        agent: String,
        to: String,
        message: String,
        context: Option<String>,
    },
    SignSibling {
        agent: String,
        to: String,
        text: String,
    },
    Event {
        action: String,
        agent: Option<String>,
        detail: String,
    },

    HandoffRequest {
        author: Author,
        to: String,
        file: Option<PathBuf>,
        terms: handoff::Terms,
    },
    HandoffReply {
        author: Author,
        step: String,
        handoff: String,
        file: Option<PathBuf>,
        reason: Option<String>,
    },
    HandoffCheckOpen {
        author: Author,
        handoff: String,
    },
    HandoffRecord {
        token: String,
    },
    HandoffShow {
        handoff: String,
    },
    HandoffList {},

    Prune {
        before: String,
        archive: Option<PathBuf>,
        discard: bool,
    },
    Verify {
        archives: Vec<PathBuf>,
        given: evidence::Given,
    },
    Vkey {},
    WitnessesAdd {
        vkey: String,
        url: String,
    },
    WitnessesList {},
    WitnessesRemove {
        witness: String,
    },
    LinkProof {
        proof: String,
        since: String,
    },
    Checkpoint {},
    Export {
        folder: PathBuf,
    },
    Prove {
        handoff: String,
    },
    ProveRecord {
        seq: u64,
    },
    AuditTail {
        count: Option<usize>,
        query: log::Query,
    },
    RulesCheck {
        from: String,
        to: String,
        tool: Option<String>,
    },

    KeysList {},
    KeysPublic {
        agent: Option<String>,
    },
    KeysAdd {
        agent: Option<String>,
        public: Option<String>,
        remote: Remote,
    },
    KeysRotate {
        agent: String,
        public: Option<String>,
        on_disk: Option<bool>,
        remote: Remote,
    },
    KeysRevoke {
        agent: String,
        key_id: Option<String>,
        since: Option<String>,
        remote: Remote,
    },
    KeysApprove {
        code: String,
        replace: Option<bool>,
        dry_run: Option<bool>,
        remote: Remote,
    },
    KeysSync {
        remote: Remote,
    },
    KeysExport {},
    KeysImport {
        exported: String,
        replace: Option<bool>,
    },
    OwnersList {},
    OwnersPin {
        key: String,
        label: Option<String>,
    },
    OwnersUnpin {
        key: String,
        remote: Remote,
    },
    OwnersRotate {
        drop_log_keys: Vec<String>,
        keep_log_key: Option<bool>,
        on_disk: Option<bool>,
        remote: Remote,
    },
    OwnersMove {},

    Org {},
    OrgName {
        name: String,
        remote: Remote,
    },
    OrgRenewer {
        key: String,
        remote: Remote,
    },
    OrgBundle {
        valid_for: Option<String>,
    },
    PartnersAdd {
        name: String,
        owner: String,
        url: Option<String>,
        remote: Remote,
    },
    PartnersRemove {
        name: String,
        remote: Remote,
    },
    PartnersImport {
        bundle: String,
    },
    PartnersRefresh {
        names: Vec<String>,
        ca: Option<PathBuf>,
    },
    PartnersList {},
}

/// The arguments of [`handoff::author`].
#[derive(Deserialize)]
pub(crate) struct Author(String, Vec<String>, Option<Remote>);

impl Author {
    fn of(&self, home: &Home) -> Result<Agent> {
        handoff::author(home, &self.0, &self.1, self.2.as_ref())
    }
}

impl Call {
    /// The result, as JSON.
    pub(crate) fn run(
        self,
        slot: &Slot,
        bytes: Option<&[u8]>,
        signer: Option<OutsideSigner>,
    ) -> Result<String> {
        let home = || slot.home();
        let content = |file: Option<PathBuf>| match file {
            Some(file) => handoff::hash_file(&file).map(Some),
            None => Ok(bytes.map(Payload::from)),
        };
        let is_set = |flag| flag == Some(true);
        match self {
            Self::Close {} => {
                slot.close();
                json(())
            }
            Self::Identify { agent } => {
                let agent = home()?.agent(&agent)?;
                json((agent.id(), agent.session()))
            }
            Self::Sign { agent, to, message, context } => {
                message::sign(&home()?, &agent, &to, &message, context)
            }
            Self::SignSibling { agent, to, text } => {
                message::sign_sibling(&home()?, &agent, &to, &text)
            }
            Self::Event { action, agent, detail } => {
                let (agent, mut event) = (agent_id(agent.as_deref())?, AppEvent::new(&action));
                event.agent = agent.as_ref();
                json(home()?.append_event(event, &RawValue::from_string(detail)?)?)
            }

            Self::HandoffRequest { author, to, file, terms } => {
                let task = content(file)?.context("a request has a task")?;
                json(handoff::request(&author.of(&home()?)?, &to, task, terms)?)
            }
            Self::HandoffReply { author, step, handoff, file, reason } => {
                let agent = author.of(&home()?)?;
                json(handoff::reply(&agent, &step, &handoff, content(file)?, reason.as_deref())?)
            }
            Self::HandoffCheckOpen { author, handoff } => {
                json(author.of(&home()?)?.resume(&*handoff)?.check_open()?)
            }
            Self::HandoffRecord { token } => json(handoff::record(&home()?, &token)?),
            Self::HandoffShow { handoff } => json(handoff::show(&home()?, &handoff)?),
            Self::HandoffList {} => json(home()?.handoffs()?),

            Self::Prune { before, archive, discard } => {
                json(evidence::prune(&home()?, &before, archive.as_deref(), discard)?)
            }
            Self::Verify { archives, given } => {
                json(evidence::verify_home(&home()?, &archives, &given)?)
            }
            Self::Vkey {} => json(home()?.vkey()?),
            Self::WitnessesAdd { vkey, url } => json(witnesses::add(&home()?, &vkey, &url)?),
            Self::WitnessesList {} => json(home()?.witnesses()?),
            Self::WitnessesRemove { witness } => json(home()?.remove_witness(&witness)?),
            Self::LinkProof { proof, since } => {
                json(witnesses::link_proof(&home()?, &proof, &since)?)
            }
            Self::Checkpoint {} => json(home()?.checkpoint()?.to_string()),
            Self::Export { folder } => json(home()?.export(&folder)?.to_string()),
            Self::Prove { handoff } => {
                let home = home()?;
                json(home.prove(&home.typed_handoff_id(&handoff)?)?)
            }
            Self::ProveRecord { seq } => json(home()?.prove_record(seq)?),
            Self::AuditTail { count, query } => {
                let lines = log::tail(&home()?, count, query)?;
                let records = lines.iter().map(|(signed, codes, line)| {
                    serde_json::from_slice::<&RawValue>(line).map(|line| (signed, codes, line))
                });
                let records = records.collect::<Result<Vec<_>, _>>();
                json(records.context("a line of the log is damaged: `verify` says which")?)
            }
            Self::RulesCheck { from, to, tool } => {
                json(home()?.access(&from, &to, tool.as_deref())?)
            }

            Self::KeysList {} => json(home()?.keys()?),
            Self::KeysPublic { agent } => json(keys::public(&home()?, agent.as_deref())?),
            Self::KeysAdd { agent, public, remote } => json(keys::add(
                slot,
                agent.as_deref(),
                public.as_deref(),
                (signer, false),
                &remote,
            )?),
            Self::KeysRotate { agent, public, on_disk, remote } => json(keys::rotate(
                slot,
                &agent,
                public.as_deref(),
                (signer, is_set(on_disk)),
                &remote,
            )?),
            Self::KeysRevoke { agent, key_id, since, remote } => {
                json(keys::revoke(&home()?, &agent, key_id.as_deref(), since.as_deref(), &remote)?)
            }
            Self::KeysApprove { code, replace, dry_run, remote } => {
                json(keys::approve(&home()?, &code, is_set(replace), is_set(dry_run), &remote)?)
            }
            Self::KeysSync { remote } => {
                let home = home()?;
                json(home.sync_keys(&remote.socket(&home)?).map(drop)?)
            }
            Self::KeysExport {} => json(home()?.export_keys()?),
            Self::KeysImport { exported, replace: Some(true) } => {
                json(home()?.import_keys_replacing(&exported)?)
            }
            Self::KeysImport { exported, .. } => json(home()?.import_keys(&exported)?),
            Self::OwnersList {} => json(keys::owners(&home()?)?),
            Self::OwnersPin { key, label } => {
                json(home()?.pin_owner(PublicKey::from_pasted(&key)?, label)?)
            }
            Self::OwnersUnpin { key, remote } => json(keys::unpin_owner(&home()?, &key, &remote)?),
            Self::OwnersRotate { drop_log_keys, keep_log_key, on_disk, remote } => {
                json(keys::rotate_owner(
                    slot,
                    &drop_log_keys,
                    is_set(keep_log_key),
                    (signer, is_set(on_disk)),
                    &remote,
                )?)
            }
            Self::OwnersMove {} => {
                json(keys::move_owner(slot, &signer.context("name the signer")?)?)
            }

            Self::Org {} => json(home()?.org()?),
            Self::OrgName { name, remote } => json(partners::name_org(&home()?, &name, &remote)?),
            Self::OrgRenewer { key, remote } => {
                json(partners::name_renewer(&home()?, &key, &remote)?)
            }
            Self::OrgBundle { valid_for } => {
                json(partners::bundle(&home()?, valid_for.as_deref())?)
            }
            Self::PartnersAdd { name, owner, url, remote } => {
                json(partners::add(&home()?, &name, &owner, url.as_deref(), &remote)?)
            }
            Self::PartnersRemove { name, remote } => {
                json(partners::remove(&home()?, &name, &remote)?)
            }
            Self::PartnersImport { bundle } => json(home()?.import_bundle(&bundle)?.1),
            Self::PartnersRefresh { names, ca } => json(partners::refresh(&home()?, &names, ca)?),
            Self::PartnersList {} => json(home()?.partners()?),
        }
    }
}

fn json(result: impl Serialize) -> Result<String> {
    Ok(serde_json::to_string(&result)?)
}
