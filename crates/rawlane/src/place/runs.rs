//! The short cut for lent datagrams of full size, which are taken many at a time.

use super::Placer;
use super::course::Course;
use super::packet::Envelope;
use crate::Result;
use crate::layout::formats::spead::Sequel;
use crate::layout::{Head, Layout, Role, SimpleKey};
use crate::queue::Source;

/// How to tell that a datagram is the next.
#[derive(Debug, Clone, Copy)]
pub(super) enum RunTest {
    Key(SimpleKey),
    /// It is the next of a SPEAD heap.
    HeapOffset,
    /// It takes the whole layout to say.
    Layout,
}

impl RunTest {
    pub(super) fn new(layout: &Layout) -> Option<Self> {
        let heaps = layout.is_plain_spead().then_some(Self::HeapOffset);
        let any = (!layout.needs_sender()).then_some(Self::Layout);
        SimpleKey::new(layout).map(Self::Key).or(heaps).or(any)
    }
}

impl Placer {
    /// Takes up to `most` of the source's datagrams, and tells how many. [`Self::catch_up`] must have
    /// returned `true` since the last arrival, and any that it takes count as one.
    #[inline]
    pub(crate) fn take_run(&mut self, source: &mut impl Source, most: usize) -> Result<usize> {
        let copied = match self.run_test {
            None => None,
            Some(_) if self.hold.has_suspects() || self.hold.has_backlog() => None,
            Some(RunTest::Key(keys)) => self.copy_by_key(source, keys, most),
            Some(RunTest::HeapOffset) if self.reader.grid.parts > 1 => self.copy_heap(source, most),
            Some(_) => return self.route_each(source, most),
        };
        Ok(copied.unwrap_or(0))
    }

    #[inline(never)]
    fn route_each(&mut self, source: &mut impl Source, most: usize) -> Result<usize> {
        let Some(window) = self.order.window().filter(|window| window.payloads.uniform) else {
            return Ok(0);
        };
        let mut len = window.shape.payload_len + self.settings.layout.trailer_len;
        if !self.settings.layout.keeps_headers {
            len += window.shape.header_len;
        }
        let mut outcome = Ok(());
        let taken = source.lend_while(len, most, |datagram| {
            let is_ready = outcome.is_ok() && !self.hold.has_backlog() && self.order.has_room();
            if is_ready {
                let envelope = Envelope {
                    number: self.arrivals,
                    ..Envelope::default()
                };
                self.arrivals += 1;
                outcome = self.route(datagram, &envelope);
            }
            is_ready
        });
        outcome.map(|()| taken)
    }

    #[inline(never)]
    fn copy_by_key(
        &mut self,
        source: &mut impl Source,
        keys: SimpleKey,
        most: usize,
    ) -> Option<usize> {
        let window = self.order.window()?;
        let (session, mut key) = window.lead()?;
        let keys = keys.for_len(window.store.slot_size())?;
        window.copy_run(
            source,
            most,
            &mut self.ledger,
            #[inline(always)]
            move |datagram| {
                key = key.wrapping_add(1);
                keys.has(datagram, session, key)
            },
        )
    }

    #[inline(never)]
    fn copy_heap(&mut self, source: &mut impl Source, most: usize) -> Option<usize> {
        let shape = self.reader.heaps.filter(|_| self.heaps.is_empty())?;
        let window = self.order.window()?;
        let (spot, bytes) = window.highest_within_frame()?;
        // A header that was cut or padded to its slot, or whose heap was cut up again, fails here.
        let (len, payload_len) = (window.store.slot_size(), window.shape.payload_len);
        let head = Head { bytes, len };
        let last = self.reader.packet(head, &Envelope::default()).ok()?;
        if (last.spot, last.role, last.payload) != (spot, Role::Data, bytes.len()..len) {
            return None;
        }
        let most = most.min(window.grid.parts - spot.part - 1);
        let most = shape.full_parts_after(&last.mark, payload_len as u64, most as u64);
        let mut sequel = Sequel::new(head, payload_len as u64, most)?;
        window.copy_run(
            source,
            most as usize,
            &mut self.ledger,
            #[inline(always)]
            move |datagram| sequel.takes(datagram),
        )
    }
}
