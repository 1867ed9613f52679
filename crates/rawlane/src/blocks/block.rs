//! What a receiver delivers.

use std::fmt;
use std::io::{self, Write};

use crate::place::{Fill, Piece};

/// The payloads of consecutive keys, back to back, with a slot for each key.
///
/// Blocks come in key order, and follow each other without a gap except at a restart and across a
/// gap too large to fill. A whole block starts at a key that is a multiple of its length. Blocks
/// are shorter at the ends of a stream, around a jump, and when they are delivered early.
///
/// The memory goes back to the receiver when the block is dropped, on any thread.
pub struct Block(pub(super) Piece);

impl Block {
    /// The first slot's key. Keys keep rising where the counter wraps.
    pub fn first_key(&self) -> u64 {
        self.0.first_key
    }

    /// The number of slots, which is at least one.
    #[allow(clippy::len_without_is_empty, reason = "a block is never empty")]
    pub fn len(&self) -> usize {
        self.0.len as usize
    }

    /// The size of a slot.
    pub fn payload_len(&self) -> usize {
        self.0.blank.payload_len
    }

    /// All slots. Those of lost packets, and the ends of short payloads, hold the fill byte, or 0.
    pub fn payload(&self) -> &[u8] {
        match &self.0.view {
            Some(view) => view.payloads(),
            None => &self.0.blank.bytes[..self.len() * self.payload_len()],
        }
    }

    /// Which slots have a packet.
    pub fn present(&self) -> &[bool] {
        match &self.0.view {
            Some(view) => view.present(),
            None => &self.0.blank.absent[..self.len()],
        }
    }

    /// A slot's payload at its true length, or `None` if its packet was lost.
    ///
    /// With [`Fill::Skip`] this may be longer than the slot, which then holds only its start.
    pub fn packet(&self, slot: usize) -> Option<&[u8]> {
        let view = self.0.view.as_ref().filter(|_| self.has(slot))?;
        let len = view.lens()[slot] as usize;
        if len <= self.payload_len() {
            return Some(&view.payloads()[slot * self.payload_len()..][..len]);
        }
        let overlong = &self.0.overlong;
        let found = overlong.binary_search_by_key(&slot, |&(slot, _)| slot);
        Some(&overlong[found.ok()?].1)
    }

    /// A slot's stream header (of RTP, the fixed 12 bytes), or `None` if its packet was lost.
    pub fn header(&self, slot: usize) -> Option<&[u8]> {
        let view = self.0.view.as_ref().filter(|_| self.has(slot))?;
        Some(view.header(slot))
    }

    fn has(&self, slot: usize) -> bool {
        self.present().get(slot) == Some(&true)
    }

    /// Writes this block's part of the stream. Called on every block in turn, it gives the file
    /// that `rawlane recv` writes.
    ///
    /// With [`Fill::Skip`] that can take many small writes, so give it a buffered writer.
    pub fn write_to(&self, writer: &mut impl Write) -> io::Result<()> {
        if self.0.blank.fill == Fill::Skip {
            return self.write_joined(writer);
        }
        // A short last payload is padded by the next block, as it may be the stream's last.
        let last = self.packet(self.len() - 1);
        let unpadded = last.map_or(0, |last| self.payload_len() - last.len());
        writer.write_all(&self.0.blank.bytes[..self.0.padding_before])?;
        writer.write_all(&self.payload()[..self.payload().len() - unpadded])
    }

    fn write_joined(&self, writer: &mut impl Write) -> io::Result<()> {
        let slots = |first: usize, end: usize| {
            &self.payload()[first * self.payload_len()..end * self.payload_len()]
        };
        let mut first_full = 0;
        for slot in 0..self.len() {
            let packet = self.packet(slot).unwrap_or_default();
            if packet.len() != self.payload_len() {
                writer.write_all(slots(first_full, slot))?;
                writer.write_all(packet)?;
                first_full = slot + 1;
            }
        }
        writer.write_all(slots(first_full, self.len()))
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
