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

    /// The size of a slot in [`payload`](Self::payload).
    pub fn payload_len(&self) -> usize {
        self.0.blank.pattern.row_lens()[0]
    }

    /// All slots. Those of lost packets, and the ends of short payloads, hold the fill byte, or 0.
    ///
    /// With a [`Pattern`](crate::Pattern) this is its first array.
    pub fn payload(&self) -> &[u8] {
        self.array(0).unwrap_or_default()
    }

    /// One of a [`Pattern`](crate::Pattern)'s arrays, with a row for each slot.
    pub fn array(&self, array: usize) -> Option<&[u8]> {
        let row_len = self.0.blank.pattern.row_lens().get(array)?;
        match &self.0.view {
            Some(view) => view.array(array),
            None => Some(&self.0.blank.bytes[..self.len() * row_len]),
        }
    }

    fn is_dealt_out(&self) -> bool {
        self.0.blank.pattern.piece_count() > 1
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
    /// With a pattern it is the slot's row in the first array.
    pub fn packet(&self, slot: usize) -> Option<&[u8]> {
        let view = self.0.view.as_ref().filter(|_| self.has(slot))?;
        let len = match self.is_dealt_out() {
            false => view.lens()[slot] as usize,
            true => self.payload_len(),
        };
        if len <= self.payload_len() {
            return Some(&self.payload()[slot * self.payload_len()..][..len]);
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
    /// A pattern does not change it. With one, or with [`Fill::Skip`], it takes many small writes,
    /// so give it a buffered writer.
    pub fn write_to(&self, writer: &mut impl Write) -> io::Result<()> {
        if self.0.blank.fill == Fill::Skip {
            return self.write_joined(writer);
        }
        let blank = &self.0.blank;
        writer.write_all(&blank.bytes[..self.0.padding_before])?;
        let Some(view) = &self.0.view else {
            return writer.write_all(&blank.bytes[..self.len() * blank.payload_len]);
        };
        // A short last payload is padded by the next block, as it may be the stream's last.
        let mut left = self.len() * blank.payload_len - blank.unpadded(view);
        if !self.is_dealt_out() {
            return writer.write_all(&self.payload()[..left]);
        }
        for piece in (0..self.len()).flat_map(|slot| view.pieces(slot)) {
            writer.write_all(&piece[..left.min(piece.len())])?;
            left = left.saturating_sub(piece.len());
        }
        Ok(())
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
