//! Tests of the `handseal` binary.
#![allow(clippy::unwrap_used, reason = "helpers fail as their tests do")]

mod any_store;
mod audit;
mod demo;
mod doctor;
mod evidence;
mod gateway;
mod handoffs;
mod joining;
mod keys;
mod load;
mod local_time;
mod manual;
mod mcp;
mod messages;
mod one_byte;
mod ordinary_input;
mod partners;
mod places;
mod programs;
mod prune;
mod report;
mod revoked;
mod rules;
mod signers;
mod sockets;
#[cfg(target_os = "linux")]
mod stuck;
mod support;
mod tested_store;
mod witnesses;

use support as command;
