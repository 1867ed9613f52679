//! Room for a list of borrowed slices, which is allocated once and serves each new borrow.

use std::mem::MaybeUninit;
use std::slice;

pub(crate) struct Slices(Box<[MaybeUninit<&'static [u8]>]>);

impl Slices {
    pub(crate) fn new(capacity: usize) -> Self {
        Self(Box::new_uninit_slice(capacity))
    }

    /// An empty list.
    #[inline(always)]
    pub(crate) fn list(&mut self) -> SliceList<'_> {
        // SAFETY: the types differ only in a lifetime, and what a list leaves is never read.
        let room = unsafe { slice::from_raw_parts_mut(self.0.as_mut_ptr().cast(), self.0.len()) };
        SliceList { room, len: 0 }
    }
}

pub(crate) struct SliceList<'a> {
    room: &'a mut [MaybeUninit<&'a [u8]>],
    len: usize,
}

impl<'a> SliceList<'a> {
    /// Adds `slice(0)`, `slice(1)` and so on, up to `most` or the first `None`, and tells how many.
    #[inline(always)]
    pub(crate) fn extend(
        &mut self,
        most: usize,
        slice: impl Fn(usize) -> Option<&'a [u8]>,
    ) -> usize {
        let (room, mut count) = (&mut self.room[self.len..][..most], 0);
        while count < most
            && let Some(slice) = slice(count)
        {
            room[count].write(slice);
            count += 1;
        }
        self.len += count;
        count
    }

    #[inline(always)]
    pub(crate) fn push(&mut self, slice: &'a [u8]) {
        self.room[self.len].write(slice);
        self.len += 1;
    }

    #[inline(always)]
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    #[inline(always)]
    pub(crate) fn finish(self) -> &'a [&'a [u8]] {
        // SAFETY: `extend` and `push` have written so many.
        unsafe { slice::from_raw_parts(self.room.as_ptr().cast(), self.len) }
    }
}
