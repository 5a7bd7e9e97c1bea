//! The handseal command.
