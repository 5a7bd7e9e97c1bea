//! Handing a task to another agent, with both sides signing what they agreed on.
//!
//! ```
//! # let folder = tempfile::tempdir()?;
//! let home = handseal::Home::init(folder.path(), ["researcher", "writer"])?;
//! let (researcher, writer) = (home.agent("researcher")?, home.agent("writer")?);
//!
//! let request = researcher.request("writer", "Summarise the notes")?;
//! // Between homes, send `request.token()` with the task, and pass that text to `ack`.
//! let work = writer.ack(&request, "Summarise the notes")?;
//! let result = work.result("The summary")?;
//! researcher.accept(&result, "The summary")?;
//!
//! assert_eq!(home.verify()?.handoffs.handoffs_valid, 1);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Every step can be retried: the same content gives the first record again, and other content is
//! a conflict. Only a [`Work`], which only an ack yields, can sign a result.

pub use handseal_handoff::{
    Body, Deadline, Error, Handoff, HandoffId, Kind, Opening, Payload, Record, Remark, Reply,
    RevokedStep, State, Status, Step, Summary, Terms, ToolName, Violation,
};
pub use handseal_ledger::{Family, Handoffs};

pub use crate::home::handoffs::{Reference, Work};
