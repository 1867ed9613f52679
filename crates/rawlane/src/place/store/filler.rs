//! Fill of the very size that is missing, where the headers on either side of a gap tell it.

use std::ops::Range;

use super::count_present;
use super::output::{BlockData, Len};
use crate::format::{Spacing, Step};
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
    /// Whether every payload so far has had its slot's length.
    pub(super) has_even_lens: bool,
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
            has_even_lens: false,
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
            slot = self.note_run(view, gap.end, &mut fills);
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
            self.warn(Warning::PartOfFrame);
        }
        bytes
    }

    /// Notes the packets from `first` up to the next gap, and gives the slot after them. A picture
    /// that was cut short among them gets its fill.
    fn note_run(&mut self, view: &View, first: usize, fills: &mut Fills) -> usize {
        let end = first + count_present(&view.present()[first..]);
        let (telling, has_pictures) = (
            first.max(end.saturating_sub(Spacing::TELLING)),
            self.spacing.has_pictures(),
        );
        let mut slot = if has_pictures { first } else { telling };
        let (mut follows, mut has_leapt) = (slot == first && self.lost == 0, false);
        let mut doubt = None;
        while slot < end {
            let header = view.header(slot);
            if has_pictures && !has_leapt {
                match self.spacing.step_to(header, follows) {
                    Step::Nothing => {}
                    Step::Doubt => doubt = Some(slot),
                    Step::Cut(bytes) => fills.push(self.mend(slot, bytes)),
                    // The doubt's block may have left. Later lines still get their places.
                    Step::CutAtDoubt(bytes) => fills.push(self.mend(doubt.unwrap_or(slot), bytes)),
                    Step::OtherSize => self.warn(Warning::OddPicture),
                }
            }
            (self.spacing).note(header, Len(view.lens()[slot]).get() as u64, follows);
            let leap = self.leap(view, slot..telling);
            (follows, has_leapt) = (leap.is_none(), leap.is_some());
            slot = leap.unwrap_or(slot + 1);
        }
        end
    }

    /// A later slot, at most the range's end, that lies just where the payloads before it lead. So
    /// whole video costs a few headers for each block, and a cut is found by halving.
    fn leap(&mut self, view: &View, slots: Range<usize>) -> Option<usize> {
        let mut len = slots.len();
        if len > 1 {
            len = len.min(self.spacing.room_to_leap());
        }
        while len > 1 {
            let lens = &view.lens()[slots.start..][..len];
            let bytes = match self.has_even_lens {
                true => len * Len(lens[0]).get(),
                // The marks fall out of the sum's top bit.
                false => Len(lens.iter().fold(0, |sum, &len| len.wrapping_add(sum))).get(),
            };
            if (self.spacing).leap_to(view.header(slots.start + len), bytes as u64) {
                return Some(slots.start + len);
            }
            len /= 2;
        }
        None
    }

    fn mend(&mut self, slot: usize, bytes: u64) -> (Range<usize>, u64) {
        self.has_odd_size = true;
        self.warn(Warning::CutPicture);
        (slot..slot, bytes)
    }

    fn warn(&mut self, warning: Warning) {
        if !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }
}
