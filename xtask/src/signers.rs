//! Runs the tests against a real ssh-agent, SoftHSM and Vault, which they start themselves.

use std::{env, process::Command};

use anyhow::{Context, Result};

use crate::cargo::{cargo, root, run};

/// Takes Vault from the `PATH` or, failing that, from conda-forge.
pub(crate) fn test(filter: &[&str]) -> Result<()> {
    let prefix = root().join("target/vault");
    let path = env::var_os("PATH").unwrap_or_default();
    let path = Vec::from_iter(env::split_paths(&path).chain([prefix.join("bin")]));
    if !path.iter().any(|folder| folder.join("vault").is_file()) {
        let create =
            "create --yes --quiet --override-channels --channel conda-forge vault --prefix";
        run(Command::new("micromamba").args(create.split(' ')).arg(&prefix))
            .context("these tests need `vault`, or micromamba to install it")?;
    }
    run(cargo("test --workspace --test signers --")
        .args(filter)
        .env("PATH", env::join_paths(path)?))
}
