//! Which bits of a datagram decided its reading.

use arrayvec::ArrayVec;

use super::dialect::Dialect;
use super::field::Field;

/// Another datagram of the same length and with the same fixed bits has the same reading, but for
/// the values of its counters.
#[derive(Debug, Default)]
pub(crate) struct Outline {
    /// With which the datagram was read.
    pub(super) dialect: Dialect,
    pub(super) fixed: ArrayVec<Field, 32>,
    pub(super) major: Option<Field>,
    pub(super) minor: Option<Field>,
    pub(super) count: Option<Field>,
    /// Whether another length changes only where the payload ends.
    pub(super) allows_any_len: bool,
    /// Whether a feed's datagram holds so many messages, where the format can tell.
    pub(super) holds_messages: Option<HoldsMessages>,
}

pub(super) type HoldsMessages = fn(&[u8], u64) -> bool;

impl Outline {
    /// `None` if there are too many.
    #[inline]
    pub(super) fn fix(&mut self, fields: impl IntoIterator<Item = Field>) -> Option<()> {
        (fields.into_iter()).try_for_each(|field| self.fixed.try_push(field).ok())
    }
}
