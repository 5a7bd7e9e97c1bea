//! The name of a tool that a request calls.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::Error;

/// MCP advises 128 at most.
const MAX_CHARS: usize = 200;

/// A tool's name: 1 to 200 characters. It is signed and logged as text, and letter case counts.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct ToolName(Box<str>);

impl ToolName {
    /// The name as text. A stranger may have chosen it.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for ToolName {
    type Error = Error;

    fn try_from(name: String) -> Result<Self, Error> {
        // A server that trims a name, or ends it at a NUL, would run another tool than was judged.
        if (1..=MAX_CHARS).contains(&name.chars().count())
            && !name.contains(char::is_control)
            && handseal_core::text::trim(&name) == name
        {
            return Ok(Self(name.into()));
        }
        Err(Error::Malformed(format!(
            "a tool's name is 1 to {MAX_CHARS} characters, with no control character and no space at either end"
        )))
    }
}

impl FromStr for ToolName {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        name.to_owned().try_into()
    }
}

impl fmt::Display for ToolName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}
