//! Packets that wait for the next ones to speak: the first of a stream, and those far from its
//! count. If the next follow them they are a start, an outage or a restart; if not, strays.

use std::collections::VecDeque;

use super::counter::Counter;
use super::ledger::Refusal;
use super::window::Jump;
use crate::layout::Packet;

/// How many packets show the payloads' size.
pub(super) const SAMPLE: usize = 64;
/// How many packets decide on a jump.
const QUORUM: usize = 16;
/// How often the old count must go on before a jump is dismissed. Fewer could be reordering.
const DISMISS_AFTER: u64 = 4;
/// How near two keys are that count together, however narrow the window.
const MIN_REACH: u64 = 64;

/// How likely more packets are to come.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Flow {
    Running,
    Idle,
    Ended,
}

#[derive(Debug)]
pub(super) struct Suspect {
    pub packet: Packet,
    /// Its outcome if the stream does not follow it.
    pub refusal: Refusal,
    /// The window's count of advances when it came.
    pub advances: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Ruling {
    Wait,
    Dismiss,
    Follow,
}

#[derive(Debug)]
pub(super) struct Hold {
    counter: Counter,
    suspects: VecDeque<(Suspect, Vec<u8>)>,
    /// Former suspects, to be looked at again before any new packet.
    backlog: VecDeque<Vec<u8>>,
    spare: Vec<Vec<u8>>,
}

impl Hold {
    pub(super) fn new(counter: Counter, max_datagram: usize) -> Self {
        // One more for the packet being looked at, and one for joining a split packet.
        let spare = (0..SAMPLE + 2).map(|_| Vec::with_capacity(max_datagram));
        Self {
            counter,
            suspects: VecDeque::with_capacity(SAMPLE),
            backlog: VecDeque::with_capacity(SAMPLE),
            spare: spare.collect(),
        }
    }

    pub(super) fn suspects(&self) -> impl ExactSizeIterator<Item = &Suspect> + Clone {
        self.suspects.iter().map(|(suspect, _)| suspect)
    }

    #[inline]
    pub(super) fn has_suspects(&self) -> bool {
        !self.suspects.is_empty()
    }

    #[inline]
    pub(super) fn has_backlog(&self) -> bool {
        !self.backlog.is_empty()
    }

    /// An empty vector with room for any datagram, to be given back with [`Self::recycle`].
    pub(super) fn borrow_buffer(&mut self) -> Vec<u8> {
        self.spare.pop().unwrap_or_default()
    }

    pub(super) fn recycle(&mut self, mut buffer: Vec<u8>) {
        buffer.clear();
        self.spare.push(buffer);
    }

    pub(super) fn push(&mut self, suspect: Suspect, datagram: &[u8]) {
        let mut buffer = self.borrow_buffer();
        buffer.extend_from_slice(datagram);
        self.suspects.push_back((suspect, buffer));
    }

    pub(super) fn dismiss_first(&mut self) -> Option<Refusal> {
        let (suspect, buffer) = self.suspects.pop_front()?;
        self.recycle(buffer);
        Some(suspect.refusal)
    }

    /// Turns the suspects into backlog, as what they were judged against has changed.
    pub(super) fn reconsider(&mut self) {
        while let Some((_, buffer)) = self.suspects.pop_back() {
            self.backlog.push_front(buffer);
        }
    }

    pub(super) fn pop_backlog(&mut self) -> Option<Vec<u8>> {
        self.backlog.pop_front()
    }

    /// Rules on the oldest suspect, which made `jump`.
    pub(super) fn rule(&self, jump: Jump, advances: u64, flow: Flow) -> Ruling {
        let Some(first) = self.suspects().next() else {
            return Ruling::Wait;
        };
        if jump == Jump::CaughtUp {
            return Ruling::Follow;
        }
        let carried_on = advances - first.advances;
        if carried_on >= DISMISS_AFTER {
            return Ruling::Dismiss;
        }
        let later = self.suspects().take(QUORUM).skip(1);
        let has_quorum = later.len() + 1 == QUORUM;
        // Silence alone does not vouch for a single packet that breaks the count.
        let is_alone = later.len() == 0 && jump != Jump::Start;
        if !has_quorum && (flow == Flow::Running || (flow == Flow::Idle && is_alone)) {
            return Ruling::Wait;
        }

        let reach = self.counter.window.max(MIN_REACH) as i64;
        let distances = later
            .clone()
            .filter(|other| other.packet.source == first.packet.source)
            .map(|other| self.counter.distance(first.packet.key, other.packet.key));
        let near = distances.clone().filter(|by| (-reach..=reach).contains(by));
        // After a forward jump, further forward jumps are more of the same.
        let goes_on = matches!(jump, Jump::Start | Jump::Ahead(_))
            && distances.filter(|&by| by >= -reach).count() == later.len();
        let followers = if goes_on { later.len() } else { near.count() };

        let just_late = !has_quorum && self.suspects().all(|one| one.refusal == Refusal::Late);
        if just_late || carried_on > followers as u64 || 2 * followers + 1 < later.len() {
            Ruling::Dismiss
        } else {
            Ruling::Follow
        }
    }
}
