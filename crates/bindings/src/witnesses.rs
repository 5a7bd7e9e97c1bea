//! The log's witnesses.

use anyhow::Result;
use handseal::{Checkpoint, Home, flow::WitnessUrl};

/// Adds a witness, and asks it to cosign. Returns false if the log had it already.
pub fn add(home: &Home, vkey: &str, url: &str) -> Result<bool> {
    let url = url.parse::<WitnessUrl>().map_err(anyhow::Error::msg)?;
    Ok(home.add_witness(&vkey.parse()?, &url)?)
}

/// `proof`, linked to the text of a checkpoint that the auditor kept.
pub fn link_proof(home: &Home, proof: &str, kept: &str) -> Result<String> {
    Ok(home.link_proof(proof, &Checkpoint::parse(kept)?)?)
}
