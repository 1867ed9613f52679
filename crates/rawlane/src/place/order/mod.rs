//! The two ways of putting packets in order: each in a slot of its own, or by counting messages.

mod messages;
mod sequence;
mod window;

pub(super) use self::messages::Feed;
pub(super) use self::sequence::Sequence;
pub(super) use self::window::{Cursor, Repeat, Verdict, Window};
use super::account::Ledger;
use super::packet::Flow;
use super::store::Store;

#[derive(Debug)]
#[allow(clippy::large_enum_variant, reason = "there is one, on the hot path")]
pub(super) enum Order {
    Slots(Window),
    Messages(Feed),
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

    pub(super) fn flush(&mut self, flow: Flow, ledger: &mut Ledger) {
        match (self, flow) {
            (Self::Slots(window), Flow::Running | Flow::Paused) => window.seal_settled(ledger),
            (Self::Slots(window), Flow::Idle) => window.seal_all(ledger),
            (Self::Slots(window), Flow::Ended) => window.finish(ledger),
            (Self::Messages(feed), Flow::Running | Flow::Paused) => feed.flush(ledger),
            (Self::Messages(feed), Flow::Idle | Flow::Ended) => feed.flush_all(ledger),
        }
    }
}
