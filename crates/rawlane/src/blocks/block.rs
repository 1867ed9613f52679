//! What a receiver delivers.

use std::fmt;

use crate::error::Result;
use crate::format::immediate_items;
use crate::memory::{ForkCopy, Pattern};
use crate::place::{BlockData, Len, SegmentCause};

/// The payloads of consecutive keys, back to back, with a slot for each key.
///
/// Blocks come in key order, and follow each other without a gap except at a restart and across a
/// gap too large to fill. A whole block starts at a key that is a multiple of its length. Blocks
/// are shorter at the ends of a stream, around a jump, and when they are delivered early. Unless
/// [`block_packets`](crate::ReceiverBuilder::block_packets) is set, a live stream's are also cut at
/// a loss, which spares a copy.
///
/// With several sources, or with frames, a block is made of whole rows: for one time, each source
/// in turn with the packets of its frame. Only [`packets`](crate::ReceiverBuilder::packets) can cut
/// a row short. Where the key counts messages, each packet has a slot, and a block has no gap.
///
/// The memory goes back to the receiver when the block is dropped, on any thread.
pub struct Block(pub(super) BlockData);

impl Block {
    /// The first slot's key. Keys keep rising where the counter wraps.
    pub fn first_key(&self) -> u64 {
        self.0.format.grid.packet_key(self.0.first_key, 0)
    }

    /// Which segment of the stream it is in, as an index into
    /// [`Report::segments`](crate::Report::segments). All blocks of a segment have one shape.
    pub fn segment(&self) -> u64 {
        self.0.segment.number
    }

    /// Why that segment began.
    pub fn segment_cause(&self) -> SegmentCause {
        self.0.segment.cause
    }

    /// For an [attached](crate::Receiver::attach) consumer: whether it fell behind, and missed the
    /// blocks between the last one that it got and this one.
    pub fn follows_miss(&self) -> bool {
        self.0.follows_miss
    }

    /// The sources in a row, in the order of its segment's [`sources`](crate::Segment::sources).
    pub fn sources(&self) -> usize {
        self.0.format.grid.sources
    }

    /// The packets in a frame of SLS or GVSP or a heap of SPEAD, and otherwise 1. A frame's keys
    /// start at its number times this.
    pub fn packets_per_frame(&self) -> usize {
        self.0.format.grid.parts
    }

    /// Which source a slot belongs to.
    pub fn source(&self, slot: usize) -> usize {
        slot / self.packets_per_frame() % self.sources()
    }

    /// When each slot's packet came, in nanoseconds since 1970, or 0 if it was lost. `None` unless
    /// the receiver was asked for [`timestamps`](crate::ReceiverBuilder::timestamps).
    pub fn timestamps(&self) -> Option<&[u64]> {
        match &self.0.view {
            Some(view) => view.times(),
            None => Some(&self.0.format.times.as_ref()?[..self.len()]),
        }
    }

    /// The number of slots, which is at least one.
    #[allow(clippy::len_without_is_empty, reason = "a block is never empty")]
    pub fn len(&self) -> usize {
        self.0.len as usize
    }

    /// The size of a slot in [`payload`](Self::payload).
    pub fn payload_len(&self) -> usize {
        self.0.format.pattern.row_lens()[0]
    }

    /// The length that a slot's payload usually has. A frame's first and last packets may be shorter
    /// than their slots.
    #[doc(hidden)]
    pub fn usual_len(&self, slot: usize) -> usize {
        (self.0.format.pattern).share_of(0, self.usual_len_as_sent(slot))
    }

    /// Likewise before a pattern has dealt it out.
    #[doc(hidden)]
    pub fn usual_len_as_sent(&self, slot: usize) -> usize {
        let format = &self.0.format;
        (format.grid).usual_len(slot % self.packets_per_frame(), format.payload_len)
    }

    /// Whether its arrays are those that this pattern makes. A consumer of shared blocks can check
    /// by it that the receiver has the pattern that it expects.
    #[doc(hidden)]
    pub fn has_pattern(&self, pattern: &Pattern) -> bool {
        self.0.format.pattern.is_repeat_of(pattern)
    }

    /// All slots. Those of lost packets, and the ends of short payloads, hold the fill byte, or 0.
    /// A payload that is longer than its slot is whole only in [`packet`](Self::packet) and
    /// [`write_to`](Self::write_to), and the report warns of it.
    ///
    /// With a [`Pattern`] this is its first array. In
    /// [device memory](crate::ReceiverBuilder::device_memory) it is empty: see [`address`](Self::address).
    pub fn payload(&self) -> &[u8] {
        self.array(0).unwrap_or_default()
    }

    /// How many arrays it has: those of the layout's [`Pattern`], and otherwise 1.
    pub fn arrays(&self) -> usize {
        self.0.format.pattern.arrays()
    }

    /// The size of a slot in one of those.
    pub fn row_len(&self, array: usize) -> Option<usize> {
        self.0.format.pattern.row_lens().get(array).copied()
    }

    /// One of a [`Pattern`]'s arrays, with a row for each slot. `None` in device memory.
    pub fn array(&self, array: usize) -> Option<&[u8]> {
        let row_len = self.0.format.pattern.row_lens().get(array)?;
        match &self.0.view {
            Some(view) => view.array(array),
            None => self.0.format.bytes.get(..self.len() * row_len),
        }
    }

    /// Whether the payloads are in [device memory](crate::ReceiverBuilder::device_memory).
    pub fn is_on_device(&self) -> bool {
        self.0.format.on_device.is_some()
    }

    /// Where [`payload`](Self::payload) starts, in host or in device memory. Only read there: the
    /// blocks whose packets are all lost share their bytes.
    pub fn address(&self) -> u64 {
        self.array_address(0).unwrap_or_default()
    }

    /// Likewise for one of a [`Pattern`]'s arrays.
    pub fn array_address(&self, array: usize) -> Option<u64> {
        let format = &self.0.format;
        format.pattern.row_lens().get(array)?;
        match (&self.0.view, &format.on_device) {
            (Some(view), _) => view.address(array),
            (None, Some((_, fill))) => Some(*fill),
            (None, None) => Some(format.bytes.as_ptr().expose_provenance() as u64),
        }
    }

    pub(super) fn is_dealt_out(&self) -> bool {
        self.0.format.pattern.piece_count() > 1
    }

    /// Which slots have a packet.
    pub fn present(&self) -> &[bool] {
        match &self.0.view {
            Some(view) => view.present(),
            None => &self.0.format.absent[..self.len()],
        }
    }

    /// A slot's payload at its true length, or `None` if its packet was lost.
    ///
    /// Unless the layout states the length, this may be longer than the slot, which then holds only its start.
    /// Any other is, with a pattern, the slot's row in the first array, and in device memory `None` too.
    pub fn packet(&self, slot: usize) -> Option<&[u8]> {
        let len = self.packet_len(slot)?;
        if len <= self.payload_len() {
            return Some(&self.array(0)?[slot * self.payload_len()..][..len]);
        }
        self.overlong(slot)
    }

    /// A payload that is longer than its slot, as it came.
    pub(super) fn overlong(&self, slot: usize) -> Option<&[u8]> {
        let overlong = &self.0.overlong;
        let found = overlong.binary_search_by_key(&slot, |&(slot, _)| slot);
        Some(&overlong[found.ok()?].1)
    }

    /// The length of that [`packet`](Self::packet), in device memory too.
    pub fn packet_len(&self, slot: usize) -> Option<usize> {
        let view = self.0.view.as_ref().filter(|_| self.has(slot))?;
        let len = Len(view.lens()[slot]).get();
        Some(
            match self.is_dealt_out() && len <= self.0.format.payload_len {
                false => len,
                true => self.payload_len(),
            },
        )
    }

    /// A slot's stream header, or `None` if its packet was lost. Where headers differ in length, it
    /// is cut or padded to the usual one; of RTP it is the fixed 12 bytes.
    pub fn header(&self, slot: usize) -> Option<&[u8]> {
        let view = self.0.view.as_ref().filter(|_| self.has(slot))?;
        Some(view.header(slot))
    }

    /// The ids and values of the immediate items of the SPEAD heap that a slot is part of, with its
    /// counter (1) and size (2). They are those of the first of its packets that came, and other
    /// formats have none.
    pub fn items(&self, slot: usize) -> impl Iterator<Item = (u64, u64)> {
        let start = slot - slot % self.packets_per_frame();
        let mut heap = start..start.saturating_add(self.packets_per_frame());
        let header = heap.find(|&slot| self.has(slot)).and_then(|first| {
            let long = &self.0.long_headers;
            match long.binary_search_by_key(&first, |&(slot, _)| slot) {
                Ok(index) => Some(&long[index].1[..]),
                // Where headers are kept, the payload starts with it.
                Err(_) => {
                    (self.header(first).filter(|header| !header.is_empty())).or(self.packet(first))
                }
            }
        });
        immediate_items(header.unwrap_or_default())
    }

    /// For the Python module, whose users fork while they hold blocks. `None` if the fork itself
    /// will copy this one.
    #[doc(hidden)]
    pub fn copy_for_fork(&self) -> Result<Option<ForkCopy>> {
        self.0.view.as_ref().map_or(Ok(None), ForkCopy::of)
    }

    fn has(&self, slot: usize) -> bool {
        self.present().get(slot) == Some(&true)
    }
}

impl fmt::Debug for Block {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Block")
            .field("first_key", &self.first_key())
            .field("len", &self.len())
            .field("payload_len", &self.payload_len())
            .finish_non_exhaustive()
    }
}
