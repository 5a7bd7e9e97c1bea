//! The decision on a message between AI agents, without I/O.
