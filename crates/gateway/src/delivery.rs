//! What a recipient's run is given.

use handseal_core::SessionKey;

use crate::Attachment;

/// What a recipient's run may be given. Only a check makes one.
#[derive(Clone, Debug)]
pub struct Delivery {
    pub(crate) session: SessionKey,
    pub(crate) message: String,
    pub(crate) context: Option<String>,
    pub(crate) attachments: Vec<Attachment>,
    pub(crate) wrapped: bool,
    pub(crate) sender_session: Option<String>,
}

impl Delivery {
    /// The session to run it in. Route by this, not by anything in the request.
    pub fn session(&self) -> &SessionKey {
        &self.session
    }

    /// The text for the model's user turn.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// The text to add to the model's system context.
    pub fn context(&self) -> Option<&str> {
        self.context.as_deref()
    }

    /// The attachments of a sibling, with the boundary's name rewritten in them, or those of a
    /// request that passed unchecked, as sent. They stand outside the boundary.
    pub fn attachments(&self) -> &[Attachment] {
        &self.attachments
    }

    /// Whether the message stands inside the untrusted-content boundary.
    pub fn is_wrapped(&self) -> bool {
        self.wrapped
    }

    /// The sending session, if it was signed.
    pub fn sender_session(&self) -> Option<&str> {
        self.sender_session.as_deref()
    }
}
