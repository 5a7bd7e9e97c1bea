//! A stream that knows where its WebSocket frames end, which tungstenite does not tell.

use std::{
    io::{self, Cursor},
    pin::Pin,
    task::{Context, Poll, ready},
};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_tungstenite::tungstenite::protocol::frame::{
    FrameHeader,
    coding::{Control, OpCode},
};

use crate::socket::Stream;

/// The longest header of a frame (RFC 6455, section 5.2).
const MAX_HEADER_BYTES: usize = 14;

pub(crate) struct FrameStream {
    stream: Box<dyn Stream>,
    position: Position,
    /// Whether the last read found nothing, so that the reader has used all that came before.
    is_drained: bool,
    /// The bytes read and written since this was last reset.
    pub(crate) traffic: usize,
}

/// Where the incoming bytes have got to.
#[derive(Default)]
pub struct Position {
    /// While in an HTTP response: how many line feeds in a row have yet to come.
    line_feeds_left: u8,
    /// The start of a header whose rest has yet to come.
    header: Vec<u8>,
    payload_left: u64,
    is_in_message: bool,
    /// After a close frame, or bytes that are no frame.
    has_ended: bool,
}

impl FrameStream {
    /// `stream` must be at the start of a frame.
    pub(crate) fn new(stream: Box<dyn Stream>) -> Self {
        Self { stream, position: Position::default(), is_drained: false, traffic: 0 }
    }

    /// For a client, whose frames follow the empty line that ends the response to its upgrade.
    pub(crate) fn before_response(stream: Box<dyn Stream>) -> Self {
        Self {
            position: Position { line_feeds_left: 2, ..Position::default() },
            ..Self::new(stream)
        }
    }

    /// Whether the reader holds no part of any message.
    pub(crate) fn is_between_messages(&self) -> bool {
        self.is_drained && self.position.is_between_messages()
    }
}

impl Position {
    /// Whether no frame or message is unfinished.
    pub fn is_between_messages(&self) -> bool {
        self.header.is_empty() && self.payload_left == 0 && !self.is_in_message && !self.has_ended
    }

    /// Moves past these bytes.
    pub fn advance(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() && !self.has_ended {
            let used = if self.line_feeds_left > 0 {
                match bytes[0] {
                    b'\n' => self.line_feeds_left -= 1,
                    b'\r' => {}
                    _ => self.line_feeds_left = 2,
                }
                1
            } else if self.payload_left > 0 {
                let skipped = self.payload_left.min(bytes.len() as u64);
                self.payload_left -= skipped;
                skipped as usize
            } else {
                self.read_header(&bytes[..bytes.len().min(MAX_HEADER_BYTES)])
            };
            bytes = &bytes[used..];
        }
    }

    /// Returns how many of `bytes` belong to the header.
    fn read_header(&mut self, bytes: &[u8]) -> usize {
        let known = self.header.len();
        self.header.extend(bytes);
        let mut cursor = Cursor::new(&self.header);
        match FrameHeader::parse(&mut cursor) {
            Ok(Some((header, length))) => {
                match header.opcode {
                    OpCode::Data(_) => self.is_in_message = !header.is_final,
                    OpCode::Control(control) => self.has_ended = control == Control::Close,
                }
                let used = cursor.position() as usize - known;
                self.payload_left = length;
                self.header.clear();
                return used;
            }
            Ok(None) => {}
            Err(_) => self.has_ended = true,
        }
        bytes.len()
    }
}

type Polled<T> = Poll<io::Result<T>>;

impl AsyncRead for FrameStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Polled<()> {
        let before = buffer.filled().len();
        let read = Pin::new(&mut self.stream).poll_read(context, buffer);
        let bytes = &buffer.filled()[before..];
        self.is_drained = read.is_pending();
        self.traffic = self.traffic.saturating_add(bytes.len());
        self.position.advance(bytes);
        read
    }
}

impl AsyncWrite for FrameStream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Polled<usize> {
        let written = ready!(Pin::new(&mut self.stream).poll_write(context, bytes))?;
        self.traffic = self.traffic.saturating_add(written);
        Poll::Ready(Ok(written))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Polled<()> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Polled<()> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_end_of_a_message_counts_however_the_bytes_arrive() {
        let masked = [&[0x81, 0xfe, 1, 0, 9, 9, 9, 9][..], &[0x81; 256]].concat();
        // Two fragments, with a ping between them.
        let fragmented = [0x01, 1, b'a', 0x89, 0, 0x80, 1, b'b'];
        let bytes = [&masked[..], &fragmented, &[0x88, 0]].concat();
        for size in 1..bytes.len() {
            let (mut position, mut at) = (Position::default(), 0);
            for chunk in bytes.chunks(size) {
                position.advance(chunk);
                at += chunk.len();
                assert_eq!(position.is_between_messages(), [264, 272].contains(&at), "{size} {at}");
            }
        }
    }
}
