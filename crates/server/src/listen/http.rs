//! What the server answers over HTTP.

use std::sync::Arc;

use axum::{
    Extension, Router,
    body::Body,
    extract::Request,
    http::{StatusCode, header},
    response::{IntoResponse, Response},
    routing::get,
};
use handseal_flow::BUNDLE_PATH;
use hyper_util::rt::TokioIo;
use tokio_tungstenite::tungstenite::handshake::server::create_response_with_body;

use super::{connection::Connection, metrics, state::End};
use crate::{Options, websocket::Socket};

type Caller = Extension<Arc<Connection>>;

/// A socket that proves no key does not last, so a monitor must not keep it for its next request.
const CLOSE: [(header::HeaderName, &str); 1] = [(header::CONNECTION, "close")];

/// Any other path upgrades, so that a proxy may put the gateway under a prefix.
pub(crate) fn router(options: &Options) -> Router {
    // A server without TLS is on loopback.
    let is_private = options.tls.is_none() && options.metrics.is_none();
    let metrics = if is_private { get(metrics) } else { get(no_metrics) };
    Router::new()
        .route("/healthz", get(health))
        .route("/metrics", metrics)
        .route(BUNDLE_PATH, get(bundle))
        .fallback(upgrade)
}

/// For the address that is given to monitors.
pub(crate) fn metrics_router() -> Router {
    Router::new().route("/healthz", get(health)).route("/metrics", get(metrics))
}

async fn upgrade(Extension(connection): Caller, request: Request) -> Response {
    let Ok(response) = create_response_with_body(&request, Body::empty) else {
        return (StatusCode::BAD_REQUEST, CLOSE, "connect with a WebSocket\n").into_response();
    };
    if !connection.shared.options.allows_origin(request.headers()) {
        connection.shared.ended(connection.peer, End::Origin);
        let refusal = "a page from another origin may not connect\n";
        return (StatusCode::FORBIDDEN, CLOSE, refusal).into_response();
    }
    tokio::spawn(async move {
        let carry = async {
            let Ok(stream) = hyper::upgrade::on(request).await else { return };
            let limit = connection.shared.gateway.max_frame_bytes();
            connection.carry(Socket::accept(Box::new(TokioIo::new(stream)), limit).await).await;
        };
        connection.place.unless_evicted(carry).await;
    });
    response
}

async fn bundle(Extension(connection): Caller) -> Response {
    let Some(publish) = connection.shared.options.publish.clone() else {
        return (StatusCode::NOT_FOUND, CLOSE, "no bundle is published without --publish\n")
            .into_response();
    };
    // One at a time, so that strangers cannot use up the threads while the store is stuck.
    let turn = connection.shared.publishing.clone().lock_owned().await;
    let issue = move || {
        let (mut last_failure, bundle) = (turn, publish());
        if let Some(cause) =
            bundle.as_ref().err().filter(|cause| Some(*cause) != last_failure.as_ref())
        {
            tracing::warn!("no bundle is published: {cause}");
        }
        *last_failure = bundle.as_ref().err().cloned();
        bundle
    };
    match tokio::task::spawn_blocking(issue).await {
        Ok(Ok(bundle)) => (
            CLOSE,
            [(header::CONTENT_TYPE, "application/json"), (header::CACHE_CONTROL, "no-cache")],
            bundle,
        )
            .into_response(),
        // The cause may name this machine's files.
        _ => (
            StatusCode::SERVICE_UNAVAILABLE,
            CLOSE,
            "no bundle can be issued: see the gateway's output\n",
        )
            .into_response(),
    }
}

async fn no_metrics() -> impl IntoResponse {
    (StatusCode::NOT_FOUND, CLOSE, "metrics are served only on the address given by --metrics\n")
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
