//! What can be asked of a back end and of its receive queues.

use super::Link;
use crate::error::{Error, Result};
use crate::memory::Pattern;

/// Packets in a batch.
pub(crate) const MAX_BATCH: usize = 64;
/// Shorter frames are padded on the wire.
pub(crate) const MIN_FRAME_LEN: usize = 60;
/// The longest ring that a ConnectX has.
pub(crate) const MAX_DEPTH: usize = 32_768;
const DEPTHS: std::ops::RangeInclusive<usize> = 2..=MAX_DEPTH;
/// libmlx5 makes no ring of less than 64 bytes, and a descriptor may have 16.
const MIN_DEPTH: usize = 4;

/// The receive buffer that is asked for: about 30 ms of a 10 Gb/s stream.
pub(crate) const DEFAULT_BUFFER: usize = 32 << 20;

/// The kernel doubles the size, in an `int`.
pub(crate) const MAX_BUFFER: usize = 1 << 30;

#[derive(Debug, Clone, Copy)]
pub(crate) struct SocketOptions {
    pub buffer: usize,
    /// Whether the kernel may hand over a run of datagrams as one.
    pub gro: bool,
}

impl Default for SocketOptions {
    fn default() -> Self {
        Self {
            buffer: DEFAULT_BUFFER,
            gro: true,
        }
    }
}

impl SocketOptions {
    pub(crate) fn check(&self) -> Result<()> {
        if (1..=MAX_BUFFER).contains(&self.buffer) {
            return Ok(());
        }
        Err(Error::invalid(format!(
            "a socket's buffer cannot have {} bytes; --socket-buffer is from 1 to 1GiB",
            self.buffer
        )))
    }
}

/// The user's ring size, as a power of two.
pub(crate) fn ring_depth(packets: usize) -> Result<usize> {
    if !DEPTHS.contains(&packets) {
        return Err(Error::invalid(format!(
            "a ring cannot have {packets} descriptors; --ring is from {} to {}",
            DEPTHS.start(),
            DEPTHS.end()
        )));
    }
    Ok(packets.next_power_of_two().max(MIN_DEPTH))
}

/// How live packets are received and sent.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Backend {
    /// The fastest that works here. The report names it.
    #[default]
    Auto,
    /// rawlane's own data path on a ConnectX card.
    Mlx5,
    /// libibverbs's calls, on any card that has Raw Packet queue pairs.
    Verbs,
    /// AF_XDP, on any Ethernet interface. It needs privileges, and one process at a time can use it.
    Xdp,
    /// UDP sockets, on any interface and for any user. They give no frames, but an `eth://` stream
    /// takes a packet socket, which needs `CAP_NET_RAW`.
    Socket,
}

impl Backend {
    /// As the command and the reports write it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::Mlx5 => "mlx5",
            Self::Verbs => "verbs",
            Self::Xdp => "xdp",
            Self::Socket => "socket",
        }
    }
}

/// The kind of a ConnectX's receive queue. `docs/queues.md` says which to choose.
///
/// Only the plain one has been checked by a program that others wrote, and none by a card.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Queue {
    /// A descriptor for each packet, with a scatter entry for each piece. Every card has it.
    #[default]
    Plain,
    /// Many packets to a descriptor, packed one after the other. From ConnectX-5 on.
    Striding,
    /// A descriptor for each packet, with one entry whose memory key deals out the pieces. From
    /// ConnectX-5 on. The verbs back end gives the same result with its plain queue.
    Interleaved,
}

/// How an interleaved key gets its pattern.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum KeySetup {
    /// By a UMR request on a hidden queue pair, as rdma-core documents. The port needs RoCE.
    #[default]
    Umr,
    /// By one DevX command to the firmware, which needs no RoCE.
    Devx,
}

/// What the user is given.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Level {
    Frames,
    Datagrams,
}

#[derive(Debug, Clone)]
pub(crate) struct LaneOptions {
    pub queue: Queue,
    pub key_setup: KeySetup,
    pub ring: usize,
    /// Whether an XDP ring may be as long as its memory allows instead.
    pub is_ring_unasked: bool,
    /// Whether a striding ring is as small as short packets allow, in place of `ring`.
    pub is_packed: bool,
    pub socket: SocketOptions,
    pub max_frame_len: Option<usize>,
    pub pattern: Pattern,
    pub timestamps: bool,
    pub wide_completions: bool,
    /// How many lanes may share one completion queue.
    pub sharing_lanes: Option<usize>,
}

impl Default for LaneOptions {
    fn default() -> Self {
        Self {
            queue: Queue::Plain,
            key_setup: KeySetup::Umr,
            ring: 512,
            is_ring_unasked: false,
            is_packed: false,
            socket: SocketOptions::default(),
            max_frame_len: None,
            pattern: Pattern::default(),
            timestamps: false,
            wide_completions: false,
            sharing_lanes: None,
        }
    }
}

impl LaneOptions {
    /// The longest frame to make room for.
    pub(crate) fn frame_len_on(&self, link: &Link) -> Result<usize> {
        let pattern = &self.pattern;
        let longest = link.max_frame_len();
        let max_frame_len = self.max_frame_len.unwrap_or(longest);
        if !(MIN_FRAME_LEN.max(pattern.len())..=longest).contains(&max_frame_len) {
            return Err(Error::invalid(format!(
                "frames cannot be of up to {max_frame_len} bytes: they are padded to {MIN_FRAME_LEN}, \
                 the pattern takes {}, and {} carries {longest}",
                pattern.len(),
                link.interface()
            )));
        }
        Ok(max_frame_len)
    }
}
