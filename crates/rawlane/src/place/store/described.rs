//! The headers of placed packets, as their format reads them.

use super::{BlockData, BlockFormat, Len, Store};
use crate::format::Head;

impl BlockFormat {
    fn head<'a>(
        &self,
        header: &[u8],
        pieces: impl FnOnce() -> Option<&'a [u8]>,
        len: u32,
    ) -> Option<Head> {
        let kept = self
            .keeps_headers
            .then(pieces)
            .flatten()
            .unwrap_or_default();
        let len = Len(len).get();
        Some(Head::new(
            self.preset?,
            (header, &kept[..kept.len().min(len)]),
            len,
        ))
    }
}

impl Store {
    pub(in crate::place) fn head(&self, position: u64) -> Option<Head> {
        let (slots, slot) = (&self.slots, self.slot(position)?);
        (self.output.format).head(
            slots.header(slot),
            || slots.pieces(slot)?.next(),
            slots.len(slot),
        )
    }
}

impl BlockData {
    pub(crate) fn head(&self, slot: usize) -> Option<Head> {
        let view = self
            .view
            .as_ref()
            .filter(|view| view.present().get(slot) == Some(&true))?;
        (self.format).head(
            view.header(slot),
            || view.pieces(slot).next(),
            view.lens()[slot],
        )
    }

    pub(crate) fn stream_time(&self, slot: usize) -> Option<u64> {
        let clock = self
            .clock
            .filter(|clock| clock.time.is_dated && (slot as u64) < self.len)?;
        match self.head(slot).and_then(|head| head.time()) {
            Some(time) => Some(clock.read(time)),
            None => clock.at(self
                .first_key
                .wrapping_add(slot as u64 / self.format.grid.width())),
        }
    }
}
