//! Restarts, changes of shape, and sources that come, go and misbehave. No payload may vanish.

use std::sync::{Arc, Mutex};

use super::*;
use crate::SegmentCause::{self, *};
use crate::SourceField;

pub(super) const SECOND: u64 = 1_000_000_000;
pub(super) const HEADER_LEN: usize = 9;

pub(super) fn packet(key: u64, source: u8, tag: u64, len: usize) -> Sent {
    [&key.to_be_bytes()[..], &[source], &payload(tag, len)]
        .concat()
        .into()
}

pub(super) fn layout(has_sources: bool) -> Layout {
    let layout = spelled(HEADER_LEN, "0:u64be");
    match has_sources {
        true => layout.source(SourceField::Field(field("8:u8"))),
        false => layout,
    }
}

/// The outcome by copying and by landing, each with the datagrams that were kept aside.
pub(super) fn both_ways(
    layout: &Layout,
    window: usize,
    packets: &[Sent],
) -> [(Outcome, Vec<Vec<u8>>); 2] {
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

pub(super) fn causes(outcome: &Outcome) -> Vec<SegmentCause> {
    outcome
        .report
        .segments
        .iter()
        .map(|one| one.cause)
        .collect()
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
fn a_run_that_begins_below_the_first_key_follows_whole() {
    // Within the window and just beyond it, of another size, and short of the first key.
    for (first, second, len) in [
        (500..900, 0..1200, 16),
        (500..2800, 0..2300, 16),
        (500..540, 0..700, 24),
        (500..900, 0..100, 16),
    ] {
        for wait in [0, 2 * SECOND] {
            let (mut packets, file) = runs(&[(first.clone(), 16), (second.clone(), len)]);
            packets[first.clone().count()].wait = wait;
            for (outcome, aside) in both_ways(&layout(false), 2048, &packets) {
                let report = &outcome.has_file(&file).report;
                assert_eq!((report.restarts, report.lost, aside.len()), (1, 0, 0));
            }
        }
    }
}

#[test]
fn packets_that_the_first_ones_overtook_are_no_restart() {
    for (overtaken, first) in [(20, 30), (40, 60), (200, 300)] {
        let keys = (overtaken..overtaken + first).chain(0..overtaken);
        let keys = keys.chain(overtaken + first..1000);
        let packets: Vec<_> = keys.map(|key| packet(key, 0, key, 16)).collect();
        for (outcome, _) in both_ways(&layout(false), 2048, &packets) {
            outcome.has_file(&file(0..1000, 16, |_| false));
            assert_eq!(causes(&outcome), [Start]);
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

#[test]
fn a_late_packet_of_the_old_segment_stays_out_of_the_new_one() {
    let (mut packets, _) = runs(&[(0..500, 32), (500..1500, 48)]);
    let late = packets.remove(495);
    packets.insert(499 + 200, late.clone());
    for (outcome, aside) in both_ways(&layout(false), 256, &packets) {
        let report = &outcome.has_gaps(&[(495, 1)]).report;
        assert_eq!(
            (report.segments[1].first_key, report.segments[1].payload_len),
            (500, Some(48))
        );
        assert_eq!(
            (report.outcomes.late, &aside[..]),
            (1, &[late.bytes.clone()][..])
        );
    }
}

#[test]
fn a_few_short_last_packets_make_no_segment() {
    let (packets, file) = runs(&[(0..500, 32), (500..504, 8)]);
    for (outcome, _) in both_ways(&layout(false), 128, &packets) {
        assert_eq!(causes(outcome.has_file(&file)), [Start]);
    }
    let row = |key| (0..12).map(move |id| packet(key, id, key, if key == 499 { 8 } else { 32 }));
    for (outcome, _) in both_ways(
        &layout(true),
        128,
        &(0..500).flat_map(row).collect::<Vec<_>>(),
    ) {
        assert_eq!(causes(&outcome), [Start]);
        assert_eq!(outcome.report.segments[0].payload_len, Some(32));
    }
}

#[test]
fn other_bytes_for_a_key_are_kept_aside_whether_or_not_its_block_has_left() {
    let (mut packets, file) = runs(&[(0..900, 16)]);
    packets.insert(605, packet(600, 0, 1 << 32, 16));
    for block in [1, 4096] {
        let (keep, kept) = std::sync::mpsc::channel();
        let builder = Receiver::builder(layout(false))
            .window(128)
            .block_packets(block);
        let builder = builder.on_unplaced(move |packet| keep.send(packet.len).unwrap());
        let outcomes = by_copying(builder, &packets)
            .unwrap()
            .has_file(&file)
            .report
            .outcomes;
        assert_eq!(
            (outcomes.duplicate, outcomes.stray, kept.try_iter().count()),
            (1, 0, 1)
        );
    }
}

/// Rows of these sources, with payloads that no other `run` has.
fn run_of(run: u64, keys: std::ops::Range<u64>, sources: &[u8]) -> Vec<Sent> {
    let one = |key: u64, id: u8| packet(key, id, run << 32 | key << 8 | u64::from(id), 16);
    let row = |key| sources.iter().map(move |&id| one(key, id));
    keys.flat_map(row).collect()
}

fn joined(packets: &[Sent]) -> Vec<u8> {
    let payloads = packets.iter().map(|sent| &sent.bytes[HEADER_LEN..]);
    payloads.flatten().copied().collect()
}

#[test]
fn a_source_joins_at_its_own_row_with_no_fill() {
    for (joins, before) in [(5, [0, 1]), (40, [1, 2]), (100, [0, 2]), (605, [0, 1])] {
        let packets = [
            run_of(0, 0..joins, &before),
            run_of(0, joins..800, &[0, 1, 2]),
        ]
        .concat();
        for (outcome, _) in both_ways(&layout(true), 128, &packets) {
            outcome.has_file(&joined(&packets)).has_gaps(&[]).is_quiet();
            assert_eq!(causes(&outcome), [Start, Sources]);
        }
    }
}

#[test]
fn a_start_in_mid_row_is_no_loss_and_lost_first_packets_are() {
    let all = run_of(0, 500..800, &[0, 1, 2]);
    for (missing, gaps, warning) in [
        (0, &[][..], "begin at different keys"),
        (1, &[(500, 1)], "may have joined"),
    ] {
        let (mut packets, mut file) = (all.clone(), joined(&all));
        packets.remove(missing);
        file[16 * missing..][..16].fill(0);
        for (outcome, _) in both_ways(&layout(true), 128, &packets) {
            outcome.has_file(&file).has_gaps(gaps).warns(warning);
        }
    }
}

#[test]
fn a_new_run_has_its_own_sources() {
    for rows in [30, 100, 600] {
        for sources in [&[0, 1, 2, 3, 4][..], &[1, 2], &[3], &[0, 1, 2], &[7, 8]] {
            let mut packets =
                [run_of(0, 0..rows, &[1, 2, 3, 4]), run_of(1, 0..25, sources)].concat();
            packets[4 * rows as usize].wait = SECOND;
            let [(outcome, _), _] = both_ways(&layout(true), 128, &packets);
            outcome.has_file(&joined(&packets)).has_gaps(&[]);
            assert_eq!(outcome.report.segments.len(), 2);
        }
    }
}

#[test]
fn the_same_payload_under_another_header_is_no_duplicate() {
    let burst = |(first, id)| (first..first + 16).map(move |key| packet(key, id, key, 16));
    let turns = (0..4).flat_map(|turn| (0..8).map(move |id| (16 * turn, id)));
    let packets: Vec<_> = turns.flat_map(burst).collect();
    for (outcome, aside) in both_ways(&layout(false), 128, &packets) {
        outcome
            .has_file(&file(0..64, 16, |_| false))
            .warns("other bytes");
        assert_eq!((outcome.report.unplaced, aside.len()), (7 * 64, 7 * 64));
    }
}

/// Three sources in step, and source 3 with the keys that `odd` gives for each of their rows.
fn beside_three<Keys: Iterator<Item = u64>>(rows: u64, odd: impl Fn(u64) -> Keys) -> Vec<Sent> {
    let own = |row| odd(row).map(move |key| packet(key, 3, 1 << 48 | row << 24 | key, 16));
    let row = |row| {
        run_of(0, row..row + 1, &[0, 1, 2])
            .into_iter()
            .chain(own(row))
    };
    (0..rows).flat_map(row).collect()
}

#[test]
fn a_source_that_runs_ahead_costs_the_others_nothing() {
    let faster = |times| beside_three(900, move |row| row * times..(row + 1) * times);
    let stepping = |steps: &[(u64, u64)]| {
        let lead = |row| {
            steps
                .iter()
                .rfind(|step| step.0 <= row)
                .map_or(0, |step| step.1)
        };
        beside_three(900, |row| std::iter::once(row + lead(row)))
    };
    for packets in [
        faster(2),
        faster(12),
        stepping(&[(0, 50)]),
        stepping(&[(400, 100)]),
        stepping(&[(400, 100), (401, 200), (402, 300), (403, 0)]),
    ] {
        for (outcome, aside) in both_ways(&layout(true), 128, &packets) {
            let report = &outcome.warns("source 3 has").report;
            let others = report.sources[..3].iter().map(|one| (one.placed, one.lost));
            assert!(others.eq([(900, 0); 3]), "{report:?}");
            assert_eq!(
                (report.segments[0].keys, outcome.file.len()),
                (900, 900 * 64)
            );
            assert!(aside.iter().all(|datagram| datagram[8] == 3));
        }
    }
}

#[test]
fn a_source_goes_on_when_the_others_stop_and_leads_them_through_an_outage() {
    let alone = [run_of(0, 0..300, &[0, 1, 2, 3]), run_of(0, 300..900, &[3])].concat();
    let mut leading = beside_three(900, |row| (row + 20..row + 21).filter(|&key| key < 900));
    leading.drain(4 * 400..4 * 520);
    for (packets, lost) in [(alone, 3 * 600), (leading, 4 * 120)] {
        for (outcome, aside) in both_ways(&layout(true), 128, &packets) {
            assert_eq!((outcome.report.lost, aside.len()), (lost, 0));
        }
    }
}

#[test]
fn a_source_that_reboots_alone_is_named() {
    for at in [100, 400] {
        let packets = beside_three(700, |row| {
            std::iter::once(row.checked_sub(at).unwrap_or(row))
        });
        for (outcome, _) in both_ways(&layout(true), 128, &packets) {
            assert_eq!(causes(outcome.warns("source 3 has")), [Start]);
        }
    }
}

#[test]
fn the_report_tells_fill_before_a_source_from_its_data() {
    let packets = beside_three(400, |row| (row + 3..row + 4).filter(|&key| key < 400));
    let moved = |sent: &Sent| {
        let key = u64::from_be_bytes(*sent.bytes.first_chunk().unwrap());
        packet(key + 500, sent.bytes[8], key, 16)
    };
    for (outcome, _) in both_ways(
        &layout(true),
        128,
        &Vec::from_iter(packets.iter().map(moved)),
    ) {
        let segment = &outcome.has_gaps(&[]).report.segments[0];
        assert_eq!(segment.first_keys, [500, 500, 500, 503]);
    }
}

#[test]
fn a_replay_loses_nothing_however_long_it_is() {
    // The first is too short to be taken for a restart, and the others end near the count and far from it.
    for (replayed, restarts) in [(0..100, 0), (0..300, 2), (0..200, 2)] {
        let runs = [0..400, replayed, 400..600];
        let packets = runs.map(|keys| run_of(0, keys, &[0, 1, 2])).concat();
        for (outcome, _) in both_ways(&layout(true), 128, &packets) {
            assert_eq!(outcome.has_gaps(&[]).report.restarts, restarts);
        }
    }
}

#[test]
fn a_replay_of_delivered_packets_after_a_pause_is_no_restart() {
    let mut packets = [0..3000, 2700..2800, 3000..3300]
        .map(|keys| run_of(0, keys, &[0]))
        .concat();
    packets[3000].wait = SECOND;
    let builder = Receiver::builder(layout(false)).block_packets(16);
    let outcome = by_copying(builder, &packets).unwrap();
    outcome.has_file(&joined(&run_of(0, 0..3300, &[0])));
    assert_eq!(causes(&outcome), [Start]);
}

#[test]
fn another_size_among_the_first_packets_is_a_segment() {
    for first in [4, 15, 30, 50, 59, 63] {
        let (packets, file) = runs(&[(0..first, 16), (first..400, 24)]);
        for (outcome, _) in both_ways(&layout(false), 128, &packets) {
            let segments = outcome.has_file(&file).report.segments.iter();
            let shapes = segments.map(|one| (one.first_key, one.payload_len));
            assert_eq!(Vec::from_iter(shapes), [(0, Some(16)), (first, Some(24))]);
        }
    }
}

#[test]
fn a_short_first_run_does_not_get_the_next_one_s_size() {
    let (packets, file) = runs(&[(0..20, 24), (0..700, 8)]);
    for (outcome, _) in both_ways(&layout(false), 128, &packets) {
        let segments = outcome.has_file(&file).report.segments.iter();
        let shapes = segments.map(|one| (one.keys, one.payload_len));
        assert_eq!(Vec::from_iter(shapes), [(20, Some(24)), (700, Some(8))]);
    }
}

#[test]
fn a_second_sender_is_told_of_however_far_it_is_from_the_first() {
    for lead in [-1500_i64, -300, -10, 0, 1, 12, 100, 1500] {
        for is_mirror in [false, true] {
            let second = |key: u64| packet(key, 0, if is_mirror { key } else { !key }, 16);
            let both = |key: u64| {
                let other = (key >= 3000).then(|| second(key.wrapping_add_signed(lead)));
                [packet(key, 0, key, 16)].into_iter().chain(other)
            };
            let packets: Vec<_> = (0..7000).flat_map(both).collect();
            let builder = Receiver::builder(layout(false)).block_packets(64);
            let outcome = by_copying(builder, &packets).unwrap();
            let report = &outcome.has_gaps(&[]).report;
            if is_mirror {
                assert_eq!(
                    (outcome.is_quiet().report.unplaced, report.restarts),
                    (0, 0)
                );
            } else {
                let uncompared = report.outcomes.duplicate - report.unplaced;
                assert!(
                    uncompared <= lead.unsigned_abs() + 64,
                    "{lead}: {uncompared}"
                );
                assert_eq!(causes(outcome.warns("other bytes")), [Start]);
            }
        }
    }
}

#[test]
fn a_run_that_has_an_outage_after_its_first_packets_is_a_restart() {
    let sources = [0, 1, 2, 3];
    let mut second = [run_of(1, 0..2, &sources), run_of(1, 77..300, &sources)].concat();
    second[0].wait = 3 * SECOND;
    let packets = [run_of(0, 0..25, &sources), second].concat();
    let [(outcome, aside), _] = both_ways(&layout(true), 2048, &packets);
    let report = &outcome.report;
    assert_eq!((report.restarts, report.lost, aside.len()), (1, 4 * 75, 0));
}

#[test]
fn a_run_s_first_packet_may_come_twice() {
    let runs = [run_of(0, 0..300, &[0]), run_of(1, 0..300, &[0])].concat();
    let mut packets = runs.clone();
    packets.insert(302, runs[300].clone());
    for (outcome, aside) in both_ways(&layout(false), 2048, &packets) {
        let report = &outcome.has_file(&joined(&runs)).report;
        assert_eq!((report.restarts, aside.len()), (1, 0));
    }
}

#[test]
fn a_run_that_begins_with_the_last_run_s_bytes_is_whole() {
    // How many payloads are the same, and the pause between the runs.
    for (same, wait) in [
        (1, 0),
        (20, 0),
        (99, 0),
        (20, 100_000_000),
        (100, 100_000_000),
    ] {
        let tag = |nth: u64| if nth % 100 < same { nth % 100 } else { nth };
        let packet = |nth: u64| Sent {
            wait: wait * u64::from(nth.is_multiple_of(100)),
            ..Sent::from([&(nth % 100).to_be_bytes()[..], &payload(tag(nth), 16)].concat())
        };
        let builder = Receiver::builder(spelled(8, "0:u64be"));
        let outcome = by_copying(builder, &Vec::from_iter((0..300).map(packet))).unwrap();
        outcome.has_file(&file((0..300).map(tag), 16, |_| false));
        assert_eq!(outcome.report.restarts, 2, "{same}, {wait}");
    }
}

#[test]
fn another_host_with_a_count_that_the_time_does_not_explain_is_a_restart() {
    for (host, wait, counts) in [
        (8, 0, (1, 0)),
        (7, 0, (0, 97_000)),
        (8, 97_000_000, (0, 97_000)),
    ] {
        let packet = |key: u64| Sent {
            sender: ([192, 0, 2, if key < 3000 { 7 } else { host }], 4000).into(),
            wait: wait * u64::from(key == 100_000),
            ..Sent::from([&key.to_be_bytes()[..], &payload(key, 16)].concat())
        };
        let sent = Vec::from_iter((0..3000).chain(100_000..103_000).map(packet));
        let outcome = by_copying(Receiver::builder(spelled(8, "0:u64be")), &sent).unwrap();
        assert_eq!((outcome.report.restarts, outcome.report.lost), counts);
    }
}

#[test]
fn a_payload_that_is_longer_than_its_slot_is_warned_of_unless_it_is_taken_whole() {
    let len = |key: u64| if key == 150 { 24 } else { 16 };
    let sent =
        || (0..300).map(|key: u64| [&key.to_be_bytes()[..], &payload(key, len(key))].concat());
    receive(spelled(8, "0:u64be"), sent()).warns("a payload of 24 bytes is longer than its slot");
    receive_with(
        spelled(8, "0:u64be"),
        |all| all.takes_long_payloads(true),
        sent(),
    )
    .is_quiet();
}

#[test]
fn late_duplicates_do_not_hide_the_restart_after_them() {
    for next_run in [0, 1000] {
        let packet = |(key, run): (u64, u64)| Sent {
            wait: 2_000_000_000 * u64::from(key == 0),
            ..Sent::from([&key.to_be_bytes()[..], &payload(key + run, 16)].concat())
        };
        let first = (0..500).chain(460..480).map(|key| (key, 0));
        let sent = Vec::from_iter(first.chain((0..500).map(|key| (key, next_run))).map(packet));
        let outcome = by_copying(Receiver::builder(spelled(8, "0:u64be")), &sent).unwrap();
        let tags = (0..500).chain(next_run..next_run + 500);
        outcome.has_file(&file(tags, 16, |_| false));
    }
}
