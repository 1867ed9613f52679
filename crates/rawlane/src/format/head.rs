//! The start of a packet that has been placed, and what its format says of it.

use arrayvec::ArrayVec;

use super::presets::Format;
use super::reading::Prefix;
use super::time::Time;

/// It holds a VITA 49 header behind a context packet.
const MAX_LEN: usize = 256;

pub(crate) struct Head {
    format: Format,
    bytes: ArrayVec<u8, MAX_LEN>,
    /// Of the whole packet.
    len: usize,
}

impl Head {
    /// Where headers are kept, the payload has the rest of the header, and starts with `kept`.
    pub(crate) fn new(format: Format, (header, kept): (&[u8], &[u8]), payload_len: usize) -> Self {
        let (mut bytes, len) = (ArrayVec::new(), header.len() + payload_len);
        for part in [header, kept] {
            let _ =
                bytes.try_extend_from_slice(&part[..part.len().min(bytes.remaining_capacity())]);
        }
        Self { format, bytes, len }
    }

    fn prefix(&self) -> Prefix<'_> {
        let (bytes, len) = (&self.bytes[..], self.len);
        Prefix { bytes, len }
    }

    pub(crate) fn time(&self) -> Option<Time> {
        (self.format.preset().time?)(self.prefix())
    }

    pub(crate) fn fields(&self) -> Vec<(&'static str, u64)> {
        self.format.fields_of(self.prefix())
    }
}

impl Format {
    /// The names and values of the header fields of one whole UDP payload, such as a control
    /// packet's. `docs/formats.md` lists them.
    pub fn fields(self, datagram: &[u8]) -> Vec<(&'static str, u64)> {
        self.fields_of(Prefix::whole(datagram))
    }

    fn fields_of(self, prefix: Prefix<'_>) -> Vec<(&'static str, u64)> {
        let fields = (self.preset().fields)(prefix)
            .unwrap_or_default()
            .into_iter();
        (fields.filter_map(|(name, field)| Some((name, field.read(prefix.bytes)?)))).collect()
    }
}
