//! The lanes of a receiver of frames or datagrams, on any back end.

use std::hint;
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use super::kernel;
use crate::backend::verbs::rx;
use crate::error::Result;
use crate::io::Adapter;
use crate::memory::{Filled, Pattern};
use crate::queue::{Counts, Lane, LaneOptions, Level, Link, Rule};

/// How long a wait polls a card before it sleeps.
const SPIN: Duration = Duration::from_micros(50);

#[allow(
    clippy::large_enum_variant,
    reason = "a receiver has one, and it does not move"
)]
pub(crate) enum Lanes {
    Card(rx::Lanes),
    Kernel(kernel::Lanes),
}

macro_rules! on_lanes {
    ($lanes:expr, $one:ident => $work:expr) => {
        match $lanes {
            Lanes::Card($one) => $work,
            Lanes::Kernel($one) => $work,
        }
    };
}

impl Lanes {
    pub(crate) fn new(device: Adapter, options: LaneOptions, level: Level) -> Result<Self> {
        match device.card() {
            Some(card) => rx::Lanes::new(card, options).map(Self::Card),
            None => kernel::Lanes::new(device, options, level).map(Self::Kernel),
        }
    }

    /// `count` receivers with one lane each, which share the rule's packets by sender.
    pub(crate) fn spread(
        device: &Adapter,
        (options, level): (&LaneOptions, Level),
        rule: Rule,
        count: usize,
    ) -> Result<Vec<Self>> {
        Ok(match device.card() {
            Some(card) => {
                let all = rx::Lanes::spread(&card, options, rule, count)?;
                all.into_iter().map(Self::Card).collect()
            }
            None => {
                let all = kernel::Lanes::spread(device, (options, level), rule, count)?;
                all.into_iter().map(Self::Kernel).collect()
            }
        })
    }

    pub(crate) fn device(&self) -> &Link {
        on_lanes!(self, lanes => lanes.device())
    }

    pub(crate) fn join(&mut self, rule: Rule) -> Result<Lane> {
        on_lanes!(self, lanes => lanes.join(rule))
    }

    pub(crate) fn leave(&mut self, lane: Lane) -> Result<()> {
        on_lanes!(self, lanes => lanes.leave(lane))
    }

    pub(crate) fn reset(&mut self, lane: Lane) -> Result<()> {
        on_lanes!(self, lanes => lanes.reset(lane))
    }

    pub(crate) fn lanes(&self) -> Vec<Lane> {
        on_lanes!(self, lanes => lanes.lanes().collect())
    }

    pub(crate) fn set_pattern(&mut self, pattern: Pattern) -> Result<()> {
        on_lanes!(self, lanes => lanes.set_pattern(pattern))
    }

    /// Ends the last batch, and tells whether a new one came in time.
    #[inline]
    pub(crate) fn poll_until(
        &mut self,
        start: &mut Option<Instant>,
        timeout: Duration,
    ) -> Result<bool> {
        while !on_lanes!(self, lanes => lanes.poll())? {
            let waited = match timeout {
                Duration::ZERO => timeout,
                _ => start.get_or_insert_with(Instant::now).elapsed(),
            };
            if waited >= timeout {
                return Ok(false);
            }
            match self {
                Self::Card(_) if waited < SPIN => hint::spin_loop(),
                Self::Card(lanes) => lanes.wait(timeout - waited)?,
                Self::Kernel(lanes) => lanes.wait(timeout - waited),
            }
        }
        Ok(true)
    }

    /// The packets of the last poll: frames, unless they have [senders](Self::senders).
    #[inline]
    pub(crate) fn batch(&self) -> Option<(Lane, Filled<'_>)> {
        on_lanes!(self, lanes => lanes.batch())
    }

    /// One for each packet of a batch of bare payloads, and otherwise none.
    #[inline]
    pub(crate) fn senders(&self) -> &[SocketAddr] {
        match self {
            Self::Card(_) => &[],
            Self::Kernel(lanes) => lanes.senders(),
        }
    }

    /// Whether frames may come with checksums that their sender left to a card.
    pub(crate) fn takes_unfinished_checksums(&self) -> bool {
        matches!(self, Self::Kernel(lanes) if lanes.has_single_packets())
    }

    pub(crate) fn arm(&mut self) -> Result<bool> {
        match self {
            Self::Card(lanes) => lanes.arm(),
            Self::Kernel(lanes) => Ok(lanes.arm()),
        }
    }

    #[inline]
    pub(crate) fn counts(&self) -> Counts {
        on_lanes!(self, lanes => lanes.counts())
    }

    pub(crate) fn warnings(&self) -> Vec<String> {
        match self {
            Self::Card(_) => Vec::new(),
            Self::Kernel(lanes) => lanes.warnings(),
        }
    }
}

impl AsFd for Lanes {
    fn as_fd(&self) -> BorrowedFd<'_> {
        on_lanes!(self, lanes => lanes.as_fd())
    }
}
