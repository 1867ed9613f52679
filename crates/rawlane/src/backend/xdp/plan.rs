//! How a port's memory is cut into chunks: a pool for each receive queue, and then some to send from.

use super::support::has_jumbo_frames;
use crate::host::Interface;

/// What the kernel keeps free at the start of a chunk.
const HEADROOM: usize = 256;
const CHUNK_LENS: [usize; 2] = [2048, 4096];
/// Chunks for each queue. A lane's ring takes at most half, so that a second lane gets some.
const POOL_LEN: usize = 16_384;
const MIN_POOL_LEN: usize = 128;
/// A card that writes to the pool keeps many of its chunks posted, and mlx5 refills only by dozens.
const MIN_ZERO_COPY_POOL_LEN: usize = 1024;
/// In copy mode, and where the card reads them.
const SEND_CHUNKS: [usize; 2] = [64, 1024];
/// For all pools together: unless a ring asks for more, and even then.
const USUAL_MEMORY: usize = 256 << 20;
const MAX_MEMORY: usize = 2 << 30;

#[derive(Clone, Copy)]
pub(super) struct Plan {
    pub queues: usize,
    pub chunk_len: usize,
    pub pool_len: usize,
    pub is_multi_buffer: bool,
    pub tries_zero_copy: bool,
    pub is_short_of_locked_memory: bool,
}

impl Plan {
    /// For lanes that hold `ring` frames, or as many as they can.
    pub(super) fn new(port: &Interface, queues: usize, ring: Option<usize>) -> Self {
        // Not a VLAN's, which may have a smaller MTU than its neighbours.
        let frame_len = port.max_frame_len();
        let chunk_len = CHUNK_LENS[usize::from(chunks_for(frame_len, CHUNK_LENS[0]) > 1)];
        let within = |bytes: usize| 1 << (bytes / queues / chunk_len).max(MIN_POOL_LEN).ilog2();
        let asked = 2 * (ring.unwrap_or(0) * chunks_for(frame_len, chunk_len)).next_power_of_two();
        Self {
            queues,
            chunk_len,
            pool_len: (POOL_LEN.min(within(USUAL_MEMORY))).max(asked.min(within(MAX_MEMORY))),
            is_multi_buffer: has_jumbo_frames(port),
            tries_zero_copy: false,
            is_short_of_locked_memory: false,
        }
    }

    /// With pools of half the size, unless they are the smallest already.
    pub(super) fn halved(self) -> Option<Self> {
        (self.pool_len > MIN_POOL_LEN).then_some(Self {
            pool_len: self.pool_len / 2,
            is_short_of_locked_memory: true,
            ..self
        })
    }

    /// Likewise, with the smallest.
    pub(super) fn smallest(self) -> Option<Self> {
        std::iter::successors(self.halved(), |plan| plan.halved()).last()
    }

    pub(super) fn is_for_zero_copy(&self) -> bool {
        self.tries_zero_copy && self.pool_len >= MIN_ZERO_COPY_POOL_LEN
    }

    pub(super) fn send_chunks(&self) -> usize {
        SEND_CHUNKS[usize::from(self.is_for_zero_copy())]
    }

    /// In bytes.
    pub(super) fn len(&self) -> usize {
        (self.queues * self.pool_len + self.send_chunks()) * self.chunk_len
    }

    /// The entries of a lane's ring for so many frames of this length, and the frames that it holds.
    pub(super) fn ring_for(&self, frames: Option<usize>, frame_len: usize) -> (usize, usize) {
        let chunks = chunks_for(frame_len, self.chunk_len);
        let wanted = frames.map_or(usize::MAX, |frames| (frames * chunks).next_power_of_two());
        let entries = wanted.min(self.pool_len / 2);
        (entries, entries / chunks)
    }
}

fn chunks_for(frame_len: usize, chunk_len: usize) -> usize {
    frame_len.div_ceil(chunk_len - HEADROOM)
}
