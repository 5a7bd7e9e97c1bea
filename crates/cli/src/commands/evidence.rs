//! The commands that hand something to an outsider, and the way out of a damaged home.

use std::{
    io::{self, Write},
    path::PathBuf,
};

use anyhow::Result;
use handseal::LedgerError;

use crate::{Exit, Location, input, network::Certificates, output::say};

/// Print a signed checkpoint of the log, which its witnesses cosign. A copy kept elsewhere exposes a later rewrite
#[derive(clap::Args)]
#[command(after_help = "Example:\n  handseal checkpoint > kept.checkpoint")]
pub(crate) struct Checkpoint {
    /// Print the vkey that a witness's operator needs instead. Its name is the log's origin
    #[arg(long)]
    vkey: bool,
    #[command(flatten)]
    certificates: Certificates,
}

impl Checkpoint {
    pub(super) fn run(self, location: &Location) -> Result<Exit> {
        let home = self.certificates.open(location)?;
        if self.vkey {
            say!("{}", home.vkey()?)?;
        } else {
            write!(io::stdout(), "{}", home.checkpoint()?)?;
        }
        Ok(Exit::Done)
    }
}

/// Write the log and a checkpoint into a folder, for an auditor. It holds no secret and no message text
#[derive(clap::Args)]
#[command(after_help = "Example:\n  handseal export ./audit")]
pub(crate) struct Export {
    /// A new or empty folder
    dir: PathBuf,
    #[command(flatten)]
    certificates: Certificates,
}

impl Export {
    pub(super) fn run(self, location: &Location) -> Result<Exit> {
        let records = self.certificates.open(location)?.export(&self.dir)?.size();
        say!("Exported {records} records. An auditor who has the owner's public key runs:")?;
        say!("  handseal verify --owner KEY {}", self.dir.display())?;
        Ok(Exit::Done)
    }
}

/// Print a small file that proves one handoff or one record, and shows no other
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  handseal prove notes-1 > notes-1.proof\n  handseal prove --record 7 > 7.proof"
)]
pub(crate) struct Prove {
    /// The interaction id, or a token, which is recorded first
    #[arg(required_unless_present = "record")]
    id: Option<String>,
    /// Prove the record with this number, as `audit tail` shows it, such as one message
    #[arg(long, value_name = "N", conflicts_with = "id")]
    record: Option<u64>,
    /// A checkpoint that the auditor kept: also prove that the log extends it
    #[arg(long, value_name = "CHECKPOINT")]
    since: Option<PathBuf>,
    #[command(flatten)]
    certificates: Certificates,
}

impl Prove {
    pub(super) fn run(self, location: &Location) -> Result<Exit> {
        let home = self.certificates.open(location)?;
        let kept = self.since.as_deref().map(input::checkpoint).transpose()?;
        let mut proof = match self.record {
            Some(seq) => home.prove_record(seq),
            None => home.prove(&home.typed_handoff_id(&self.id.unwrap_or_default())?),
        }?;
        if let Some(kept) = kept {
            proof = home.link_proof(&proof, &kept)?;
        }
        io::stdout().write_all(proof.as_bytes())?;
        Ok(Exit::Done)
    }
}

/// Let a damaged or restored home go on, with no replay and no revocation lost
#[derive(clap::Args)]
#[command(after_help = "Example:\n  handseal recover")]
pub(crate) struct Recover {
    /// The log was restored from a back-up, or takes another's place: bar replays even if nothing shows it
    #[arg(long)]
    restored: bool,
}

impl Recover {
    pub(super) fn run(self, location: &Location) -> Result<Exit> {
        let recovered = if self.restored {
            let home = location.open()?;
            // Changing the store must not follow from forgetting to name it.
            if location.store.is_none()
                && let Err(error @ handseal::Error::Ledger(LedgerError::OtherStore(_))) =
                    home.keys()
            {
                return Err(error.into());
            }
            home.recover_restored()
        } else {
            location.open_to_read()?.recover()
        }?;
        if recovered == handseal::Recovered::default() {
            say!("There is nothing that the log can put right, and nothing was changed.")?;
        }
        for (restored, what) in
            [(recovered.registry, "registry"), (recovered.statements, "owner's statements")]
        {
            if restored {
                say!("Restored the {what} from the log.")?;
            }
        }
        if recovered.gateway_entries > 0 {
            say!(
                "Removed unreadable entries from the gateway's state: {}.",
                recovered.gateway_entries
            )?;
        }
        if let Some(cause) = recovered.restored {
            say!("The log goes on from where it stands ({cause}).")?;
            say!("It refuses every message signed until now.")?;
            say!(
                "Check `handseal keys list`. Repeat each rotation that was made since the back-up and, if the home's identity/ was put back too, each revocation and each removal of a partner. If the owner is elsewhere, `handseal keys sync --gateway URL` there brings them all back."
            )?;
        }
        if let Some((cause, kept_in)) = recovered.log {
            say!("The log was broken ({cause}). It is kept as {kept_in}.")?;
            say!("A new log carries the keys, and refuses every message signed until now.")?;
            say!("Open handoffs are not carried over: record their tokens again.")?;
            say!(
                "It has a new origin: give any witnesses and auditors `handseal checkpoint --vkey`."
            )?;
        }
        Ok(Exit::Done)
    }
}
