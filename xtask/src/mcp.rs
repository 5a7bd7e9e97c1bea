//! Installs the official TypeScript MCP packages, which the proxy is tested between.

use std::{path::PathBuf, process::Command};

use anyhow::Result;

use crate::cargo::{root, run};

/// Tells the tests where the packages are.
pub(crate) const VARIABLE: &str = "XTASK_MCP_MODULES";

const PACKAGES: [&str; 4] = [
    "@modelcontextprotocol/sdk@1.32.3",
    "@modelcontextprotocol/client@2.6.0",
    "@modelcontextprotocol/server@2.6.0",
    "zod@4.6.7",
];

pub(crate) fn modules() -> Result<PathBuf> {
    let folder = root().join("target/mcp");
    let install = "install --silent --no-audit --no-fund --ignore-scripts --prefix".split(' ');
    run(Command::new("npm").args(install).arg(&folder).args(PACKAGES))?;
    Ok(folder.join("node_modules"))
}
