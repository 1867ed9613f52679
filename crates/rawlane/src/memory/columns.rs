//! Which slots are one source's.

use std::ops::Range;

/// A row of slots has a frame of each source in turn. A source's frames in all rows are its
/// *column*, and a slot's *index* counts within that.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Columns {
    count: u32,
    /// The slots of a frame.
    parts: u32,
}

/// Slots that are evenly spaced.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Strided {
    pub first: usize,
    pub len: usize,
    pub stride: usize,
}

impl Strided {
    #[inline(always)]
    pub(crate) fn slots(self) -> impl Iterator<Item = usize> {
        (0..self.len).map(move |index| self.first + index * self.stride)
    }
}

impl Columns {
    /// All slots are in one column, and their indices are their numbers.
    pub(crate) const ONE: Self = Self { count: 1, parts: 1 };

    pub(crate) fn new(count: usize, parts: usize) -> Self {
        let (count, parts) = (count as u32, parts as u32);
        if count > 1 {
            Self { count, parts }
        } else {
            Self::ONE
        }
    }

    #[inline(always)]
    pub(crate) fn count(self) -> usize {
        self.count as usize
    }

    #[inline(always)]
    pub(crate) fn are_several(self) -> bool {
        self.count > 1
    }

    /// How far apart a column's slots are, if that is the same for all.
    #[inline(always)]
    pub(crate) fn stride(self) -> Option<usize> {
        (self.parts == 1).then_some(self.count())
    }

    #[inline(always)]
    fn width(self) -> usize {
        self.count as usize * self.parts as usize
    }

    #[inline(always)]
    pub(crate) fn slot(self, column: usize, index: usize) -> usize {
        match self.parts as usize {
            1 => index * self.count() + column,
            parts => index / parts * self.width() + column * parts + index % parts,
        }
    }

    /// How many of the column's slots lie before this slot, which may be another column's.
    #[inline(always)]
    pub(crate) fn index(self, column: usize, slot: usize) -> usize {
        let (row, cell, parts) = (
            slot / self.width(),
            slot % self.width(),
            self.parts as usize,
        );
        row * parts + cell.saturating_sub(column * parts).min(parts)
    }

    /// The columns that these slots have a share of.
    #[inline]
    pub(crate) fn touched_by(self, slots: &Range<usize>) -> impl Iterator<Item = usize> + use<> {
        let parts = self.parts as usize;
        let frames = slots.start / parts..slots.end.div_ceil(parts);
        (frames.take(self.count())).map(move |frame| frame % self.count())
    }

    /// So many slots of one column, from this one on.
    #[inline(always)]
    pub(crate) fn pieces_from(self, slot: usize, len: usize) -> impl Iterator<Item = Strided> {
        let column = slot / self.parts as usize % self.count();
        let first = self.index(column, slot);
        self.pieces(column, first..first + len)
    }

    /// The slots with these indices, in as few pieces as are evenly spaced.
    #[inline(always)]
    pub(crate) fn pieces(
        self,
        column: usize,
        indices: Range<usize>,
    ) -> impl Iterator<Item = Strided> {
        let (parts, mut left) = (self.parts as usize, indices.end - indices.start);
        let (mut most, stride) = match parts {
            1 => (left, self.count()),
            _ => (parts - indices.start % parts, 1),
        };
        let mut first = self.slot(column, indices.start);
        std::iter::from_fn(move || {
            let len = (left > 0).then(|| left.min(most))?;
            let piece = Strided { first, len, stride };
            (first, left, most) = (first + len + self.width() - parts, left - len, parts);
            Some(piece)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_arithmetic_agrees_with_a_list_of_each_slots_source() {
        for (count, parts) in [(1, 1), (1, 4), (3, 1), (3, 4), (2, 5)] {
            let columns = Columns::new(count, parts);
            let owners: Vec<_> = (0..60).map(|slot| slot / parts % count).collect();
            for column in 0..count {
                let own: Vec<_> = (0..60).filter(|&slot| owners[slot] == column).collect();
                for (start, end) in (0..20).flat_map(|end| (0..end).map(move |start| (start, end)))
                {
                    let slots = columns.pieces(column, start..end).flat_map(Strided::slots);
                    assert_eq!(slots.collect::<Vec<_>>(), own[start..end]);
                    let before = own.iter().filter(|&&slot| slot < end).count();
                    assert_eq!(columns.index(column, end), before);
                    assert_eq!(
                        columns.touched_by(&(start..end)).any(|one| one == column),
                        owners[start..end].contains(&column)
                    );
                }
            }
        }
    }
}
