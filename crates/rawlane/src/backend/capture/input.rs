//! A capture's bytes, decompressed if need be, in a buffer that records are parsed from in place.

use std::io::{self, Cursor, Read};

use super::compression::{Compression, MAGIC_LEN};

const BUFFER_LEN: usize = 256 << 10;

pub(super) type Source = Box<dyn Read + Send>;

pub(super) struct Input {
    source: Source,
    buffer: Vec<u8>,
    start: usize,
    end: usize,
    /// How many bytes have been consumed, after decompression.
    position: u64,
    /// The compressed stream stops before its end mark.
    is_unfinished: bool,
}

impl Input {
    pub fn new(mut source: Source) -> io::Result<Self> {
        let mut magic = Vec::new();
        source
            .by_ref()
            .take(MAGIC_LEN as u64)
            .read_to_end(&mut magic)?;
        let compression = Compression::of(&magic);
        let whole = Box::new(Cursor::new(magic).chain(source));
        Ok(Self {
            source: match compression {
                Some(compression) => compression.decoder(whole),
                None => whole,
            },
            buffer: vec![0; BUFFER_LEN],
            start: 0,
            end: 0,
            position: 0,
            is_unfinished: false,
        })
    }

    /// The bytes that have been read and not consumed.
    pub fn available(&self) -> &[u8] {
        &self.buffer[self.start..self.end]
    }

    pub fn consume(&mut self, len: usize) {
        self.start += len;
        self.position += len as u64;
    }

    pub fn position(&self) -> u64 {
        self.position
    }

    /// Whether bytes are left over or missing, once the input has ended.
    pub fn is_cut_short(&self) -> bool {
        self.is_unfinished || self.start < self.end
    }

    /// Reads until `len` bytes are available. False if the input ends first.
    pub fn fill(&mut self, len: usize) -> io::Result<bool> {
        if self.start + len > self.buffer.len() {
            self.buffer.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
        }
        while self.end - self.start < len {
            // A length that a damaged record merely claims takes no memory.
            if self.end == self.buffer.len() {
                let more = self.end.min(len - self.end);
                self.buffer.try_reserve_exact(more)?;
                self.buffer.resize(self.end + more, 0);
            }
            match self.source.read(&mut self.buffer[self.end..]) {
                Ok(0) => return Ok(false),
                Ok(read) => self.end += read,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                    self.is_unfinished = true;
                    return Ok(false);
                }
                Err(error) => return Err(error),
            }
        }
        Ok(true)
    }
}

/// Up to `len` bytes of what a file that begins with `start` holds, decompressed if need be.
pub(super) fn peek(start: &[u8], len: usize) -> Vec<u8> {
    let Some(compression) = Compression::of(start) else {
        return start[..len.min(start.len())].to_vec();
    };
    let start = start[..compression.first_block_len().min(start.len())].to_vec();
    let mut bytes = Vec::new();
    // `start` may end anywhere, and what came out before an error is still the answer.
    let _ = compression
        .decoder(Box::new(Cursor::new(start)))
        .take(len as u64)
        .read_to_end(&mut bytes);
    bytes
}
