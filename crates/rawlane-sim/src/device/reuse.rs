//! Notices a send buffer that changes before a completion covers it.
//!
//! This device has read the buffer by then, but the program cannot know that, and a card may not have.

use super::keys::{Keys, Pointer};

/// How much of each piece is watched. Headers and sequence numbers lie there.
const WATCHED_LEN: usize = 64;

#[derive(Default)]
pub struct InFlight {
    /// Each with the index of its descriptor.
    pieces: Vec<(u16, Pointer)>,
    /// Their first bytes as they were sent, back to back.
    sent: Vec<u8>,
    now: Vec<u8>,
}

impl InFlight {
    /// `bytes` are what was read through the pointer.
    pub fn watch(&mut self, wqe: u16, mut pointer: Pointer, bytes: &[u8]) {
        let head = &bytes[..bytes.len().min(WATCHED_LEN)];
        if !head.is_empty() {
            pointer.len = head.len() as u32;
            self.pieces.push((wqe, pointer));
            self.sent.extend(head);
        }
    }

    pub fn clear(&mut self) {
        self.pieces.clear();
        self.sent.clear();
    }

    /// Call this just before a completion. Gives the first descriptor whose buffer was let go too
    /// early, and how.
    pub fn check(&mut self, keys: &Keys, pd: u32) -> Option<(u16, String)> {
        let mut sent = &self.sent[..];
        self.pieces.iter().find_map(|&(wqe, pointer)| {
            let before;
            (before, sent) = sent.split_at(pointer.len as usize);
            self.now.clear();
            match keys.read(pd, pointer, before.len(), &mut self.now) {
                Ok(()) if self.now == before => None,
                Ok(()) => Some((wqe, format!("its buffer at {:#x} changed", pointer.address))),
                Err(_) => Some((wqe, format!("its lkey {:#x} was given up", pointer.key))),
            }
        })
    }
}
