//! Message feeds: a counter that rises by what another field of the packet before says.

use super::counter::{Counter, ENOUGH_PAIRS, LEAST_FIT};
use super::number::{Extent, Field, Pair, Start};
use super::survey::Packet;
use super::tally::{commonest, share};

/// How far into the payload the counter and the count may lie.
const SEARCHED: usize = 64;
const LOOKED_AT: usize = 16_384;
/// Every place is tried on this many pairs of each kind.
const GLANCE: usize = 64;

/// The counters that fit, the one with the smallest counts first: a feed may count its bytes too.
pub fn find(packets: &[&Packet]) -> Vec<Counter> {
    let packets = &packets[..packets.len().min(LOOKED_AT)];
    let mut lens: Vec<_> = packets.iter().map(|packet| packet.bytes.len()).collect();
    lens.sort_unstable();
    // Heartbeats are short and may be rare, so only a packet that lacks the count is left out.
    let end = lens
        .get(lens.len() / 20)
        .map_or(0, |&len| len.min(SEARCHED));
    let mut counters: Vec<_> = (0..end)
        .flat_map(|at| counted_at(at, packets, end))
        .collect();
    let total = |count: Field| {
        let counts = packets.iter().filter_map(|packet| count.read(packet));
        counts.sum::<u64>()
    };
    counters.sort_by_cached_key(|counter| {
        let rank = (counter.count.map(total), counter.is_narrow());
        (rank, -counter.likelihood)
    });
    counters
}

/// Those whose count has its low byte `at`.
fn counted_at(at: usize, packets: &[&Packet], end: usize) -> Vec<Counter> {
    let counts = packets.iter().filter_map(|packet| packet.bytes.get(at));
    let Some((&usual, _)) = commonest(counts.filter(|&&count| count != 0)) else {
        return Vec::new();
    };
    // A plain counter explains the usual pairs as well, however few the others are.
    let (mut usual_pairs, mut telling) = (Vec::new(), Vec::new());
    let (mut last, mut follows_heartbeat): (Option<&Packet>, _) = (None, false);
    for &packet in packets {
        if packet.bytes.get(at) == Some(&0) {
            follows_heartbeat = true;
        } else if packet.bytes.len() >= end {
            match last.replace(packet) {
                Some(last) if follows_heartbeat || last.bytes[at] != usual => {
                    telling.push([last, packet]);
                }
                last => usual_pairs.extend(last.map(|last| [last, packet])),
            }
            follows_heartbeat = false;
        }
    }
    let pairs = [&telling[..], &usual_pairs].concat();
    let measure = |start: Start| {
        let agrees = |[a, b]: &Pair<'_>| {
            b.bytes[start.byte].wrapping_sub(a.bytes[start.byte]) == a.bytes[at]
        };
        let fits = |pairs: &[Pair<'_>]| share(pairs.iter().take(GLANCE), agrees) >= LEAST_FIT;
        let is_count = fits(&telling) && (usual_pairs.len() < ENOUGH_PAIRS || fits(&usual_pairs));
        (is_count && pairs.len() >= ENOUGH_PAIRS).then_some(())?;

        let byte = Field::whole(at, 1, true);
        let wide = Field::whole(at & !1, 2, start.is_big_endian);
        let rises =
            |count: Field| move |pair: Pair<'_>| count.read(pair[0]).filter(|_| agrees(&pair));
        let [by_byte, by_wide] =
            [byte, wide].map(|count| Extent::measure(start, &pairs, 8, rises(count)));
        let is_wide = at % 2 == usize::from(start.is_big_endian)
            && by_wide.most >= by_byte.most
            && by_wide.fit >= by_byte.fit;
        let (count, extent) = match is_wide {
            true => (wide, by_wide),
            false => (byte, by_byte),
        };
        let reading = Field::around(start, extent, &pairs, false, true)?;
        let is_apart = reading.spare_bits == 0 && !reading.field.overlaps(&count);
        (is_apart && are_heartbeats_empty(count, packets)).then(|| Counter {
            count: Some(count),
            ..Counter::new(reading, 1, extent, share(&pairs, agrees))
        })
    };
    let starts = Start::all(0..end).filter(|start| start.bit == 0 && start.byte != at);
    starts.filter_map(measure).collect()
}

/// Heartbeats are not written, so no packet with data may pass for one.
fn are_heartbeats_empty(count: Field, packets: &[&Packet]) -> bool {
    let lens = |is_heartbeat: bool| {
        let is_of_kind = move |packet: &&&Packet| {
            (count.read(packet)).is_some_and(|count| (count == 0) == is_heartbeat)
        };
        packets.iter().filter(is_of_kind).map(|packet| packet.len)
    };
    lens(true).max() < lens(false).min()
}

/// Where the first message may start: a heartbeat's length, or what messages of one size leave.
pub fn header_len(count: Field, packets: &[&Packet]) -> Option<usize> {
    let sizes = packets.iter().take(LOOKED_AT);
    let sizes = sizes.filter_map(|packet| Some((count.read(packet)? as usize, packet.len)));
    let heartbeat = sizes.clone().filter(|&(count, _)| count == 0).min();
    let data = sizes.filter(|&(count, _)| count > 0);
    let ((fewest, shortest), (most, longest)) = (data.clone().min()?, data.clone().max()?);
    let rest = || {
        let message = longest.checked_sub(shortest)?.checked_div(most - fewest)?;
        let rest = shortest.checked_sub(fewest * message)?;
        (data
            .clone()
            .all(|(count, len)| len == rest + count * message))
        .then_some(rest)
    };
    heartbeat
        .map(|(_, len)| len)
        .into_iter()
        .chain(rest())
        .min()
}
