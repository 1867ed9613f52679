//! A queue for each source: what the placer asks for, and what a back end has to offer.

use std::sync::Arc;

use super::{SlotQueue, Source};
use crate::error::Result;
use crate::memory::{Lease, Table};
use crate::wire::Address;

/// A datagram's sender and its destination, which is all that a flow rule can tell apart.
pub(crate) type Addresses = (Address, Address);

/// A change in what the numbered queue takes. All else stays with the stream's shared queue.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Steer {
    Open(usize, SourceRing, Vec<Addresses>),
    Close(usize),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct SourceRing {
    pub depth: usize,
    /// How many of its packets may be read before the other sources have had their turn.
    pub turn: usize,
    /// By how many a source may be read ahead of another.
    pub lead: usize,
    /// The stream's.
    pub sources: usize,
}

/// The room in a source's queue, and the slots that it is given. Planning and posting are apart, as
/// only the first needs the placer.
#[derive(Debug, Default)]
pub(crate) struct Refill {
    pub queue: usize,
    /// Its places that have been used up so far, those that are posted, and those that can be.
    pub completed: u64,
    pub posted: usize,
    pub room: usize,
    /// That of the leases, and whether the queue can fill its slots, once it has said.
    pub table: Option<Arc<Table>>,
    pub is_prepared: Option<bool>,
    /// Any room that they leave gets places of the queue's own.
    pub leases: Vec<Lease>,
}

/// How far a source has come, and how far any has, in one source's packets.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Standing {
    pub count: u64,
    pub highest: u64,
}

/// What decides on the sources' queues.
pub(crate) trait Planner {
    fn aim(&mut self, refill: &mut Refill);

    /// That of the numbered queue's source.
    fn standing(&mut self, queue: usize) -> Option<Standing>;

    fn next_order(&mut self) -> Option<Steer>;
}

/// One source's queue. It is not restarted: it ends when it is closed or fails.
pub(crate) trait SourceQueue: Source + SlotQueue + 'static {
    /// Whether `next` has something.
    fn is_ready(&mut self) -> bool;

    /// As `arm`, just after that of another queue of the same thread, whose descriptor it shares.
    fn arm_too(&mut self) -> Result<bool>;
}

/// Makes queues and their rules. Each call may wait for a card's firmware.
pub(crate) trait QueueMaker: Send + 'static {
    type Queue: SourceQueue;

    /// A queue for the numbered thread, with places of its own and no rule yet.
    fn open(&mut self, numbers: (usize, usize), depth: usize) -> Result<Self::Queue>;

    fn add(&mut self, number: usize, addresses: Addresses) -> Result<()>;

    /// Removes its rules, and has it give back its places.
    fn close(&mut self, number: usize);

    /// Destroys a queue that has ended.
    fn destroy(&mut self, queue: Self::Queue);

    /// Fails if the rules would now take packets from another program.
    fn check(&self) -> Result<()>;
}
