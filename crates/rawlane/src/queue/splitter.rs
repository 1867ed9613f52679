//! How a capture, which knows no format, asks where the datagrams of a joined record begin.

/// What lies under one UDP header. After GSO or GRO that is several datagrams of one length, of
/// which the last may be shorter.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Record<'a> {
    /// As much of its `len` bytes as was captured.
    pub bytes: &'a [u8],
    pub len: usize,
    /// Whether its headers show that they are not as they were on a wire.
    pub is_offloaded: bool,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Split {
    /// Of each datagram but the last. It is less than the record's.
    pub len: usize,
    /// If not, the records that follow have to confirm it.
    pub is_certain: bool,
}

pub(crate) trait Splitter: Send {
    /// The likeliest way to split a record. `usual` are lengths that its sender's datagrams are
    /// known to have, or 0.
    fn find(&self, record: Record<'_>, usual: [usize; 2]) -> Option<Split>;

    /// Whether a sender's consecutive records show that the first holds datagrams of this length.
    fn confirms(&self, records: &[Record<'_>], len: usize) -> bool;
}
