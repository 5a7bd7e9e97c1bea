//! The client's end of a WebSocket.

use std::{io, path::Path, sync::mpsc};

use futures_util::{SinkExt, StreamExt};
use handseal_flow::{Sink, Transport};
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tokio_tungstenite::tungstenite::{Message, http::Uri};

use crate::{
    Error, Limits,
    dial::{dial, runtime},
    outbox::{Writer, outbox},
    socket::CLOSE_TIME,
    tls,
    websocket::Socket,
};

/// The way to a gateway on the network, for a [`Client`](handseal_flow::Client). It needs no
/// runtime of the caller's, and connects only when a client does.
#[derive(Clone)]
pub struct WebSocket {
    url: Uri,
    written: String,
    host: String,
    port: u16,
    tls: Option<TlsConnector>,
}

impl WebSocket {
    /// For a `wss://` URL, checked against the system's roots, or a `ws://` one on loopback.
    pub fn new(url: impl AsRef<str>) -> Result<Self, Error> {
        Self::with_ca(url, None)
    }

    /// The same, but given a PEM file it trusts only the certificates in that.
    pub fn with_ca(url: impl AsRef<str>, ca: Option<&Path>) -> Result<Self, Error> {
        let written = url.as_ref().trim().to_owned();
        let url: Uri = written.parse().map_err(|_| Error::Url)?;
        let authority = url.authority().ok_or(Error::Url)?;
        if authority.as_str().contains('@') {
            return Err(Error::Credentials);
        }
        if authority.port().is_none() && authority.as_str() != authority.host() {
            return Err(Error::Url);
        }
        let host = handseal_flow::bare_host(authority.host()).to_ascii_lowercase();
        let (tls, usual_port) = match url.scheme_str() {
            Some("wss") => (Some(tls::connector(ca)?), 443),
            Some("ws") if handseal_flow::is_loopback(&host) => (None, 80),
            Some("ws") => return Err(Error::Plaintext(host)),
            _ => return Err(Error::Url),
        };
        Ok(Self { port: url.port_u16().unwrap_or(usual_port), url, written, host, tls })
    }

    async fn dial(&self) -> io::Result<Socket> {
        let stream = dial(&self.host, self.port, self.tls.as_ref()).await?;
        let advice =
            if self.tls.is_none() { "; if it has a certificate, write wss://" } else { "" };
        let socket = Socket::connect(&self.url, stream).await;
        socket.map_err(|cause| io::Error::other(format!("{cause}{advice}")))
    }
}

impl Transport for WebSocket {
    fn host(&self) -> &str {
        &self.host
    }

    fn url(&self) -> Option<&str> {
        Some(&self.written)
    }

    fn open(&self, inbox: Box<dyn Sink>) -> io::Result<Box<dyn Sink>> {
        let runtime = runtime()?;
        // A client's own frames are bounded by its callers, each of which waits for an answer.
        let limits = Limits { outbox_bytes: usize::MAX, ..Limits::default() };
        let (way, (outbox, writer), (done, dialled)) =
            (self.clone(), outbox(limits), mpsc::channel());
        runtime.spawn(async move {
            match timeout(limits.admission_time, way.dial())
                .await
                .unwrap_or_else(|late| Err(late.into()))
            {
                Ok(socket) => {
                    let _ = done.send(Ok(()));
                    carry(socket, writer, inbox, limits).await;
                }
                Err(error) => _ = done.send(Err(error)),
            }
        });
        dialled.recv().map_err(io::Error::other)?.map_err(|error| {
            io::Error::new(error.kind(), format!("{} port {}: {error}", self.host, self.port))
        })?;
        Ok(Box::new(outbox))
    }
}

async fn carry(socket: Socket, mut writer: Writer, inbox: Box<dyn Sink>, limits: Limits) {
    let (mut outgoing, mut incoming) = socket.split();
    let read = async {
        while let Ok(Some(Ok(message))) = timeout(limits.silence(), incoming.next()).await {
            if let Message::Text(frame) = message {
                inbox.send(frame.as_str().into());
            }
        }
    };
    tokio::select! {
        () = read => {}
        _ = writer.run(&mut outgoing) => {}
    }
    drop((inbox, writer));
    let _ = timeout(CLOSE_TIME, async {
        let _ = outgoing.close().await;
        while let Some(Ok(_)) = incoming.next().await {}
    })
    .await;
}
