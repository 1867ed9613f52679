//! Where frames differ in size, a lost packet that ends one has the length that its frame states.

use std::collections::BTreeMap;
use std::ops::Range;

use super::Window;
use crate::place::account::{Ledger, Warning};
use crate::place::backlog::USUAL_HELD;
use crate::place::packet::PacketId;

#[derive(Debug)]
pub(super) struct LastLens {
    by_position: BTreeMap<u64, usize>,
    /// The frames before this position were all alike.
    since: u64,
    /// Whether every packet states its frame's size. The usual ones are predicted, and not noted.
    is_in_each_packet: bool,
}

impl LastLens {
    /// Positions start again.
    pub(super) fn clear(&mut self) {
        self.by_position.clear();
        self.since = 0;
    }

    pub(super) fn forget_before(&mut self, position: u64) {
        while let Some(first) = (self.by_position.first_entry()).filter(|at| *at.key() < position) {
            first.remove();
        }
    }
}

impl Window {
    #[inline]
    pub(in crate::place) fn have_frames_varied(&self) -> bool {
        self.last_lens.is_some()
    }

    /// Notes the length of the payload that ends a frame, in case that is lost.
    pub(in crate::place) fn note_last_len(
        &mut self,
        id: &PacketId,
        len: usize,
        is_in_each_packet: bool,
    ) {
        if let Some(position) = self.position(id, USUAL_HELD) {
            let lens = self.last_lens.get_or_insert(LastLens {
                by_position: BTreeMap::new(),
                since: position,
                is_in_each_packet,
            });
            lens.by_position.insert(position, len);
        }
    }

    pub(super) fn size_lost_ends(&mut self, holes: Range<u64>) {
        let lens = self.last_lens.iter();
        for (&at, &len) in lens.flat_map(|all| all.by_position.range(holes.clone())) {
            let place = (self.span.key(at), at % self.span.width);
            let part = (at % self.grid.parts as u64) as usize;
            if len != self.grid.usual_len(part, self.store.payloads.slot_len) {
                self.store.output.note_lost_len(place, len);
            }
        }
    }

    /// Warns unless the sizes are known of these `frames`, which have lost their ends. In an outage
    /// they are not `in_window`.
    pub(super) fn doubt_sizes(&self, frames: Range<u64>, in_window: bool, ledger: &mut Ledger) {
        let Some(lens) = (self.last_lens.as_ref()).filter(|_| self.store.output.joins_frames())
        else {
            return;
        };
        let is_known = || {
            let has_packets = || self.store.first_present(frames.start, frames.end).is_some();
            let noted = lens.by_position.range(frames.clone()).count() as u64;
            frames.end <= lens.since
                || noted * self.grid.parts as u64 >= frames.end - frames.start
                || (lens.is_in_each_packet && has_packets())
        };
        if !(in_window && is_known()) {
            ledger.warn(Warning::UnknownFrame);
        }
    }
}
