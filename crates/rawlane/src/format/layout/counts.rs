//! A datagram's counters: its format's, and the layout's own.

use super::{Key, Layout};
use crate::format::counter::{Counter, Counts, MOST_COUNTERS};
use crate::format::preset::Keying;
use crate::format::reading::{Prefix, Reject};
use crate::format::writer::is_fill;

impl Layout {
    /// None, for a datagram that is not this stream's.
    pub(in crate::format) fn counts(&self, prefix: Prefix<'_>) -> Counts {
        if self.format.is_some() && is_fill(prefix.bytes) {
            return Counts::default();
        }
        let items = self.own_items(prefix).unwrap_or_default().1;
        let reading = self.read(prefix, &items);
        if reading == Err(Reject::Unmatched) && self.has_all_items(prefix) {
            return Counts::default();
        }
        let mut counts = (self.protocol().counts)(prefix).unwrap_or_default();
        let is_nested = matches!(self.keying(), Keying::Nested { .. });
        let is_framed = matches!(self.keying(), Keying::Framed { .. });
        let own = match (&self.key, self.outer) {
            (_, Some(outer)) if is_framed => Some(Counter::stepped(outer)),
            (&Key::Field(key), Some(outer)) => Some(Counter::new(key).within(outer, None)),
            (&Key::Field(key), None) if is_framed => Some(Counter::stepped(key)),
            (&Key::Field(key), None) => Some(Counter::new(key)),
            _ => None,
        };
        counts.counters[MOST_COUNTERS - 1] = own.and_then(|mut own| {
            own.field = self.locate(own.field, prefix)?;
            own.step = self.step.or(own.step);
            let reading = reading.ok()?;
            if self.count.is_some() {
                own.len = reading.counters.count;
            }
            Some(own.of(reading.session))
        });
        // VTP's key has one level, and its frames still have seconds.
        let has_span = is_nested || self.protocol().stamper.is_some();
        for counter in counts.counters.iter_mut().flatten().filter(|_| has_span) {
            let step = counter.step.unwrap_or(1);
            let stated = self.span.map(|packets| packets.saturating_mul(step));
            counter.period = stated.or(counter.period);
        }
        counts
    }
}
