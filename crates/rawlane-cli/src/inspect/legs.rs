//! Pairs of streams that carry the same packets, as the legs of ST 2022-7 do.

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};

use rawlane::Format;

use super::guess::{Guess, Key};
use super::survey::{Packet, Stream};

/// For each stream, the index of the other leg of its pair.
pub fn partners(streams: &[Stream], guesses: &[Option<Guess>]) -> Vec<Option<usize>> {
    let contents = |(stream, guess): (&Stream, &Option<Guess>)| -> HashSet<u64> {
        let digest = match guess.as_ref().map(|guess| guess.key) {
            None => return HashSet::new(),
            Some(Key::Preset(Format::Rtp | Format::St2110_20)) => digest_without_ssrc,
            Some(_) => |packet: &Packet| packet.digest,
        };
        stream.sample.iter().map(digest).collect()
    };
    let contents: Vec<_> = streams.iter().zip(guesses).map(contents).collect();
    let mut partners = vec![None; contents.len()];
    for (first, these) in contents.iter().enumerate() {
        let is_twin = |those: &HashSet<u64>| {
            let shared = these.intersection(those).count();
            shared > 1 && 3 * shared >= these.len().min(those.len())
        };
        let mut later = (first + 1..contents.len()).filter(|_| partners[first].is_none());
        if let Some(second) =
            later.find(|&second| partners[second].is_none() && is_twin(&contents[second]))
        {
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
