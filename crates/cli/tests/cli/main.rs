//! Tests of the `handseal` binary.
#![allow(clippy::unwrap_used, reason = "helpers fail as their tests do")]

mod any_store;
mod audit;
mod doctor;
mod evidence;
mod gateway;
mod handoffs;
mod keys;
mod load;
mod local_time;
mod manual;
mod messages;
mod places;
mod report;
mod revoked;
mod sockets;
mod support;
mod tested_store;

use support as command;
