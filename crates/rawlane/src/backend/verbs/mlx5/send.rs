//! Sending through our own ring, with as much inline header as the port needs.

#![allow(unsafe_code)]

use std::io;

use super::send_ring::SendRing;
use crate::backend::verbs::objects::{QueuePair, Tunings};
use crate::backend::verbs::send_path::{INLINE_LEN, SendPath};
use crate::error::{Error, Result};
use crate::queue::{Datagrams, Run, SendSpec, Sge, Span};
use crate::wire::ethernet;

pub(super) fn min_frame_len(needs_header: bool) -> usize {
    if needs_header {
        INLINE_LEN
    } else {
        ethernet::HEADER_LEN
    }
}

pub(crate) struct SendWqes {
    ring: SendRing,
    needs_header: bool,
    checksums: bool,
    has_empw: bool,
}

// SAFETY: the ring's pointers are to memory that it alone uses, and that belongs to no thread.
unsafe impl Send for SendWqes {}

/// A frame's first bytes, from however many pieces they lie in.
///
/// # Safety
/// The pieces can be read.
#[inline(always)]
unsafe fn header(pieces: &[Sge]) -> [u8; INLINE_LEN] {
    // SAFETY: the caller vouches for them.
    let pieces = pieces.iter().map(|piece| unsafe { piece.bytes() });
    let whole = pieces.clone().next().and_then(<[u8]>::first_chunk);
    whole.copied().unwrap_or_else(|| gather_header(pieces))
}

#[inline(never)]
fn gather_header<'a>(pieces: impl Iterator<Item = &'a [u8]>) -> [u8; INLINE_LEN] {
    let mut bytes = pieces.flatten().copied();
    std::array::from_fn(|_| bytes.next().unwrap_or(0))
}

/// # Safety
/// As for [`SendPath::post`].
#[inline(always)]
unsafe fn post_frames<const NEEDS_HEADER: bool>(
    ring: &mut SendRing,
    frames: impl Iterator<Item: AsRef<[Sge]>>,
    checksums: bool,
) {
    // A copy, which the compiler knows that the writes below cannot change.
    let mut local = *ring;
    for pieces in frames {
        // SAFETY: the caller vouches for the frame.
        unsafe {
            let header = NEEDS_HEADER.then(|| header(pieces.as_ref()));
            // The usual numbers of pieces get code without a loop.
            match *pieces.as_ref() {
                [only] => local.post(header.as_ref(), &[only], checksums),
                [first, second] => local.post(header.as_ref(), &[first, second], checksums),
                ref pieces => local.post(header.as_ref(), pieces, checksums),
            }
        }
    }
    *ring = local;
}

impl SendPath for SendWqes {
    unsafe fn new(pair: &mut QueuePair, spec: &SendSpec) -> Result<Self> {
        let unknown = || Error::device("libmlx5 made a send ring of an unknown shape");
        // SAFETY: the caller vouches for the queue pair.
        let ring = unsafe { SendRing::new(&pair.memory()?) }.ok_or_else(unknown)?;
        let Tunings { empw, avx2, .. } = pair.context.abilities.tunings;
        // libmlx5 has no query for what the kernel told it of the port, but its own sends show it.
        pair.rehearse_send(&[0; 64])?;
        let needs_header = ring.first_inline_len() > 0;
        if ring.capacity(needs_header, spec.pieces, spec.inline_len) < spec.descriptors() {
            return Err(unknown());
        }
        Ok(Self {
            ring: ring.with(avx2),
            needs_header,
            has_empw: empw && !needs_header,
            checksums: spec.checksums,
        })
    }

    fn min_frame_len(&self) -> usize {
        min_frame_len(self.needs_header)
    }

    #[inline]
    fn next_index(&self) -> u16 {
        self.ring.next_index()
    }

    fn extent(&self, index: u16) -> (u64, u16) {
        self.ring.extent(index)
    }

    #[inline]
    unsafe fn post(&mut self, frames: impl Iterator<Item: AsRef<[Sge]>>, is_inline: bool) {
        let (ring, checksums) = (&mut self.ring, self.checksums);
        // SAFETY: the ring has WQEBBs for the spec's packets, and the caller vouches for the rest.
        unsafe {
            match (is_inline, self.needs_header) {
                (false, false) => post_frames::<false>(ring, frames, checksums),
                (false, true) => post_frames::<true>(ring, frames, checksums),
                (true, needs_header) => frames.for_each(|pieces| {
                    let header = needs_header.then(|| header(pieces.as_ref()));
                    ring.post_inline(header.as_ref(), pieces.as_ref(), checksums);
                }),
            }
        }
    }

    unsafe fn post_wait(&mut self, time: u64) {
        // SAFETY: the ring has a WQEBB for a wait before each of the spec's packets.
        unsafe { self.ring.post_wait(time) };
    }

    #[inline]
    unsafe fn post_run(&mut self, run: Run) {
        assert!(run.header.len as usize > INLINE_LEN);
        let (ring, checksums) = (&mut self.ring, self.checksums);
        // SAFETY: as in `post`.
        unsafe {
            // One loop for each usual shape of WQE, so that each has a constant size.
            match (
                self.needs_header.then(|| header(&[run.header])),
                run.payload.len,
            ) {
                (None, 1..) => ring.post_run(None, run, checksums),
                (Some(header), 1..) => ring.post_run(Some(&header), run, checksums),
                (header, 0) => ring.post_run(header.as_ref(), run, checksums),
            }
        }
    }

    #[inline]
    unsafe fn post_datagrams(&mut self, datagrams: Datagrams<'_>) {
        // SAFETY: as in `post`.
        unsafe {
            match self.needs_header {
                true => self.post(datagrams.packets(), false),
                false => (self.ring).post_pairs(None, datagrams.packets(), self.checksums),
            }
        }
    }

    #[inline(always)]
    unsafe fn send_in_one(&mut self, frames: &[Span], lkey: u32) -> Option<u16> {
        if !self.has_empw || !(1..=self.ring.room_in_one()).contains(&frames.len()) {
            return None;
        }
        // A copy, which the compiler knows that the writes below cannot change.
        let mut ring = self.ring;
        // SAFETY: they fit, and the caller vouches for the rest.
        let index = unsafe {
            ring.post_in_one(frames, lkey, self.checksums);
            let index = ring.signal_last();
            ring.ring_doorbell();
            index
        };
        self.ring = ring;
        Some(index)
    }

    #[inline(always)]
    unsafe fn post_spans(&mut self, frames: &[Span], lkey: u32) {
        // SAFETY: as in `post`. Frames that share a WQE take no more WQEBBs than apart.
        unsafe {
            match self.has_empw {
                true => self.ring.post_many(frames, lkey, self.checksums),
                false => self.post(frames.iter().map(|frame| [frame.sge(lkey)]), false),
            }
        }
    }

    #[inline]
    unsafe fn signal_last(&mut self) -> u16 {
        // SAFETY: the caller vouches for the WQE.
        unsafe { self.ring.signal_last() }
    }

    #[inline]
    unsafe fn ring_doorbell(&mut self) -> io::Result<()> {
        // SAFETY: the caller vouches for the WQE.
        unsafe { self.ring.ring_doorbell() };
        Ok(())
    }

    fn rewind(&mut self) {
        self.ring.rewind();
    }
}
