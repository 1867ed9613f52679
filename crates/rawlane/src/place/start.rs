//! Which of the first packets are the stream, and how long its payloads are.

use super::counter::Counter;
use super::hold::Hold;
use super::{Flow, Settings};
use crate::layout::Packet;

/// How many packets show the payloads' size, and how many show where the count is.
const SAMPLE: u64 = 64;
const QUORUM: u64 = 16;
/// A sample that is good enough to end a short silence with.
const SMALL_SAMPLE: usize = 8;

#[derive(Debug)]
pub(super) struct Start {
    /// The stream's first packet to arrive. Any before it are strays or foreign.
    pub first: Packet,
    /// A payload length for each key, in key order.
    pub lens: Vec<usize>,
}

/// `None` if it is too early to say.
pub(super) fn find(hold: &Hold, settings: &Settings, flow: Flow) -> Option<Start> {
    let given_len = settings.layout.payload_len;
    let wanted = given_len
        .map_or(SAMPLE, |_| QUORUM)
        .min(settings.limit.unwrap_or(u64::MAX));
    let is_complete = hold.suspects().len() as u64 >= wanted || flow == Flow::Ended;
    if !is_complete && flow == Flow::Running {
        return None;
    }
    let counter = Counter::of(settings);
    let packets = hold.suspects().map(|suspect| &suspect.packet);
    let has_company = |one: &&Packet| {
        let mut others = packets
            .clone()
            .filter(|other| other.source == one.source && other.key != one.key);
        others.any(|other| counter.is_near(one.key, other.key))
    };
    let first = packets
        .clone()
        .find(has_company)
        .or(packets.clone().next())?;

    let others = packets.clone().filter(|other| other.source == first.source);
    let mut sample: Vec<_> = others
        .filter(|other| other.key == first.key || has_company(other) == has_company(&first))
        .map(|packet| {
            (
                counter.distance(first.key, packet.key),
                packet.payload.len(),
            )
        })
        .collect();
    // Of a key that came twice, the length that most others have.
    let lens: Vec<_> = sample.iter().map(|&(_, len)| len).collect();
    let rarity = |len| lens.iter().filter(|&&other| other != len).count();
    sample.sort_by_key(|&(key, len)| (key, rarity(len)));
    sample.dedup_by_key(|&mut (key, _)| key);

    // One packet before a silence may be a stray, unless it has the very size that was given.
    let is_enough = match (given_len, flow) {
        (Some(len), _) => sample.len() > 1 || len == first.payload.len(),
        (None, Flow::Paused) => sample.len() >= SMALL_SAMPLE,
        (None, _) => sample.len() > 1,
    };
    (is_complete || is_enough).then(|| Start {
        first: first.clone(),
        lens: sample.into_iter().map(|(_, len)| len).collect(),
    })
}
