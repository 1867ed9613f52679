//! Where an unknown header ends. Nothing in a packet proves it. Header left in the file is a
//! nuisance and payload stripped is a loss, so only the key is stripped, and the likely end is a hint.

use super::counter::SEARCHED;
use super::number::{Field, Pair};
use super::survey::Packet;
use super::tally::{commonest, distinct, share};

/// More constant bytes before a key may well be quiet data.
const MAX_CONSTANT: usize = 16;
/// So many changing bytes in a row are payload.
const RUN: usize = 16;
/// Quiet bytes after the last field are more likely payload than a header this much longer.
const MAX_UNEXPLAINED: usize = 56;
const LOOKED_AT: usize = 512;
/// A byte of types or flags has no more values.
const FEW_VALUES: usize = 4;
/// So many bytes may be a checksum, if a round payload is left.
const MAX_CHECKSUM: usize = 4;

/// The bytes that can be stripped: the known `fields`, and a few before them that never change.
pub fn safe_len(packets: &[&Packet], fields: &[Field]) -> usize {
    let end = fields.iter().map(Field::end).max().unwrap_or(0);
    let known = |at: usize| {
        fields
            .iter()
            .fold(0, |bits, field| bits | field.bits_at(at))
    };
    let changing = |at: usize| {
        let bytes = packets.iter().filter_map(|packet| packet.bytes.get(at));
        let (any, all) = bytes.fold((0, u8::MAX), |(any, all), byte| (any | byte, all & byte));
        any & !all
    };
    let is_short = (0..end).filter(|&at| known(at) == 0).count() <= MAX_CONSTANT;
    // Where constant bytes run on from a field's end, nothing shows which of them are its own.
    let has_clear_end = || end == 0 || changing(end - 1) != 0 || changing(end) != 0;
    let has_payload = packets.iter().any(|packet| packet.len > end);
    let is_safe = is_short
        && has_payload
        && has_clear_end()
        && (0..end).all(|at| changing(at) & !known(at) == 0);
    if is_safe { end } else { 0 }
}

/// `fields` are the known ones, and `stated` is a length that the format suggests.
pub fn likely_len(pairs: &[Pair<'_>], fields: &[Field], stated: Option<usize>) -> usize {
    let pairs = &pairs[..pairs.len().min(LOOKED_AT)];
    let fields_end = fields.iter().map(Field::end).max().unwrap_or(0);
    if fields_end > SEARCHED {
        return 0;
    }
    let holds_no_data = |&len: &usize| {
        let unexplained = (0..len).filter(|&at| !is_explained(at, pairs, fields, fields_end));
        let allowed = MAX_CHECKSUM * usize::from(leaves_round_payload(pairs, len));
        unexplained.take(allowed + 1).count() <= allowed
    };
    let likely = stated.map_or_else(
        || payload_start(pairs, fields_end),
        |len| len.max(fields_end),
    );
    let lens = [likely, fields_end.min(likely)];
    lens.into_iter().find(holds_no_data).unwrap_or(0)
}

/// Whether this byte behaves as a header's do: it is a key, a constant, a flag, a length or a clock.
fn is_explained(at: usize, pairs: &[Pair<'_>], fields: &[Field], fields_end: usize) -> bool {
    let is_known = |part: &Field| fields.iter().any(|field| field.overlaps(part));
    let is_constant = share(pairs, |[a, b]| a.bytes.get(at) != b.bytes.get(at)) <= 0.01;
    let is_flag = || {
        let values = distinct(pairs.iter().map(|pair| pair[1].bytes.get(at)));
        at < fields_end && values <= FEW_VALUES.min(pairs.len() / 4)
    };
    let only_rises = |field: Field| {
        let rises = pairs.iter().map(|&pair| field.rise(pair));
        share(rises.filter(|&rise| rise > 0), |rise| {
            rise < field.max() / 16
        }) >= 0.95
    };
    let is_length = |field: Field| {
        let rest = |packet: &Packet| Some(field.read(packet)?.wrapping_sub(packet.len as u64));
        (pairs.iter()).all(|[a, b]| rest(a).is_some() && rest(a) == rest(b))
    };
    let around = |width: usize| {
        let offsets = at.saturating_sub(width - 1)..=at;
        offsets.flat_map(move |offset| [true, false].map(|big| Field::whole(offset, width, big)))
    };
    let mut numbers = [2, 4, 8]
        .into_iter()
        .flat_map(around)
        .filter(|field| !is_known(field));
    is_known(&Field::whole(at, 1, true))
        || is_constant
        || is_flag()
        || numbers.any(|field| is_length(field) || only_rises(field))
}

fn leaves_round_payload(pairs: &[Pair<'_>], header_len: usize) -> bool {
    let lens = pairs
        .iter()
        .map(|pair| pair[0].len.saturating_sub(header_len));
    commonest(lens).is_some_and(|(len, share)| {
        share > 0.9
            && len >= 64
            && (len.is_power_of_two() || len.is_multiple_of(256) || len.is_multiple_of(188))
    })
}

/// Where the bytes start to change in every packet, or leave a round length.
fn payload_start(pairs: &[Pair<'_>], fields_end: usize) -> usize {
    let captured = pairs
        .iter()
        .flatten()
        .map(|packet| packet.bytes.len())
        .min()
        .unwrap_or(0);
    let changes = |at: usize| share(pairs, |[before, after]| before.bytes[at] != after.bytes[at]);
    let starts_run = |&at: &usize| (at..captured.min(at + RUN)).all(|at| changes(at) >= 0.3);
    let is_round = |&at: &usize| leaves_round_payload(pairs, at);
    if pairs
        .iter()
        .flatten()
        .all(|packet| packet.len <= fields_end)
    {
        return 0;
    } else if is_round(&fields_end) {
        return fields_end;
    }
    // A shorter run counts only if it is all the rest, and most of the packet.
    let is_long = |at: &usize| at + RUN <= captured || 2 * at <= captured + fields_end;
    let searched = fields_end..captured.min(SEARCHED);
    let Some(noise) = searched.filter(is_long).find(starts_run) else {
        return (fields_end..captured.min(fields_end + 8))
            .find(is_round)
            .unwrap_or(fields_end);
    };
    // The low bytes of a big-endian clock at the header's end look like payload.
    let follows_clock = noise > fields_end && changes(noise - 1) > 0.0;
    let latest = if follows_clock { noise + 4 } else { noise };
    let round = (fields_end.max(noise.saturating_sub(8))..=latest)
        .rev()
        .find(is_round);
    round.unwrap_or(if noise > fields_end + MAX_UNEXPLAINED {
        fields_end
    } else if follows_clock {
        noise.next_multiple_of(4).min(captured - 1)
    } else {
        noise
    })
}
