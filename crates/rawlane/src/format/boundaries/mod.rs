//! Where the datagrams begin in a record that GSO or GRO has joined.
//!
//! A capture does not store their length, so each possible one is tried. It holds if the pieces
//! read as packets that follow one another (`chain`), and if the next records agree.

mod chain;

use std::borrow::Cow;

use self::chain::{Chain, Link};
use super::field::Field;
use super::layout::Layout;
use super::presets::Format;
use crate::queue::{Record, Split, Splitter};

/// Linux joins no more.
const MAX_DATAGRAMS: usize = 128;
/// Of evidence. Up to 2^16 lengths are tried, so chance gives this to one record in millions.
const ENOUGH_BITS: u32 = 40;
/// How much of the pieces is compared when no layout is given.
const START_LEN: usize = 16;
/// A longer UDP payload does not fit Ethernet's usual MTU.
const USUAL_MAX_LEN: usize = 1472;
/// MPEG-TS has packets of this length and first byte, which count, and come several to a datagram.
const TRANSPORT_PACKET: (usize, u8) = (188, 0x47);

#[derive(Debug)]
pub(crate) struct Boundaries {
    /// The one that was given, or else every preset.
    layouts: Vec<Layout>,
    is_given: bool,
}

impl Boundaries {
    pub(crate) fn by(layout: &Layout) -> Self {
        match layout.can_read_any_bytes() {
            true => Self {
                layouts: vec![layout.clone()],
                is_given: true,
            },
            false => Self::by_any_layout(),
        }
    }

    /// It splits only records that show an offload, as an ordinary datagram may hold numbered
    /// parts too.
    pub(crate) fn by_any_layout() -> Self {
        Self {
            layouts: Format::ALL.iter().copied().map(Layout::preset).collect(),
            is_given: false,
        }
    }

    /// The layouts under which a record may hold datagrams of this length, with their chains.
    fn chains<'a>(
        &'a self,
        record: Record<'a>,
        len: usize,
    ) -> impl Iterator<Item = (Cow<'a, Layout>, Chain)> {
        let is_plausible = self.is_given || starts_alike(record.bytes, len);
        let known = self.layouts.iter().take_while(move |_| is_plausible);
        let known = known.filter(move |layout| self.is_given || chain::fits(layout, record, len));
        let counters = (!self.is_given).then(|| counters(record, len)).flatten();
        let counters = counters.into_iter().flatten().flatten();
        let counters = counters.filter_map(|field| Layout::new(field.end(), field).ok());
        (known.map(Cow::Borrowed).chain(counters.map(Cow::Owned)))
            .filter_map(move |layout| Chain::new(&layout, record, len).map(|chain| (layout, chain)))
    }

    fn best(&self, record: Record<'_>, len: usize) -> Option<Chain> {
        let chains = self.chains(record, len).map(|(_, chain)| chain);
        chains.max_by_key(Chain::strength)
    }
}

impl Splitter for Boundaries {
    fn find(&self, record: Record<'_>, usual: [usize; 2]) -> Option<Split> {
        if !self.is_given && !record.is_offloaded {
            return None;
        }
        let lens = record.len.div_ceil(MAX_DATAGRAMS).max(1)..record.bytes.len();
        let chain_of = |len| Some((len, self.best(record, len)?));
        let is_flawless = |(_, chain): &(usize, Chain)| chain.is_flawless();
        let mut known = usual.into_iter().filter(|len| lens.contains(len));
        // A multiple of the true length makes a chain too, but of fewer links that skip keys.
        let strength = |(len, chain): &(usize, Chain)| (chain.strength(), usual.contains(len));
        let (len, chain) = known
            .find_map(|len| chain_of(len).filter(is_flawless))
            .or_else(|| lens.filter_map(chain_of).max_by_key(strength))?;
        let is_certain = usual.contains(&len) || self.is_given && chain.states_lengths;
        (is_certain || chain.exact > 0).then_some(Split { len, is_certain })
    }

    fn confirms(&self, records: &[Record<'_>], len: usize) -> bool {
        let is_long = records.iter().any(|record| record.len > USUAL_MAX_LEN);
        self.chains(records[0], len).any(|(layout, _)| {
            let is_mere_counter = matches!(layout, Cow::Owned(_));
            (is_long || !is_mere_counter) && agree(&layout, records, len)
        })
    }
}

/// Whether each record goes on from the last piece of the one before, and not from its first.
fn agree(layout: &Layout, records: &[Record<'_>], len: usize) -> bool {
    let (mut bits, mut exact, mut links) = (0, 0, 0);
    let (mut confirmations, mut objections) = (0, 0);
    for (index, &record) in records.iter().enumerate() {
        let Some(chain) = Chain::new(layout, record, len) else {
            continue;
        };
        (bits, exact, links) = (bits + chain.bits, exact + chain.exact, links + chain.links);
        match (records.get(index + 1)).map(|&next| chain::join(layout, record, next, len)) {
            Some(Link::Exact(more)) => (confirmations, bits) = (confirmations + 1, bits + more),
            Some(Link::Broken) => objections += 1,
            Some(Link::Near) | None => {}
        }
    }
    let is_borne_out = confirmations > objections || objections == 0 && records[0].is_offloaded;
    bits >= ENOUGH_BITS && 2 * exact > links && is_borne_out
}

/// Whether the first two pieces may have headers of one format. It spares most lengths a reading.
fn starts_alike(bytes: &[u8], len: usize) -> bool {
    let start = |at: usize| bytes.get(at..)?.first_chunk::<START_LEN>();
    let (Some(first), Some(second)) = (start(0), start(len)) else {
        return false;
    };
    let equal = first.iter().zip(second).filter(|(a, b)| a == b).count();
    equal >= START_LEN / 4 && start(len - 1) != Some(second)
}

/// The fields that may count the pieces of an unknown format: those where the first two first
/// differ. A clock before the counter, as a lidar's columns have, thus rules it out.
fn counters(record: Record<'_>, len: usize) -> Option<[Option<Field>; 4]> {
    if len < START_LEN || (len, *record.bytes.first()?) == TRANSPORT_PACKET {
        return None;
    }
    let pairs = record.bytes.iter().zip(record.bytes.get(len..)?);
    let mut pairs = pairs.take(START_LEN);
    let (at, rise) = (pairs.by_ref().enumerate())
        .find_map(|(at, (a, b))| (a != b).then(|| (at, b.wrapping_sub(*a))))?;
    // A few datagrams may be lost between the two.
    if rise > 8 {
        return None;
    }
    let end = at + 1 + pairs.take_while(|&pair| pair == (&0xff, &0)).count();
    let big = |width| Some(Field::be(end.checked_sub(width)?, width));
    Some([
        big(4),
        big(2),
        Some(Field::le(at, 4)),
        Some(Field::le(at, 2)),
    ])
}
