//! Sending through `ibv_post_send`, with one call for all that is posted between two doorbells.

use std::io;
use std::ptr::{self, NonNull};

use super::request_id;
use crate::backend::verbs::objects::{QueuePair, succeeded};
use crate::backend::verbs::send_path::{INLINE_LEN, SendPath};
use crate::backend::verbs::sys;
use crate::error::Result;
use crate::queue::{SendSpec, Sge};

pub(crate) struct SendRequests {
    pair: NonNull<sys::ibv_qp>,
    post_send: sys::post_send,
    flags: u32,
    /// They are linked at the doorbell.
    requests: Vec<sys::ibv_send_wr>,
    entries: Vec<sys::ibv_sge>,
    next_index: u16,
}

// SAFETY: libibverbs's calls on a queue pair are thread-safe, and the lists are ours.
unsafe impl Send for SendRequests {}

impl SendPath for SendRequests {
    unsafe fn new(pair: &mut QueuePair, spec: &SendSpec) -> Result<Self> {
        Ok(Self {
            pair: pair.handle,
            post_send: pair.context.calls().post_send,
            flags: if spec.checksums {
                sys::IBV_SEND_IP_CSUM
            } else {
                0
            },
            requests: Vec::with_capacity(spec.depth),
            entries: Vec::with_capacity(spec.depth * spec.pieces),
            next_index: 0,
        })
    }

    /// The library does not say whether the card needs an inline header, so assume that it does.
    fn min_frame_len(&self) -> usize {
        INLINE_LEN
    }

    #[inline]
    fn next_index(&self) -> u16 {
        self.next_index
    }

    fn extent(&self, index: u16) -> (u64, u16) {
        (1, index.wrapping_add(1))
    }

    #[inline]
    unsafe fn post(&mut self, frames: impl Iterator<Item: AsRef<[Sge]>>, is_inline: bool) {
        let send_flags = self.flags | if is_inline { sys::IBV_SEND_INLINE } else { 0 };
        for pieces in frames {
            let before = self.entries.len();
            for piece in pieces.as_ref().iter().filter(|piece| piece.len > 0) {
                self.entries.push(sys::ibv_sge {
                    addr: piece.address,
                    length: piece.len,
                    lkey: piece.lkey,
                });
            }
            self.requests.push(sys::ibv_send_wr {
                wr_id: request_id(0, self.next_index),
                num_sge: (self.entries.len() - before) as _,
                opcode: sys::IBV_WR_SEND,
                send_flags,
                ..Default::default()
            });
            self.next_index = self.next_index.wrapping_add(1);
        }
    }

    #[inline]
    unsafe fn signal_last(&mut self) -> u16 {
        if let Some(last) = self.requests.last_mut() {
            last.send_flags |= sys::IBV_SEND_SIGNALED;
        }
        self.next_index.wrapping_sub(1)
    }

    unsafe fn ring_doorbell(&mut self) -> io::Result<()> {
        let (first, count) = (self.requests.as_mut_ptr(), self.requests.len());
        let mut entries = self.entries.as_mut_ptr();
        // SAFETY: there is a request, and each has its own entries, in order. The library reads
        // the lists only during the call, and the caller vouches for what they point to.
        let status = unsafe {
            for request in (0..count).map(|index| first.add(index)) {
                (*request).next = request.add(1);
                (*request).sg_list = entries;
                entries = entries.add((*request).num_sge as usize);
            }
            (*first.add(count - 1)).next = ptr::null_mut();
            (self.post_send)(self.pair.as_ptr(), first, &mut ptr::null_mut())
        };
        let result = succeeded(status);
        self.requests.clear();
        self.entries.clear();
        result
    }

    fn rewind(&mut self) {
        self.requests.clear();
        self.entries.clear();
    }
}
