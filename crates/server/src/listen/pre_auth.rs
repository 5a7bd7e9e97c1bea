//! A stream from which only a little is read until its client has proved a key.

use std::{
    io,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    task::{Context, Poll, ready},
};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::socket::Stream;

/// Room for the HTTP headers and the `connect` frame.
const BYTES_BEFORE_ADMISSION: usize = 32 << 10;

pub(crate) struct PreAuthStream {
    stream: Box<dyn Stream>,
    admitted: Arc<AtomicBool>,
    read: usize,
}

impl PreAuthStream {
    pub(crate) fn new(stream: Box<dyn Stream>, admitted: Arc<AtomicBool>) -> Self {
        Self { stream, admitted, read: 0 }
    }
}

type Polled<T> = Poll<io::Result<T>>;

impl AsyncRead for PreAuthStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Polled<()> {
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(context, buffer))?;
        if !self.admitted.load(Ordering::Relaxed) {
            self.read += buffer.filled().len() - before;
            if self.read > BYTES_BEFORE_ADMISSION {
                buffer.set_filled(before);
                return Poll::Ready(Err(io::ErrorKind::QuotaExceeded.into()));
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for PreAuthStream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Polled<usize> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Polled<()> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Polled<()> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
