//! Ed25519 keys, an owner-signed registry and signed envelopes for AI agents.
