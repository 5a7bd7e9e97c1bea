//! A bounded nonce store that never accepts a message twice.
