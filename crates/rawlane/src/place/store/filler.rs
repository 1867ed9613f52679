//! Fill of the very size that is missing, where the headers on either side of a gap tell it.

use std::ops::Range;

use super::count_present;
use super::output::{BlockData, Len};
use crate::format::Spacing;
use crate::memory::View;
use crate::place::account::Warning;

/// In the order of their slots: lost ones, or none, and the bytes of fill that are written in their
/// place. A gap's fill goes with its last slots, as only the packet after it tells its size.
pub(crate) type Fills = Vec<(Range<usize>, u64)>;

/// Sees one source's blocks as they leave.
#[derive(Debug)]
pub(in crate::place) struct Filler {
    pub spacing: Spacing,
    /// After the last block's, within a segment.
    pub(super) next_key: Option<u64>,
    /// Slots since the last packet.
    lost: u64,
    /// Whether those have yet to get their fill.
    is_owed: bool,
    /// Whether a gap had a size that the headers did not tell.
    pub has_missed: bool,
    /// The segment and the key from which pictures may have a new size, and whether the last packet
    /// was past that.
    new_from: Option<(u64, u64)>,
    is_new: bool,
    /// Of fill that is not as the report's counts have it, until the ledger has been told.
    pub(super) warnings: Vec<Warning>,
    /// Whether a fill has had another size than its slots, since this was last cleared.
    pub(super) has_odd_size: bool,
}

impl Filler {
    pub(in crate::place) fn new(spacing: Spacing) -> Self {
        Self {
            spacing,
            next_key: None,
            lost: 0,
            is_owed: false,
            has_missed: false,
            new_from: None,
            is_new: false,
            warnings: Vec::new(),
            has_odd_size: false,
        }
    }

    /// From this segment's key on, pictures may be like those of `other`.
    pub(in crate::place) fn expect(&mut self, from: (u64, u64), other: &Spacing) {
        self.spacing.expect(other);
        self.new_from.get_or_insert(from);
    }

    pub(super) fn is_sure(&self) -> bool {
        self.spacing.is_sure()
    }

    /// The bytes that are due if the segment ends here.
    pub(super) fn tail(&self) -> u64 {
        self.spacing
            .tail(self.lost * u64::from(self.is_owed), self.is_new)
    }

    pub(super) fn fills(&mut self, block: &BlockData, ends_segment: bool) -> Fills {
        let (mut fills, len, view) = (Fills::new(), block.len as usize, block.view.as_ref());
        let next_key = self
            .next_key
            .replace(block.first_key.wrapping_add(block.len));
        // At the start, and after a gap that is too long to fill.
        let mut before = (next_key != Some(block.first_key)).then(|| self.end());
        let mut slot = 0;
        while slot < len {
            let present = view.map_or(&[][..], |view| &view.present()[slot..]);
            let gap = slot..present
                .iter()
                .position(|&has| has)
                .map_or(len, |at| slot + at);
            if !gap.is_empty() && self.lost == 0 {
                // A time alone cannot size a gap that has no packet before it.
                self.is_owed =
                    self.spacing.is_sure() && (before.is_none() || self.spacing.has_pictures());
                self.has_missed |= !self.is_owed;
            }
            self.lost += gap.len() as u64;
            let Some(view) = view.filter(|_| gap.end < len) else {
                fills.extend(self.is_owed.then(|| (gap, before.unwrap_or(0))));
                break;
            };
            let header = view.header(gap.end);
            self.pass(block, gap.end);
            let bytes = match before.take() {
                Some(tail) => tail + self.complete(self.spacing.head(header, self.is_new)),
                None if self.is_owed => self.spacing.gap_before(header, self.lost, self.is_new),
                None => 0,
            };
            let usual = self.lost.saturating_mul(block.format.payload_len as u64);
            self.has_odd_size |= self.is_owed && bytes != usual;
            fills.extend((self.is_owed || bytes > 0).then(|| (gap.clone(), bytes)));
            slot = self.note_run(view, gap.end, self.lost == 0);
            self.pass(block, slot - 1);
            (self.lost, self.is_owed) = (0, false);
        }
        if ends_segment {
            fills.extend(Some((len..len, self.end())).filter(|&(_, bytes)| bytes > 0));
            self.next_key = None;
        }
        fills
    }

    fn pass(&mut self, block: &BlockData, slot: usize) {
        let key = block.first_key.wrapping_add(slot as u64);
        self.is_new |= self.new_from.is_some_and(|(segment, from)| {
            (block.segment.number, key.wrapping_sub(from) as i64) >= (segment, 0)
        });
    }

    /// Gives the tail, and starts afresh.
    fn end(&mut self) -> u64 {
        let tail = self.complete(self.tail());
        (self.lost, self.is_owed) = (0, false);
        self.spacing.forget_last();
        tail
    }

    fn complete(&mut self, bytes: u64) -> u64 {
        self.has_odd_size |= bytes > 0;
        if bytes > 0 && !self.is_owed {
            self.warnings.push(Warning::PartOfFrame);
        }
        bytes
    }

    /// Notes the packets from `first` up to the next gap, and gives the slot after them.
    fn note_run(&mut self, view: &View, first: usize, follows: bool) -> usize {
        let end = first + count_present(&view.present()[first..]);
        let len_of = |slot: usize| Len(view.lens()[slot]).get() as u64;
        let from = first.max(end.saturating_sub(Spacing::TELLING));
        for slot in from..end {
            let follows = slot > from || (slot == first && follows);
            (self.spacing).note(view.header(slot), len_of(slot), follows);
        }
        end
    }
}
