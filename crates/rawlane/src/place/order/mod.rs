//! The two ways of putting packets in order: each in a slot of its own, or by counting messages.

mod messages;
mod sequence;
mod window;

pub(super) use self::messages::Feed;
pub(super) use self::sequence::Sequence;
pub(super) use self::window::{Cursor, Repeat, Verdict, Window};
use super::account::{Ledger, Mark, Warning};
use super::packet::{Flow, PacketId};
use super::store::Store;

#[derive(Debug)]
#[allow(clippy::large_enum_variant, reason = "there is one, on the hot path")]
pub(super) enum Order {
    Slots(Window),
    Messages(Feed),
}

/// How far a stream had come at some time.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Frontier {
    /// Which numbering it is of.
    pub(super) count: u64,
    /// The position or the message after the highest.
    pub(super) end: u64,
}

impl Frontier {
    pub(crate) fn is_beyond(self, other: Self) -> bool {
        (self.count, self.end) > (other.count, other.end)
    }
}

/// In a feed, a place is a message's number.
fn row(row: u64) -> Cursor {
    Cursor { row, part: 0 }
}

impl Order {
    #[inline]
    pub(super) fn window(&mut self) -> Option<&mut Window> {
        match self {
            Self::Slots(window) => Some(window),
            Self::Messages(_) => None,
        }
    }

    pub(super) fn sequence(&self) -> &dyn Sequence {
        match self {
            Self::Slots(window) => window,
            Self::Messages(feed) => feed,
        }
    }

    pub(super) fn sequence_mut(&mut self) -> &mut dyn Sequence {
        match self {
            Self::Slots(window) => window,
            Self::Messages(feed) => feed,
        }
    }

    #[inline]
    pub(super) fn store(&self) -> &Store {
        match self {
            Self::Slots(window) => &window.store,
            Self::Messages(feed) => &feed.store,
        }
    }

    #[inline]
    pub(super) fn store_mut(&mut self) -> &mut Store {
        match self {
            Self::Slots(window) => &mut window.store,
            Self::Messages(feed) => &mut feed.store,
        }
    }

    #[inline]
    pub(super) fn has_all_wanted(&self) -> bool {
        match self {
            Self::Slots(window) => window.has_all_wanted(),
            Self::Messages(feed) => feed.has_all_wanted(),
        }
    }

    /// Whether the next packet is sure to find room.
    #[inline]
    pub(super) fn has_room(&mut self) -> bool {
        match self {
            Self::Slots(window) => window.store.has_room(),
            Self::Messages(feed) => feed.has_room(),
        }
    }

    /// The highest key, and how many packets have raised it.
    #[inline]
    pub(super) fn progress(&self) -> (u64, u64) {
        match self {
            Self::Slots(window) => window.progress(),
            Self::Messages(feed) => (feed.lead().1, feed.advances()),
        }
    }

    /// The place of a packet with so many `keys` that is near the count, and the one after it.
    pub(super) fn places(&self, id: &PacketId, keys: u64) -> Option<(Cursor, Cursor)> {
        match self {
            Self::Slots(window) => window.place_of(id).map(|at| (at, window.after(at, 1))),
            Self::Messages(feed) => feed.number_of(id).map(|at| (row(at), row(at + keys))),
        }
    }

    pub(super) fn before(&self, next: Cursor) -> Cursor {
        match (self, next.part) {
            (Self::Slots(window), 0) => Cursor {
                row: next.row - 1,
                part: window.grid.parts - 1,
            },
            (Self::Messages(_), _) => row(next.row.saturating_sub(1)),
            (_, part) => Cursor {
                part: part - 1,
                ..next
            },
        }
    }

    #[inline]
    pub(super) fn id_before(&self, source: usize, next: Cursor) -> PacketId {
        match self {
            Self::Slots(window) => window.id_before(source, next),
            Self::Messages(feed) => feed.id_before(next.row),
        }
    }

    /// Whether a source's place is past the highest.
    #[inline]
    pub(super) fn is_new(&self, source: usize, at: Cursor) -> bool {
        match self {
            Self::Slots(window) => window.is_new(source, at),
            Self::Messages(feed) => at.row >= feed.end(),
        }
    }

    /// Whether the place of a packet that is near the count has been delivered or given up.
    pub(super) fn has_left(&self, id: &PacketId) -> bool {
        match self {
            Self::Slots(window) => window.rows_since_sealed(id).is_some(),
            Self::Messages(feed) => feed.number_of(id).is_some_and(|at| at < feed.next()),
        }
    }

    /// So many of the source's keys from this place on are sure to have been placed.
    #[inline]
    pub(super) fn placed_from(&self, source: usize, at: Cursor, ledger: &Ledger) -> u64 {
        match self {
            Self::Slots(window) => window.placed_from(source, at, ledger),
            Self::Messages(feed) => feed.delivered_from(at.row, ledger),
        }
    }

    /// Copies the payload that was placed last in order, and gives its source and the place after it.
    pub(super) fn read_last(&self, payload: &mut Vec<u8>) -> Option<(usize, Cursor)> {
        match self {
            Self::Slots(window) => window.read_last(payload),
            Self::Messages(feed) => feed.read_last(payload).map(|()| (0, row(feed.next()))),
        }
    }

    pub(super) fn into_store(self) -> Store {
        match self {
            Self::Slots(window) => window.store,
            Self::Messages(feed) => feed.store,
        }
    }

    /// How many more positions or messages are wanted.
    pub(super) fn wanted(&self) -> Option<u64> {
        match self {
            Self::Slots(window) => window.wanted,
            Self::Messages(feed) => feed.wanted,
        }
    }

    /// Whether the count is still open to packets before its first.
    #[inline]
    pub(super) fn is_settling(&self) -> bool {
        match self {
            Self::Slots(window) => window.is_settling(),
            Self::Messages(feed) => feed.is_settling(),
        }
    }

    pub(super) fn settle(&mut self, is_prompt: bool, ledger: &mut Ledger) {
        match self {
            Self::Slots(window) if is_prompt => window.seal_settled(ledger),
            Self::Slots(window) => window.settle(),
            Self::Messages(feed) => feed.settle(ledger),
        }
    }

    #[inline]
    pub(super) fn frontier(&self, count: u64) -> Option<Frontier> {
        let end = match self {
            Self::Slots(window) => window.unsealed_end(),
            Self::Messages(feed) => Some(feed.end()).filter(|&end| end > feed.next()),
        };
        end.map(|end| Frontier { count, end })
    }

    /// The first position or message that has not been delivered or given up.
    pub(super) fn next(&self) -> u64 {
        match self {
            Self::Slots(window) => window.first_unsealed(),
            Self::Messages(feed) => feed.next(),
        }
    }

    /// Delivers what is in order, once the count has begun.
    #[inline]
    pub(super) fn deliver_now(&mut self, ledger: &mut Ledger) {
        match self {
            Self::Slots(window) => window.seal_in_order(ledger),
            Self::Messages(feed) => feed.seal(ledger),
        }
    }

    /// At the stream's end: counts what it has left of a scan that has started.
    pub(super) fn end_scan(&self, ledger: &mut Ledger) {
        let keys = match (self, ledger.scan.start, ledger.scan.stop) {
            (Self::Slots(window), None, Some(stop)) => window.keys_until(stop),
            (Self::Messages(feed), None, Some(Mark::Key(key))) => key.saturating_sub(feed.lead().1),
            _ => 0,
        };
        let keys = keys.min(self.wanted().unwrap_or(u64::MAX));
        ledger.leave_uncovered(keys, Warning::BeforeStop { keys });
    }

    pub(super) fn flush(&mut self, flow: Flow, ledger: &mut Ledger) {
        match (self, flow) {
            (Self::Slots(window), Flow::Running | Flow::Paused | Flow::Due) => {
                window.seal_settled(ledger)
            }
            (Self::Slots(window), Flow::Idle) => window.seal_all(ledger),
            (Self::Slots(window), Flow::Ended) => window.finish(ledger),
            (Self::Messages(feed), Flow::Ended) => feed.flush_all(ledger),
            // Each of a feed's holes has a wait of its own.
            (Self::Messages(feed), _) => feed.give_up(0, ledger),
        }
    }
}
