//! A tamper-evident log format: HMAC-chained JSON lines.
