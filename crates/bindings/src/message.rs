//! Signing messages. A request is returned as JSON.

use anyhow::Result;
use handseal::{Draft, Home};

/// Signs a message for an agent or a session.
pub fn sign(
    home: &Home,
    from: &str,
    to: &str,
    message: &str,
    context: Option<String>,
) -> Result<String> {
    let agent = home.agent(from)?;
    Ok(agent.sign_draft(Draft::with_context(agent.recipient(to)?, message, context))?.to_json())
}

/// Signs peer chat.
pub fn sign_sibling(home: &Home, from: &str, to: &str, text: &str) -> Result<String> {
    let agent = home.agent(from)?;
    let draft = Draft::sibling(agent.recipient(to)?.agent().clone(), text, Vec::new());
    Ok(agent.sign_draft(draft)?.to_json())
}
