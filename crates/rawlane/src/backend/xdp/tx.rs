//! Sending frames: each is copied to the port's memory, and goes through its first queue.

#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, ptr};

use super::port::lock;
use super::ring::{Descriptor, Ring};
use super::{Port, socket};
use crate::error::Result;
use crate::queue::{Link, Sge};

/// How long a frame is tried again while the driver drops it.
const PATIENCE: Duration = Duration::from_secs(1);

/// Where the last frame is, in copy mode.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Last {
    Gone,
    InRing,
    /// The driver dropped it, most likely for want of room.
    Dropped,
}

/// The port's send ring. Its chunks are used in turn.
///
/// In copy mode it holds one frame at a time, as the kernel says that a frame was dropped but not
/// which.
pub(super) struct Transmitter {
    ring: Ring<Descriptor>,
    completions: Ring<u64>,
    chunks: Range<usize>,
    /// Counts of chunks.
    used: u64,
    completed: u64,
    /// Those of the completed whose frames were dropped, and are sent again.
    repeated: u64,
    last: Last,
    last_frame: Vec<Descriptor>,
    dropped_since: Option<Instant>,
}

impl Transmitter {
    pub(super) fn new(rings: (Ring<Descriptor>, Ring<u64>), chunks: Range<usize>) -> Self {
        Self {
            ring: rings.0,
            completions: rings.1,
            last_frame: Vec::with_capacity(chunks.len()),
            chunks,
            used: 0,
            completed: 0,
            repeated: 0,
            last: Last::Gone,
            dropped_since: None,
        }
    }

    /// How many chunks have been sent and are free again.
    #[inline]
    fn finished(&mut self) -> u64 {
        let count = self.completions.available();
        self.completions.consume(count);
        self.completed += count as u64;
        self.completed.saturating_sub(self.repeated)
    }

    /// Copies a frame to the next chunks, if they are free.
    ///
    /// # Safety
    /// The pieces can be read.
    #[inline]
    unsafe fn write(&mut self, port: &Port, pieces: &[Sge]) -> bool {
        let len: usize = pieces.iter().map(|piece| piece.len as usize).sum();
        let needed = len.div_ceil(port.chunk_len) as u64;
        if self.used + needed > self.finished() + self.chunks.len() as u64 {
            return false;
        }
        self.last_frame.clear();
        for offset in (0..len).step_by(port.chunk_len) {
            let chunk = self.chunks.start + self.used as usize % self.chunks.len();
            self.used += 1;
            self.last_frame.push(Descriptor {
                address: (chunk * port.chunk_len) as u64,
                len: port.chunk_len.min(len - offset) as u32,
                options: u32::from(offset + port.chunk_len < len) * libc::XDP_PKT_CONTD,
            });
        }
        let mut written = 0;
        for piece in pieces {
            // SAFETY: the caller vouches for it.
            let mut bytes = unsafe { piece.bytes() };
            while !bytes.is_empty() {
                let within = written % port.chunk_len;
                let (now, later) = bytes.split_at(bytes.len().min(port.chunk_len - within));
                let address = self.last_frame[written / port.chunk_len].address as usize;
                let place = port.region.at(address + within, now.len());
                // SAFETY: the chunk is free, and only the transmitter writes it.
                unsafe { ptr::copy_nonoverlapping(now.as_ptr(), place, now.len()) };
                (bytes, written) = (later, written + now.len());
            }
        }
        self.post_last();
        true
    }

    fn post_last(&mut self) {
        (self.last_frame.iter()).for_each(|&descriptor| self.ring.push(descriptor));
        self.ring.publish();
        self.last = Last::InRing;
    }

    /// Has the kernel send what is in the ring, and tells whether the ring takes another frame.
    #[inline]
    fn drive(&mut self, port: &Port) -> io::Result<bool> {
        match self.last {
            Last::Gone => return Ok(true),
            Last::Dropped => self.post_last(),
            Last::InRing => {}
        }
        let Err(error) = socket::start_sending(&port.pools[0].anchor) else {
            (self.last, self.dropped_since) = (Last::Gone, None);
            return Ok(true);
        };
        match error.raw_os_error() {
            Some(libc::EAGAIN | libc::ENOBUFS | libc::EINTR) => Ok(false),
            Some(libc::EBUSY) => {
                self.last = Last::Dropped;
                self.repeated += self.last_frame.len() as u64;
                match self
                    .dropped_since
                    .get_or_insert_with(Instant::now)
                    .elapsed()
                    < PATIENCE
                {
                    true => Ok(false),
                    false => Err(io::Error::other("its driver keeps dropping the frames")),
                }
            }
            _ => Err(error),
        }
    }

    /// As `drive`, where the driver reads the ring by itself.
    fn wake(&mut self, port: &Port) -> io::Result<()> {
        if self.finished() == self.used || !self.ring.needs_wakeup() {
            return Ok(());
        }
        socket::start_sending(&port.pools[0].anchor).or_else(|error| match error.raw_os_error() {
            Some(libc::EAGAIN | libc::ENOBUFS | libc::EINTR | libc::EBUSY) => Ok(()),
            _ => Err(error),
        })
    }
}

/// One sender's use of the transmitter.
pub(crate) struct Outlet {
    port: Arc<Port>,
    /// For each frame that was taken and has not left: the count of chunks up to its last.
    unfinished: VecDeque<u64>,
}

impl Outlet {
    /// For up to `depth` frames in flight.
    pub(crate) fn new(device: &Link, depth: usize) -> Result<Self> {
        Ok(Self {
            port: Port::for_sending(device)?,
            unfinished: VecDeque::with_capacity(depth),
        })
    }

    /// Takes as many of the frames as there is room for, and adds that number to `taken`.
    ///
    /// # Safety
    /// Their pieces can be read.
    #[inline]
    pub(crate) unsafe fn offer<'a>(
        &mut self,
        frames: impl Iterator<Item = &'a [Sge]>,
        taken: &mut u64,
    ) -> io::Result<()> {
        let port = &*self.port;
        let mut transmitter = lock(&port.transmitter);
        let mut result = Ok(true);
        for frame in frames {
            if !port.is_zero_copy {
                result = transmitter.drive(port);
            }
            // SAFETY: the caller vouches for it.
            if !matches!(result, Ok(true)) || !unsafe { transmitter.write(port, frame) } {
                break;
            }
            self.unfinished.push_back(transmitter.used);
            *taken += 1;
        }
        let result = match result {
            _ if port.is_zero_copy => transmitter.wake(port),
            Ok(true) => transmitter.drive(port).map(drop),
            other => other.map(drop),
        };
        let finished = transmitter.finished();
        while self.unfinished.front().is_some_and(|&end| end <= finished) {
            self.unfinished.pop_front();
        }
        result
    }

    /// How many of the frames that were taken have not left, as of the last offer.
    #[inline]
    pub(crate) fn unfinished(&self) -> usize {
        self.unfinished.len()
    }

    /// Stops waiting for them. They may still leave.
    pub(crate) fn abandon(&mut self) {
        let mut transmitter = lock(&self.port.transmitter);
        if transmitter.last == Last::Dropped && self.unfinished.back() == Some(&transmitter.used) {
            transmitter.repeated -= transmitter.last_frame.len() as u64;
            (transmitter.last, transmitter.dropped_since) = (Last::Gone, None);
        }
        self.unfinished.clear();
    }
}
