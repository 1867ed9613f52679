//! What a card's two ways of posting sends have in common.

#![allow(unsafe_code)]

use std::io;

use super::objects::QueuePair;
use crate::error::Result;
use crate::queue::{Datagrams, Run, SendSpec, Sge, Span};

/// How much of a frame older cards need inside the WQE: Ethernet and one VLAN tag.
pub(super) const INLINE_LEN: usize = 18;

/// A way to give a card frames. Each work request (WQE) has an index, which its completion names.
pub(super) trait SendPath: Sized + Send {
    /// # Safety
    /// The queue pair is new, and outlives every use of the result.
    unsafe fn new(pair: &mut QueuePair, spec: &SendSpec) -> Result<Self>;

    fn min_frame_len(&self) -> usize;

    fn next_index(&self) -> u16;

    /// Of a WQE that is in flight: how many frames it has, and the next one's index.
    fn extent(&self, index: u16) -> (u64, u16);

    /// Adds frames, each of some pieces, and asks for no completion.
    ///
    /// # Safety
    /// This and the next four are bound as the methods of [`TxQueue`](crate::queue::TxQueue) are.
    unsafe fn post(&mut self, frames: impl Iterator<Item: AsRef<[Sge]>>, is_inline: bool);

    #[inline]
    unsafe fn post_run(&mut self, run: Run) {
        // SAFETY: the caller vouches for it.
        unsafe { self.post(run.packets(), false) };
    }

    #[inline]
    unsafe fn post_datagrams(&mut self, datagrams: Datagrams<'_>) {
        // SAFETY: the caller vouches for it.
        unsafe { self.post(datagrams.packets(), false) };
    }

    /// The frames may share WQEs.
    #[inline]
    unsafe fn post_spans(&mut self, frames: &[Span], lkey: u32) {
        // SAFETY: the caller vouches for it.
        unsafe { self.post(frames.iter().map(|frame| [frame.sge(lkey)]), false) };
    }

    /// Where the frames fit one WQE: posts and signals it, rings the doorbell, and tells its index.
    #[inline]
    unsafe fn send_in_one(&mut self, _frames: &[Span], _lkey: u32) -> Option<u16> {
        None
    }

    /// Holds back the next frame until `time` on the card's clock. Only our own ring is asked to.
    ///
    /// # Safety
    /// The spec has card timing, and that frame has had no wait yet.
    unsafe fn post_wait(&mut self, _time: u64) {}

    /// Asks for a completion of the last frame, and tells its index.
    ///
    /// # Safety
    /// A frame has been posted since the last doorbell.
    unsafe fn signal_last(&mut self) -> u16;

    /// Tells the card of what was posted. After an error it may have got any part of it.
    ///
    /// # Safety
    /// As for `signal_last`.
    unsafe fn ring_doorbell(&mut self) -> io::Result<()>;

    /// Follows a reset of the queue pair.
    fn rewind(&mut self);
}
