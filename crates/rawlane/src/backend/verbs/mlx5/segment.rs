//! The 16-byte units that descriptors are made of.

use crate::queue::Sge;

/// As it lies in memory: the card reads every field big-endian.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(C)]
pub(super) struct Segment([u64; 2]);

impl Segment {
    #[inline(always)]
    pub(super) const fn from_words(first: u64, second: u64) -> Self {
        Self([first.to_be(), second.to_be()])
    }

    #[inline(always)]
    pub(super) fn from_bytes(bytes: [u8; 16]) -> Self {
        Self(zerocopy::transmute!(bytes))
    }

    #[inline(always)]
    pub(super) const fn pointer(pointer: Sge) -> Self {
        let [first, second] = Self::words_of(pointer);
        Self::from_words(first, second)
    }

    #[inline(always)]
    pub(super) const fn words_of(pointer: Sge) -> [u64; 2] {
        [
            (pointer.len as u64) << 32 | pointer.lkey as u64,
            pointer.address,
        ]
    }
}
