//! The 16-byte units that descriptors are made of.

/// As it lies in memory: the card reads every field big-endian.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(C)]
pub(super) struct Segment([u64; 2]);

impl Segment {
    #[inline(always)]
    pub(super) const fn from_words(first: u64, second: u64) -> Self {
        Self([first.to_be(), second.to_be()])
    }

    /// Of a segment that is a pointer.
    #[inline(always)]
    pub(super) fn set_address(&mut self, address: *const u8) {
        self.0[1] = (address.expose_provenance() as u64).to_be();
    }

    #[inline(always)]
    pub(super) fn from_bytes(bytes: [u8; 16]) -> Self {
        Self(zerocopy::transmute!(bytes))
    }
}

/// Registered memory for the card to read or write.
#[derive(Debug, Clone, Copy)]
pub(super) struct Pointer {
    pub address: u64,
    /// The card takes 0 as 2 GiB, so an empty pointer is never written.
    pub len: u32,
    pub key: u32,
}

impl Pointer {
    #[inline(always)]
    pub(super) fn new(address: *const u8, len: u32, key: u32) -> Self {
        Self {
            address: address.expose_provenance() as u64,
            len,
            key,
        }
    }

    #[inline(always)]
    pub(super) const fn segment(self) -> Segment {
        Segment::from_words((self.len as u64) << 32 | self.key as u64, self.address)
    }
}
