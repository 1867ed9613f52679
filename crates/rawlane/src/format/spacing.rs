//! How many bytes are missing between two packets, where their headers say where they belong.

use super::dialect::Dialect;

/// So many packets in a row have to agree on the bytes to a tick.
const AGREEING: u32 = 3;
/// No lost packet is believed to have been longer, unless the one before it was.
const JUMBO: u64 = 9216;

/// What a header says of its payload's place in the stream.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Places {
    /// A time of 32 bits, with the kind of payload above it. It may count samples of one size.
    Ticks(fn(&[u8]) -> Option<u64>),
    /// An offset into a frame of the dialect's raster.
    Bytes(fn(&[u8], &Raster) -> Option<u64>),
}

/// How the lines of a video frame lie: field after field, each from its top.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Raster {
    pub line_len: u32,
    /// So many pixels take so many bytes.
    pub pixels: u16,
    pub bytes: u16,
    /// Each field's first line number and its lines, and how the numbers rise.
    pub first_lines: [u16; 2],
    pub lines: [u16; 2],
    pub line_step: u16,
    /// In a frame.
    pub packets: u32,
}

impl Raster {
    pub(super) fn frame_len(&self) -> u64 {
        u64::from(self.line_len) * (u64::from(self.lines[0]) + u64::from(self.lines[1]))
    }
}

/// Follows one source's packets in key order.
#[derive(Debug, Clone)]
pub(crate) struct Spacing {
    places: Places,
    raster: Raster,
    /// The last packet's place, if its header has one, and its payload's length.
    last: (Option<u64>, u64),
    /// The bytes to a tick, and how many packets in a row have had that.
    tick_len: u64,
    agreeing: u32,
}

impl Spacing {
    /// Only the last so many packets before a gap have to be noted.
    pub(crate) const TELLING: usize = AGREEING as usize + 1;

    pub(super) fn new(places: Places, dialect: &Dialect) -> Option<Self> {
        Some(Self {
            raster: match places {
                Places::Ticks(_) => Raster::default(),
                Places::Bytes(_) => dialect.raster?,
            },
            places,
            last: (None, 0),
            tick_len: 0,
            agreeing: 0,
        })
    }

    fn place(&self, header: &[u8]) -> Option<u64> {
        match self.places {
            Places::Ticks(read) => read(header),
            Places::Bytes(read) => read(header, &self.raster),
        }
    }

    /// From the last packet to one of the same kind.
    fn ticks_to(&self, place: Option<u64>) -> Option<u64> {
        let (from, to) = self.last.0.zip(place)?;
        (from >> 32 == to >> 32).then(|| (to as u32).wrapping_sub(from as u32).into())
    }

    /// Whether the size of a gap after the last packet can be told.
    pub(crate) fn is_sure(&self) -> bool {
        matches!(self.places, Places::Bytes(_)) || self.agreeing >= AGREEING
    }

    /// Notes a packet, which `follows` the last one or else comes after others.
    pub(crate) fn note(&mut self, header: &[u8], len: u64, follows: bool) {
        let (place, last_len) = (self.place(header), self.last.1);
        if follows && self.last.0.is_some() && matches!(self.places, Places::Ticks(_)) {
            let ticks = self
                .ticks_to(place)
                .filter(|&ticks| last_len > 0 && last_len.is_multiple_of(ticks));
            let tick_len = ticks.map_or(0, |ticks| last_len / ticks);
            self.agreeing = match tick_len {
                0 => 0,
                _ if tick_len == self.tick_len => AGREEING.min(self.agreeing + 1),
                _ => 1,
            };
            self.tick_len = tick_len;
        }
        self.last = (place, len);
    }

    /// The bytes of so many `lost` packets before this one.
    /// Where the headers cannot be right, it goes by the packets' usual size.
    pub(crate) fn gap_before(&self, header: &[u8], lost: u64) -> u64 {
        let (place, last_len) = (self.place(header), self.last.1);
        let most = lost.saturating_mul(JUMBO.max(last_len));
        let stated = match self.places {
            Places::Ticks(_) => (self.ticks_to(place))
                .and_then(|ticks| (ticks * self.tick_len).checked_sub(last_len)),
            // Whole frames do not show in the offsets.
            Places::Bytes(_) => self.bytes_to(place).map(|bytes| {
                let frame_len = self.raster.frame_len();
                let frames =
                    (self.usual_len(lost).saturating_sub(bytes) + frame_len / 2) / frame_len;
                bytes + frames * frame_len
            }),
        };
        (stated.filter(|&bytes| bytes <= most)).unwrap_or_else(|| self.usual_len(lost))
    }

    fn usual_len(&self, packets: u64) -> u64 {
        match self.places {
            Places::Ticks(_) => packets.saturating_mul(self.last.1),
            Places::Bytes(_) => {
                packets.saturating_mul(self.raster.frame_len()) / u64::from(self.raster.packets)
            }
        }
    }

    /// From the last packet's end on to a place, in that frame or the next.
    fn bytes_to(&self, place: Option<u64>) -> Option<u64> {
        let frame_len = self.raster.frame_len();
        let end = (self.last.0? + self.last.1).checked_rem(frame_len)?;
        Some((place? + frame_len - end) % frame_len)
    }

    /// The bytes of this packet's frame that come before it, where there are frames.
    pub(crate) fn head(&self, header: &[u8]) -> u64 {
        let place = self
            .place(header)
            .filter(|_| matches!(self.places, Places::Bytes(_)));
        place.unwrap_or(0)
    }

    /// The bytes that end the output, if so many packets are `lost` after the last one.
    pub(crate) fn tail(&self, lost: u64) -> u64 {
        (self.bytes_to(Some(0))).unwrap_or_else(|| self.usual_len(lost))
    }

    /// The next packet has nothing to do with the last.
    pub(crate) fn forget_last(&mut self) {
        self.last = (None, 0);
    }
}
