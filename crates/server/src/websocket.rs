//! A WebSocket that gives its memory back.
//!
//! tungstenite's buffers grow to the largest frame, and never shrink. So after some traffic, at a
//! moment when they are empty, it is replaced by a new one on the same stream.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
};

use futures_util::{FutureExt, Sink, SinkExt, StreamExt};
use tokio_tungstenite::{
    WebSocketStream, client_async_with_config,
    tungstenite::{
        Error, Message,
        http::Uri,
        protocol::{Role, WebSocketConfig},
    },
};

use crate::{frames::FrameStream, socket::Stream};

/// The size that the read buffer starts with.
const READ_BUFFER_BYTES: usize = 4 << 10;
/// Small frames are gathered into writes of this size.
const WRITE_BUFFER_BYTES: usize = 32 << 10;
/// The buffers are renewed after this much traffic, so an idle socket keeps about this at most.
const RENEWAL_BYTES: usize = 64 << 10;

/// Read and write it from one task.
pub(crate) struct Socket {
    /// `None` only while it is being replaced.
    inner: Option<WebSocketStream<FrameStream>>,
    role: Role,
    is_closing: bool,
}

impl Socket {
    /// The server's end, after the upgrade.
    pub(crate) async fn accept(stream: Box<dyn Stream>, max_frame_bytes: usize) -> Self {
        let (stream, config) = (FrameStream::new(stream), config(Some(max_frame_bytes)));
        let inner = WebSocketStream::from_raw_socket(stream, Role::Server, Some(config)).await;
        Self { inner: Some(inner), role: Role::Server, is_closing: false }
    }

    /// The client's end.
    pub(crate) async fn connect(url: &Uri, stream: Box<dyn Stream>) -> Result<Self, Error> {
        let config = config(WebSocketConfig::default().max_message_size);
        let stream = FrameStream::before_response(stream);
        let (inner, _) = client_async_with_config(url, stream, Some(config)).await?;
        Ok(Self { inner: Some(inner), role: Role::Client, is_closing: false })
    }

    fn inner(&mut self) -> &mut WebSocketStream<FrameStream> {
        self.inner.as_mut().expect("it is put back before `renew` returns")
    }

    fn renew(&mut self, context: &mut Context<'_>) {
        let stream = self.inner().get_ref();
        let is_due = stream.traffic >= RENEWAL_BYTES && stream.is_between_messages();
        if !is_due
            || self.is_closing
            || !matches!(self.inner().poll_flush_unpin(context), Poll::Ready(Ok(())))
        {
            return;
        }
        self.inner = self.inner.take().and_then(|old| {
            let (config, mut stream) = (*old.get_config(), old.into_inner());
            stream.traffic = 0;
            // This does no I/O, and so is ready at once.
            WebSocketStream::from_raw_socket(stream, self.role, Some(config)).now_or_never()
        });
        // The new one has yet to learn whom to wake.
        context.waker().wake_by_ref();
    }
}

fn config(limit: Option<usize>) -> WebSocketConfig {
    WebSocketConfig::default()
        .read_buffer_size(READ_BUFFER_BYTES)
        .write_buffer_size(WRITE_BUFFER_BYTES)
        .max_frame_size(limit)
        .max_message_size(limit)
}

impl futures_util::Stream for Socket {
    type Item = Result<Message, Error>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let next = self.inner().poll_next_unpin(context);
        if next.is_pending() {
            self.renew(context);
        }
        next
    }
}

type Polled = Poll<Result<(), Error>>;

impl Sink<Message> for Socket {
    type Error = Error;

    fn poll_ready(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Polled {
        self.inner().poll_ready_unpin(context)
    }

    fn start_send(mut self: Pin<&mut Self>, message: Message) -> Result<(), Error> {
        self.is_closing |= message.is_close();
        self.inner().start_send_unpin(message)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Polled {
        ready!(self.inner().poll_flush_unpin(context))?;
        self.renew(context);
        Poll::Ready(Ok(()))
    }

    fn poll_close(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Polled {
        self.is_closing = true;
        self.inner().poll_close_unpin(context)
    }
}
