//! Where the usual heap is cut into packets. A heap is a frame whose packets give byte offsets.

use std::ops::Range;

use crate::format::Counters;

/// No heap is collected that is larger.
const MAX_LEN: u64 = 256 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::place) struct HeapShape {
    first_len: u64,
    len: u64,
    size: u64,
}

impl HeapShape {
    pub(in crate::place) fn size(&self) -> u64 {
        self.size
    }

    pub(in crate::place) fn new(first_len: u64, len: u64, size: u64) -> Self {
        Self {
            first_len,
            len,
            size,
        }
    }

    /// Each heap takes one slot.
    pub(in crate::place) fn whole() -> Self {
        Self::new(MAX_LEN, MAX_LEN, 0)
    }

    #[inline]
    pub(in crate::place) fn offset(&self, part: u64) -> u64 {
        part.checked_sub(1)
            .map_or(0, |later| self.first_len + later * self.len)
    }

    #[inline]
    pub(in crate::place) fn parts(&self, size: u64) -> u64 {
        1 + size.saturating_sub(self.first_len).div_ceil(self.len)
    }

    #[inline]
    pub(in crate::place) fn range(&self, part: u64, size: u64) -> Range<u64> {
        self.offset(part).min(size)..self.offset(part + 1).min(size)
    }

    /// The slot of a packet that can go there as it is.
    #[inline]
    pub(in crate::place) fn usual_part(&self, counters: &Counters, len: u64) -> Option<u64> {
        let (offset, end) = (counters.minor, counters.minor + len);
        let part = self.parts(offset + 1) - 1;
        // A heap need not state its size.
        let size = Some(counters.count).filter(|&size| size > 0).unwrap_or(end);
        let is_data = counters.count == 0 || size == self.size || size == len;
        (is_data && self.range(part, size) == (offset..end)).then_some(part)
    }

    /// Which of a heap's `parts` have `len` bytes and fit their slots as they are, if it states this
    /// `size`. None where such a heap has fewer parts.
    pub(in crate::place) fn parts_of_len(
        &self,
        len: u64,
        size: u64,
        parts: usize,
    ) -> Option<Range<usize>> {
        let full = match size {
            0 => parts as u64,
            _ if size != self.size || self.parts(size) < parts as u64 => return None,
            _ => self.parts(size + 1) - 1,
        };
        let first = usize::from(self.first_len != len);
        (len == self.len).then_some(first..full.min(parts as u64) as usize)
    }
}
