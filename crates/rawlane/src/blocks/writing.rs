//! A block as its part of a file.

use std::io::{self, Write};
use std::ops::Range;

use super::Block;
use crate::place::{Fill, Len, MAX_HEADER_LEN};

impl Block {
    /// Writes this block's part of the stream. Called on every block in turn, it gives the file
    /// that `rawlane recv` writes.
    ///
    /// That is [`payload`](Self::payload), except that payloads have the lengths that they came with.
    /// Only a layout that states their length or has a pattern pads short ones, and then not at the end of a segment or
    /// of a frame. Lost frames of VDIF and CODIF get a header where headers are kept,
    /// and [`Fill::Skip`] leaves nothing between payloads. A gap in PCM audio or ST 2110-20 video
    /// has the very size that is missing, and is written by the block in which it ends. Some of these take
    /// many small writes, so give it a buffered writer.
    ///
    /// With a pattern of one array it writes [that array](Self::write_array). With several, it writes
    /// the payloads as they came.
    pub fn write_to(&self, writer: &mut impl Write) -> io::Result<()> {
        self.write_slots(0..self.len(), writer)
    }

    /// As [`write_to`](Self::write_to), for those of these slots that the block has.
    #[doc(hidden)]
    pub fn write_slots(&self, slots: Range<usize>, writer: &mut impl Write) -> io::Result<()> {
        if self.is_dealt_out() && self.arrays() == 1 {
            return self.write_array(0, slots, writer);
        }
        self.check_readable()?;
        let (fills, fill, mut from) = (&self.0.fills, &self.0.format.bytes, slots.start);
        let fills = &fills[fills.partition_point(|(lost, _)| lost.end < slots.start)..];
        for (lost, bytes) in fills.iter().take_while(|(lost, _)| lost.start <= slots.end) {
            self.write_each(from..lost.start, writer)?;
            from = from.max(lost.end);
            if slots.contains(&lost.start.min(self.len() - 1)) {
                for written in (0..*bytes).step_by(fill.len()) {
                    writer.write_all(&fill[..fill.len().min((bytes - written) as usize)])?;
                }
            }
        }
        self.write_each(from..slots.end, writer)
    }

    /// Writes these slots' rows of one of a pattern's arrays. Called on every block in turn, it gives
    /// that array's file.
    ///
    /// A payload that [`write_to`](Self::write_to) would not write at its slot's length gives as many
    /// turns of the pattern as it has begun.
    pub fn write_array(
        &self,
        array: usize,
        slots: Range<usize>,
        writer: &mut impl Write,
    ) -> io::Result<()> {
        self.check_readable()?;
        let (Some(rows), Some(row_len)) = (self.array(array), self.row_len(array)) else {
            let refusal = format!(
                "the block has no array {array}; give one below {}",
                self.arrays()
            );
            return Err(io::Error::new(io::ErrorKind::InvalidInput, refusal));
        };
        let (slots, format) = (slots.start..slots.end.min(self.len()), &self.0.format);
        if !self.is_dealt_out() {
            return self.write_slots(slots, writer);
        } else if slots.is_empty() {
            return Ok(());
        }
        let share = |len| format.pattern.share_of(array, len);
        if slots.start == 0 {
            let padding = row_len - share(format.payload_len - self.0.padding_before);
            writer.write_all(&format.bytes[..padding])?;
        }
        let mut from = slots.start * row_len;
        for slot in slots.clone() {
            let len = self.written_len(slot);
            if len != format.payload_len {
                writer.write_all(&rows[from..slot * row_len + share(len).min(row_len)])?;
                self.write_overhang(array, slot, writer)?;
                from = (slot + 1) * row_len;
            }
        }
        writer.write_all(&rows[from..slots.end * row_len])
    }

    /// Deals out what the slot had no room for.
    fn write_overhang(&self, array: usize, slot: usize, writer: &mut impl Write) -> io::Result<()> {
        let (format, whole) = (&self.0.format, self.overlong(slot).unwrap_or_default());
        let rest = whole.get(format.payload_len..).unwrap_or_default();
        for turn in rest.chunks(format.pattern.whole_turns(1)) {
            let mut row = format.bytes[..format.pattern.share_of(array, 1)].to_vec();
            format.pattern.deal_turn(turn, array, &mut row);
            writer.write_all(&row)?;
        }
        Ok(())
    }

    fn check_readable(&self) -> io::Result<()> {
        let refusal =
            "the block is in device memory, which the CPU cannot read; copy it from its address";
        match self.is_on_device() {
            true => Err(io::Error::new(io::ErrorKind::Unsupported, refusal)),
            false => Ok(()),
        }
    }

    /// Each slot is written by itself, whatever its neighbours are.
    fn write_each(&self, slots: Range<usize>, writer: &mut impl Write) -> io::Result<()> {
        let (slots, format) = (slots.start..slots.end.min(self.len()), &self.0.format);
        if slots.is_empty() {
            return Ok(());
        }
        if slots.start == 0 && format.fill != Fill::Skip {
            writer.write_all(&format.bytes[..self.0.padding_before])?;
        }
        // Slots that go out as they lie are written together.
        let whole = |slots: Range<usize>| match slots.is_empty() {
            true => &[][..],
            false => {
                &self.payload()[slots.start * format.payload_len..slots.end * format.payload_len]
            }
        };
        let mut first_whole = slots.start;
        for slot in slots.clone() {
            let len = self.written_len(slot);
            let is_made_up = self.0.missing_headers.is_some() && !self.present()[slot];
            if len != format.payload_len || is_made_up || self.is_dealt_out() {
                writer.write_all(whole(first_whole..slot))?;
                self.write_slot(slot, len, writer)?;
                first_whole = slot + 1;
            }
        }
        writer.write_all(whole(first_whole..slots.end))
    }

    fn written_len(&self, slot: usize) -> usize {
        let format = &self.0.format;
        let view = self.0.view.as_ref().filter(|view| view.present()[slot]);
        let usual = || {
            format
                .grid
                .usual_len(slot % format.grid.parts, format.payload_len)
        };
        match view.map(|view| (view, Len(view.lens()[slot]))) {
            Some((_, len)) if len.get() == format.payload_len => len.get(),
            Some((_, len)) if !format.pads || len.ends_frame() => len.get(),
            // The next block pads it, as it may be the stream's last.
            Some((view, len)) if slot + 1 == self.len() && format.unpadded(view) > 0 => len.get(),
            Some((_, len)) => len.get().max(usual()),
            None if format.fill == Fill::Skip => 0,
            None => usual(),
        }
    }

    fn write_slot(&self, slot: usize, mut len: usize, writer: &mut impl Write) -> io::Result<()> {
        let (format, piece) = (&self.0.format, &self.0);
        let Some(view) = piece.view.as_ref().filter(|view| view.present()[slot]) else {
            let mut header = [0; MAX_HEADER_LEN];
            let header_len = piece.missing_headers.as_ref().map_or(0, |missing_headers| {
                let key = piece.first_key.wrapping_add((slot / self.sources()) as u64);
                missing_headers
                    .write(key, self.source(slot), &mut header)
                    .min(len)
            });
            writer.write_all(&header[..header_len])?;
            return writer.write_all(&format.bytes[..len - header_len]);
        };
        if len > format.payload_len {
            return writer.write_all(self.overlong(slot).unwrap_or_default());
        }
        for piece in view.pieces(slot) {
            writer.write_all(&piece[..len.min(piece.len())])?;
            len = len.saturating_sub(piece.len());
        }
        Ok(())
    }
}
