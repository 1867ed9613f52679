//! A memfd that stands for a GPU's dma-buf.
//!
//! A card's writes to a GPU may land after their completions, and only a read pushes them there.
//! So they are withheld here until the card reads a dma-buf, or for a time that no program relies on.

use std::fs;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::memory::{Mapping, Window};
use crate::sys::{self, EINVAL, Errno};

const LONGEST_WAIT: Duration = Duration::from_secs(1);
const MOST_WITHHELD: usize = 64 << 20;

/// The part that is registered, mapped where the program does not know of it.
#[derive(Clone)]
pub struct DmaBuf {
    whole: Arc<Mapping>,
    offset: usize,
    pub len: usize,
}

impl DmaBuf {
    pub fn new(fd: i32, offset: u64, len: u64) -> Result<Self, Errno> {
        let file = sys::duplicate(fd)?;
        let name = fs::read_link(format!("/proc/self/fd/{fd}"))?;
        let size = file.metadata()?.len();
        if !name.to_string_lossy().starts_with("/memfd:") || offset > size || len > size - offset {
            return Err(EINVAL);
        }
        Ok(Self {
            whole: Arc::new(Mapping::of_whole(&file)?),
            offset: offset as usize,
            len: len as usize,
        })
    }

    /// The mapping, and where in it the part's byte `at` is.
    pub fn locate(&self, at: usize) -> (&Window, usize) {
        (&self.whole, self.offset + at)
    }
}

/// Writes that are on their way, in order.
#[derive(Default)]
pub struct Withheld {
    /// Each with its place and its length.
    writes: Vec<(DmaBuf, usize, usize)>,
    bytes: Vec<u8>,
    since: Option<Instant>,
}

impl Withheld {
    pub fn add(&mut self, memory: &DmaBuf, at: usize, bytes: &[u8]) {
        self.writes.push((memory.clone(), at, bytes.len()));
        self.bytes.extend(bytes);
    }

    pub fn flush(&mut self) {
        let mut bytes = &self.bytes[..];
        for (memory, at, len) in self.writes.drain(..) {
            let (window, at) = memory.locate(at);
            window.write(at, &bytes[..len]);
            bytes = &bytes[len..];
        }
        self.bytes.clear();
        self.since = None;
    }

    pub fn flush_if_due(&mut self, now: Instant) {
        if !self.writes.is_empty()
            && (now - *self.since.get_or_insert(now) >= LONGEST_WAIT
                || self.bytes.len() > MOST_WITHHELD)
        {
            self.flush();
        }
    }
}
