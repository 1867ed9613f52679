//! What a packet that is read in full says of the stream's time and of its samples.

use super::Stream;
use crate::format::{Clock, Prefix, Preset, Said, Time};
use crate::place::account::Ledger;
use crate::place::packet::Envelope;

impl Stream {
    /// Of a packet that has been placed, and that the keyer has learned from.
    #[inline]
    pub(super) fn note_time(&mut self, key: u64, time: Option<Time>, ledger: &mut Ledger) {
        if let Some(time) = time {
            let pace = self
                .reader
                .keyer
                .pace()
                .filter(|_| self.reader.layout.has_own_key());
            let clock = Clock {
                key: self.order.sequence().unwrapped(key),
                time,
                pace,
            };
            self.order.store_mut().output.clock = Some(clock);
            ledger.gaps.lost_time.by_clock = clock.row_seconds();
        }
    }

    /// Whether a landed packet has context before its data, which is noted only on its whole way.
    #[inline]
    pub(super) fn has_context(&self, prefix: Prefix<'_>) -> bool {
        let mut has_context = false;
        if let Some(describe) = self.reader.layout.protocol().describe {
            describe(prefix, &mut |said| {
                has_context |= matches!(said, Said::Context { .. })
            });
        }
        has_context
    }
}

/// Counts the packet's stream id as one of the stream's.
#[inline]
pub(super) fn note_placed(
    preset: &Preset,
    prefix: Prefix<'_>,
    envelope: &Envelope,
    ledger: &mut Ledger,
) {
    if let Some(describe) = preset.describe {
        describe(prefix, &mut |said| {
            if let Said::Data { stream } = said {
                ledger.contexts.note_placed(stream, envelope);
            }
        });
    }
}
