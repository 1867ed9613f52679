//! The sizes that frames' leaders state, where the sender pads each frame's last packet.

use crate::format::Counters;

/// So many leaders of each source are remembered.
const LEADERS: usize = 4;

#[derive(Debug)]
pub(in crate::place) struct FrameSizes {
    /// Of a frame whose leader is lost.
    usual: u64,
    /// By source: a frame's number and its size.
    stated: Vec<[Option<(u64, u64)>; LEADERS]>,
}

impl FrameSizes {
    pub(in crate::place) fn new(usual: u64, sources: usize) -> Self {
        let stated = vec![[None; LEADERS]; sources];
        Self { usual, stated }
    }

    pub(super) fn note_leader(&mut self, source: usize, leader: &Counters) {
        self.stated[source][leader.major as usize % LEADERS] = Some((leader.major, leader.count));
    }

    /// 0 if the leader states none.
    fn size(&self, source: usize, frame: u64) -> u64 {
        let stated = self.stated[source][frame as usize % LEADERS];
        let own = stated.filter(|&(number, _)| number == frame);
        own.map_or(self.usual, |(_, size)| size)
    }

    /// How many of a frame's packets have no padding, if all have `len` bytes.
    pub(super) fn full_parts(&self, source: usize, frame: u64, len: u64) -> u64 {
        self.size(source, frame) / len.max(1)
    }

    /// How many of a packet's `len` bytes lie past the end of its frame.
    pub(super) fn padding(&self, source: usize, packet: &Counters, len: u64) -> u64 {
        let end = (packet.minor + 1) * len;
        let past = end.saturating_sub(self.size(source, packet.major));
        if past < len { past } else { 0 }
    }
}
