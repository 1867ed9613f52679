//! The sizes that frames' leaders state.

use crate::format::Counters;

/// So many leaders of each source are remembered. They may be read well before their frames.
const LEADERS: usize = 32;

#[derive(Debug)]
pub(in crate::place) struct FrameSizes {
    /// The bytes in a full packet.
    pub len: u64,
    /// Whether the sender pads each frame's last packet to that.
    pub is_padded: bool,
    /// Of a frame whose leader is lost, or 0 once leaders have differed.
    usual: u64,
    /// By source: a frame's number and its size.
    stated: Vec<[Option<(u64, u64)>; LEADERS]>,
}

impl FrameSizes {
    pub(in crate::place) fn new((len, is_padded): (u64, bool), usual: u64, sources: usize) -> Self {
        Self {
            len,
            is_padded,
            usual,
            stated: vec![[None; LEADERS]; sources],
        }
    }

    pub(super) fn note_leader(&mut self, source: usize, leader: &Counters) {
        self.stated[source][leader.major as usize % LEADERS] = Some((leader.major, leader.count));
    }

    /// From now on, a frame whose leader is lost has no known size.
    pub(in crate::place) fn forget_usual(&mut self) {
        self.usual = 0;
    }

    pub(in crate::place) fn stated(&self, source: usize, frame: u64) -> Option<u64> {
        let (number, size) = self.stated[source][frame as usize % LEADERS]?;
        (number == frame).then_some(size)
    }

    /// 0 if that is not known.
    fn size(&self, source: usize, frame: u64) -> u64 {
        self.stated(source, frame).unwrap_or(self.usual)
    }

    /// How many of a frame's packets have no padding.
    pub(super) fn full_parts(&self, source: usize, frame: u64) -> u64 {
        self.size(source, frame) / self.len
    }

    /// How many of a packet's `len` bytes lie past the end of its frame, if it is the last.
    pub(super) fn past_end(&self, source: usize, packet: &Counters, len: u64) -> Option<u64> {
        let end = packet.minor.saturating_mul(self.len).saturating_add(len);
        let past = end.checked_sub(self.size(source, packet.major))?;
        (past == 0 || (past < len && self.is_padded)).then_some(past)
    }
}
