//! From the first packets to a window: the survey's end, the memory, and the start of the count.

use std::sync::Arc;

use super::course::Jump;
use super::feed::Feed;
use super::order::Order;
use super::output::Output;
use super::packet::{Envelope, Packet};
use super::plan::{Fill, Payloads, Plan};
use super::store::Store;
use super::tracks::Tracks;
use super::window::Window;
use super::{Flow, Placer, Refusal, start};
use crate::Result;
use crate::layout::Head;
use crate::memory::{Region, Shape, Slots};
use crate::queue::QueueGeometry;

impl Placer {
    #[cold]
    pub(super) fn add_to_survey(&mut self, datagram: &[u8], envelope: &Envelope) -> Result<()> {
        let Some(survey) = &mut self.survey else {
            return Ok(());
        };
        if let Err(refusal) = survey.add(&mut self.reader, datagram, envelope) {
            self.ledger.refuse(refusal);
        }
        if let Err(error) = survey.check(&self.settings.layout) {
            (0..survey.give_up()).for_each(|_| self.ledger.refuse(Refusal::Stranger));
            return Err(error);
        }
        if survey.has_enough() {
            self.conclude_survey();
        }
        Ok(())
    }

    pub(super) fn conclude_survey(&mut self) {
        if let Some(survey) = self.survey.take() {
            let findings = survey.conclude(&self.settings, self.reader.roster.take());
            self.reader = findings.reader;
            self.surveyed = (findings.payloads, findings.forge);
            self.hold.set_backlog(findings.held);
        }
    }

    /// Starts the count, once the held packets show where it is and how long the payloads are.
    #[cold]
    pub(super) fn start(&mut self, flow: Flow) -> Result<()> {
        let known_len = self.surveyed.0.map(|payloads| payloads.slot_len);
        let known_len = known_len.or(self.settings.layout.payload_len);
        let counter = self.reader.keyer.counter();
        let Some(start) = start::find(&self.hold, counter, known_len, &self.settings, flow) else {
            return Ok(());
        };
        if let Order::Unknown = self.order {
            let learn = || (self.settings).learn_payloads(self.supply, &start, flow == Flow::Ended);
            if let Err(error) = self.open(self.surveyed.0.unwrap_or_else(learn)) {
                self.hold
                    .clear()
                    .for_each(|_| self.ledger.refuse(Refusal::Unread));
                return Err(error);
            }
            // With the size known, some of them may be malformed, and the first among those.
            if (self.order.window()).is_some_and(|window| window.is_oversize(&start.first)) {
                self.hold.reconsider();
                return Ok(());
            }
        }
        self.try_landing(&start.first);
        let legs = self.legs.len().max(1);
        self.tracks = Tracks::new(self.reader.grid.sources, legs, self.reader.grid.parts);
        self.reader.keyer.start_at(&start.lowest);
        self.follow(&start.first, Jump::Start);
        Ok(())
    }

    /// Finds out whether the part of a datagram that a device splits off is enough to place it by.
    fn try_landing(&mut self, first: &Packet) {
        let (Some(window), Some(held)) = (self.order.window(), self.hold.datagram_of(first)) else {
            return;
        };
        let (header_len, len) = (window.shape.header_len, held.bytes.len());
        let bytes = held
            .bytes
            .get(..header_len)
            .filter(|header| !header.is_empty());
        let head = Head {
            bytes: bytes.unwrap_or(&held.bytes),
            len,
        };
        // The first packet of a heap has a longer header than the others.
        let is_readable = self.reader.packet(head, &held.envelope).is_ok()
            || (self.reader.heaps.is_some() && self.reader.layout.fields_end() <= header_len);
        window.allow_landing(is_readable);
    }

    pub(super) fn open(&mut self, payloads: Payloads) -> Result<()> {
        let mut plan = Plan {
            payloads,
            grid: self.reader.grid,
            window: self.reader.keyer.window,
        };
        let (region, shape, supply) = self.find_memory(&mut plan)?;
        self.spare_slots = self.settings.spare_slots(supply, &plan, &shape);
        self.reader.keyer.window = plan.window;
        self.ledger.set_sources(self.reader.source_names());

        let (layout, counter) = (&self.settings.layout, self.reader.keyer.counter());
        let fill_byte = match payloads.fill {
            Fill::Byte(byte) => byte,
            Fill::Skip => 0,
        };
        let store = Store::new(
            Slots::new(region, &shape)?,
            &shape,
            &plan,
            supply.depth,
            fill_byte,
        );
        let forge = self.surveyed.1.take();
        let output = Output::new(&shape, &plan, fill_byte, self.settings.max_fill, forge);
        self.order = if layout.counts_messages() {
            Order::Messages(Feed::new(
                layout,
                (store, output),
                counter,
                self.settings.limit,
            ))
        } else {
            let parts = (store, output, shape);
            Order::Slots(Window::new(&self.settings, supply, &plan, parts, counter))
        };
        Ok(())
    }

    /// The device's memory if packets can land in it, and otherwise memory of the right size.
    fn find_memory(&self, plan: &mut Plan) -> Result<(Arc<Region>, Shape, QueueGeometry)> {
        let settings = &self.settings;
        if let Some(region) = self.region.as_ref().filter(|_| plan.grid.sources == 1)
            && settings.layout.can_land()
            && let Some(shape) = settings.shape(self.supply, plan, region.len())
        {
            return Ok((Arc::clone(region), shape, self.supply));
        }
        // The kernel writes any memory, and a card only what was registered.
        let supply = match self.region.is_none() && plan.grid.sources == 1 {
            true => self.supply,
            false => QueueGeometry::lent(self.supply.max_datagram),
        };
        let shape = settings.fit(supply, plan)?;
        Ok((settings.backing.region(shape.size())?, shape, supply))
    }
}
