//! The packets of legs that are ahead of the others, in their order of arrival.

use std::collections::VecDeque;
use std::ops::Range;

use super::packet::{Envelope, Held, SILENCE};
use crate::format::{Ends, WantedEnds};
use crate::memory::Kept;
use crate::queue::{LegOrder, MOST_LENT, Origin};

/// Fewer of the main leg's may be strays, which must not keep it from being read.
const FEWEST_AHEAD: usize = 4;

#[derive(Debug)]
pub(super) enum Early {
    /// In the memory where it came.
    InPlace {
        frame: Kept,
        datagram: Range<usize>,
        time: u64,
    },
    Copied(Held),
}

impl Early {
    #[inline]
    pub(super) fn datagram(&self) -> &[u8] {
        match self {
            Self::InPlace {
                frame, datagram, ..
            } => &frame.rest()[datagram.clone()],
            Self::Copied(held) => &held.bytes,
        }
    }

    pub(super) fn ends(&self, wanted: Option<WantedEnds>) -> Option<Ends> {
        match self {
            Self::InPlace { frame, .. } => {
                Some(wanted?.of(Origin::Frame(frame.rest()).addresses()?))
            }
            Self::Copied(held) => held.envelope.ends,
        }
    }

    fn time(&self) -> u64 {
        match self {
            Self::InPlace { time, .. } => *time,
            Self::Copied(held) => held.envelope.time,
        }
    }

    pub(super) fn is_whole(&self) -> bool {
        !matches!(self, Self::Copied(held) if held.envelope.missing > 0)
    }

    pub(super) fn envelope(&self, leg: u8, wanted: Option<WantedEnds>) -> Envelope {
        match self {
            Self::InPlace { frame, time, .. } => {
                let addresses = Origin::Frame(frame.rest()).addresses();
                Envelope {
                    ends: self.ends(wanted),
                    addresses,
                    time: *time,
                    leg,
                    ..Envelope::default()
                }
            }
            Self::Copied(held) => held.envelope,
        }
    }
}

#[derive(Debug, Default)]
struct Queue {
    /// Each with how many packets the main leg had brought before it.
    packets: VecDeque<(Early, u64)>,
    /// So many of the first wait no longer.
    cleared: usize,
}

#[derive(Debug, Default)]
pub(super) struct Waiting {
    /// By leg. Empty without a backup.
    queues: Vec<Queue>,
    spare: Vec<Vec<u8>>,
    pub order: LegOrder,
    /// A bit for each leg that has packets here.
    pub legs: u64,
    /// Whether something has happened that may let some go.
    pub needs_look: bool,
    /// Whether any waited at the last look only for the other legs' backlog, and whether that is gone.
    pub has_jump: bool,
    pub are_others_empty: bool,
    /// Until the main leg's next packet, nothing waits for it.
    pub is_main_absent: bool,
}

impl Waiting {
    pub(super) fn new(legs: usize, usual: usize) -> Self {
        let queue = |_| Queue {
            packets: VecDeque::with_capacity(usual),
            cleared: 0,
        };
        Self {
            queues: (0..legs).map(queue).collect(),
            ..Self::default()
        }
    }

    #[inline]
    pub(super) fn has(&self, leg: u8) -> bool {
        self.legs.checked_shr(leg.into()).unwrap_or(0) & 1 == 1
    }

    pub(super) fn len(&self, leg: u8) -> usize {
        self.queues[usize::from(leg)].packets.len()
    }

    pub(super) fn iter(&self, leg: u8) -> impl DoubleEndedIterator<Item = &Early> {
        (self.queues[usize::from(leg)].packets.iter()).map(|(early, _)| early)
    }

    /// Whether the main leg has brought nothing since this one's oldest packet came. A leg that was
    /// ahead has older ones than the main leg's last, and has to go on through a silence instead.
    pub(super) fn has_outlasted_main(&self, leg: u8, received_on_main: u64) -> bool {
        let packets = &self.queues[usize::from(leg)].packets;
        let older = packets.partition_point(|&(_, then)| then < received_on_main);
        (packets.get(older).zip(packets.back())).is_some_and(|((first, _), (last, _))| {
            older == 0 || last.time().saturating_sub(first.time()) >= SILENCE
        })
    }

    pub(super) fn copy(&mut self, datagram: &[u8], envelope: &Envelope) -> Early {
        let (mut bytes, envelope) = (self.spare.pop().unwrap_or_default(), *envelope);
        bytes.extend_from_slice(datagram);
        Early::Copied(Held { bytes, envelope })
    }

    #[inline]
    pub(super) fn push(&mut self, leg: u8, early: Early, received_on_main: u64) {
        (self.queues[usize::from(leg)].packets).push_back((early, received_on_main));
        self.needs_look = true;
        self.note_len(leg);
    }

    #[inline]
    pub(super) fn pop(&mut self, leg: u8) -> Option<Early> {
        let queue = &mut self.queues[usize::from(leg)];
        queue.cleared = queue.cleared.saturating_sub(1);
        let (early, _) = queue.packets.pop_front()?;
        // This leg was not asked while it was ahead.
        self.are_others_empty &= !queue.packets.is_empty();
        self.note_len(leg);
        Some(early)
    }

    #[inline]
    pub(super) fn recycle(&mut self, early: Early) {
        if let Early::Copied(Held { mut bytes, .. }) = early {
            bytes.clear();
            self.spare.push(bytes);
        }
    }

    #[inline]
    fn note_len(&mut self, leg: u8) {
        let (len, others) = (self.len(leg), !(1 << leg));
        let fewest = if leg == 0 { FEWEST_AHEAD } else { 1 };
        self.legs = self.legs & others | u64::from(len > 0) << leg;
        self.order.ahead = self.order.ahead & others | u64::from(len >= fewest) << leg;
    }

    /// Lets an arrival's worth of the leg's packets go.
    pub(super) fn clear(&mut self, leg: u8) {
        let queue = &mut self.queues[usize::from(leg)];
        (queue.cleared, self.needs_look) = (queue.packets.len().min(MOST_LENT), true);
    }

    pub(super) fn is_cleared(&self, leg: u8) -> bool {
        self.queues[usize::from(leg)].cleared > 0
    }
}
