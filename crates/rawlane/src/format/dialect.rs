//! What a format's packets do not state, and its reading depends on.

use super::spacing::Raster;

/// The user gives part of it, and a preset learns the rest from the stream's first packets.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Dialect {
    /// Whether the output has the headers, and so their marks of invalid data.
    pub keeps_headers: bool,
    /// Whether the user has named a key in place of the format's own.
    pub has_other_key: bool,
    /// Bytes at a datagram's end that are no part of the format.
    pub trailer_len: usize,
    /// A device's bus, in bytes.
    pub bus_width: Option<usize>,
    /// Where the header starts, if a counter may come before it.
    pub header_at: Option<usize>,
    /// The epoch from which all sources' seconds are counted.
    pub epoch: usize,
    /// Whether the format's second type of data packet is not the stream.
    pub excludes_extension: bool,
    /// Whether every packet of a heap has the items that the layout names.
    pub repeats_items: bool,
    pub raster: Option<Raster>,
}
