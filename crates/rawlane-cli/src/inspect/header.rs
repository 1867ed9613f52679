//! Where an unknown header ends. Nothing in a packet proves it, so in doubt it is taken as short:
//! header left in the file is a nuisance, and payload stripped is a loss.

use super::counter::SEARCHED;
use super::number::Pair;
use super::tally::{commonest, share};

/// So many changing bytes in a row are payload.
const RUN: usize = 16;
/// Quiet bytes after the last field are more likely payload than a header this much longer.
const MAX_UNEXPLAINED: usize = 56;
const LOOKED_AT: usize = 512;

/// `fields_end` is where the last known field ends.
pub fn len(pairs: &[Pair<'_>], fields_end: usize) -> usize {
    let pairs = &pairs[..pairs.len().min(LOOKED_AT)];
    let captured = pairs
        .iter()
        .flatten()
        .map(|packet| packet.bytes.len())
        .min()
        .unwrap_or(0);
    let changes = |at: usize| share(pairs, |[before, after]| before.bytes[at] != after.bytes[at]);
    let starts_run = |&at: &usize| (at..captured.min(at + RUN)).all(|at| changes(at) >= 0.3);
    let is_round = |&at: &usize| {
        let lens = pairs.iter().map(|pair| pair[0].len.saturating_sub(at));
        commonest(lens).is_some_and(|(len, share)| {
            share > 0.9
                && len >= 64
                && (len.is_power_of_two() || len.is_multiple_of(256) || len.is_multiple_of(188))
        })
    };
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
