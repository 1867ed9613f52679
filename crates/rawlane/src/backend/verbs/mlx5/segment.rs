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
    pub(super) const fn data(sge: Sge) -> Self {
        let [first, second] = Self::words_of(sge);
        Self::from_words(first, second)
    }

    #[inline(always)]
    pub(super) const fn words_of(sge: Sge) -> [u64; 2] {
        [(sge.len as u64) << 32 | sge.lkey as u64, sge.address]
    }
}
