//! Whole frames to pcapng, on the receiving thread.
//!
//! Every chunk ends with a block, and a large one is padded to a page, so that each write leaves a
//! file that readers take as complete.

use super::file::{LEAST_DIRECT, PAGE};
use super::rotation::{Rotation, Times};
use super::spool::Spool;
use crate::pcapng::{self, LEAST_BLOCK_LEN};

/// Only a capture can pad a frame beyond this, as an IP packet has at most 64 KiB.
const MAX_FRAME_LEN: usize = 128 << 10;

pub struct Frames {
    pub spool: Spool,
    pub rotation: Rotation,
    /// Whether the source can wait for the disk.
    pub waits: bool,
    /// Whether chunks are padded for direct I/O.
    pub pads: bool,
}

impl Frames {
    /// False if there is no room for the frame.
    pub fn record(&mut self, frame: &[u8], wire_len: usize, time: u64) -> bool {
        let frame = &frame[..frame.len().min(MAX_FRAME_LEN)];
        let len = pcapng::packet_len(frame.len());
        // A file's size limit has to hold with the padding that may follow.
        let padding = if self.pads && self.spool.held() + len >= LEAST_DIRECT {
            PAGE + LEAST_BLOCK_LEN
        } else {
            0
        };
        let file_len = self.spool.file_len();
        let times = Times {
            arrival: Some((time, time)),
            own: None,
        };
        let is_due = (self.rotation).is_due(file_len + (len + padding) as u64, times);
        if is_due && file_len > pcapng::HEADER_LEN as u64 {
            self.submit();
            self.spool.end_file();
        } else if self.spool.room() < len + LEAST_BLOCK_LEN {
            self.submit();
        }
        let has_room = self.begin();
        if has_room {
            self.spool.note_time(|| Some(time));
            pcapng::packet(&[frame], wire_len, time, |bytes: &[u8]| {
                self.spool.push(bytes)
            });
        }
        has_room
    }

    /// Takes a chunk, and writes the file's header if that is still to do. False if none is free.
    pub fn begin(&mut self) -> bool {
        let has_chunk = self.spool.acquire(self.waits);
        if has_chunk && self.spool.file_len() == 0 {
            pcapng::header(pcapng::ETHERNET, |bytes: &[u8]| self.spool.push(bytes));
        }
        has_chunk
    }

    /// Hands over what it holds if the disk is idle. A slow disk must not cost half-empty chunks.
    pub fn flush(&mut self) {
        if self.spool.is_drained() {
            self.submit();
        }
    }

    pub fn submit(&mut self) {
        let to_page = self.spool.room() % PAGE;
        if self.pads && self.spool.held() >= LEAST_DIRECT && to_page > 0 {
            let len = to_page + if to_page < LEAST_BLOCK_LEN { PAGE } else { 0 };
            pcapng::padding(len, |bytes: &[u8]| self.spool.push(bytes));
        }
        self.spool.submit();
    }
}
