//! Restarts, changes of shape, and sources that come, go and misbehave. No payload may vanish.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use fastrand::Rng;

use super::*;
use crate::SegmentCause::{self, *};
use crate::SourceField;

const SECOND: u64 = 1_000_000_000;
const HEADER_LEN: usize = 9;

fn packet(key: u64, source: u8, tag: u64, len: usize) -> Sent {
    [&key.to_be_bytes()[..], &[source], &payload(tag, len)]
        .concat()
        .into()
}

fn layout(has_sources: bool) -> Layout {
    let layout = spelled(HEADER_LEN, "0:u64be");
    match has_sources {
        true => layout.source(SourceField::Field(field("8:u8"))),
        false => layout,
    }
}

/// The outcome by copying and by landing, each with the datagrams that were kept aside.
fn both_ways(layout: &Layout, window: usize, packets: &[Sent]) -> [(Outcome, Vec<Vec<u8>>); 2] {
    [by_copying, by_landing].map(|way| {
        let aside = Arc::new(Mutex::new(Vec::new()));
        let kept = Arc::clone(&aside);
        let builder = Receiver::builder(layout.clone())
            .window(window)
            .max_fill(1 << 16);
        let builder = builder.memory(8 << 20).on_unplaced(move |packet| {
            let udp = crate::wire::parse_ethernet(packet.frame).unwrap();
            kept.lock().unwrap().push(udp.payload.to_vec());
        });
        let outcome = way(builder, packets).unwrap();
        let aside = std::mem::take(&mut *aside.lock().unwrap());
        let (report, kept) = (&outcome.report, aside.len() as u64);
        assert!((report.unplaced..=report.unplaced + report.outcomes.duplicate).contains(&kept));
        (outcome, aside)
    })
}

fn causes(outcome: &Outcome) -> Vec<SegmentCause> {
    outcome
        .report
        .segments
        .iter()
        .map(|one| one.cause)
        .collect()
}

/// Whether the report leads to this datagram's payload. Where sizes vary, it gives only the segment.
fn is_found(outcome: &Outcome, datagram: &[u8], anywhere: &HashSet<&[u8]>) -> bool {
    let (key, source) = (
        u64::from_be_bytes(*datagram.first_chunk().unwrap()),
        datagram[8],
    );
    let (payload, segments) = (&datagram[HEADER_LEN..], &outcome.report.segments);
    segments
        .iter()
        .zip(&outcome.offsets)
        .any(|(segment, &offset)| {
            let Some(len) = segment.payload_len else {
                return anywhere.contains(&payload[..8])
                    && anywhere.contains(&payload[payload.len() - 8..]);
            };
            let column = match &segment.sources[..] {
                [] => Some(0),
                ids => ids.iter().position(|id| *id == source.to_string()),
            };
            let row = key
                .checked_sub(segment.first_key)
                .filter(|&row| row < segment.keys);
            row.zip(column).is_some_and(|(row, column)| {
                let slot = row as usize * segment.sources.len().max(1) + column;
                outcome.file[offset + slot * len as usize..].starts_with(payload)
            })
        })
}

/// A sender's life, with faults if `rarity` is not 0.
fn life(random: &mut Rng, has_sources: bool, rarity: u32) -> Vec<Sent> {
    let (mut packets, mut tag) = (Vec::new(), 0);
    let (mut key, mut len, mut sources) = (
        random.u64(..2000),
        24,
        if has_sources { 0..3 } else { 0..1 },
    );
    for _ in 0..random.usize(2..7) {
        let (first, odd_source) = (packets.len(), random.u8(..12));
        for _ in 0..[2, 20, 300, 900][random.usize(..4)] {
            for source in sources.clone() {
                let is_odd = has_sources && rarity > 0 && source == odd_source;
                tag += 1;
                packets.push(packet(
                    key + u64::from(is_odd) * 1_000_000,
                    source,
                    tag,
                    len,
                ));
                let last = packets.len() - 1;
                match random.u32(..8 * rarity.max(1)) {
                    _ if rarity == 0 => {}
                    0 => drop(packets.pop()),
                    1 => packets.push(packets[last - random.usize(..=last - first).min(5)].clone()),
                    2 => packets.swap(last, last - random.usize(..=last - first).min(200)),
                    3 => packets.push(packet(key, source, tag << 32, len)),
                    4 => packets[last] = packet(key, source, tag, random.usize(8..80)),
                    5 => packets.push(packet(random.u64(..), random.u8(..6), tag << 32, len)),
                    _ => {}
                }
            }
            key += 1;
        }
        if let Some(first) = packets.get_mut(first).filter(|_| random.bool()) {
            first.wait = 2 * SECOND;
        }
        match random.u8(..6) {
            0 | 1 => key = 0,
            2 => key += random.u64(..5000) * u64::from(rarity > 0),
            3 if has_sources => sources.end += 1,
            4 if has_sources && rarity > 0 && sources.len() > 1 => sources.start += 1,
            _ => len = random.usize(8..80),
        }
    }
    packets
}

#[test]
fn every_payload_is_where_the_report_says_or_is_kept_aside() {
    let cases = std::env::var("PROPTEST_CASES").map_or(150, |cases| cases.parse().unwrap());
    for seed in 0..cases {
        let mut random = Rng::with_seed(seed);
        let (has_sources, rarity) = (random.bool(), [0, 10, 200][random.usize(..3)]);
        let packets = life(&mut random, has_sources, rarity);
        for (outcome, aside) in both_ways(&layout(has_sources), 128, &packets) {
            let (aside, anywhere): (HashSet<_>, _) =
                (aside.iter().collect(), outcome.file.windows(8).collect());
            let is_gone = |sent: &&Sent| {
                !aside.contains(&sent.bytes) && !is_found(&outcome, &sent.bytes, &anywhere)
            };
            let gone = packets.iter().position(|sent| is_gone(&sent));
            let key = gone.map(|index| &packets[index].bytes[..HEADER_LEN]);
            assert_eq!(gone, None, "seed {seed}, {key:?}: {:?}", outcome.report);
        }
    }
}

fn runs(runs: &[(std::ops::Range<u64>, usize)]) -> (Vec<Sent>, Vec<u8>) {
    let all = runs
        .iter()
        .flat_map(|(keys, len)| keys.clone().map(move |key| (key, *len)));
    let packets: Vec<_> = all
        .zip(0..)
        .map(|((key, len), tag)| packet(key, 0, tag, len))
        .collect();
    let file = packets
        .iter()
        .flat_map(|sent| sent.bytes[HEADER_LEN..].to_vec())
        .collect();
    (packets, file)
}

#[test]
fn runs_of_any_length_follow_each_other_whole() {
    let lens = [1, 2, 5, 16, 17, 70, 129, 700];
    for (first, second, third) in lens
        .iter()
        .flat_map(|&first| lens.map(|second| (first, second, 40)))
    {
        let (packets, file) = runs(&[(0..first, 16), (0..second, 16), (0..third, 16)]);
        for (outcome, aside) in both_ways(&layout(false), 128, &packets) {
            assert_eq!(
                causes(&outcome),
                [Start, Restart, Restart],
                "{first} {second}: {:?}",
                outcome.report
            );
            assert_eq!((outcome.has_file(&file).report.lost, aside.len()), (0, 0));
        }
    }
}

#[test]
fn another_size_is_a_segment_and_loss_at_its_edge_is_counted() {
    let (packets, _) = runs(&[(0..500, 32), (503..900, 48), (900..1500, 16)]);
    for (outcome, aside) in both_ways(&layout(false), 128, &packets) {
        let segments = outcome.report.segments.iter();
        let shapes: Vec<_> = segments
            .map(|one| (one.cause, one.first_key, one.keys, one.payload_len))
            .collect();
        let expected = [
            (Start, 0, 503, Some(32)),
            (PayloadLen, 503, 397, Some(48)),
            (PayloadLen, 900, 600, Some(16)),
        ];
        assert_eq!((&shapes[..], aside.len()), (&expected[..], 0));
        assert_eq!(
            outcome.has_gaps(&[(500, 3)]).offsets,
            [0, 503 * 32, 503 * 32 + 397 * 48]
        );
    }
}

#[test]
fn a_stated_size_is_enforced_and_what_exceeds_it_is_kept_aside() {
    let (packets, _) = runs(&[(0..100, 32), (100..200, 48)]);
    for (outcome, aside) in both_ways(&layout(false).payload_len(32), 128, &packets) {
        assert_eq!((causes(&outcome), outcome.file.len()), (vec![Start], 3200));
        assert!(
            aside
                .iter()
                .eq(packets[100..].iter().map(|sent| &sent.bytes))
        );
    }
}

#[test]
fn a_source_that_comes_late_gets_a_column() {
    let row = |key: u64| {
        (0..2 + u8::from(key >= 600))
            .rev()
            .map(move |id| packet(key, id, key << 8 | u64::from(id), 16))
    };
    let packets: Vec<_> = (0..1000).flat_map(row).collect();
    for (outcome, aside) in both_ways(&layout(true), 128, &packets) {
        let report = &outcome.report;
        assert_eq!(
            (causes(&outcome), report.lost, aside.len()),
            (vec![Start, Sources], 0, 0)
        );
        assert_eq!(
            (
                report.segments[1].first_key,
                &report.segments[1].sources[..]
            ),
            (600, &["0", "1", "2"].map(String::from)[..])
        );
        assert!(
            report
                .sources
                .iter()
                .map(|one| one.placed)
                .eq([1000, 1000, 400])
        );
    }
}

#[test]
fn an_outage_of_more_than_the_counter_is_counted_by_the_timestamps() {
    for lost in [30_000, 40_000, 70_000, 200_000] {
        let packet = |key: u64| {
            let mut datagram = rtp(key, 7, false, &payload(key, 8));
            datagram[4..8].copy_from_slice(&(key as u32 / 100 * 1500).to_be_bytes());
            datagram
        };
        let packets = (0..3000).chain(3000 + lost..6000 + lost).map(packet);
        let outcome = receive(Layout::rtp(), packets);
        assert_eq!(outcome.has_gaps(&[(3000, lost)]).report.restarts, 0);
    }
}

#[test]
fn a_change_loses_nothing_while_a_source_lags() {
    for (laggard, joins) in [(1, false), (1, true), (4, true), (9, true)] {
        let row = |time: u64| {
            (0..5).filter_map(move |id: u8| {
                let key = time.checked_sub(if id == laggard { 40 } else { 0 })?;
                let len = if key >= 600 && !joins { 24 } else { 16 };
                let is_sent = key < 1200 && (id < 4 || (joins && key >= 600));
                is_sent.then(|| packet(key, id, key << 8 | u64::from(id), len))
            })
        };
        let packets: Vec<_> = (0..1240).flat_map(row).collect();
        for (outcome, aside) in both_ways(&layout(true), 128, &packets) {
            let report = &outcome.report;
            assert_eq!(
                (report.segments.len(), report.lost, aside.len()),
                (2, 0, 0),
                "{report:?}"
            );
        }
    }
}

#[test]
fn a_few_strays_add_no_source_and_old_packets_after_a_pause_are_no_restart() {
    let row = |key: u64| {
        (0..4 + u8::from((900..904).contains(&key))).map(move |id| packet(key, id, key, 16))
    };
    for (outcome, aside) in both_ways(
        &layout(true),
        128,
        &(0..1500).flat_map(row).collect::<Vec<_>>(),
    ) {
        assert_eq!(
            (causes(&outcome), outcome.report.lost, aside.len()),
            (vec![Start], 0, 4)
        );
    }
    let mut packets: Vec<_> = (0..200)
        .chain(180..300)
        .map(|key| packet(key, 0, key, 16))
        .collect();
    packets[200].wait = SECOND;
    for (outcome, _) in both_ways(&layout(false), 128, &packets) {
        assert_eq!(
            (causes(&outcome), outcome.report.outcomes.duplicate),
            (vec![Start], 20)
        );
    }
}
