//! The headers of packets that follow each other, and stepping through them.

/// Where a packet is in its stream.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Place {
    /// From 0. A feed's rows are its messages.
    pub row: u64,
    pub source: usize,
    /// In its frame.
    pub part: usize,
    /// The bytes that short payloads before it have lacked, less those that long ones had over.
    pub shortfall: u64,
}

/// Packets that follow each other, go to one address, and have payloads of one length.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Stretch {
    pub first: Place,
    pub count: usize,
    /// Where the first payload starts among the bytes that are being sent.
    pub offset: usize,
    pub len: usize,
    /// The messages in each, or 1.
    pub rows: u64,
}

/// A slot has at least this many bytes before the stream's header, so that any field is in a word.
pub(crate) const LEAD: usize = 8;

/// Room for the headers of a stretch.
#[derive(Debug)]
pub(crate) struct Slots<'a> {
    pub bytes: &'a mut [u8],
    pub stride: usize,
    /// Where the stream's header starts in each.
    pub start: usize,
}

pub(in crate::format) struct Headers<'a> {
    pub(super) slots: Slots<'a>,
    pub first: Place,
    pub rows: u64,
    pub(super) parts: usize,
    pub(super) sources: usize,
}

impl Headers<'_> {
    pub(super) fn again(&mut self) -> Headers<'_> {
        let Slots { stride, start, .. } = self.slots;
        let bytes = &mut *self.slots.bytes;
        Headers {
            slots: Slots {
                bytes,
                stride,
                start,
            },
            ..*self
        }
    }

    /// For one source whose rows are a picture's lines: each packet counts as a row.
    #[inline(always)]
    pub(in crate::format) fn by_packet(mut self) -> Self {
        self.first.row = self.first.row * self.parts as u64 + self.first.part as u64;
        (self.parts, self.sources, self.first.part) = (1, 1, 0);
        self
    }

    /// Has `stamp` write the first `N` bytes of each header. It gets the counters of the packet's
    /// row, which start as `row` and which `next` steps, and the packet's part and source.
    #[inline(always)]
    pub(in crate::format) fn each<const N: usize, R>(
        self,
        row: R,
        next: impl Fn(&mut R),
        stamp: impl Fn(&mut [u8; N], &R, (usize, usize)),
    ) {
        let start = self.slots.start;
        assert!(start <= self.slots.stride && N <= self.slots.stride - start);
        self.each_slot(row, next, |slot, row, place| {
            let header = slot[start..].first_chunk_mut().expect("a whole header");
            stamp(header, row, place);
        });
    }

    /// Likewise for whole slots.
    #[inline(always)]
    pub(super) fn each_slot<R>(
        self,
        mut row: R,
        next: impl Fn(&mut R),
        stamp: impl Fn(&mut [u8], &R, (usize, usize)),
    ) {
        let slots = self.slots.bytes.chunks_exact_mut(self.slots.stride);
        if self.parts == 1 && self.sources == 1 {
            for slot in slots {
                stamp(slot, &row, (0, 0));
                next(&mut row);
            }
            return;
        }
        let (mut part, mut source) = (self.first.part, self.first.source);
        if self.parts == 1 {
            for slot in slots {
                stamp(slot, &row, (0, source));
                source += 1;
                if source == self.sources {
                    source = 0;
                    next(&mut row);
                }
            }
            return;
        }
        for slot in slots {
            stamp(slot, &row, (part, source));
            part += 1;
            if part == self.parts {
                (part, source) = (0, source + 1);
                if source == self.sources {
                    source = 0;
                    next(&mut row);
                }
            }
        }
    }
}
