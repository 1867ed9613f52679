//! Where the datagrams begin in a record that GSO or GRO has joined.
//!
//! A capture does not store their length, so each possible one is tried. It holds if the pieces
//! read as packets that follow one another (`chain`), and if the next records agree. A length that
//! the sender is known to use needs less.

mod chain;

use std::borrow::Cow;
use std::collections::BTreeSet;

use self::chain::{Chain, Link};
use super::field::Field;
use super::layout::Layout;
use super::presets::{Format, Sample};
use crate::queue::{Lengths, Record, Split, Splitter};
use crate::wire::Address;

/// Linux joins no more.
const MAX_DATAGRAMS: usize = 128;
/// Of evidence. Up to 2^16 lengths are tried, so chance gives this to one record in millions.
const ENOUGH_BITS: u32 = 40;
/// Of evidence, where their length is one that the sender uses.
const KIN_BITS: u32 = 9;
/// Of evidence, where the sender has had a joined record.
const JOINED_BITS: u32 = 10;
/// Of evidence, where the pieces are all of one length. Few lengths divide a record.
const DIVISOR_BITS: u32 = 8;
/// How far the second piece's count may be from the first one's when no layout is given.
const REACH: u8 = 16;
/// So many records in a row do not have near keys by chance.
const CHAINED: usize = 4;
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

    /// The layouts under which a record may hold datagrams of this length.
    fn layouts_for<'a>(
        &'a self,
        record: Record<'a>,
        len: usize,
    ) -> impl Iterator<Item = Cow<'a, Layout>> {
        let is_plausible = self.is_given || starts_alike(record.bytes, len);
        let known = self.layouts.iter().take_while(move |_| is_plausible);
        let known = known.filter(move |layout| self.is_given || chain::fits(layout, record, len));
        let second = record.bytes.get(len..).unwrap_or_default();
        (known.map(Cow::Borrowed)).chain(self.counters([record.bytes, second], len))
    }

    /// Layouts of a mere counter, by the starts of two datagrams.
    fn counters<'a>(
        &self,
        starts: [&[u8]; 2],
        len: usize,
    ) -> impl Iterator<Item = Cow<'a, Layout>> + use<'a> {
        let fields = (!self.is_given).then(|| counters(starts, len)).flatten();
        let fields = fields.into_iter().flatten().flatten();
        fields.filter_map(|field| Layout::new(field.end(), field).ok().map(Cow::Owned))
    }

    fn best(&self, record: Record<'_>, len: usize) -> Option<Chain> {
        self.layouts_for(record, len)
            .filter_map(|layout| Chain::new(&layout, record, len))
            .max_by_key(Chain::strength)
    }

    /// The evidence that the pieces of these records make one count, if there is enough.
    fn agreement(&self, records: &[Record<'_>], len: usize, known: Lengths) -> Option<u32> {
        let has_chain = |&&record: &&Record<'_>| self.best(record, len).is_some();
        let layouts = self.layouts_for(*records.iter().find(has_chain)?, len);
        let enough = |layout: Cow<'_, Layout>| {
            let spared =
                JOINED_BITS * u32::from(known.joined > 0 && !self.is_mere_counter(&layout));
            agree(&layout, records, len).filter(|&bits| bits + spared >= ENOUGH_BITS)
        };
        layouts
            .filter(|layout| self.admits(layout, records, known))
            .filter_map(enough)
            .max()
    }

    /// The evidence that the first record's pieces are of the count that the others show, if there is
    /// enough. That takes little where the sender uses their length, and more where it `is_found` in
    /// this record alone.
    fn kinship(
        &self,
        records: &[Record<'_>],
        len: usize,
        known: Lengths,
        is_found: bool,
    ) -> Option<u32> {
        let (&own, later) = records.split_first()?;
        let is_single =
            |one: &&Record<'_>| one.len == len && self.best(**one, len.div_ceil(2)).is_none();
        let singles = later.iter().filter(is_single).count();
        let is_whole = own.len.is_multiple_of(len);
        // Of datagrams whose lengths vary, any may be as long as a piece.
        let signs = singles + usize::from(known.all().contains(&len)) + usize::from(is_whole);
        let by_others = (later.len() > 1)
            .then(|| self.agreement(later, len, known))
            .flatten();
        let is_used =
            by_others.is_some() || signs >= 2 || [known.joined, known.steady].contains(&len);
        (is_used || is_found && known.joined > 0).then_some(())?;

        let is_joined_so = known.joined == len && later.iter().any(|one| one.len != own.len);
        let is_due = is_whole && (is_joined_so || by_others.is_some());
        let enough = |layout: Cow<'_, Layout>| {
            let is_guess = self.is_mere_counter(&layout);
            (!is_guess || is_used && chain::counts_records(&layout, records)).then_some(())?;
            let least = match (is_due, is_used) {
                (true, _) if !is_guess || known.steady == len && known.joined == len => 0,
                (_, true) => KIN_BITS,
                _ => KIN_BITS + JOINED_BITS,
            };
            chain::kinship(&layout, records, len)?.checked_sub(least)
        };
        let of_starts =
            (records.windows(2)).flat_map(|two| self.counters([two[0].bytes, two[1].bytes], len));
        let layouts = records.iter().flat_map(|&one| self.layouts_for(one, len));
        let layouts = layouts
            .chain(of_starts)
            .filter(|layout| self.admits(layout, records, known));
        Some(layouts.filter_map(enough).max()? + ENOUGH_BITS + by_others.unwrap_or(0))
    }

    /// Whether it was made up from the records, and so may fit them by chance.
    fn is_mere_counter(&self, layout: &Layout) -> bool {
        !self.is_given && layout.format().is_none()
    }

    /// An ordinary datagram may hold numbered parts, so a mere counter needs another sign of joining.
    /// It is no match for a known format.
    fn admits(&self, layout: &Layout, records: &[Record<'_>], known: Lengths) -> bool {
        let is_long = records.iter().any(|one| one.len > USUAL_MAX_LEN);
        let has_format = || {
            let samples = records
                .iter()
                .map(|one| Sample::new(Address::NO_UDP.into(), one.bytes, one.len));
            records.len() > 2 && !Format::candidates(&Vec::from_iter(samples)).is_empty()
        };
        !self.is_mere_counter(layout)
            || (is_long || known.joined > 0 || known.on_wire > 0)
                && !has_format()
                && (known.joined > 0 || !are_numbered(records))
    }
}

impl Splitter for Boundaries {
    fn find(&self, record: Record<'_>, known: Lengths) -> Option<Split> {
        if !self.is_given && !record.is_offloaded {
            return None;
        }
        let lens = record.len.div_ceil(MAX_DATAGRAMS).max(1)..record.bytes.len();
        let chain_of = |len| Some((len, self.best(record, len)?));
        let is_flawless = |(_, chain): &(usize, Chain)| chain.is_flawless();
        let (usual, is_possible) = ([known.joined, known.on_wire], |len: &usize| {
            lens.contains(len)
        });
        // A multiple of the true length makes a chain too, but of fewer links that skip keys.
        let strength = |(len, chain): &(usize, Chain)| {
            (
                chain.strength(),
                usual.contains(len),
                record.len.is_multiple_of(*len),
            )
        };
        let found = (known.all().into_iter().filter(is_possible))
            .find_map(|len| chain_of(len).filter(is_flawless))
            .or_else(|| lens.clone().filter_map(chain_of).max_by_key(strength));
        let doubtful = |len| Split {
            len,
            is_certain: false,
        };
        match found {
            Some((len, chain))
                if usual.contains(&len)
                    || chain.states_lengths && (self.is_given || known.steady == len) =>
            {
                let is_certain = true;
                Some(Split { len, is_certain })
            }
            Some((len, chain)) if chain.bits > 0 || record.is_offloaded => Some(doubtful(len)),
            // Its own pieces may show nothing, as where the count begins again.
            _ => {
                let half =
                    record.len / 2 * usize::from(record.is_offloaded && record.len > USUAL_MAX_LEN);
                known
                    .all()
                    .into_iter()
                    .chain([half])
                    .find(is_possible)
                    .map(doubtful)
            }
        }
    }

    fn settle(&self, records: &[Record<'_>], found: usize, known: Lengths) -> Option<usize> {
        let own = *records.first()?;
        let divisors = records.iter().flat_map(|one| {
            let counts = (1..=MAX_DATAGRAMS).filter(|&count| one.len.is_multiple_of(count));
            counts.map(|count| one.len / count)
        });
        // Data that counts does so in pieces of many lengths.
        let is_strong = (self.best(own, found)).is_some_and(|chain| chain.bits >= ENOUGH_BITS);
        let is_other = |&len: &usize| {
            len >= START_LEN
                && !len.is_multiple_of(found)
                && (!is_strong || found.is_multiple_of(len))
        };
        let others = divisors.filter(|len| own.is_offloaded && is_other(len));
        let lens: BTreeSet<_> = others.chain(known.all()).chain([found]).collect();
        let evidence = |len: usize| {
            let agreement = (len == found).then(|| self.agreement(records, len, known));
            Some((
                self.kinship(records, len, known, len == found)
                    .max(agreement.flatten())?,
                len,
            ))
        };
        let possible = own.len.div_ceil(MAX_DATAGRAMS).max(1)..own.bytes.len();
        let lens = lens.into_iter().filter(|len| possible.contains(len));
        lens.filter_map(evidence).max().map(|(_, len)| len)
    }
}

/// The evidence that the pieces of all these records make one count, in whatever order.
fn agree(layout: &Layout, records: &[Record<'_>], len: usize) -> Option<u32> {
    let mut bits = DIVISOR_BITS * u32::from(records[0].len.is_multiple_of(len));
    let (mut exact, mut links, mut confirmations, mut objections) = (0, 0, 0, 0);
    // A record's first piece follows the one before it, however that is cut.
    let mut has_links = false;
    let (mut chained, mut steps, mut keys) = (0, 0_u64, 0);
    for (index, &record) in records.iter().enumerate() {
        let chain = Chain::new(layout, record, len);
        if let Some(chain) = chain {
            (bits, exact, links) = (bits + chain.bits, exact + chain.exact, links + chain.links);
            chained += 1;
            has_links |= chain.bits > 0;
        }
        // A record of another size may hold datagrams of another length.
        let is_telling = chain.is_some() || record.len == records[0].len;
        let Some(&next) = records.get(index + 1).filter(|_| is_telling) else {
            continue;
        };
        match chain::join(layout, record, next, len) {
            Link::Exact(more) if chain.is_some() => {
                (confirmations, bits) = (confirmations + 1, bits + more);
            }
            Link::Broken if index == 0 && chain.is_none() => return None,
            Link::Broken if !chain.is_some_and(|own| own.states_lengths) => objections += 1,
            _ => {}
        }
        let [rise, own] = chain::room(layout, [record, next], len).unwrap_or_default();
        (steps, keys) = (steps.saturating_add(rise), keys + own);
    }
    let is_borne_out = objections == 0 || confirmations > objections;
    // Heavy loss or reordering leaves few neighbours, but then every record has near keys.
    let is_dense = 4 * (exact + confirmations) > links || chained >= CHAINED.max(records.len());
    // The records' own keys rise too slowly to have all the pieces' between them. Those are then
    // data that counts, as a test pattern does.
    let is_crowded = keys > 0 && steps <= 2 * keys / 3;
    (has_links && is_dense && is_borne_out && !is_crowded).then_some(bits)
}

/// Whether a counter rises by one from each record to the next, which leaves their pieces no keys.
/// Samples of few values would pass for those.
fn are_numbered(records: &[Record<'_>]) -> bool {
    let rises = |field: Field| {
        let next =
            |two: &[Record<'_>]| Some(field.read(two[0].bytes)? + 1 == field.read(two[1].bytes)?);
        records.windows(2).all(|two| next(two) == Some(true))
    };
    let fields = || counters([records[0].bytes, records[1].bytes], records[0].len);
    records.len() >= CHAINED && fields().into_iter().flatten().flatten().any(rises)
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
fn counters([first, second]: [&[u8]; 2], len: usize) -> Option<[Option<Field>; 4]> {
    if len < START_LEN || (len, *first.first()?) == TRANSPORT_PACKET {
        return None;
    }
    let mut pairs = first.iter().zip(second).take(START_LEN);
    let (at, rise) = (pairs.by_ref().enumerate())
        .find_map(|(at, (a, b))| (a != b).then(|| (at, b.wrapping_sub(*a))))?;
    // A few datagrams may be lost or out of order.
    if rise.min(rise.wrapping_neg()) > REACH {
        return None;
    }
    let is_carried = |&(a, b): &(&u8, &u8)| a.abs_diff(*b) > u8::MAX - REACH;
    let end = at + 1 + pairs.take_while(is_carried).count();
    let big = |width| Some(Field::be(end.checked_sub(width)?, width));
    Some([
        big(4),
        big(2),
        Some(Field::le(at, 4)),
        Some(Field::le(at, 2)),
    ])
}
