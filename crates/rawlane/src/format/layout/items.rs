//! Fields that are a heap's items, and are found by their ids.

use std::ops::Range;

use arrayvec::ArrayVec;

use super::{Key, Layout};
use crate::format::field::Field;
use crate::format::reading::{Prefix, Reading};

pub(super) const MAX_ITEMS: usize = 8;

/// An id and a value for each field that is an item.
pub(crate) type Items = ArrayVec<(u64, u64), MAX_ITEMS>;

impl Layout {
    pub(crate) fn item_ids(&self) -> impl Iterator<Item = u64> {
        self.fields().filter_map(|field| field.item())
    }

    pub(crate) fn is_keyed_by_item(&self) -> bool {
        matches!(self.key, Key::Field(field) if field.is_whole_item()) && self.outer.is_none()
    }

    pub(crate) fn repeats_items(&self) -> bool {
        self.dialect.repeats_items
    }

    fn find_item(&self, prefix: Prefix<'_>, id: u64) -> Option<Field> {
        self.protocol().frames.find_item?(prefix, id)
    }

    pub(super) fn has_all_items(&self, prefix: Prefix<'_>) -> bool {
        (self.item_ids()).all(|id| self.find_item(prefix, id).is_some())
    }

    /// Where this packet has the field. `None` for an item that it lacks.
    pub(super) fn locate(&self, field: Field, prefix: Prefix<'_>) -> Option<Field> {
        match field.item() {
            Some(id) => field.at(self.find_item(prefix, id)?),
            None => Some(field),
        }
    }

    /// Whether a packet that has no payload for the output holds values all the same.
    pub(crate) fn control_has_data(&self, prefix: Prefix<'_>) -> bool {
        if self.counts_messages() {
            // Without a header's length, nothing shows where a heartbeat should end.
            let payload = self.least_header_len()..prefix.len.saturating_sub(self.trailer_len);
            let bytes = prefix.bytes.get(payload.clone()).unwrap_or_default();
            return payload.start >= self.fields_end() && bytes.iter().any(|&byte| byte != 0);
        }
        let is_read = |bytes: Range<usize>| {
            let mut fields = self.fields().filter_map(|field| self.locate(field, prefix));
            fields.any(|field| bytes.contains(&(field.end() - 1)))
        };
        (self.protocol().control_has_data)(prefix, &is_read)
    }

    /// The format's own reading of a packet, and those of the layout's items that it has.
    pub(crate) fn own_items(&self, prefix: Prefix<'_>) -> Option<(Reading, Items)> {
        let item = |id| Some((id, self.find_item(prefix, id)?.read(prefix.bytes)?));
        let reading = self.read_format(prefix).ok()?;
        Some((reading, self.item_ids().filter_map(item).collect()))
    }
}
