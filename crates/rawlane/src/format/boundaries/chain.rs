//! How well the pieces of a record follow one another as a layout's packets.

use std::collections::BTreeSet;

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
/// Most of a record's pieces do not overtake the next record by so many packets.
const OVERTAKING: u64 = 12;
/// How many earlier pieces a packet may be the neighbour of, and the evidence that so many tries cost.
const LOOKED_BACK: usize = 16;
const LOOKING_BITS: u32 = 5;
/// Of a counter, the bits that say nothing where it is only near another.
const NEAR_BITS: u32 = 20;
const BLANK_LEN: usize = 16;
/// Padding that may follow a stated length.
const MAX_PADDING: usize = 63;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Link {
    Broken,
    /// It has the same key, or none.
    Near,
    /// Loss or reordering would explain its key, with so many bits of evidence.
    Apart(u32),
    /// It is the very next packet, or the neighbour of one that came a little earlier.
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
        let (mut earlier, mut previous, mut is_signed) = (Vec::new(), None, None);
        for (index, prefix) in pieces(record, len).enumerate() {
            let link = match Packet::read(layout, prefix) {
                Ok(packet) if index == 0 && packet.is_bare => return None,
                // A reading allows more than senders write, so a header's later fields may pass for one.
                Ok(_)
                    if index > 0
                        && lacks_signature(layout, prefix)
                        && *is_signed.get_or_insert_with(|| fits_at_start(layout, record, len)) =>
                {
                    Link::Broken
                }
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
            Link::Apart(bits) => (self.near, self.bits) = (self.near + 1, self.bits + bits),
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

/// How the next record goes on from this one's pieces. `Broken` means that the later pieces are no
/// packets: it goes on from the first, or has their keys again.
pub(super) fn join(layout: &Layout, record: Record<'_>, next: Record<'_>, len: usize) -> Link {
    let read = |record| -> Vec<_> {
        (pieces(record, len).map(|prefix| Packet::read(layout, prefix).ok())).collect()
    };
    let (packets, later) = (read(record), read(next));
    let (Some(Some(first)), Some(Some(next))) = (packets.first(), later.first()) else {
        return Link::Near;
    };
    let own: Vec<_> = packets.iter().flatten().copied().collect();
    let (last, earlier) = own.split_last().unwrap_or((first, &[]));
    let is_again = |one: &&Packet| {
        own.iter()
            .any(|old| (old.key(), old.source) == (one.key(), one.source))
    };
    let is_alone = packets.len() == 1;
    let follows = |one: &Packet| {
        one.source == next.source && matches!(one.link(layout, next), Link::Exact(_))
    };
    let link = link(layout, earlier, last, next);
    if follows(last) && (is_alone || !earlier.is_empty()) {
        return link;
    }
    let repeats = 2 * later.iter().flatten().filter(is_again).count() >= later.len();
    // Reordering may have put a record's highest key first, and the others then lie just before it.
    let is_highest = || {
        earlier
            .iter()
            .skip(1)
            .chain([last])
            .any(|one| matches!(one.link(layout, first), Link::Exact(_)))
    };
    let are_other_sources = own.len() > 2
        && (own.windows(2))
            .all(|two| two[0].source != two[1].source && two[1].source != first.source);
    match link {
        _ if repeats && !is_alone => Link::Broken,
        Link::Exact(_) if !follows(first) || is_highest() || are_other_sources => link,
        _ if follows(first) && !is_alone => Link::Broken,
        _ => (later.iter().flatten().take(LOOKED_BACK))
            .find_map(|one| neighbour(layout, own.iter().rev().take(LOOKED_BACK), one))
            .unwrap_or(Link::Near),
    }
}

/// The evidence that the later pieces of the first record are packets of the count that the records'
/// starts show. `None` where they cannot be, or the next record goes on from the first piece.
pub(super) fn kinship(layout: &Layout, records: &[Record<'_>], len: usize) -> Option<u32> {
    let (record, read) = (records[0], |prefix: Prefix<'_>| {
        Packet::read(layout, prefix).ok()
    });
    let first_of = |&record: &Record<'_>| {
        read(pieces(record, len).next()?).or_else(|| read(pieces(record, record.len).next()?))
    };
    let starts = Vec::from_iter(records.iter().filter_map(first_of));
    let own: Vec<_> = pieces(record, len).map(read).collect::<Option<_>>()?;
    let (first, later) = own.split_first()?;
    let mut signs = pieces(record, len).map(|prefix| has_signature(layout, prefix));
    (signs.next() == Some(false) || signs.all(|has_it| has_it)).then_some(())?;

    let is_same =
        |one: &Packet, other: &Packet| (one.counters, one.source) == (other.counters, other.source);
    let is_next = |one: &Packet, next: &Packet| {
        one.source == next.source && matches!(one.link(layout, next), Link::Exact(_))
    };
    let is_repeat = |piece: &&Packet| starts.iter().any(|one| is_same(one, piece));
    // Zeros are the commonest payload.
    let is_telling =
        |piece: &&Packet| !is_repeat(piece) && (!piece.is_blank || record.len.is_multiple_of(len));
    let nearness = |piece: &Packet| {
        let others = (starts.iter().chain(&own)).filter(|&one| !is_same(one, piece));
        (others.map(|one| one.nearness(layout, piece)).max()).unwrap_or(0)
    };
    let mut bits = Vec::from_iter(
        later
            .iter()
            .map(|piece| nearness(piece) * u32::from(is_telling(&piece))),
    );
    // The count may have begun again among them, so the nearer half speaks for all.
    bits.sort_unstable();
    // They are data that counts, as a test pattern does.
    let is_past_next = |piece: &&Packet| {
        let ahead = starts.get(1).map(|next| next.steps_to(layout, piece));
        ahead.is_some_and(|steps| (OVERTAKING..=AHEAD).contains(&steps))
    };
    // Unless the pieces are other sources', or one has been overtaken or has overtaken the next.
    let is_passed_over = starts.get(1).is_some_and(|next| {
        let is_explained = |one: &Packet| {
            (one.source != first.source && one.nearness(layout, first) > 0)
                || is_next(next, one)
                || is_next(one, first)
        };
        is_next(first, next) && !later.iter().any(is_explained)
    });
    let is_most = |count: usize| 2 * count > later.len();
    let has_room = starts
        .get(1)
        .is_none_or(|next| first.steps_to(layout, next) > AHEAD)
        || !is_most(later.iter().filter(is_past_next).count());
    let is_refuted = is_passed_over || !has_room || is_most(later.iter().filter(is_repeat).count());
    bits.get(bits.len() / 2).copied().filter(|_| !is_refuted)
}

/// Whether most records' first keys are near the last one's, and not the same.
pub(super) fn counts_records(layout: &Layout, records: &[Record<'_>]) -> bool {
    let start = |one: Record<'_>| Packet::read(layout, pieces(one, one.len.max(1)).next()?).ok();
    let counts = |two: &&[Record<'_>]| {
        let starts = start(two[0]).zip(start(two[1]));
        starts.is_some_and(|(one, next)| one.key() != next.key() && one.nearness(layout, &next) > 0)
    };
    2 * records.windows(2).filter(counts).count() + 1 >= records.len()
}

/// How many steps a plain count rises from this record's start to the next one's, and how many keys
/// the pieces claim of it meanwhile.
pub(super) fn room(
    layout: &Layout,
    [record, next]: [Record<'_>; 2],
    len: usize,
) -> Option<[u64; 2]> {
    let is_plain = matches!(
        layout.keying(),
        Keying::Plain { .. } | Keying::Stepped { .. } | Keying::Halves
    );
    let read = |record| pieces(record, len).map(|prefix| Packet::read(layout, prefix).ok());
    let (first, next) = (read(record).next()??, read(next).next()??);
    let is_own = |one: &Packet| (one.source, one.session) == (first.source, first.session);
    let own = read(record).flatten().filter(is_own);
    let keys: BTreeSet<_> = own.map(|one| one.counters.major).collect();
    let rise = rise_within(highest(layout), first.counters.major, next.counters.major);
    let steps = rise.div_ceil(layout.step.unwrap_or(1).max(1));
    (is_plain && is_own(&next) && steps > 0).then_some([steps, keys.len() as u64])
}

/// Whether the first two pieces have the signature of the layout's format.
pub(super) fn fits(layout: &Layout, record: Record<'_>, len: usize) -> bool {
    (pieces(record, len).take(2)).all(|prefix| has_signature(layout, prefix))
}

fn fits_at_start(layout: &Layout, record: Record<'_>, len: usize) -> bool {
    (pieces(record, len).take(1)).all(|prefix| has_signature(layout, prefix))
}

fn lacks_signature(layout: &Layout, prefix: Prefix<'_>) -> bool {
    (layout.protocol().signature.fits)(prefix) == Ok(false)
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
    let mut recent = before.clone().take(LOOKED_BACK);
    let is_repeat =
        recent.any(|one| (one.counters, one.source) == (packet.counters, packet.source));
    if let Some(own) = before.find(|one| one.source == packet.source) {
        return match own.link(layout, packet) {
            // A key that comes again is no evidence, and zeros that do are data.
            Link::Apart(_) | Link::Near if is_repeat && packet.key() == (0, 0) => Link::Broken,
            Link::Apart(_) if is_repeat => Link::Near,
            apart @ Link::Apart(_) => {
                let earlier = neighbour(layout, before.take(LOOKED_BACK), packet);
                let swapped =
                    Some(packet.link(layout, own)).filter(|link| matches!(link, Link::Exact(_)));
                swapped.or(earlier).unwrap_or(apart)
            }
            link => link,
        };
    }
    // Sources share their keys. One repeat of a key may be a payload that is filled with it.
    let is_level = packet.key() == previous.key() && packet.session == previous.session;
    match is_level {
        true if earlier.is_empty() || packet.key() == (0, 0) => Link::Near,
        true => Link::Exact(counter_bits(layout)),
        false => previous.link(layout, packet).min(Link::Near),
    }
}

/// The link to one of these packets that is just before or after it in key.
fn neighbour<'a>(
    layout: &Layout,
    others: impl Iterator<Item = &'a Packet>,
    packet: &Packet,
) -> Option<Link> {
    let mut own = others.filter(|one| one.source == packet.source);
    own.find_map(
        |one| match one.link(layout, packet).max(packet.link(layout, one)) {
            Link::Exact(bits) => Some(Link::Exact(bits.saturating_sub(LOOKING_BITS))),
            _ => None,
        },
    )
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
    /// Its key and the start of its payload are all zeros.
    is_blank: bool,
}

impl Packet {
    fn read(layout: &Layout, prefix: Prefix<'_>) -> Result<Self, Reject> {
        let reading = layout.read(prefix, &[])?;
        let Counters { major, minor, .. } = reading.counters;
        let payload = prefix.bytes.iter().skip(reading.payload.start);
        Ok(Self {
            is_blank: (major, minor) == (0, 0) && payload.take(BLANK_LEN).all(|&byte| byte == 0),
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

    /// How far the major counter rises from this packet to another.
    fn steps_to(&self, layout: &Layout, other: &Self) -> u64 {
        let rise = rise_within(highest(layout), self.counters.major, other.counters.major);
        rise / layout.step.unwrap_or(1).max(1)
    }

    /// The bits of evidence in how near another's key is.
    fn nearness(&self, layout: &Layout, other: &Self) -> u32 {
        let steps = self
            .steps_to(layout, other)
            .min(other.steps_to(layout, self));
        match self.session == other.session && steps <= if other.is_blank { 2 } else { AHEAD } {
            true => counter_bits(layout).saturating_sub((steps + 1).ilog2() + LOOKING_BITS - 1),
            false => 0,
        }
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
        // A clock may be a little off its stated step. Most of a lidar's 16 columns are no step.
        let slack = step.saturating_sub(1) / 16;
        let is_step = |rise: u64| match layout.step {
            Some(step) => rise.abs_diff(step) <= slack,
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
        if next.is_blank && !is_exact {
            return Link::Broken;
        }
        let reach = |packets: u64| step.saturating_mul(packets).min(max / 16);
        let fall = rise_within(max, next.counters.major, own.major);
        let is_near = (step.div_ceil(2)..=reach(AHEAD)).contains(&rise)
            || (step.div_ceil(2)..=reach(BEHIND)).contains(&fall)
            // A repeat, a heartbeat, or another packet of the same frame.
            || rise == 0;
        let bits = counter_bits(layout) + SESSION_BITS * u32::from(self.session != 0);
        // Loss and reordering go by whole steps.
        let rest = rise.min(fall) % step;
        let is_off_step = layout.step.is_some() && rest.min(step - rest) > slack;
        match (is_exact, is_near) {
            (true, _) => Link::Exact(bits),
            (false, true) if rise == 0 && next.counters.minor == own.minor => Link::Near,
            (false, true) if is_off_step => Link::Near,
            (false, true) => Link::Apart(bits.saturating_sub(NEAR_BITS)),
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
