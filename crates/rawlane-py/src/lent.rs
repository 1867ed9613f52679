//! An array's own bytes, which the card reads where they are.

#![allow(unsafe_code)]

use std::ops::Range;
use std::slice;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use pyo3::buffer::PyBuffer;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use rawlane::{ErrorKind, Memory, Result, Sender};

/// So much is locked at a time, of an array that has not been registered.
pub const PINNED: usize = 2 << 20;
/// Fewer bytes are copied sooner than they are registered.
pub const LEAST_LENT: usize = 64 << 10;

pub const NOT_REGISTERED: &str = "this array is not registered; give the same one as to register";

/// Some of a buffer's bytes. While it lives, their owner can neither move nor free them.
#[derive(Clone)]
pub struct Lent(Arc<PyBuffer<u8>>, Range<usize>);

impl Lent {
    pub fn new(buffer: PyBuffer<u8>) -> PyResult<Self> {
        if !buffer.is_c_contiguous() {
            return Err(PyValueError::new_err("the bytes do not lie back to back"));
        }
        let all = 0..buffer.len_bytes();
        Ok(Self(Arc::new(buffer), all))
    }

    /// `part` lies among these bytes.
    pub fn slice(&self, part: Range<usize>) -> Self {
        assert!(part.start <= part.end && part.end <= self.1.len());
        Self(
            Arc::clone(&self.0),
            self.1.start + part.start..self.1.start + part.end,
        )
    }

    /// Whether both are the same bytes.
    pub fn is(&self, other: &Self) -> bool {
        std::ptr::eq(self.as_ref(), other.as_ref())
    }

    /// Where `part` lies among these bytes, if it does.
    pub fn place_of(&self, part: &Self) -> Option<Range<usize>> {
        let start = (part.as_ref().as_ptr().addr()).checked_sub(self.as_ref().as_ptr().addr())?;
        Some(start..start + part.1.len()).filter(|place| place.end <= self.1.len())
    }
}

impl AsRef<[u8]> for Lent {
    fn as_ref(&self) -> &[u8] {
        if self.1.is_empty() {
            return &[];
        }
        // SAFETY: the buffer is held, and is contiguous. As with any call that takes a buffer, it
        // is for the program not to write it from another thread meanwhile.
        let all = unsafe { slice::from_raw_parts(self.0.buf_ptr().cast(), self.0.len_bytes()) };
        &all[self.1.clone()]
    }
}

/// Sends all of `data`, and waits until the card has read it.
pub fn send_lent(
    sender: &mut Sender,
    data: &Lent,
    registered: &[(Lent, Memory)],
    cancel: &AtomicBool,
) -> Result<()> {
    let send =
        |sender: &mut Sender, memory: &Memory| sender.send_memory(memory).and(sender.flush());
    let known = (registered.iter()).find_map(|(all, memory)| memory.slice(all.place_of(data)?));
    if let Some(memory) = known {
        return send(sender, &memory);
    }
    let bytes = data.as_ref();
    if sender.whole_len(bytes, 0)? < bytes.len() {
        sender.check_input(bytes.len() as u64, bytes)?;
    }
    let (mut start, mut outcome) = (0, Ok(()));
    while start < bytes.len() && !cancel.load(Ordering::Relaxed) {
        // An image that ends in a short packet goes whole, however large it is.
        let mut len = 0;
        for most in (1..).map(|times| times * PINNED) {
            len = match bytes[start..].get(..most) {
                Some(some) => sender.whole_len(some, 0)?,
                None => bytes.len() - start,
            };
            if len > 0 {
                break;
            }
        }
        let memory = sender.register(data.slice(start..start + len))?;
        match send(sender, &memory) {
            // The queue works again, so the rest is still worth sending.
            Err(reset) if reset.kind() == ErrorKind::Reset => outcome = Err(reset),
            other => other?,
        }
        start += len;
    }
    outcome
}
