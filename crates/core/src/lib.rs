//! Agent ids, session keys, digests and time for handseal.
