//! Which AI agent may message which.
