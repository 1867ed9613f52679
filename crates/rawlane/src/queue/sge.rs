//! A scatter/gather entry (SGE).

/// Registered memory for the card to read or write.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Sge {
    pub address: u64,
    /// The card takes 0 as 2 GiB, so an empty entry is never posted.
    pub len: u32,
    pub lkey: u32,
}

impl Sge {
    #[inline(always)]
    pub(crate) fn new(address: *const u8, len: u32, lkey: u32) -> Self {
        Self {
            address: address.expose_provenance() as u64,
            len,
            lkey,
        }
    }
}
