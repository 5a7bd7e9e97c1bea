//! What the browser provides, through `page/worker.js`: files, a clock and a progress bar.

use std::{
    io::{self, Read},
    path::Path,
};

use encoding_rs_io::DecodeReaderBytesBuilder;
use handseal_verify::Input;
use serde::Deserialize;
use wasm_bindgen::prelude::*;

#[wasm_bindgen(js_namespace = host)]
extern "C" {
    #[wasm_bindgen(catch)]
    fn read(file: u32, at: f64, into: &mut [u8]) -> Result<usize, JsValue>;
    pub(crate) fn progress(json: &str);
    pub(crate) fn now() -> f64;
}

/// Each read is a round trip to the browser's main process, so they are large.
pub(crate) const BLOCK_BYTES: u64 = 1 << 20;

/// A file that the reader picked.
#[derive(Clone, Debug, Deserialize)]
pub(crate) struct Picked {
    pub(crate) file: File,
    /// From the folder that was picked, if one was, with `/` between names.
    pub(crate) path: String,
    /// The same for all files that were picked at once.
    pub(crate) batch: u32,
}

impl Picked {
    /// Empty for a file that was picked by itself.
    pub(crate) fn folder(&self) -> &str {
        self.path.rsplit_once('/').map_or("", |(folder, _)| folder)
    }

    pub(crate) fn name(&self) -> &str {
        self.path.rsplit_once('/').map_or(&self.path, |(_, name)| name)
    }
}

impl AsRef<Path> for Picked {
    fn as_ref(&self) -> &Path {
        self.name().as_ref()
    }
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
pub(crate) struct File {
    id: u32,
    pub(crate) size: u64,
}

impl File {
    /// A block from `at` on, or what is left of the file.
    pub(crate) fn block(self, at: u64) -> io::Result<Vec<u8>> {
        let mut block = vec![0; self.size.saturating_sub(at).min(BLOCK_BYTES) as usize];
        match read(self.id, at as f64, &mut block) {
            Ok(read) if read == block.len() => Ok(block),
            _ => Err(io::Error::other(
                "a file was changed, moved or locked after it was chosen. Remove it, and choose it again",
            )),
        }
    }

    pub(crate) fn reader(self) -> impl Read {
        Blocks { file: self, next: 0, block: io::Cursor::default() }
    }

    /// All of it, as UTF-8 without a byte order mark, however an editor has saved it.
    pub(crate) fn decoded(self) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        let mut decoder = DecodeReaderBytesBuilder::new();
        decoder.utf8_passthru(true).strip_bom(true).build(self.whole()?).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    /// A reader for one who will hold all of it.
    pub(crate) fn whole(self) -> io::Result<impl Read> {
        if self.size > Input::MAX_FILE_BYTES {
            let limit = Input::MAX_FILE_BYTES >> 20;
            return Err(io::Error::other(format!(
                "it is over the limit of {limit} MiB. If it is packed, unpack it and choose the folder"
            )));
        }
        Ok(self.reader())
    }
}

struct Blocks {
    file: File,
    next: u64,
    block: io::Cursor<Vec<u8>>,
}

impl Read for Blocks {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        if self.block.position() == self.block.get_ref().len() as u64 && self.next < self.file.size
        {
            self.block = io::Cursor::new(self.file.block(self.next)?);
            self.next += BLOCK_BYTES;
        }
        self.block.read(bytes)
    }
}
