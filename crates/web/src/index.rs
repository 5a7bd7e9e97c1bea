//! What is remembered of each record while the verifier reads, to answer questions afterwards.

use handseal_core::{Digest, Timestamp};
use handseal_handoff::HandoffId;
use handseal_verify::{Observer, Seen, SeenLine, SignedContent};

#[derive(Default)]
pub(crate) struct Index {
    /// In the order read. Two proofs may each have a record of one number.
    pub(crate) entries: Vec<Entry>,
    pub(crate) contents: Vec<SignedContent>,
}

pub(crate) struct Entry {
    pub(crate) at: u64,
    pub(crate) leaf: Digest,
    pub(crate) is_vouched: bool,
    /// In a proof. A log's line is read again when it is asked for.
    pub(crate) line: Option<Box<str>>,
    pub(crate) signer: Signer,
    pub(crate) handoff: Option<HandoffId>,
}

pub(crate) enum Signer {
    /// The record speaks for no agent.
    Keeper,
    /// It names an agent, and is not shown to be that agent's word.
    Unproven,
    Agent(Box<str>),
}

impl Index {
    fn note(&mut self, at: u64, seen: Seen<'_>) {
        let Some(entry) = self.entries.last_mut().filter(|entry| entry.at == at) else { return };
        let (name, valid) = match seen {
            Seen::Message { message, valid } => (message.sender.as_deref(), valid),
            Seen::Event { event, valid } => (Some(&*event.agent), valid),
            Seen::Handoff { record, valid } => {
                entry.handoff = Some(record.id().clone());
                (Some(record.body().author.as_str()), valid)
            }
            _ => return,
        };
        entry.signer =
            name.filter(|_| valid).map_or(Signer::Unproven, |it| Signer::Agent(it.into()));
    }
}

impl Observer for Index {
    fn see_line(&mut self, SeenLine { at, leaf, is_vouched, text, .. }: SeenLine<'_>) {
        let (line, signer) = (text.map(Into::into), Signer::Keeper);
        self.entries.push(Entry { at, leaf, is_vouched, line, signer, handoff: None });
    }

    fn see(&mut self, at: u64, time: Timestamp, seen: Seen<'_>) {
        self.note(at, seen);
        self.contents.extend(SignedContent::of(at, time, seen));
    }

    fn see_unvouched(&mut self, at: u64, _time: Timestamp, seen: Seen<'_>) {
        self.note(at, seen);
    }

    fn restart(&mut self) {
        *self = Self::default();
    }
}
