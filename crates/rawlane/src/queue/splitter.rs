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

/// The lengths that a sender's datagrams have had. Each is 0 if there is none.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Lengths {
    /// In its latest joined record.
    pub joined: usize,
    /// Of its latest record with a right checksum.
    pub on_wire: usize,
    /// The latest that two in a row had.
    pub steady: usize,
}

impl Lengths {
    pub(crate) fn all(self) -> [usize; 3] {
        [self.joined, self.on_wire, self.steady]
    }
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Split {
    /// Of each datagram but the last. It is less than the record's.
    pub len: usize,
    /// If not, the records that follow have to settle it.
    pub is_certain: bool,
}

pub(crate) trait Splitter: Send {
    /// The likeliest way to split a record.
    fn find(&self, record: Record<'_>, known: Lengths) -> Option<Split>;

    /// The length of the datagrams that the first of a sender's consecutive records holds, if they
    /// show that it holds several. `found` is what that record showed by itself.
    fn settle(&self, records: &[Record<'_>], found: usize, known: Lengths) -> Option<usize>;
}
