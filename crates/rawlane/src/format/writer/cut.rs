//! Where a sender's bytes are cut into payloads, and whether they end where they may.

use std::io::Read;

use super::draft::PackMessages;
use super::{Place, Writer};
use crate::error::{Error, Result};
use crate::format::preset::Probe;
use crate::format::reading::{Prefix, Reject};
use crate::wire::MAX_DATAGRAM;

/// Several of the longest record or message.
pub(in crate::format) const SCAN_LEN: usize = 1 << 20;

/// Bytes that say for themselves where their packets end.
#[derive(Debug, Clone, Copy)]
pub(in crate::format) enum Measure {
    Messages(PackMessages),
    /// Packets that have their headers.
    Records(Probe<usize>),
}

/// Whether these bytes are all the same, as those are that a recording has for a lost packet.
#[inline]
pub(in crate::format) fn is_fill(packet: &[u8]) -> bool {
    packet.windows(2).all(|pair| pair[0] == pair[1])
}

impl Writer {
    /// Whether the bytes are worth reading, to leave out a recording's fill.
    #[inline]
    pub(crate) fn may_have_fill(&self) -> bool {
        self.may_have_fill
    }

    /// Whether the bytes have to be read to be cut.
    #[inline]
    pub(crate) fn reads_payloads(&self) -> bool {
        self.measure.is_some()
    }

    /// Bytes may be sent in any multiple of this, unless they are read to be cut.
    pub(crate) fn unit_len(&self) -> usize {
        match self.draft.last_len == self.draft.payload_len {
            true => self.draft.payload_len,
            false => self.frame_len(),
        }
    }

    fn frame_len(&self) -> usize {
        (self.draft.parts - 1) * self.draft.payload_len + self.draft.last_len
    }

    /// The length of the payload at `place`, and how many like it follow each other in `left` bytes.
    #[inline]
    pub(crate) fn cut(&self, place: &Place, left: usize) -> (usize, usize) {
        let (full, last) = (self.draft.payload_len, self.draft.last_len);
        match self.draft.parts - 1 - place.part {
            _ if last == full && left >= full => (full, left / full),
            before_last @ 1.. => (full, before_last.min(left / full)),
            0 => (last.min(left), 1),
        }
    }

    /// The first payload's length, and its rows, of which fill has none. `None` if `bytes` end
    /// before it does. They lie `at` this offset of the input.
    #[inline]
    fn measure(&self, bytes: &[u8], at: u64) -> Result<Option<(usize, u64)>> {
        let usual = self.draft.payload_len;
        Ok(match self.measure {
            Some(Measure::Messages(pack)) => Some(pack(bytes, usual)).filter(|first| first.1 > 0),
            _ if self.may_have_fill && is_fill(&bytes[..usual.min(bytes.len())]) => {
                Some((usual, 0)).filter(|_| usual <= bytes.len())
            }
            None => Some((usual, 1)).filter(|_| usual <= bytes.len()),
            Some(Measure::Records(record_len)) => match record_len(Prefix::whole(bytes)) {
                Err(Reject::TooShort { .. }) => None,
                Ok(stated) if (self.trailer_len + 1..=MAX_DATAGRAM).contains(&stated) => {
                    Some((stated - self.trailer_len, 1)).filter(|first| first.0 <= bytes.len())
                }
                _ => return Err(self.no_header(at)),
            },
        })
    }

    #[cold]
    fn no_header(&self, at: u64) -> Error {
        Error::invalid(format!(
            "the input lacks a header of {} at byte {at}, where a packet should start, or that \
             states more than a datagram holds; check --format, and leave out --keep-headers for \
             payloads alone",
            self.name
        ))
    }

    /// The messages in one payload that the user has cut, or 1.
    pub(crate) fn rows_in(&self, payload: &[u8]) -> Result<u64> {
        let len = payload.len();
        if let Some(Measure::Messages(pack)) = self.measure {
            let (packed, rows) = pack(payload, usize::MAX);
            let is_whole = packed == len && rows > 0;
            return is_whole
                .then_some(rows)
                .ok_or_else(|| self.not_whole(len as u64));
        }
        let is_full = len == self.draft.payload_len && len == self.draft.last_len;
        match is_full || self.draft.may_be_short && len.is_multiple_of(self.draft.unit) {
            true => Ok(1),
            false if self.draft.may_be_short => Err(self.not_whole(len as u64)),
            false => Err(Error::invalid(format!(
                "a payload of {len} bytes does not fit this stream, whose frames and rows have one \
                 size; send whole buffers, which are cut as the format needs"
            ))),
        }
    }

    /// Tells `run` of the whole payloads in `bytes`: a length and the rows, and how many such follow
    /// each other. It gives their end. An error counts bytes as if they lay at `start`.
    #[inline]
    pub(crate) fn measure_all(
        &self,
        (bytes, start): (&[u8], u64),
        mut run: impl FnMut((usize, u64), usize),
    ) -> Result<usize> {
        let (mut rest, mut last, mut count) = (bytes, (0, 0), 0);
        while let Some(packet) = self.measure(rest, start + (bytes.len() - rest.len()) as u64)? {
            if packet != last && count > 0 {
                run(last, std::mem::take(&mut count));
            }
            (rest, last, count) = (&rest[packet.0..], packet, count + 1);
        }
        if count > 0 {
            run(last, count);
        }
        Ok(bytes.len() - rest.len())
    }

    /// How many of `bytes` can be sent now, if more may follow. With it comes the longest payload.
    pub(crate) fn whole_len(&self, bytes: &[u8], start: u64) -> Result<(usize, usize)> {
        if self.measure.is_none() {
            let whole = bytes.len() - bytes.len() % self.unit_len();
            return Ok((whole, self.draft.payload_len));
        }
        let mut longest = 0;
        let whole = self.measure_all((bytes, start), |(len, _), _| longest = longest.max(len))?;
        Ok((whole, longest))
    }

    /// Refuses `len` bytes from `place` on, unless they end with a payload.
    #[inline]
    pub(crate) fn check_buffer(&self, place: &Place, len: usize) -> Result<()> {
        let (full, is_even) = (
            self.draft.payload_len,
            self.draft.last_len == self.draft.payload_len,
        );
        let (unit, rest) = match self.draft.may_be_short {
            true => (self.draft.unit, len),
            false if is_even => (full, len),
            false => (full, (place.part * full + len) % self.frame_len()),
        };
        match rest.is_multiple_of(unit) {
            true => Ok(()),
            false => Err(self.not_whole(len as u64)),
        }
    }

    /// Refuses an input of `len` bytes that does not end where the stream may. Tells the longest
    /// payload that it has met, as it reads no more than it must.
    pub(crate) fn check_input(&self, len: u64, mut input: impl Read) -> Result<usize> {
        let unit = match self.measure {
            None if self.draft.may_be_short => Some(self.draft.unit as u64),
            None => Some(self.row_len()),
            Some(_) => self.first_record_len.map(|len| len as u64),
        };
        if unit.is_some_and(|unit| len.is_multiple_of(unit)) {
            return Ok(self.draft.payload_len);
        } else if self.measure.is_none() {
            return Err(self.not_whole(len));
        }
        let (mut bytes, mut start, mut longest) = (Vec::with_capacity(2 * SCAN_LEN), 0, 0);
        loop {
            let read = input.by_ref().take(SCAN_LEN as u64).read_to_end(&mut bytes);
            match read.map_err(|cause| Error::io("read the input", cause))? {
                0 if bytes.is_empty() => return Ok(longest),
                0 => return Err(self.not_whole(len)),
                _ => {}
            }
            let (whole, longest_here) = self.whole_len(&bytes, start)?;
            longest = longest.max(longest_here);
            bytes.drain(..whole);
            start += whole as u64;
        }
    }

    /// Refuses to end the stream before `next`, unless that starts a row or a picture.
    pub(crate) fn check_end(&self, next: &Place) -> Result<()> {
        let lines = next.row % self.draft.lines.unwrap_or(1);
        if (lines, next.source, next.part) == (0, 0, 0) {
            return Ok(());
        }
        let frames = next.row * self.sources as u64 + next.source as u64;
        let in_frame = (next.part * self.draft.payload_len) as u64;
        Err(self.not_whole(frames * self.frame_len() as u64 + in_frame))
    }

    /// A frame of each source.
    fn row_len(&self) -> u64 {
        self.draft.lines.unwrap_or(1) * (self.sources * self.frame_len()) as u64
    }

    #[cold]
    pub(crate) fn not_whole(&self, len: u64) -> Error {
        let (name, row_len, sources) = (self.name, self.row_len(), self.sources);
        let is_picture = self.picture().is_some() || self.draft.has_leaders;
        let options = match self.draft.parts {
            _ if is_picture => "--image-size, --sample-bits or --payload-len",
            1 => "--payload-len",
            _ => "--packets-per-frame or --payload-len",
        };
        let what = match self.measure {
            Some(Measure::Messages(_)) => format!(
                "messages; for {name}, each has its length before it, in two big-endian bytes"
            ),
            Some(Measure::Records(_)) => format!(
                "packets of {name} with their headers; cut the last one off, or leave out \
                 --keep-headers for payloads alone"
            ),
            None if self.draft.may_be_short => format!(
                "units of {} bytes, which {name} carries; cut or pad the input",
                self.draft.unit
            ),
            None if sources > 1 => format!(
                "rows of {row_len} bytes, which have {} from each of {sources} sources; cut or pad \
                 the input, or correct --sources, {options}",
                self.frame_len()
            ),
            None => {
                format!("frames of {row_len} bytes; cut or pad the input, or correct {options}")
            }
        };
        Error::invalid(format!("{len} bytes are not whole {what}"))
    }
}
