//! Pairs of streams that carry the same packets, as the legs of ST 2022-7 do.

use std::collections::{HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};

use super::signatures;
use super::survey::{Packet, Stream};
use super::tally::histogram;

const LOOKED_AT: usize = 16_384;

/// For each stream, the index of the other leg of its pair.
pub fn partners(streams: &[Stream]) -> Vec<Option<usize>> {
    let (mut partners, mut sizes) = (vec![None; streams.len()], Vec::new());
    let mut last_seen_in = HashMap::new();
    for (second, stream) in streams.iter().enumerate() {
        let digest = match signatures::is_rtp(&stream.sample) {
            true => digest_without_ssrc,
            false => |packet: &Packet| packet.digest,
        };
        let digests: HashSet<_> = stream.sample.iter().take(LOOKED_AT).map(digest).collect();
        sizes.push(digests.len());
        let earlier = digests.into_iter();
        let earlier = earlier.filter_map(|digest| last_seen_in.insert(digest, second));
        let is_twin = |&(first, shared): &(usize, usize)| {
            partners[first].is_none() && shared > 1 && 3 * shared >= sizes[first].min(sizes[second])
        };
        if let Some((first, _)) = histogram(earlier).into_iter().find(is_twin) {
            (partners[first], partners[second]) = (Some(second), Some(first));
        }
    }
    partners
}

/// The legs may each have an SSRC of their own.
fn digest_without_ssrc(packet: &Packet) -> u64 {
    let mut hasher = DefaultHasher::new();
    (packet.bytes.get(..8), packet.bytes.get(12..)).hash(&mut hasher);
    hasher.finish()
}
