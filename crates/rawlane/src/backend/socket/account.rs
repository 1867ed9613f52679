//! What a receiving socket's buffer has dropped.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use socket2::Socket;

use super::filters;
use crate::backend::bpf::Counter;
use crate::error::{Error, Result};
use crate::host;
use crate::queue::Gauge;

/// The most that one read takes from a buffer.
const READ_BYTES: u32 = 2 << 20;

/// What a socket's filter refuses. The kernel counts that as dropped.
pub(super) enum Refusing {
    Nothing,
    /// The senders that other sockets take.
    Shares,
    /// What goes to other addresses on its port, which most hosts never see.
    Addresses(Overflow),
}

/// Tells overflow from refusals: only a buffer that is full, or nearly so, can have overflowed.
/// It has to be shown the buffer before every read.
#[derive(Default)]
pub(super) struct Overflow {
    last_drops: AtomicU32,
    was_full: AtomicBool,
    overflowed: AtomicU32,
    has_refused: AtomicBool,
}

impl Overflow {
    fn see(&self, buffer: Buffer) {
        let is_full = buffer.used >= buffer.capacity - READ_BYTES.min(buffer.capacity / 2);
        let new = (buffer.drops).wrapping_sub(self.last_drops.swap(buffer.drops, Relaxed));
        if self.was_full.swap(is_full, Relaxed) || is_full {
            self.overflowed.fetch_add(new, Relaxed);
        } else if new > 0 {
            self.has_refused.store(true, Relaxed);
        }
    }

    fn count(&self) -> Option<u32> {
        let overflowed = self.overflowed.load(Relaxed);
        (overflowed == 0 || !self.has_refused.load(Relaxed)).then_some(overflowed)
    }
}

#[derive(Clone, Copy)]
struct Buffer {
    used: u32,
    capacity: u32,
    /// It counts buffers, and goes on counting after the last one that was read.
    drops: u32,
}

pub(super) struct Account {
    pub socket: Socket,
    refusing: Refusing,
    /// The kernel's count when the socket began to refuse everything.
    final_drops: OnceLock<Option<u32>>,
    /// Counts of the datagrams that were merged behind another.
    merged_arrived: Option<Counter>,
    pub merged_read: AtomicU64,
    merged_dropped: AtomicU64,
}

impl Account {
    /// Before the socket is bound. It `merges` if it has GRO.
    pub(super) fn new(socket: Socket, refusing: Refusing, merges: bool) -> Self {
        let may_count = merges && matches!(refusing, Refusing::Nothing);
        Self {
            merged_arrived: (may_count.then(|| filters::count_merged(&socket).ok())).flatten(),
            socket,
            refusing,
            final_drops: OnceLock::new(),
            merged_read: AtomicU64::new(0),
            merged_dropped: AtomicU64::new(0),
        }
    }

    fn buffer(&self) -> Option<Buffer> {
        let memory: [u32; 9] =
            host::option(&self.socket, (libc::SOL_SOCKET, libc::SO_MEMINFO)).ok()?;
        Some(Buffer {
            used: memory[libc::SK_MEMINFO_RMEM_ALLOC as usize],
            capacity: memory[libc::SK_MEMINFO_RCVBUF as usize],
            drops: memory[libc::SK_MEMINFO_DROPS as usize],
        })
    }

    fn kernel_drops(&self) -> Option<u32> {
        match (self.final_drops.get(), &self.refusing) {
            (Some(&drops), _) => drops,
            (None, Refusing::Nothing) => Some(self.buffer()?.drops),
            (None, Refusing::Shares) => None,
            (None, Refusing::Addresses(overflow)) => {
                overflow.see(self.buffer()?);
                overflow.count()
            }
        }
    }

    #[inline]
    pub(super) fn before_read(&self) {
        if matches!(self.refusing, Refusing::Addresses(_)) {
            self.kernel_drops();
        }
    }

    /// Has the socket refuse everything.
    pub(super) fn close(&self) -> Result<()> {
        // A later count would include what the filter refuses.
        let before = self.kernel_drops();
        filters::take_nothing(&self.socket).map_err(|cause| Error::io("stop a socket", cause))?;
        self.final_drops.get_or_init(|| before);
        Ok(())
    }

    pub(super) fn warning(&self) -> Option<String> {
        let is_shared = matches!(self.refusing, Refusing::Addresses(_));
        let is_inexact = self.merged_arrived.is_none() && self.merged_read.load(Relaxed) > 0;
        match (is_shared || is_inexact).then(|| self.read())? {
            None if is_shared => Some(
                "a socket's buffer has been full, and host_drops is unknown, as the kernel adds to it \
                 the packets for other addresses on the same port; raise --socket-buffer"
                    .into(),
            ),
            Some(1..) if is_inexact => Some(format!(
                "host_drops is a lower bound, as the kernel counts a run of packets that GRO has \
                 merged as one; for an exact count, give --no-gro{}",
                if is_shared { "" } else { " or run with CAP_BPF" }
            )),
            _ => None,
        }
    }
}

impl Gauge for Account {
    fn read(&self) -> Option<u64> {
        let buffers = self.kernel_drops()?;
        // With nothing waiting, what arrived before and was not read has been dropped.
        if buffers > 0
            && let Some(Ok(arrived)) = self.merged_arrived.as_ref().map(Counter::read)
            && !host::has_datagram(&self.socket)
        {
            let dropped = arrived.saturating_sub(self.merged_read.load(Relaxed));
            self.merged_dropped.store(dropped, Relaxed);
        }
        Some(u64::from(buffers) + self.merged_dropped.load(Relaxed))
    }
}
