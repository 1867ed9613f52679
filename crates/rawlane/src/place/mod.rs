//! Placement: from packets in any order to blocks in key order, with every packet accounted for.
//!
//! Safe code, with no clock and no I/O. `docs/architecture.md` explains the method.

mod counter;
mod course;
mod feed;
mod forge;
mod gaps;
mod grid;
mod heaps;
mod hold;
mod keyer;
mod landed;
mod ledger;
mod opening;
mod order;
mod output;
mod packet;
mod plan;
mod reader;
mod report;
mod route;
mod ruling;
mod runs;
mod start;
mod store;
mod summary;
mod survey;
mod suspects;
mod tap;
mod tracks;
mod warmth;
mod warning;
mod window;

use std::sync::Arc;

pub(crate) use forge::MAX_HEADER_LEN;
pub use gaps::Gap;
pub(crate) use gaps::GapHook;
pub(crate) use grid::Grid;
use heaps::Heaps;
use hold::Hold;
use keyer::{Keyer, Lessons};
use ledger::{Ledger, Refusal};
use order::Order;
use output::Output;
pub(crate) use output::{Blank, Piece};
use packet::{Envelope, Spot};
pub use plan::Fill;
use plan::Payloads;
pub(crate) use plan::Settings;
use reader::{Reader, Roster};
pub use report::{LegReport, Outcomes, Report, SourceReport};
use runs::RunTest;
pub(crate) use store::{Len, Overlong};
use survey::Survey;
use tap::Tap;
pub(crate) use tap::TapHook;
pub use tap::Tapped;
use tracks::Tracks;
use warning::Warning;

use crate::Result;
use crate::layout::SimpleKey;
use crate::memory::{Region, Run, Slot};
use crate::queue::{Arrival, Content, Defect, QueueGeometry, Received, SlotQueue};

/// While a long backlog is worked off, a new packet is taken after every so many old ones, so that
/// the device's ring does not overflow meanwhile.
const BACKLOG_PER_ARRIVAL: usize = 4;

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
    supply: QueueGeometry,
    /// The memory that the device can write, if there is a device.
    region: Option<Arc<Region>>,
    /// Those that the window and the device do not need.
    pub spare_slots: usize,
    survey: Option<Survey>,
    reader: Reader,
    /// `Some` where full payloads can take a short cut: one leg, no tap and a simple layout.
    simple_key: Option<SimpleKey>,
    /// `Some` where datagrams can be taken in runs: one leg, no tap and no timestamps.
    run_test: Option<RunTest>,
    /// What the survey found, until the window opens.
    surveyed: (Option<Payloads>, Option<forge::Forge>),
    order: Order,
    hold: Hold,
    heaps: Heaps,
    last_leader: Option<Spot>,
    tracks: Tracks,
    /// Sessions that have been seen beside the stream's, the latest first.
    rivals: [Option<u64>; 16],
    ledger: Ledger,
    /// One for each leg, if there are two.
    legs: Vec<LegReport>,
    /// The key that each leg had last, and the leg that is behind by those.
    leg_keys: [Option<u64>; 2],
    leg_behind: Option<u8>,
    tap: Option<Tap>,
    arrivals: u64,
    has_ended: bool,
    /// When the present batch came, in nanoseconds since 1970, if anything needs that.
    now: u64,
    /// Landed packets that have not been looked at.
    unread: Run,
    /// The first payload to be short, its due length, and the advances by then. It is padded if
    /// more follow.
    first_short: Option<(usize, usize, u64)>,
}

impl Placer {
    pub(crate) fn new(
        settings: Settings,
        supply: QueueGeometry,
        region: Option<Arc<Region>>,
    ) -> Result<Self> {
        let layout = &settings.layout;
        let mut keyer = Keyer::new(layout, Lessons::default());
        keyer.window = settings.window(keyer.range(), 1);
        let listed = layout.listed_sources()?;
        let roster = listed.map(|(ids, mask)| Roster::new(ids, mask, true));
        let reader = Reader::new(layout.clone(), keyer, roster);
        let (buffer, index) = (0, 0);
        let mut placer = Self {
            survey: Survey::new(&settings, &reader),
            reader,
            simple_key: SimpleKey::new(layout),
            run_test: RunTest::new(layout).filter(|_| !settings.has_times),
            surveyed: (None, None),
            hold: Hold::new(supply.max_datagram),
            settings,
            supply,
            region,
            spare_slots: 0,
            order: Order::Unknown,
            heaps: Heaps::default(),
            last_leader: None,
            tracks: Tracks::default(),
            rivals: Default::default(),
            ledger: Ledger::new(),
            legs: Vec::new(),
            leg_keys: [None; 2],
            leg_behind: None,
            tap: None,
            arrivals: 0,
            has_ended: false,
            now: 0,
            first_short: None,
            unread: Slot { buffer, index }.run(0),
        };
        if let (None, Some(payloads)) = (&placer.survey, placer.settings.given_payloads()) {
            placer.open(payloads)?;
        }
        Ok(placer)
    }

    /// Before the first packet: the legs' names if there are two, and the user's functions.
    pub(crate) fn connect(
        &mut self,
        legs: Vec<String>,
        tap: Option<TapHook>,
        gap: Option<GapHook>,
    ) {
        let leg = |name| LegReport {
            name,
            ..LegReport::default()
        };
        self.legs = legs.into_iter().map(leg).collect();
        if !self.legs.is_empty() || tap.is_some() {
            (self.simple_key, self.run_test) = (None, None);
        }
        self.tap = tap.map(Tap::new);
        self.ledger.gaps.hook = gap;
    }

    #[inline]
    pub(crate) fn needs_time(&self) -> bool {
        self.settings.has_times || self.tap.is_some()
    }

    /// A backlog on both legs has to be read in step, or one's loss would put it far ahead.
    #[inline]
    pub(crate) fn leg_behind(&self) -> Option<u8> {
        self.leg_behind
    }

    pub(crate) fn set_time(&mut self, nanoseconds: u64) {
        self.now = nanoseconds;
    }

    /// Deals with the packets left over from before, and tells whether it can take a new arrival.
    /// It cannot while it waits for the consumer to give back a block.
    #[inline]
    pub(crate) fn catch_up(&mut self, when_full: WhenFull) -> Result<bool> {
        let mut routed = 0;
        loop {
            if !self.order.has_room() {
                self.settle();
                // Blocks that the consumer has not even been offered are no reason to discard.
                if when_full == WhenFull::Wait || self.has_ready() {
                    return Ok(false);
                }
            }
            if self.hold.has_backlog() {
                if routed >= BACKLOG_PER_ARRIVAL && self.hold.has_long_backlog() {
                    return Ok(true);
                }
                self.route_backlog()?;
                routed += 1;
            } else if self.unread.len > 0 {
                self.read_landed()?;
            } else {
                return Ok(true);
            }
        }
    }

    /// Whether [`Self::catch_up`] has more to do without a new arrival.
    #[inline]
    pub(crate) fn has_backlog(&self) -> bool {
        self.hold.has_backlog()
    }

    /// Takes an arrival. [`Self::catch_up`] must have returned `true` since the last one.
    #[inline]
    pub(crate) fn take(&mut self, arrival: Arrival<'_>) -> Result<()> {
        match arrival {
            Arrival::Landed(lease) => {
                if let Some(window) = self.order.window() {
                    self.unread = window.store.take_back(lease);
                }
                Ok(())
            }
            Arrival::Other(content, spent) => {
                if let (Some(lease), Some(window)) = (spent, self.order.window()) {
                    let slot = window.store.take_back(lease).first;
                    window.store.vacate(slot);
                }
                match content {
                    Content::Datagram(received) if self.put_simple(&received).is_some() => {}
                    Content::Datagram(received) => return self.receive(&received),
                    Content::Defect(defect) => self.ledger.refuse(refusal_of(defect)),
                    Content::Nothing => {}
                }
                Ok(())
            }
        }
    }

    #[inline(never)]
    fn receive(&mut self, received: &Received<'_>) -> Result<()> {
        let needs_sender = self.reader.needs_sender;
        let envelope = Envelope {
            missing: received.missing,
            sender: needs_sender.then(|| received.origin.sender()).flatten(),
            time: received.time.unwrap_or(self.now),
            number: self.arrivals,
            leg: received.leg,
            was_deferred: false,
        };
        self.arrivals += 1;
        if let Some(leg) = self.legs.get_mut(usize::from(received.leg)) {
            leg.received += 1;
        }
        if let Some(tap) = &mut self.tap
            && !tap.show(received, envelope.time)
        {
            self.ledger.refuse(Refusal::Overrun);
            Ok(())
        } else if self.hold.has_backlog() {
            self.hold.push_backlog(received.payload, envelope);
            Ok(())
        } else {
            self.route(received.payload, &envelope)
        }
    }

    /// Ends a batch: repairs, and seals the blocks that are done.
    #[inline]
    pub(crate) fn settle(&mut self) {
        if let Some(window) = self.order.window() {
            window.seal_blocks(&mut self.ledger);
        }
    }

    /// Fills the queue. [`Self::catch_up`] must have returned `true` since the last arrival.
    #[inline]
    pub(crate) fn aim(&mut self, queue: &mut dyn SlotQueue) -> Result<()> {
        if let Some(window) = self.order.window().filter(|_| !self.hold.has_backlog()) {
            window.prepare(queue)?;
            if queue.room() > 0 {
                window.aim(queue);
            }
        }
        queue.commit()
    }

    /// Delivers early. `false` means that it has to be asked again when blocks have come back.
    pub(crate) fn flush(&mut self, flow: Flow, when_full: WhenFull) -> Result<bool> {
        if let Some(survey) = &mut self.survey
            && survey.is_cut_short(flow, self.settings.limit)
        {
            self.conclude_survey();
        }
        loop {
            if !self.catch_up(when_full)? {
                return Ok(false);
            }
            if !self.hold.has_backlog() {
                self.hold.release_deferred();
            }
            if !self.hold.has_backlog() {
                self.judge(flow)?;
            }
            if !self.hold.has_backlog() {
                break;
            }
        }
        if matches!(flow, Flow::Idle | Flow::Ended) {
            self.give_up_heaps(None);
        }
        self.order.flush(flow, &mut self.ledger);
        if flow == Flow::Ended {
            self.has_ended = true;
            self.dismiss_markers();
            self.ledger.finish();
        }
        Ok(true)
    }

    /// Whether the positions asked for are all settled.
    #[inline]
    pub(crate) fn has_all_wanted(&self) -> bool {
        self.settings.limit.is_some() && self.order.has_all_wanted()
    }

    #[inline]
    pub(crate) fn has_ready(&self) -> bool {
        self.order.output().is_some_and(Output::has_ready)
    }

    pub(crate) fn pop(&mut self) -> Option<Piece> {
        let piece = self.order.pop()?;
        let grid = &piece.blank.grid;
        (self.ledger).note_block(grid.packet_key(piece.first_key, 0), grid.parts as u64);
        Some(piece)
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
