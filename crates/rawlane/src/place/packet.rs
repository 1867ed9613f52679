//! A datagram on its way through the placer.

use std::net::IpAddr;
use std::num::NonZeroU16;
use std::ops::Range;

use crate::format::{Counters, Ends, Prefix, Role};
use crate::queue::Addresses;

/// What is known of a datagram besides its bytes.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Envelope {
    /// Bytes at the end that a capture's snap length cut off.
    pub missing: usize,
    /// Only where the layout needs them.
    pub ends: Option<Ends>,
    /// The sender and the destination, unless the packet has landed without them.
    pub addresses: Option<Addresses>,
    /// A raw frame's VLAN and priority, for the same purpose.
    pub tag: Option<NonZeroU16>,
    pub time: u64,
    /// Nanoseconds since the packet before it, or 0 if that is not known.
    pub since_last: u64,
    /// How many came before it.
    pub number: u64,
    pub leg: u8,
    /// Whether it is done with waiting for the other legs.
    pub has_waited: bool,
    /// Whether a trial has it.
    pub is_on_record: bool,
    /// Whether what it says of the stream has been noted.
    pub was_heard: bool,
    /// A bit for each kind of question about it that has been answered.
    pub judged: u8,
}

/// The leg of the datagrams that the user feeds in.
pub(super) const RESENT: u8 = u8::MAX;

/// A leg's bit in a set of legs. The user's retransmissions have none.
pub(super) fn leg_bit(leg: u8) -> u64 {
    1_u64.checked_shl(leg.into()).unwrap_or(0)
}

/// A sender that stops and starts again takes this long at least, in nanoseconds.
pub(super) const SILENCE: u64 = 400_000_000;
/// A leg that stands still for so many nanoseconds is down, as no network holds packets that long.
pub(super) const LONGEST_STALL: u64 = 2_000_000_000;

impl Envelope {
    pub(super) fn follows_silence(&self) -> bool {
        self.since_last >= SILENCE
    }

    #[inline]
    pub(super) fn main_sender(&self) -> Option<IpAddr> {
        Some(self.addresses.filter(|_| self.leg == 0)?.0.udp()?.ip())
    }

    #[inline]
    pub(super) fn prefix<'a>(&self, bytes: &'a [u8]) -> Prefix<'a> {
        let len = bytes.len() + self.missing;
        Prefix { bytes, len }
    }
}

/// A datagram that waits.
#[derive(Debug, Clone)]
pub(super) struct Held {
    pub bytes: Vec<u8>,
    pub envelope: Envelope,
}

/// Which packet of the stream it is.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct PacketId {
    pub session: u64,
    /// Of its row.
    pub key: u64,
    /// The index of its source.
    pub source: usize,
    /// Its number within a frame.
    pub part: usize,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Packet {
    pub id: PacketId,
    pub counters: Counters,
    pub role: Role,
    /// What is delivered of the whole datagram.
    pub payload: Range<usize>,
    /// How much of that is a header that is kept.
    pub kept_header_len: usize,
}

impl Packet {
    /// Whether it takes a key's place: it is data, or it starts a heap that is cut up again.
    #[inline]
    pub(super) fn stands_for_key(&self) -> bool {
        self.role.is_data() || (self.role == Role::Mixed && self.counters.minor == 0)
    }

    /// The bytes before the payload, and as much of the payload as there is.
    #[inline]
    pub(super) fn split<'a>(&self, datagram: &'a [u8]) -> (&'a [u8], &'a [u8]) {
        let kept = &datagram[..self.payload.end.min(datagram.len())];
        kept.split_at(self.payload.start.min(kept.len()))
    }
}

/// When a batch's packets came, in nanoseconds since 1970.
#[derive(Debug, Clone, Copy)]
pub(super) struct Times<'a> {
    /// Empty where the source does not know.
    pub each: &'a [u64],
    /// The host's clock when the batch was taken.
    pub now: u64,
}

impl Times<'_> {
    #[inline]
    pub(super) fn all(now: u64) -> Self {
        Self { each: &[], now }
    }

    #[inline]
    pub(super) fn at(&self, index: usize) -> u64 {
        self.each.get(index).copied().unwrap_or(self.now)
    }

    #[inline]
    pub(super) fn after(self, packets: usize) -> Self {
        let each = self.each.get(packets..).unwrap_or_default();
        Self { each, ..self }
    }

    #[inline]
    pub(super) fn write(&self, notes: &mut [u64]) {
        match self.each.get(..notes.len()) {
            Some(each) => notes.copy_from_slice(each),
            None => notes.fill(self.now),
        }
    }
}

/// Whole datagrams that a source lends.
#[derive(Clone, Copy)]
pub(super) struct LentBatch<'a> {
    pub datagrams: &'a [&'a [u8]],
    pub times: Times<'a>,
    /// By index in the source's batch, of which so many come before these datagrams.
    pub ends: &'a dyn Fn(usize) -> Option<Ends>,
    pub skipped: usize,
    /// The device's slot that the only datagram has used up.
    pub spent: Option<usize>,
    pub are_packed: bool,
}

impl LentBatch<'_> {
    #[inline]
    pub(super) fn first(mut self, packets: usize) -> Self {
        self.datagrams = &self.datagrams[..packets.min(self.datagrams.len())];
        self
    }

    pub(super) fn ends(&self, index: usize) -> Option<Ends> {
        (self.ends)(self.skipped + index)
    }

    #[inline]
    pub(super) fn skip(&mut self, packets: usize) {
        self.datagrams = &self.datagrams[packets..];
        (self.times, self.skipped) = (self.times.after(packets), self.skipped + packets);
    }
}

/// How likely more packets are to come, which decides how much is delivered without them.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Flow {
    /// A flush delivers all before the first hole that may still be filled.
    Running,
    /// Likewise, and a stream of a few packets is taken to have started.
    Paused,
    /// Packets that are held have waited long enough, and are decided on with what has come.
    Due,
    /// Holes are given up too.
    Idle,
    Ended,
}
