//! A receiver's subscriptions, and what became of their packets.

use std::sync::atomic::{AtomicU64, Ordering};

use super::rule::Rule;
use crate::error::{Error, Result};

const MAX_SPREAD: usize = 64;

/// One of a receiver's subscriptions, with its own queue.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Lane {
    /// In the receiver's list, where it may be another's later.
    pub(crate) place: u32,
    pub(crate) serial: u64,
}

impl Lane {
    pub(crate) fn new(place: usize) -> Self {
        static SERIAL: AtomicU64 = AtomicU64::new(0);
        Self {
            place: place as u32,
            serial: SERIAL.fetch_add(1, Ordering::Relaxed),
        }
    }

    pub(crate) fn unknown() -> Error {
        Error::invalid("this lane has been left, or is another receiver's")
    }
}

/// What a receiver of frames or datagrams has done with the packets that it was given.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counts {
    /// Given to the caller.
    pub delivered: u64,
    /// Longer than the longest frame allowed.
    pub too_long: u64,
    /// Of a datagram receiver: with a wrong checksum or header, or a fragment.
    pub malformed: u64,
    /// Still waiting when their lane was left or reset.
    pub purged: u64,
    /// Not packets: how often the card stopped a queue.
    pub resets: u64,
}

pub(crate) fn check_spread(rule: &Rule, count: usize) -> Result<()> {
    if (1..=MAX_SPREAD).contains(&count) && rule.udp.is_some() {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "only UDP can be spread, and over 1 to {MAX_SPREAD} receivers"
    )))
}
