//! The two ways of putting packets in order: each in a slot of its own, or by counting messages.

use super::Flow;
use super::course::Course;
use super::feed::Feed;
use super::ledger::Ledger;
use super::output::{Output, Piece};
use super::window::Window;

#[derive(Debug)]
#[allow(clippy::large_enum_variant, reason = "there is one, on the hot path")]
pub(super) enum Order {
    /// The payloads' size is not known yet.
    Unknown,
    Slots(Window),
    Messages(Feed),
}

impl Order {
    #[inline]
    pub(super) fn window(&mut self) -> Option<&mut Window> {
        match self {
            Self::Slots(window) => Some(window),
            _ => None,
        }
    }

    /// The count, once it has started.
    pub(super) fn course(&mut self) -> Option<&mut dyn Course> {
        self.opened().filter(|course| course.lead().is_some())
    }

    pub(super) fn opened(&mut self) -> Option<&mut dyn Course> {
        match self {
            Self::Unknown => None,
            Self::Slots(window) => Some(window),
            Self::Messages(feed) => Some(feed),
        }
    }

    #[inline]
    pub(super) fn output(&self) -> Option<&Output> {
        match self {
            Self::Unknown => None,
            Self::Slots(window) => Some(&window.output),
            Self::Messages(feed) => Some(&feed.output),
        }
    }

    #[inline]
    pub(super) fn has_all_wanted(&self) -> bool {
        match self {
            Self::Unknown => false,
            Self::Slots(window) => window.has_all_wanted(),
            Self::Messages(feed) => feed.has_all_wanted(),
        }
    }

    pub(super) fn pop(&mut self) -> Option<Piece> {
        match self {
            Self::Unknown => None,
            Self::Slots(window) => window.output.pop(),
            Self::Messages(feed) => feed.output.pop(),
        }
    }

    /// Whether the next packet is sure to find room.
    #[inline]
    pub(super) fn has_room(&mut self) -> bool {
        match self {
            Self::Unknown => true,
            Self::Slots(window) => window.store.has_room(),
            Self::Messages(feed) => feed.has_room(),
        }
    }

    pub(super) fn flush(&mut self, flow: Flow, ledger: &mut Ledger) {
        match (self, flow) {
            (Self::Unknown, _) => {}
            (Self::Slots(window), Flow::Running | Flow::Paused) => window.seal_settled(ledger),
            (Self::Slots(window), Flow::Idle) => window.seal_all(ledger),
            (Self::Slots(window), Flow::Ended) => window.finish(ledger),
            (Self::Messages(feed), Flow::Running | Flow::Paused) => feed.flush(ledger),
            (Self::Messages(feed), Flow::Idle | Flow::Ended) => feed.flush_all(ledger),
        }
    }
}
