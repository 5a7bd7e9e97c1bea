//! `handseal witnesses`: who cosigns the log's checkpoints.

use anyhow::Result;
use handseal::{Witness, WitnessKey, flow::WitnessUrl};
use serde_json::json;

use crate::{
    Exit, Location,
    network::Certificates,
    output::{self, say},
};

/// Manage the witnesses: outside servers that cosign the log, and refuse one that was rewritten
#[derive(clap::Subcommand)]
#[command(after_help = "Example:\n  handseal witnesses list")]
pub(crate) enum Witnesses {
    /// Add a witness, and ask it to cosign. Its operator needs what `checkpoint --vkey` prints
    #[command(
        after_help = "Example:\n  handseal witnesses add \"$VKEY\" https://witness.example.com"
    )]
    Add {
        /// The witness's key, as NAME+ID+KEY
        vkey: WitnessKey,
        /// What comes before its /add-checkpoint: https://, or http:// on loopback
        url: WitnessUrl,
        #[command(flatten)]
        certificates: Certificates,
    },
    /// List the witnesses, with what each last cosigned
    #[command(after_help = "Example:\n  handseal witnesses list --json")]
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Stop asking a witness. What it has cosigned stays in the log
    #[command(after_help = "Example:\n  handseal witnesses remove witness.example.com")]
    Remove {
        /// Its vkey or its name
        witness: String,
    },
}

impl Witnesses {
    pub(super) fn run(self, location: &Location) -> Result<Exit> {
        let home = location.open_to_read()?;
        match self {
            Self::Add { vkey, url, certificates } => {
                certificates.reach_witnesses(&home);
                let done = if home.add_witness(&vkey, &url)? { "Added" } else { "Already added:" };
                say!("{done} {}", vkey.name())?;
                home.witnesses()?.iter().filter(|it| it.vkey == vkey).try_for_each(describe)?;
            }
            Self::List { json: true } => output::json(&json!({ "witnesses": home.witnesses()? }))?,
            Self::List { json: false } => home.witnesses()?.iter().try_for_each(describe)?,
            Self::Remove { witness } => say!("Removed {}", home.remove_witness(&witness)?.name())?,
        }
        Ok(Exit::Done)
    }
}

fn describe(witness: &Witness) -> std::io::Result<()> {
    let cosigned = match witness.size.zip(witness.cosigned_at) {
        Some((size, time)) => format!("cosigned {size} records at {time}"),
        None => "has not cosigned yet".into(),
    };
    let problem = witness.problem.as_ref().map(|it| format!("; {it}")).unwrap_or_default();
    say!("{}  {}  {cosigned}{problem}", witness.vkey, witness.url)
}
