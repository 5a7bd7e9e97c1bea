//! The three things that the server answers over HTTP.

use std::sync::Arc;

use axum::{
    Extension, Router,
    extract::WebSocketUpgrade,
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Response},
    routing::get,
};

use super::{connection::Connection, metrics, state::End};
use crate::socket::READ_BUFFER_BYTES;

type Caller = Extension<Arc<Connection>>;

/// A socket that proves no key does not last, so a monitor must not keep it for its next request.
const CLOSE: [(header::HeaderName, &str); 1] = [(header::CONNECTION, "close")];

/// Any other path upgrades, so that a proxy may put the gateway under a prefix.
pub(crate) fn router() -> Router {
    Router::new().route("/healthz", get(health)).route("/metrics", get(metrics)).fallback(upgrade)
}

async fn upgrade(
    Extension(connection): Caller,
    headers: HeaderMap,
    upgrade: WebSocketUpgrade,
) -> Response {
    if !connection.shared.options.allows_origin(&headers) {
        connection.shared.ended(connection.peer, End::Origin);
        let refusal = "a page from another origin may not connect\n";
        return (StatusCode::FORBIDDEN, CLOSE, refusal).into_response();
    }
    let limit = connection.shared.gateway.max_frame_bytes();
    upgrade
        .read_buffer_size(READ_BUFFER_BYTES)
        .write_buffer_size(32 << 10)
        .max_frame_size(limit)
        .max_message_size(limit)
        .on_upgrade(|socket| connection.carry(socket))
}

async fn health(Extension(connection): Caller) -> impl IntoResponse {
    match connection.shared.gateway.health() {
        Ok(()) => (StatusCode::OK, CLOSE, "ok\n".to_owned()),
        Err(cause) => (StatusCode::SERVICE_UNAVAILABLE, CLOSE, format!("{cause}\n")),
    }
}

async fn metrics(Extension(connection): Caller) -> impl IntoResponse {
    let format = "application/openmetrics-text; version=1.0.0; charset=utf-8";
    (CLOSE, [(header::CONTENT_TYPE, format)], metrics::render(&connection.shared))
}
