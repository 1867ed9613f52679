//! Fill of the very size that is missing, where the headers on either side of a gap tell it.

use std::ops::Range;

use super::output::{BlockData, Len};
use crate::format::Spacing;
use crate::memory::View;

/// In the order of their slots: lost ones, or none, and the bytes of fill that are written in their
/// place. A gap's fill goes with its last slots, as only the packet after it tells its size.
pub(crate) type Fills = Vec<(Range<usize>, u64)>;

/// A segment's start is searched this far for packets that tell the size of its first gaps.
const LOOK_AHEAD: usize = 64;

/// Sees one source's blocks as they leave.
#[derive(Debug)]
pub(in crate::place) struct Filler {
    spacing: Spacing,
    /// After the last block's, within a segment.
    pub(super) next_key: Option<u64>,
    /// Slots since the last packet.
    lost: u64,
    /// Whether those have yet to get their fill.
    is_owed: bool,
    /// Whether a gap had a size that the headers did not tell.
    pub has_missed: bool,
    /// Whether a frame was made up at a segment's start or end.
    pub has_completed: bool,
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
            has_completed: false,
            has_odd_size: false,
        }
    }

    pub(super) fn is_sure(&self) -> bool {
        self.spacing.is_sure()
    }

    /// The bytes that are due if the segment ends here.
    pub(super) fn tail(&self) -> u64 {
        self.spacing.tail(self.lost * u64::from(self.is_owed))
    }

    pub(super) fn fills(&mut self, block: &BlockData, ends_segment: bool) -> Fills {
        let (mut fills, len, view) = (Fills::new(), block.len as usize, block.view.as_ref());
        let next_key = self
            .next_key
            .replace(block.first_key.wrapping_add(block.len));
        // At the start, and after a gap that is too long to fill.
        let mut before = (next_key != Some(block.first_key)).then(|| self.end());
        if let (Some(view), Some(_)) = (view, before) {
            self.look_ahead(view);
        }
        let mut slot = 0;
        while slot < len {
            let present = view.map_or(&[][..], |view| &view.present()[slot..]);
            let gap = slot..present
                .iter()
                .position(|&has| has)
                .map_or(len, |at| slot + at);
            if !gap.is_empty() && self.lost == 0 {
                self.is_owed = self.spacing.is_sure();
                self.has_missed |= !self.is_owed;
            }
            self.lost += gap.len() as u64;
            let Some(view) = view.filter(|_| gap.end < len) else {
                fills.extend(self.is_owed.then(|| (gap, before.unwrap_or(0))));
                break;
            };
            let header = view.header(gap.end);
            let bytes = match before.take() {
                Some(tail) => tail + self.complete(self.spacing.head(header)),
                None if self.is_owed => self.spacing.gap_before(header, self.lost),
                None => 0,
            };
            let usual = self.lost.saturating_mul(block.format.payload_len as u64);
            self.has_odd_size |= self.is_owed && bytes != usual;
            fills.extend((self.is_owed || bytes > 0).then(|| (gap.clone(), bytes)));
            slot = self.note_run(view, gap.end, self.lost == 0);
            (self.lost, self.is_owed) = (0, false);
        }
        if ends_segment {
            fills.extend(Some((len..len, self.end())).filter(|&(_, bytes)| bytes > 0));
            self.next_key = None;
        }
        fills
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
        self.has_completed |= bytes > 0 && !self.is_owed;
        bytes
    }

    fn look_ahead(&mut self, view: &View) {
        let present = &view.present()[..view.present().len().min(LOOK_AHEAD)];
        for slot in (0..present.len()).filter(|&slot| present[slot]) {
            if !self.spacing.is_sure() {
                note(&mut self.spacing, view, slot, slot > 0 && present[slot - 1]);
            }
        }
        self.spacing.forget_last();
    }

    /// Notes the packets from `first` up to the next gap, and gives the slot after them.
    fn note_run(&mut self, view: &View, first: usize, follows: bool) -> usize {
        let rest = &view.present()[first..];
        // Without a branch for each slot, the search takes many at once.
        let is_whole = |chunk: &&[bool; 32]| chunk.iter().fold(true, |all, &has| all & has);
        let whole = 32 * rest.as_chunks().0.iter().take_while(is_whole).count();
        let end = first + whole + rest[whole..].iter().take_while(|&&has| has).count();
        let from = first.max(end.saturating_sub(Spacing::TELLING));
        for slot in from..end {
            note(
                &mut self.spacing,
                view,
                slot,
                slot > from || (slot == first && follows),
            );
        }
        end
    }
}

fn note(spacing: &mut Spacing, view: &View, slot: usize, follows: bool) {
    spacing.note(
        view.header(slot),
        Len(view.lens()[slot]).get() as u64,
        follows,
    );
}
