//! What the two ways of posting sends have in common.

#![allow(unsafe_code)]

use std::{io, ptr, slice};

use super::Sge;
use crate::memory::Whole;

/// What a send queue is made for.
#[derive(Debug, Clone, Copy)]
pub(crate) struct SendSpec {
    /// Packets in flight.
    pub depth: usize,
    /// In one packet.
    pub pieces: usize,
    /// The longest frame that is copied into its descriptor.
    pub inline_len: usize,
    /// Whether the card computes the IP and UDP checksums.
    pub checksums: bool,
    /// In bits a second, of whole frames.
    pub rate_limit: Option<u64>,
    /// For a socket, which writes the headers itself.
    pub ttl: Option<u8>,
}

impl Default for SendSpec {
    fn default() -> Self {
        Self {
            depth: 1024,
            pieces: 4,
            inline_len: 0,
            checksums: false,
            rate_limit: None,
            ttl: None,
        }
    }
}

/// Packets whose headers lie at equal distances, and whose payloads lie back to back.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Run {
    pub header: Sge,
    pub header_stride: usize,
    /// It may be empty.
    pub payload: Sge,
    pub count: usize,
}

impl Run {
    #[inline(always)]
    pub(crate) fn packets(mut self) -> impl Iterator<Item = [Sge; 2]> {
        (0..self.count).map(move |_| {
            let packet = [self.header, self.payload];
            self.header.address += self.header_stride as u64;
            self.payload.address += u64::from(self.payload.len);
            packet
        })
    }
}

impl Whole {
    #[inline(always)]
    pub(crate) fn pointer(self, lkey: u32) -> Sge {
        let (address, len) = (self.address, self.len as u32);
        Sge { address, len, lkey }
    }
}

impl Sge {
    /// # Safety
    /// It was made from bytes of this process, which stay unchanged while the result is used.
    #[inline(always)]
    pub(crate) unsafe fn bytes<'a>(self) -> &'a [u8] {
        let start = ptr::with_exposed_provenance(self.address as usize);
        // SAFETY: the caller vouches for it.
        unsafe { slice::from_raw_parts(start, self.len as usize) }
    }
}

/// A way to give a card frames. Each descriptor has an index, which its completion names.
pub(crate) trait SendPath {
    fn min_frame_len(&self) -> usize;

    fn next_index(&self) -> u16;

    /// Of a descriptor that is in flight: how many frames it has, and the next one's index.
    fn extent(&self, index: u16) -> (u64, u16);

    /// Adds frames, each of some pieces, and asks for no completion.
    ///
    /// # Safety
    /// The frames, and the number in flight with them, are within the spec. The pieces stay
    /// unchanged and their keys valid until they have completed; or, if they are copied, until they
    /// are announced.
    unsafe fn post(&mut self, frames: impl Iterator<Item: AsRef<[Sge]>>, is_copied: bool);

    /// Adds frames that are not copied, and whose Ethernet and IP headers start alike.
    ///
    /// # Safety
    /// As for `post`. The run is not empty.
    unsafe fn post_run(&mut self, run: Run);

    /// Adds frames that are not copied, and may share descriptors.
    ///
    /// # Safety
    /// As for `post`. No frame is empty.
    #[inline]
    unsafe fn post_wholes(&mut self, frames: &[Whole], lkey: u32) {
        // SAFETY: the caller vouches for it.
        unsafe { self.post(frames.iter().map(|frame| [frame.pointer(lkey)]), false) };
    }

    /// Asks for a completion of the last frame, and tells its index.
    ///
    /// # Safety
    /// A frame has been posted and not announced.
    unsafe fn signal_last(&mut self) -> u16;

    /// Tells the card of what was posted. After an error it may have got any part of it.
    ///
    /// # Safety
    /// As for `signal_last`.
    unsafe fn announce(&mut self) -> io::Result<()>;

    /// Follows a reset of the queue pair.
    fn rewind(&mut self);
}
