//! What the placer has in all its states.

use super::account::{Ledger, Legs};
use super::backlog::Backlog;
use super::settings::Settings;
use crate::memory::Exclusive;
use crate::queue::QueueGeometry;

#[derive(Debug)]
pub(super) struct Context {
    pub settings: Settings,
    pub queue: QueueGeometry,
    /// The memory that a card can write, until it is divided into slots.
    pub registered: Option<Exclusive>,
    pub ledger: Ledger,
    pub legs: Legs,
    pub backlog: Backlog,
    /// Whether every packet has to go by itself, for a tap or for its leg's account.
    pub reads_each: bool,
}
