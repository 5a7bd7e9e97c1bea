//! Text rules and an untrusted-content boundary for messages between AI agents.
