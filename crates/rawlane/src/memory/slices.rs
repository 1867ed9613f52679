//! Room for a list of borrowed slices, which is allocated once and serves each new borrow.

use std::mem::MaybeUninit;
use std::slice;

pub(crate) struct Slices(Box<[MaybeUninit<&'static [u8]>]>);

impl Slices {
    pub(crate) fn new(capacity: usize) -> Self {
        Self(Box::new_uninit_slice(capacity))
    }

    /// A list of `len` empty slices.
    #[inline(always)]
    pub(crate) fn list<'a>(&'a mut self, len: usize) -> &'a mut [&'a [u8]] {
        let room = &mut self.0[..len];
        room.fill(MaybeUninit::new(&[]));
        // SAFETY: they have just been written, and what the list leaves is never read.
        unsafe { slice::from_raw_parts_mut(room.as_mut_ptr().cast(), len) }
    }
}
