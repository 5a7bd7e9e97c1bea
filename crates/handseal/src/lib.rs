//! Signed messages between AI agents, with a log that an outsider can check.
