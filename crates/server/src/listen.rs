//! The side that listens: HTTP, WebSocket and metrics.

mod connection;
mod http;
mod metrics;
mod origin;
mod places;
mod pre_auth;
pub(crate) mod server;
mod state;
