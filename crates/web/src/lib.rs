//! The verifier and the report as a WebAssembly module. `cargo xtask web` packs it with `page/`
//! into `verify.html`.
//!
//! The verdict comes from `handseal-verify`, as the command's does. This crate reads a browser's
//! files for it, and remembers enough of each record to answer the reader's questions afterwards.

mod answers;
mod exports;
mod folder;
mod given;
mod host;
mod index;
mod parts;
mod problem;
mod verified;

pub use exports::call;
