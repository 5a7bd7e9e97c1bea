//! Splits a stream into JSON values, whether they stand one on a line or spread over many.

use std::io::{self, BufRead, BufReader, Read};

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::StreamError;

/// Also the most that one batch takes from the stream: some 300 messages of 1 KB.
const BUFFER_BYTES: usize = 512 << 10;

/// A stream of tiny values must not make a batch of unbounded cost.
const MAX_BATCH: usize = 1024;

const BOM: &[u8] = "\u{feff}".as_bytes();

pub enum Value {
    Json(Box<RawValue>),
    TooLarge,
}

pub struct JsonValues<R> {
    input: BufReader<R>,
    line: usize,
    /// The rest of this line belongs to a value that was refused for its size.
    overlong: bool,
}

impl<R: Read> JsonValues<R> {
    pub fn new(input: R) -> Self {
        Self { input: BufReader::with_capacity(BUFFER_BYTES, input), line: 1, overlong: false }
    }

    /// Waits until a value starts. Returns false at the end of the stream.
    pub fn wait(&mut self) -> io::Result<bool> {
        if std::mem::take(&mut self.overlong) {
            self.input.skip_until(b'\n')?;
            self.line += 1;
        }
        while !self.input.fill_buf()?.is_empty() {
            self.consume(blank_prefix(self.input.buffer()));
            if !self.input.buffer().is_empty() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The value that has started, and all after it that have arrived whole.
    pub fn batch(&mut self, limit: usize) -> Result<Vec<Value>, StreamError> {
        let first = self.buffered().map_or_else(|| self.arriving(limit), Ok)?;
        let rest = std::iter::from_fn(|| self.buffered());
        Ok(std::iter::once(first).chain(rest).take(MAX_BATCH).collect())
    }

    /// The next value, if it is an object that lies whole in the buffer.
    fn buffered(&mut self) -> Option<Value> {
        let start = blank_prefix(self.input.buffer());
        let rest = Some(&self.input.buffer()[start..])
            .filter(|rest| rest.starts_with(b"{") && !self.overlong)?;
        let value =
            Box::<RawValue>::deserialize(&mut serde_json::Deserializer::from_slice(rest)).ok()?;
        self.consume(start + value.get().len());
        Some(Value::Json(value))
    }

    /// Reads one value byte by byte, so as not to wait for anything after it.
    fn arriving(&mut self, limit: usize) -> Result<Value, StreamError> {
        let line = self.line;
        let mut limited = Bytewise { values: self, lent: 0 }.take(limit as u64);
        let value =
            Box::<RawValue>::deserialize(&mut serde_json::Deserializer::from_reader(&mut limited));
        let (is_spent, lent) = (limited.limit() == 0, limited.get_ref().lent);
        // Only the byte after a number shows where it ends, and that byte belongs to what follows.
        if !value.as_ref().is_ok_and(|value| value.get().ends_with(|c: char| c.is_ascii_digit())) {
            self.consume(lent);
        }
        match value {
            Ok(value) => Ok(Value::Json(value)),
            Err(error) if error.is_io() => Err(StreamError::Input(error.into())),
            Err(_) if is_spent => {
                self.overlong = true;
                Ok(Value::TooLarge)
            }
            Err(error) => {
                let message = error.to_string();
                let cause =
                    message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause).into();
                Err(StreamError::NotJson {
                    line,
                    noticed: line + error.line().saturating_sub(1),
                    cause,
                })
            }
        }
    }

    fn consume(&mut self, bytes: usize) {
        self.line += memchr::memchr_iter(b'\n', &self.input.buffer()[..bytes]).count();
        self.input.consume(bytes);
    }
}

/// Gives out one byte at a time, and leaves the last in the stream until the next is asked for.
struct Bytewise<'a, R> {
    values: &'a mut JsonValues<R>,
    lent: usize,
}

impl<R: Read> Read for Bytewise<'_, R> {
    #[inline]
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let JsonValues { input, line, .. } = self.values;
        if std::mem::take(&mut self.lent) > 0 {
            *line += usize::from(input.buffer().starts_with(b"\n"));
            input.consume(1);
        }
        if let (Some(to), Some(&byte)) = (bytes.first_mut(), input.fill_buf()?.first()) {
            (*to, self.lent) = (byte, 1);
        }
        Ok(self.lent)
    }
}

/// White space, and the byte order marks that joining files leaves between values.
fn blank_prefix(bytes: &[u8]) -> usize {
    bytes.iter().take_while(|byte| byte.is_ascii_whitespace() || BOM.contains(byte)).count()
}
