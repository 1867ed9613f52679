//! Placement: from packets in any order to blocks in key order, with every packet accounted for.
//!
//! Safe code, with no clock and no I/O. `docs/architecture.md` explains the method.

mod counter;
mod hold;
mod ledger;
mod output;
mod plan;
mod ruling;
mod start;
mod store;
mod suspects;
mod warning;
mod window;

use std::sync::Arc;

use hold::Hold;
use ledger::{Ledger, Refusal};
pub use ledger::{Outcomes, Report};
pub(crate) use output::Piece;
pub use plan::Fill;
use plan::Payloads;
pub(crate) use plan::{Settings, Supply};
use warning::Warning;
use window::{Verdict, Window};

use crate::Result;
use crate::backend::{Arrival, Content, Defect, SlotQueue};
use crate::layout::{Packet, Unfit};
use crate::memory::{Region, Run, Slot, Slots};

/// What to do with a packet when the consumer holds all the blocks.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum WhenFull {
    Wait,
    Discard,
}

/// How likely more packets are to come, which decides how much is delivered without them.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Flow {
    /// A flush delivers all before the first hole that may still be filled.
    Running,
    /// Likewise, and a stream of a few packets is taken to have started.
    Paused,
    /// Holes are given up too.
    Idle,
    Ended,
}

#[derive(Debug)]
pub(crate) struct Placer {
    settings: Settings,
    supply: Supply,
    /// The memory that the device can write, if there is a device.
    region: Option<Arc<Region>>,
    /// `None` until the payloads' size is known.
    window: Option<Window>,
    hold: Hold,
    ledger: Ledger,
    /// Landed packets that have not been looked at.
    unread: Run,
    /// The first payload to be short, and the advances by then. It is padded if more follow.
    first_short: Option<(usize, u64)>,
}

impl Placer {
    pub(crate) fn new(
        settings: Settings,
        supply: Supply,
        region: Option<Arc<Region>>,
    ) -> Result<Self> {
        let (buffer, index) = (0, 0);
        let mut placer = Self {
            hold: Hold::new(supply.max_datagram),
            settings,
            supply,
            region,
            window: None,
            ledger: Ledger::new(),
            first_short: None,
            unread: Slot { buffer, index }.run(0),
        };
        if let Some(payloads) = placer.settings.given_payloads() {
            placer.open_window(payloads)?;
        }
        Ok(placer)
    }

    fn open_window(&mut self, payloads: Payloads) -> Result<()> {
        let (settings, supply) = (&self.settings, self.supply);
        let region = match &self.region {
            Some(region) => Arc::clone(region),
            None => Arc::new(Region::new(
                settings.memory_for(supply, payloads.slot_len)?,
            )?),
        };
        let shape = settings.shape(supply, payloads.slot_len, region.len())?;
        let slots = Slots::new(region, &shape)?;
        self.window = Some(Window::new(settings, supply, payloads, shape, slots));
        Ok(())
    }

    /// Deals with the packets left over from before, and tells whether it can take a new arrival.
    /// It cannot while it waits for the consumer to give back a block.
    #[inline]
    pub(crate) fn catch_up(&mut self, when_full: WhenFull) -> Result<bool> {
        while let Some(window) = &mut self.window {
            if !window.store.has_room() {
                window.seal_blocks(&mut self.ledger);
                // Blocks that the consumer has not even been offered are no reason to discard.
                if when_full == WhenFull::Wait || window.output.has_ready() {
                    return Ok(false);
                }
            }
            if self.hold.has_backlog() {
                self.route_backlog()?;
            } else if self.unread.len > 0 {
                self.read_landed()?;
            } else {
                break;
            }
        }
        Ok(true)
    }

    /// Takes an arrival. [`Self::catch_up`] must have returned `true` since the last one.
    #[inline]
    pub(crate) fn take(&mut self, arrival: Arrival<'_>) -> Result<()> {
        match arrival {
            Arrival::Landed(lease) => {
                if let Some(window) = &mut self.window {
                    self.unread = window.store.take_back(lease);
                }
                Ok(())
            }
            Arrival::Other(content, spent) => {
                if let (Some(lease), Some(window)) = (spent, &mut self.window) {
                    let slot = window.store.take_back(lease).first;
                    window.store.vacate(slot);
                }
                match content {
                    Content::Datagram(received) => return self.route(received.payload),
                    Content::Defect(defect) => self.ledger.refuse(refusal_of(defect)),
                    Content::Nothing => {}
                }
                Ok(())
            }
        }
    }

    /// Looks at unread packets: as many as are in place, or else one.
    #[inline]
    fn read_landed(&mut self) -> Result<()> {
        let Some(window) = &mut self.window else {
            return Ok(());
        };
        if !self.hold.has_suspects() {
            window.keep_in_sequence(&mut self.unread, &mut self.ledger);
            if self.unread.len == 0 {
                return Ok(());
            }
        }
        let slot = self.unread.take_front(1).first;
        let verdict = window
            .landed_key(slot)
            .map_or(Verdict::Hold, |(source, key)| {
                window.admit(source, key, self.hold.suspects_restart(), &self.ledger)
            });
        let refusal = match verdict {
            Verdict::Hold => return self.route_joined(slot),
            Verdict::Ignore => None,
            Verdict::Refuse(refusal) => Some(refusal),
            Verdict::Place {
                position,
                reordered,
            } => match window.store.adopt(position, slot) {
                Some(copied) => {
                    let bytes = window.shape.payload_len as u64;
                    self.ledger.place(1, bytes, copied, reordered);
                    return self.judge(Flow::Running);
                }
                None => Some(Refusal::Overrun),
            },
        };
        window.store.vacate(slot);
        if let Some(refusal) = refusal {
            self.ledger.refuse(refusal);
        }
        self.judge(Flow::Running)
    }

    /// Puts a landed packet together again, for the path that takes any datagram.
    #[cold]
    fn route_joined(&mut self, slot: Slot) -> Result<()> {
        let mut datagram = self.hold.borrow_buffer();
        if let Some(window) = &mut self.window {
            window.store.slots().gather(slot, &mut datagram);
            window.store.vacate(slot);
        }
        self.route_owned(datagram)
    }

    #[cold]
    fn route_backlog(&mut self) -> Result<()> {
        let datagram = self.hold.pop_backlog();
        datagram.map_or(Ok(()), |datagram| self.route_owned(datagram))
    }

    fn route_owned(&mut self, datagram: Vec<u8>) -> Result<()> {
        let routed = self.route(&datagram);
        self.hold.recycle(datagram);
        routed
    }

    /// Copies a datagram to its place, holds it, or refuses it.
    fn route(&mut self, datagram: &[u8]) -> Result<()> {
        let parsed = self.settings.layout.parse(datagram);
        let outcome = parsed
            .map_err(|unfit| refusal_of_unfit(unfit, datagram.len()))
            .and_then(|packet| self.place_or_hold(packet, datagram));
        if let Err(refusal) = outcome {
            self.ledger.refuse(refusal);
        }
        self.judge(Flow::Running)
    }

    #[inline]
    fn place_or_hold(
        &mut self,
        packet: Packet,
        datagram: &[u8],
    ) -> std::result::Result<(), Refusal> {
        let Some(window) = &mut self.window else {
            self.suspect(packet, datagram);
            return Ok(());
        };
        let (len, expected) = (packet.payload.len(), window.payloads.slot_len);
        if window.is_oversize(&packet) && !window.is_foreign(packet.source) {
            return Err(Refusal::Malformed(Warning::Oversize { len, expected }));
        }
        match window.admit(
            packet.source,
            packet.key,
            self.hold.suspects_restart(),
            &self.ledger,
        ) {
            Verdict::Hold if window.is_foreign(packet.source) => {
                return Err(Refusal::Foreign(Warning::OtherSource { id: packet.source }));
            }
            Verdict::Hold => self.suspect(packet, datagram),
            Verdict::Ignore => {}
            Verdict::Refuse(refusal) => return Err(refusal),
            Verdict::Place {
                position,
                reordered,
            } => {
                let header = &datagram[..window.shape.header_len];
                let put = window
                    .store
                    .put(position, header, &datagram[packet.payload]);
                put.ok_or(Refusal::Overrun)?;
                self.ledger.place(1, len as u64, true, reordered);
                if len < expected {
                    self.first_short.get_or_insert((len, window.advances()));
                }
            }
        }
        Ok(())
    }

    /// Ends a batch: repairs, and seals the blocks that are done.
    #[inline]
    pub(crate) fn settle(&mut self) {
        if let Some(window) = &mut self.window {
            window.seal_blocks(&mut self.ledger);
        }
    }

    /// Fills the queue. [`Self::catch_up`] must have returned `true` since the last arrival.
    #[inline]
    pub(crate) fn aim(&mut self, queue: &mut dyn SlotQueue) -> Result<()> {
        if let Some(window) = &mut self.window {
            window.prepare(queue)?;
            if queue.room() > 0 {
                window.aim(queue);
            }
        }
        queue.commit()
    }

    /// Delivers early. `false` means that it has to be asked again when blocks have come back.
    pub(crate) fn flush(&mut self, flow: Flow, when_full: WhenFull) -> Result<bool> {
        loop {
            if !self.catch_up(when_full)? {
                return Ok(false);
            }
            self.judge(flow)?;
            if !self.hold.has_backlog() {
                break;
            }
        }
        match (&mut self.window, flow) {
            (None, _) => {}
            (Some(window), Flow::Running | Flow::Paused) => window.seal_settled(&mut self.ledger),
            (Some(window), Flow::Idle) => window.seal_all(&mut self.ledger),
            (Some(window), Flow::Ended) => window.finish(&mut self.ledger),
        }
        Ok(true)
    }

    /// Whether the positions asked for are all settled.
    #[inline]
    pub(crate) fn has_all_wanted(&self) -> bool {
        self.settings.limit.is_some() && self.window.as_ref().is_some_and(Window::has_all_wanted)
    }

    #[inline]
    pub(crate) fn has_ready(&self) -> bool {
        let window = self.window.as_ref();
        window.is_some_and(|window| window.output.has_ready())
    }

    pub(crate) fn pop(&mut self) -> Option<Piece> {
        self.window.as_mut()?.output.pop()
    }

    pub(crate) fn report(&mut self) -> &mut Report {
        let warning = self
            .window
            .as_ref()
            .and_then(|window| match window.payloads.fill {
                Fill::Skip if self.settings.fill.is_none() && self.ledger.has_lost() => {
                    Some(Warning::NotFilled)
                }
                Fill::Skip => None,
                Fill::Byte(_) => {
                    let (len, _) = self
                        .first_short
                        .filter(|&(_, then)| window.advances() > then)?;
                    let expected = window.payloads.slot_len;
                    Some(Warning::Padded { len, expected })
                }
            });
        warning
            .into_iter()
            .for_each(|warning| self.ledger.warn(warning));
        self.ledger.report()
    }
}

fn refusal_of(defect: Defect) -> Refusal {
    match defect {
        Defect::LongerThanMtu => Refusal::Malformed(Warning::LongerThanMtu),
        Defect::BadChecksum => Refusal::Malformed(Warning::BadChecksum),
        Defect::BadHeaders => Refusal::Malformed(Warning::BadHeaders),
        Defect::Fragment => Refusal::Malformed(Warning::Fragment),
        Defect::CutByCapture => Refusal::Cut,
        Defect::OtherDestination => Refusal::Foreign(Warning::OtherDestination),
    }
}

fn refusal_of_unfit(unfit: Unfit, len: usize) -> Refusal {
    match unfit {
        Unfit::TooShort { needed } => Refusal::Malformed(Warning::Runt { len, needed }),
        Unfit::OtherProtocol => Refusal::Foreign(Warning::OtherProtocol),
        Unfit::Control => Refusal::Control,
    }
}
