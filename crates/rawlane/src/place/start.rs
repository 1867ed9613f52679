//! Which of the first packets are the stream, and how long its payloads are.

use super::counter::Counter;
use super::hold::Hold;
use super::packet::Packet;
use super::survey::usual;
use super::{Flow, Settings};
use crate::layout::{Mark, Role};

/// How many packets show the payloads' size, and how many show where the count is.
const SAMPLE: u64 = 64;
const QUORUM: u64 = 16;
/// A sample that is good enough to end a short silence with.
const SMALL_SAMPLE: usize = 8;

#[derive(Debug)]
pub(super) struct Start {
    /// The stream's first packet to arrive. Any before it are strays or foreign.
    pub first: Packet,
    /// Of the one with the lowest key.
    pub lowest: Mark,
    /// A payload length for each slot, in order, without the short ones that end a frame.
    pub lens: Vec<usize>,
    /// What the usual packet has stripped, and what it has kept of its header.
    pub header_len: usize,
    pub kept_header_len: usize,
}

/// `None` if it is too early to say.
pub(super) fn find(
    hold: &Hold,
    counter: Counter,
    known_len: Option<usize>,
    settings: &Settings,
    flow: Flow,
) -> Option<Start> {
    let (limit, names_sessions) = (settings.limit, settings.layout.counts_messages());
    let wanted = known_len
        .map_or(SAMPLE, |_| QUORUM)
        .min(limit.unwrap_or(u64::MAX));
    let is_complete = hold.suspects().len() as u64 >= wanted || flow == Flow::Ended;
    if !is_complete && flow == Flow::Running {
        return None;
    }
    let packets = hold.suspects().map(|suspect| &suspect.packet);
    let has_company = |one: &&Packet| {
        let mut others = packets.clone().map(|other| other.spot);
        others.any(|other| {
            other.session == one.spot.session
                && other != one.spot
                && counter.is_near(one.spot.key, other.key)
        })
    };
    // A feed's session may have just one packet left when we start to listen.
    let is_whole_session = |one: &&Packet| {
        let own = packets
            .clone()
            .filter(|other| other.spot.session == one.spot.session);
        names_sessions && own.count() == 1
    };
    let first = packets
        .clone()
        .next()
        .filter(is_whole_session)
        .or(packets.clone().find(has_company))
        .or(packets.clone().next())?;

    let others = packets
        .clone()
        .filter(|other| other.spot.session == first.spot.session);
    let mut sample: Vec<_> = others
        .filter(|other| other.spot == first.spot || has_company(other) == has_company(&first))
        .collect();
    // Of a key that came twice, the length that most others have.
    let lens: Vec<_> = sample.iter().map(|packet| packet.payload.len()).collect();
    let rarity = |len| lens.iter().filter(|&&other| other != len).count();
    let place = |packet: &Packet| {
        let spot = packet.spot;
        (
            counter.distance(first.spot.key, spot.key),
            spot.source,
            spot.part,
        )
    };
    sample.sort_by_key(|packet| (place(packet), rarity(packet.payload.len())));
    sample.dedup_by_key(|packet| place(packet));

    // One packet before a silence may be a stray, unless it has the very size that was given.
    let is_enough = match (known_len, flow) {
        (Some(len), _) => sample.len() > 1 || len + first.kept_header_len == first.payload.len(),
        (None, Flow::Paused) => sample.len() >= SMALL_SAMPLE,
        (None, _) => sample.len() > 1,
    };
    let lowest = sample
        .iter()
        .find(|other| counter.is_near(first.spot.key, other.spot.key));
    let lowest = lowest.unwrap_or(&first).mark;
    sample.retain(|packet| packet.role.is_data());
    let inner = sample.iter().filter(|packet| packet.role == Role::Data);
    let full_len = usual(inner.map(|packet| packet.payload.len())).unwrap_or(0);
    let telling = sample
        .iter()
        .filter(|packet| packet.role == Role::Data || packet.payload.len() >= full_len);
    (is_complete || is_enough).then(|| Start {
        first: first.clone(),
        lowest,
        lens: telling.map(|packet| packet.payload.len()).collect(),
        header_len: usual(sample.iter().map(|packet| packet.payload.start)).unwrap_or(0),
        kept_header_len: usual(sample.iter().map(|packet| packet.kept_header_len)).unwrap_or(0),
    })
}
