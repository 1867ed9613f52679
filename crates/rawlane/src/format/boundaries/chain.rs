//! How well the pieces of a record follow one another as a layout's packets.

use crate::format::layout::{Layout, SourceId};
use crate::format::preset::Keying;
use crate::format::reading::{Counters, Prefix, Reading, Reject};
use crate::queue::Record;

/// The most evidence that one counter gives. Payloads are seldom random enough to warrant more.
const COUNTER_BITS: u32 = 32;
/// Of a session's id that is repeated, and of a length that a header states.
const SESSION_BITS: u32 = 24;
const LENGTH_BITS: u32 = 24;
/// How many packets loss may put between two pieces, and how many reordering may.
const AHEAD: u64 = 1024;
const BEHIND: u64 = 64;
/// Padding that may follow a stated length.
const MAX_PADDING: usize = 63;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Link {
    Broken,
    /// Loss or reordering would explain it.
    Near,
    /// It is the very next packet, with so many bits of evidence.
    Exact(u32),
}

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Chain {
    pub links: usize,
    pub exact: usize,
    near: usize,
    pub bits: u32,
    /// Each piece is as long as its header says, and the record is not.
    pub states_lengths: bool,
}

impl Chain {
    /// `None` unless most of the pieces of `len` bytes are linked.
    pub fn new(layout: &Layout, record: Record<'_>, len: usize) -> Option<Self> {
        if len >= record.bytes.len() {
            return None;
        }
        let states_lengths = states_lengths(layout, record, len);
        let mut chain = Self {
            states_lengths,
            ..Self::default()
        };
        let (mut earlier, mut previous) = (Vec::new(), None);
        for (index, prefix) in pieces(record, len).enumerate() {
            let link = match Packet::read(layout, prefix) {
                Ok(packet) if index == 0 && packet.is_bare => return None,
                Ok(packet) => {
                    let link = match &previous {
                        None => Link::Near,
                        Some(previous) => link(layout, &earlier, previous, &packet),
                    };
                    let is_new = previous.is_some_and(|previous| {
                        previous != packet && previous.session == packet.session
                    });
                    // Most lengths fail at their first link, which so costs no allocation.
                    earlier.extend(previous.replace(packet).filter(|_| link != Link::Broken));
                    match states_lengths && is_new {
                        true => link.max(Link::Exact(LENGTH_BITS)),
                        false => link,
                    }
                }
                Err(_) if states_lengths => Link::Near,
                Err(Reject::Unmatched) => continue,
                Err(reject) if is_of_format(reject) && has_signature(layout, prefix) => Link::Near,
                // The snap length has cut the rest off.
                Err(Reject::TooShort { needed }) if needed <= prefix.len && index > 0 => break,
                Err(_) => return None,
            };
            if index > 0 {
                chain.add(link);
            }
            let linked = chain.exact + chain.near;
            if chain.links - linked > linked + 1 {
                return None;
            }
        }
        (2 * (chain.exact + chain.near) > chain.links).then_some(chain)
    }

    fn add(&mut self, link: Link) {
        self.links += 1;
        match link {
            Link::Exact(bits) => (self.exact, self.bits) = (self.exact + 1, self.bits + bits),
            Link::Near => self.near += 1,
            Link::Broken => {}
        }
    }

    pub fn is_flawless(&self) -> bool {
        self.exact == self.links || self.states_lengths
    }

    pub fn strength(&self) -> (bool, u32) {
        (self.states_lengths, self.bits)
    }
}

/// How the next record goes on from this one's pieces. `Broken` means that it goes on from the
/// first although there are later ones, which are then no packets.
pub(super) fn join(layout: &Layout, record: Record<'_>, next: Record<'_>, len: usize) -> Link {
    let read = |prefix| Packet::read(layout, prefix).ok();
    let packets: Vec<_> = pieces(record, len).filter_map(read).collect();
    let (Some(next), Some((last, earlier))) = (
        pieces(next, len).next().and_then(read),
        packets.split_last(),
    ) else {
        return Link::Near;
    };
    let first = &packets[0];
    match link(layout, earlier, last, &next) {
        exact @ Link::Exact(_) => exact,
        _ if first.source == next.source && first.link(layout, &next) > Link::Near => Link::Broken,
        _ => Link::Near,
    }
}

/// Whether the first two pieces have the signature of the layout's format.
pub(super) fn fits(layout: &Layout, record: Record<'_>, len: usize) -> bool {
    (pieces(record, len).take(2)).all(|prefix| has_signature(layout, prefix))
}

fn has_signature(layout: &Layout, prefix: Prefix<'_>) -> bool {
    (layout.protocol().signature.fits)(prefix) == Ok(true)
}

/// Whether a packet that has no reading may be a sound one all the same.
fn is_of_format(reject: Reject) -> bool {
    !matches!(
        reject,
        Reject::TooShort { .. } | Reject::WrongLength { .. } | Reject::OtherProtocol
    )
}

/// Those of which something was captured.
fn pieces(record: Record<'_>, len: usize) -> impl Iterator<Item = Prefix<'_>> {
    let chunks = record.bytes.chunks(len).enumerate();
    chunks.map(move |(index, bytes)| Prefix {
        bytes,
        len: len.min(record.len - index * len),
    })
}

fn states_lengths(layout: &Layout, record: Record<'_>, len: usize) -> bool {
    let padding = |prefix: Prefix<'_>, reading: Reading| {
        (prefix.len).saturating_sub(reading.with_header.end + layout.trailer_len)
    };
    let whole = Prefix {
        bytes: record.bytes,
        len: record.len,
    };
    let (is_refused, has_rest) = match layout.read(whole, &[]) {
        Ok(reading) => (false, padding(whole, reading) > 0),
        Err(reject) => (matches!(reject, Reject::WrongLength { .. }), false),
    };
    let is_whole = |prefix| match layout.read(prefix, &[]) {
        Ok(reading) => {
            padding(prefix, reading) <= MAX_PADDING && (is_refused || has_signature(layout, prefix))
        }
        Err(Reject::MarkedInvalid) => true,
        Err(reject) => is_of_format(reject) && has_signature(layout, prefix),
    };
    (is_refused || has_rest || !has_signature(layout, whole)) && pieces(record, len).all(is_whole)
}

/// How a packet follows the pieces before it: `earlier`, and then `previous`.
fn link(layout: &Layout, earlier: &[Packet], previous: &Packet, packet: &Packet) -> Link {
    let mut before = [previous].into_iter().chain(earlier.iter().rev());
    if let Some(own) = before.find(|one| one.source == packet.source) {
        return own.link(layout, packet);
    }
    // Sources share their keys. One repeat of a key may be a payload that is filled with it.
    let is_level = packet.key() == previous.key() && packet.session == previous.session;
    match is_level {
        true if earlier.is_empty() || packet.key() == (0, 0) => Link::Near,
        true => Link::Exact(counter_bits(layout)),
        false => previous.link(layout, packet).min(Link::Near),
    }
}

/// The highest value of the major counter.
fn highest(layout: &Layout) -> u64 {
    match layout.keying() {
        Keying::Plain { max }
        | Keying::Stepped { max }
        | Keying::Nested { max }
        | Keying::Framed { max } => max,
        // The high half may stay at 0.
        Keying::Halves => 0xffff,
        _ => u64::MAX,
    }
}

fn counter_bits(layout: &Layout) -> u32 {
    let values = highest(layout) / layout.step.unwrap_or(1).max(1);
    (u64::BITS - values.leading_zeros()).min(COUNTER_BITS)
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct Packet {
    counters: Counters,
    session: u64,
    source: SourceId,
    payload_len: u64,
    /// Data without a payload.
    is_bare: bool,
}

impl Packet {
    fn read(layout: &Layout, prefix: Prefix<'_>) -> Result<Self, Reject> {
        let reading = layout.read(prefix, &[])?;
        Ok(Self {
            counters: reading.counters,
            session: reading.session,
            source: layout.source_id(prefix, (&reading, &[]), None)?,
            payload_len: reading.payload.len() as u64,
            is_bare: reading.role.is_data() && reading.payload.is_empty(),
        })
    }

    fn key(&self) -> (u64, u64) {
        (self.counters.major, self.counters.minor)
    }

    /// How `next` follows this packet.
    fn link(&self, layout: &Layout, next: &Self) -> Link {
        if self.session != next.session {
            return Link::Broken;
        }
        let (own, max) = (self.counters, highest(layout));
        let step = match layout.counts_messages() {
            true => own.count,
            false => layout.step.unwrap_or(1),
        };
        // A stated step is rounded to.
        let is_step = |rise: u64| match layout.step {
            Some(step) => rise.abs_diff(step) <= step / 4,
            None => rise == step && step > 0,
        };
        let rise = rise_within(max, own.major, next.counters.major);
        let (is_exact, step) = match layout.keying() {
            // The minor counter numbers packets, or a heap's bytes.
            Keying::Nested { .. } | Keying::Framed { .. } | Keying::Timed if rise == 0 => {
                let rise = next.counters.minor.wrapping_sub(own.minor);
                (is_step(rise) || rise == self.payload_len && rise > 0, 1)
            }
            Keying::Nested { .. } | Keying::Framed { .. } | Keying::Timed => {
                let starts_again = next.counters.minor < own.minor || next.counters.minor == 0;
                (starts_again && (rise == 1 || is_step(rise)), 1)
            }
            _ => (is_step(rise), step.max(1)),
        };
        // Zeros are the commonest payload.
        if next.key() == (0, 0) && !is_exact {
            return Link::Broken;
        }
        let reach = |packets: u64| step.saturating_mul(packets).min(max / 16);
        let fall = rise_within(max, next.counters.major, own.major);
        let is_near = (step.div_ceil(2)..=reach(AHEAD)).contains(&rise)
            || (step.div_ceil(2)..=reach(BEHIND)).contains(&fall)
            // A repeat, a heartbeat, or another packet of the same frame.
            || rise == 0;
        match (is_exact, is_near) {
            (true, _) if self.session != 0 => Link::Exact(counter_bits(layout) + SESSION_BITS),
            (true, _) => Link::Exact(counter_bits(layout)),
            (false, true) => Link::Near,
            (false, false) => Link::Broken,
        }
    }
}

/// From one value of a counter that wraps after `max` to another.
fn rise_within(max: u64, from: u64, to: u64) -> u64 {
    let wrap = |value: u64| max.checked_add(1).map_or(value, |values| value % values);
    let (from, to) = (wrap(from), wrap(to));
    to.checked_sub(from)
        .unwrap_or_else(|| max - (from - to) + 1)
}
