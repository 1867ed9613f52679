//! A descriptor from which the program reads events: a completion channel, or the async one.

use std::fs::File;
use std::io;
use std::os::fd::{IntoRawFd, RawFd};
use std::os::unix::fs::MetadataExt;

use crate::sys;

/// Each event starts with the 8-byte handle of the object that it is about.
const MAX_EVENT_LEN: usize = 16;

pub struct Channel {
    writer: File,
    /// Our copy of the program's end, through which unread events are taken back.
    reader: File,
    inode: u64,
    /// The program's end, which the program closes.
    pub fd: RawFd,
}

impl Channel {
    pub fn new() -> io::Result<Self> {
        let (writer, reader) = sys::message_pair()?;
        Ok(Self {
            inode: reader.metadata()?.ino(),
            fd: reader.try_clone()?.into_raw_fd(),
            writer,
            reader,
        })
    }

    /// Whether `fd` is the program's end of this channel.
    pub fn is(&self, fd: RawFd) -> bool {
        let status = sys::duplicate(fd).and_then(|file| file.metadata());
        status.is_ok_and(|status| status.ino() == self.inode)
    }

    /// Returns false if the channel is full.
    pub fn post(&self, event: &[u8]) -> bool {
        sys::try_send(&self.writer, event)
    }

    pub fn is_empty(&self) -> bool {
        sys::try_receive(&self.reader, &mut [0], true).is_none()
    }

    /// Takes back an object's unread events, which would point to freed memory, and counts them.
    pub fn revoke(&self, handle: u64) -> u32 {
        let mut unread = Vec::new();
        let mut event = [0; MAX_EVENT_LEN];
        while let Some(len) = sys::try_receive(&self.reader, &mut event, false) {
            unread.push(event[..len].to_vec());
        }
        let mut revoked = 0;
        for event in unread {
            if event.starts_with(&handle.to_ne_bytes()) {
                revoked += 1;
            } else {
                self.post(&event);
            }
        }
        revoked
    }
}
