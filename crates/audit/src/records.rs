//! The records that handseal itself writes: their action names, and the shape of their details.

pub mod action;
pub mod keys;
pub mod message;
pub mod recovery;
