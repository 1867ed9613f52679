//! SPEAD, cut into packets as spead2 does it: item pointers in the first, which so has less room.

use super::segments::{both_ways, causes};
use super::*;
use crate::SegmentCause::{FrameSize, Start};

const IMMEDIATE: u64 = 1 << 63;
const ROOM: usize = 64;

fn item(id: u64, value: u64) -> u64 {
    id << 48 | value
}

fn packet(items: &[u64], data: &[u8]) -> Vec<u8> {
    let pointers = items.iter().flat_map(|item| item.to_be_bytes());
    let start = [0x53, 4, 2, 6, 0, 0, 0, items.len() as u8].into_iter();
    start.chain(pointers).chain(data.iter().copied()).collect()
}

/// Of items, each an id and its bytes.
fn heap(counter: u64, items: &[(u64, Vec<u8>)]) -> Vec<Vec<u8>> {
    let (mut pointers, mut bytes) = (Vec::new(), Vec::<u8>::new());
    for (id, value) in items {
        pointers.push(item(*id, bytes.len() as u64));
        bytes.extend(value);
    }
    let (mut packets, mut offset) = (Vec::new(), 0);
    while offset < bytes.len() {
        let len = (ROOM - 8 * pointers.len()).min(bytes.len() - offset);
        let numbers = [counter, bytes.len() as u64, offset as u64, len as u64];
        let own = (1..)
            .zip(numbers)
            .map(|(id, value)| IMMEDIATE | item(id, value));
        let items: Vec<_> = own.chain(pointers.drain(..)).collect();
        packets.push(packet(&items, &bytes[offset..][..len]));
        offset += len;
    }
    packets
}

fn data(counter: u64, len: usize) -> Vec<Vec<u8>> {
    heap(counter, &[(0x1000, payload(counter, len))])
}

fn described(counter: u64, len: usize) -> Vec<Vec<u8>> {
    heap(
        counter,
        &[
            (5, vec![0xdd; 77]),
            (0x1000, payload(counter, len)),
            (5, vec![0xdd; 30]),
        ],
    )
}

fn stop(counter: u64) -> Vec<Vec<u8>> {
    control(counter, 2)
}

fn control(counter: u64, value: u64) -> Vec<Vec<u8>> {
    let own = [(1, counter), (2, 1), (3, 0), (4, 1), (6, value)]
        .map(|(id, value)| IMMEDIATE | item(id, value));
    vec![packet(&[&own[..], &[0]].concat(), &[0])]
}

#[test]
fn descriptors_are_left_out_and_their_heaps_are_no_loss() {
    for len in [40, 56, 300, 3000] {
        let is_data = |counter: &u64| counter % 50 != 1;
        let one = |counter| match counter {
            1 | 301 => stop(counter),
            _ if !is_data(&counter) => heap(counter, &[(5, vec![0xdd; 150])]),
            _ if counter % 40 == 2 => described(counter, len),
            _ => data(counter, len),
        };
        let packets = jumbled((1..=301).flat_map(one).collect(), 3, 5);
        receive(Layout::preset(Format::Spead), packets)
            .has_file(&file((1..301).filter(is_data), len, |_| false))
            .has_gaps(&[])
            .is_quiet();
    }
}

#[test]
fn a_lost_packet_leaves_a_hole_of_its_own_size() {
    let mut heaps: Vec<_> = (1..1000).map(|counter| data(counter, 300)).collect();
    let mut expected = file(1..1000, 300, |counter| counter == 900);
    heaps[899].clear();
    for (heap, part, bytes) in [(0, 0, 0..56), (5, 1, 56..120), (800, 4, 248..300)] {
        heaps[heap].remove(part);
        expected[300 * heap..][bytes].fill(0);
    }
    let outcome = receive(Layout::preset(Format::Spead), heaps.concat());
    outcome
        .has_file(&expected)
        .has_gaps(&[(5, 1), (31, 1), (4009, 1), (4500, 5)])
        .is_quiet();
    assert!(outcome.hits > 1000);
}

#[test]
fn what_has_come_of_a_heap_with_descriptors_is_kept() {
    let mut first = described(1, 300);
    first.remove(3);
    let packets = first
        .into_iter()
        .chain((2..20).flat_map(|counter| data(counter, 300)));
    let mut expected = file(1..20, 300, |_| false);
    expected[56..184].fill(0);
    receive(Layout::preset(Format::Spead), packets)
        .has_file(&expected)
        .has_gaps(&[(6, 2)]);
}

#[test]
fn a_stream_may_be_one_heap_or_have_descriptors_in_all() {
    for heaps in [1, 30] {
        let packets = (1..=heaps).flat_map(|counter| described(counter, 300));
        receive(Layout::preset(Format::Spead), packets).has_file(&file(1..=heaps, 300, |_| false));
    }
}

#[test]
fn heaps_of_several_sizes_are_joined() {
    let len = |counter: u64| [300, 20, 500, 130][counter as usize % 4];
    let packets = (1..600).flat_map(|counter| data(counter, len(counter)));
    let expected: Vec<_> = (1..600)
        .flat_map(|counter| payload(counter, len(counter)))
        .collect();
    receive(Layout::preset(Format::Spead), packets)
        .has_file(&expected)
        .has_gaps(&[])
        .is_quiet();
}

#[test]
fn a_counter_that_rises_by_more_than_one_is_named() {
    let counters = (3..200).step_by(8);
    let packets = || counters.clone().flat_map(|counter| data(counter, 100));
    receive(Layout::preset(Format::Spead), packets())
        .has_file(&file(counters.clone(), 100, |_| false))
        .warns("rises by 8");
    assert_eq!(
        receive(Layout::preset(Format::Spead).step(1), packets())
            .report
            .lost,
        2 * 7 * 24
    );
}

#[test]
fn a_telescope_is_placed_by_its_timestamp_and_antenna() {
    let one = |(time, antenna, part): (u64, u64, u64)| {
        let items = [
            (1, time * 977 + antenna),
            (2, 32),
            (3, 16 * part),
            (4, 16),
            (0x1600, 4096 * time),
            (0x4101, antenna),
        ];
        let items = items.map(|(id, value)| IMMEDIATE | item(id, value));
        packet(
            &[&items[..], &[item(0x4300, 0), IMMEDIATE]].concat(),
            &payload(time * 4 + antenna * 2 + part, 16),
        )
    };
    let all = (0..400)
        .map(|tag| (tag / 4, tag / 2 % 2, tag % 2))
        .filter(|&spot| spot != (9, 1, 0));
    let layout = Layout::preset(Format::Spead)
        .key(field("42:u48be"))
        .step(4096)
        .source(field("50:u48be"));
    let packets = jumbled(all.map(one).collect(), 9, 6)
        .into_iter()
        .chain(stop(5));
    let outcome = receive(layout, packets);
    outcome
        .has_file(&file(0..400, 16, |tag| tag == 38))
        .has_gaps(&[(18, 1)])
        .is_quiet();
    assert_eq!(outcome.report.outcomes.control, 1);
}

#[test]
fn without_offsets_each_packet_is_a_heap() {
    let one = |counter| {
        let items = [
            IMMEDIATE | item(4, 16),
            IMMEDIATE | item(1, counter),
            item(0x3300, 0),
        ];
        packet(&items, &payload(counter, 16))
    };
    receive(
        Layout::preset(Format::Spead),
        (100..200).filter(|&counter| counter != 150).map(one),
    )
    .has_file(&file(100..200, 16, |counter| counter == 150))
    .has_gaps(&[(150, 1)]);
}

#[test]
fn no_stray_sets_the_size_of_a_heap() {
    for (counter, size) in [(1 << 30, 1 << 30), (1 << 30, 16), (7, 1 << 30)] {
        let items = [(1, counter), (2, size), (3, 0), (4, 16)]
            .map(|(id, value)| IMMEDIATE | item(id, value));
        let mut packets: Vec<_> = (1..40).flat_map(|counter| data(counter, 300)).collect();
        packets.insert(50, packet(&items, &[1; 16]));
        packets.remove(60);
        let outcome = receive(Layout::preset(Format::Spead), packets);
        assert_eq!((outcome.file.len(), outcome.report.lost), (39 * 300, 1));
    }
}

#[test]
fn a_heap_larger_than_the_first_ones_is_joined_whole() {
    let len = |counter| if counter == 700 { 1000 } else { 300 };
    let packets = (1..800).flat_map(|counter| data(counter, len(counter)));
    let expected: Vec<_> = (1..800)
        .flat_map(|counter| payload(counter, len(counter)))
        .collect();
    receive_with(
        Layout::preset(Format::Spead),
        |builder| builder.fill(Fill::Skip),
        packets,
    )
    .has_file(&expected);
}

/// Three packets, with a time and an antenna among the first one's items. Their order varies.
fn timed(counter: u64, time: u64, antenna: u64, repeats: bool) -> Vec<Vec<u8>> {
    let one = |part| {
        let mut items = vec![(1, counter), (2, 48), (3, 16 * part), (4, 16)];
        if part == 0 || repeats {
            items.extend([(0x1600, 1000 * time), (0x4101, 0x700 | antenna)]);
        }
        items.rotate_left(time as usize / 100 % 4);
        let items = items.iter().map(|&(id, value)| IMMEDIATE | item(id, value));
        packet(
            &items.collect::<Vec<_>>(),
            &payload(6 * time + 3 * antenna + part, 16),
        )
    };
    (0..3).map(one).collect()
}

fn by_items() -> Layout {
    let layout = Layout::preset(Format::Spead).key(field("item:0x1600"));
    layout.step(1000).source(field("item:0x4101&0xff"))
}

#[test]
fn items_are_found_by_id_in_any_packet_or_in_the_first() {
    for repeats in [true, false] {
        let row = |time: u64| {
            let [a, b] =
                [0, 1].map(|antenna| timed(time * 77 % 1009 * 2 + antenna, time, antenna, repeats));
            let data = a.into_iter().zip(b).flat_map(<[_; 2]>::from);
            let descriptors = (time % 300 == 7).then(|| heap(5000 + time, &[(5, vec![0xdd; 150])]));
            data.chain(descriptors.into_iter().flatten())
        };
        let mut packets: Vec<_> = (0..1000).flat_map(row).chain(stop(9)).collect();
        packets.remove(6 * 900 + 3 * 3 + 2);
        receive(by_items(), packets)
            .has_file(&file(0..6000, 16, |tag| tag == 5401))
            .has_gaps(&[(2701, 1)])
            .is_quiet();
    }
}

#[test]
fn a_packet_may_overtake_the_one_that_has_its_items() {
    let row = |time| [0, 1].map(|antenna| timed(2 * time + antenna, time, antenna, false));
    let mut packets: Vec<_> = (0..1000).flat_map(row).flatten().collect();
    // A heap's first packet comes second, or last.
    for (nth, heap) in packets.chunks_mut(3).enumerate() {
        heap[..=nth % 3].rotate_left(1);
    }
    receive(by_items(), packets)
        .has_file(&file(0..6000, 16, |_| false))
        .is_quiet();
}

#[test]
fn a_heap_whose_items_are_lost_has_no_place() {
    let mut packets: Vec<_> = (0..50)
        .flat_map(|time| timed(time, time, 0, false))
        .collect();
    packets.remove(60);
    let outcome = receive(by_items(), packets);
    outcome.has_gaps(&[(60, 3)]).warns("item 0x1600");
    assert!(refusal(spelled(8, "item:1"), []).contains("Layout::preset(Format::Spead)"));
}

#[test]
fn a_stop_heap_shows_that_the_heaps_before_it_are_lost() {
    let packets = (1..900).flat_map(|counter| data(counter, 300));
    receive(Layout::preset(Format::Spead), packets.chain(stop(903)))
        .has_file(&file(1..903, 300, |counter| counter >= 900))
        .has_gaps(&[(4500, 15)]);
}

#[test]
fn a_block_gives_each_heap_s_immediate_items() {
    for (repeats, keeps_headers) in [(true, false), (false, false), (false, true)] {
        let mut packets: Vec<_> = (0..1000)
            .flat_map(|time| timed(time + 1, time, 3, repeats))
            .collect();
        packets.remove(3 * 900);
        let layout = Layout::preset(Format::Spead).keep_headers(keeps_headers);
        let mut pump = Receiver::builder(layout)
            .read_datagrams(packets)
            .unwrap()
            .pump;
        let mut time = 0;
        while let Some(block) = pump.recv(None).unwrap().map(Block) {
            for slot in (1..block.len()).step_by(3) {
                let mut items: Vec<_> = block.items(slot).collect();
                items.sort_unstable();
                let all = [
                    (1, time + 1),
                    (2, 48),
                    (0x1600, 1000 * time),
                    (0x4101, 0x703),
                ];
                assert_eq!(items, all[..if time == 900 && !repeats { 2 } else { 4 }]);
                time += 1;
            }
            assert_eq!(block.items(usize::MAX).count(), 0);
        }
        assert_eq!(time, 1000);
    }
}

#[test]
fn a_few_smaller_heaps_are_written_as_they_came_and_loss_is_still_filled() {
    let len = |counter| match counter {
        30 | 700 => 120,
        650 | 651 => 20,
        _ => 300,
    };
    let sent = (1..900).filter(|&counter| counter != 800);
    let expected = (1..900).flat_map(|counter| file([counter], len(counter), |one| one == 800));
    receive(
        Layout::preset(Format::Spead),
        sent.flat_map(|counter| data(counter, len(counter))),
    )
    .has_file(&expected.collect::<Vec<_>>())
    .has_gaps(&[(4000, 5)]);
}

#[test]
fn start_and_stop_heaps_mark_a_restart() {
    let run = |start: u64, heaps: u64| {
        let all = (start + 1..=start + heaps).flat_map(|counter| data(counter, 300));
        control(start, 0)
            .into_iter()
            .chain(all)
            .chain(stop(start + heaps + 1))
    };
    // The same bytes again with no silence, in a long run or a short one, and a count that jumps ahead.
    for (start, heaps) in [(1, 40), (1, 2), (60, 40), (90_000, 40)] {
        let outcome = receive(
            Layout::preset(Format::Spead),
            run(1, 40).chain(run(start, heaps)),
        );
        let counters = (2..42).chain(start + 1..=start + heaps);
        outcome
            .has_file(&file(counters, 300, |_| false))
            .has_gaps(&[]);
        assert_eq!(outcome.report.restarts, 1);
    }
    // They also show the loss at either end of each run.
    let cut = || {
        let heaps = (4..30).flat_map(|counter| data(counter, 300));
        control(1, 0).into_iter().chain(heaps).chain(stop(31))
    };
    receive(Layout::preset(Format::Spead), cut().chain(cut())).has_gaps(&[
        (10, 10),
        (150, 5),
        (10, 10),
        (150, 5),
    ]);
}

/// A heap of 128 bytes of data, in packets of these lengths.
fn cut(counter: u64, tag: u64, lens: &[usize]) -> Vec<Vec<u8>> {
    let (bytes, mut end) = (payload(tag, 128), 0);
    let one = |len: &usize| {
        end += len;
        let numbers = [counter, 128, (end - len) as u64, *len as u64];
        let own = (1..).zip(numbers).map(|(id, at)| IMMEDIATE | item(id, at));
        let items: Vec<_> = own.chain([item(0x1000, 0)]).collect();
        packet(&items, &bytes[end - len..end])
    };
    lens.iter().map(one).collect()
}

fn with_aside(packets: Vec<Vec<u8>>) -> [(Outcome, Vec<Vec<u8>>); 2] {
    let packets: Vec<_> = packets.into_iter().map(Sent::from).collect();
    both_ways(&Layout::preset(Format::Spead), 128, &packets)
}

#[test]
fn a_heap_whose_first_packet_alone_is_cut_as_usual_is_whole() {
    let one = |counter| match counter % 30 {
        20 => cut(counter, counter, &[32, 48, 48]),
        _ => cut(counter, counter, &[32; 4]),
    };
    for (outcome, aside) in with_aside((1..300).flat_map(one).collect()) {
        outcome.has_file(&file(1..300, 128, |_| false));
        assert_eq!(aside.len(), 0);
    }
}

#[test]
fn a_second_run_in_packets_of_another_size_is_a_restart() {
    let first = (1..100).flat_map(|counter| cut(counter, counter, &[32; 4]));
    let second = (1..60).flat_map(|counter| cut(counter, 99 + counter, &[16; 8]));
    for (outcome, aside) in with_aside(first.chain(second).collect()) {
        let report = &outcome.has_file(&file(1..159, 128, |_| false)).report;
        assert_eq!((report.restarts, report.lost, aside.len()), (1, 0, 0));
    }
}

#[test]
fn what_is_not_written_of_an_unusual_heap_is_kept_aside() {
    let (mut holed, other) = (cut(50, 50, &[16; 8]), cut(45, 1000, &[16; 8]));
    holed.remove(3);
    let one = |counter| match counter {
        50 => [&holed[..], &other].concat(),
        _ => cut(counter, counter, &[32; 4]),
    };
    let mut expected = file(1..300, 128, |_| false);
    expected[49 * 128..][32..64].fill(0);
    for (outcome, aside) in with_aside((1..300).flat_map(one).collect()) {
        outcome.has_file(&expected).warns("shares a slot");
        assert_eq!(aside, [&other[..], &holed[2..3]].concat());
    }
}

#[test]
fn heaps_that_grow_among_the_first_are_a_segment_and_their_loss_is_filled() {
    let mut heaps: Vec<_> = (1..11).map(|counter| data(counter, 120)).collect();
    heaps.extend((11..100).map(|counter| data(counter, 300)));
    heaps[3].remove(1);
    let mut expected = [file(1..11, 120, |_| false), file(11..100, 300, |_| false)].concat();
    expected[3 * 120..][56..120].fill(0);
    for (outcome, _) in with_aside(heaps.concat()) {
        assert_eq!(causes(outcome.has_file(&expected)), [Start, FrameSize]);
    }
}

#[test]
fn a_heap_of_immediate_items_alone_is_kept_aside() {
    let values = |counter, more: &[u64]| {
        let own = [(1, counter), (2, 1), (3, 0), (4, 1), (0x1600, counter / 20)];
        let own = own.map(|(id, value)| IMMEDIATE | item(id, value));
        packet(&[&own[..], more, &[0]].concat(), &[0])
    };
    let stop = IMMEDIATE | item(6, 2);
    let one = |counter| match counter {
        10 | 200 => vec![values(counter, &[])],
        300 => vec![values(counter, &[stop, IMMEDIATE | item(0x1601, 7)])],
        // It has only the header that the sender gives all its packets.
        301 => vec![values(counter, &[stop])],
        _ => data(counter, 300),
    };
    for (outcome, aside) in with_aside((1..=301).flat_map(one).collect()) {
        let counters = (1..300).filter(|counter| ![10, 200].contains(counter));
        outcome
            .has_file(&file(counters, 300, |_| false))
            .has_gaps(&[])
            .warns("immediate items");
        assert_eq!(aside, [10, 200, 300].map(one).concat());
        assert_eq!(outcome.report.unplaced, 3);
    }
}

#[test]
fn a_heap_counter_may_change_its_step() {
    for len in [40, 300] {
        let counters = || {
            (1..2400)
                .step_by(4)
                .chain(2400..2500)
                .chain((2501..3000).step_by(3))
        };
        let outcome = receive(
            Layout::preset(Format::Spead),
            counters().flat_map(|counter| data(counter, len)),
        );
        outcome
            .has_file(&file(counters(), len, |_| false))
            .has_gaps(&[]);
        assert_eq!(outcome.report.segments.len(), 3);
    }
}

#[test]
fn a_few_single_packets_that_are_lost_in_turn_at_the_end_are_no_step() {
    let sent = (1..=300).filter(|counter| ![293, 295, 297, 299].contains(counter));
    let packets = sent.flat_map(|counter| data(counter, 40));
    let report = receive(Layout::preset(Format::Spead), packets).report;
    assert_eq!((report.lost, report.segments.len()), (4, 1));
}

#[test]
fn each_heap_is_filled_to_the_size_that_its_packets_state() {
    for (kind, len) in super::frames::VARYING_LENS.into_iter().enumerate() {
        let (mut packets, mut expected, mut lost) = (Vec::new(), Vec::new(), 0);
        for counter in 1..800 {
            let (mut own, mut bytes) =
                (data(counter, len(counter)), payload(counter, len(counter)));
            let gone = match counter % 41 {
                3 => 1..2,
                10 => own.len() - 1..own.len(),
                17 => 1..own.len(),
                24 => 0..1,
                _ => 0..0,
            };
            let offset = |part: usize| (ROOM * part).saturating_sub(8).min(len(counter));
            bytes[offset(gone.start)..offset(gone.end)].fill(0);
            lost += own.drain(gone).len() as u64;
            packets.extend(own);
            expected.extend(bytes);
        }
        println!("{kind}");
        let outcome = receive(Layout::preset(Format::Spead), packets);
        let report = &outcome.has_file(&expected).is_quiet().report;
        assert_eq!((report.lost, report.unplaced), (lost, 0));
    }
}

#[test]
fn a_second_run_may_begin_where_the_first_has_a_gap_just_out_of_the_window() {
    let first = (1..37).flat_map(|counter| cut(counter, counter, &[32; 4]));
    let second = (1..20).flat_map(|counter| cut(counter, 36 + counter, &[16; 8]));
    let mut expected = file(1..56, 128, |_| false);
    expected[..32].fill(0);
    for (outcome, aside) in with_aside(first.chain(second).skip(1).collect()) {
        let report = &outcome.has_file(&expected).report;
        assert_eq!((report.restarts, report.lost, aside.len()), (1, 1, 0));
    }
}

#[test]
fn a_silence_shows_a_second_run_that_has_lost_its_first_packet() {
    let first = (1..13).flat_map(|counter| cut(counter, counter, &[32; 4]));
    let second = (1..40).flat_map(|counter| cut(counter, 12 + counter, &[16; 8]));
    let mut packets = Vec::from_iter(first.chain(second.skip(1)).map(Sent::from));
    packets[12 * 4].wait = 3_000_000_000;
    let [(outcome, aside), _] = both_ways(&Layout::preset(Format::Spead), 2048, &packets);
    assert!(outcome.file.ends_with(&file(14..52, 128, |_| false)));
    assert!(outcome.report.restarts == 1 && aside.len() < 8);
}

#[test]
fn many_control_packets_before_the_first_data_are_no_run_of_their_own() {
    let data = (1..80).flat_map(|time| [0, 1].map(|antenna| timed(time, time, antenna, true)));
    let data = Vec::from_iter(data.flatten());
    let start = |antenna: u64| {
        let items = [(1, 0), (2, 0), (3, 0), (4, 0), (0x4101, antenna % 2)];
        packet(&items.map(|(id, value)| IMMEDIATE | item(id, value)), &[])
    };
    let layout = Layout::preset(Format::Spead).source(field("item:0x4101&0xff"));
    let outcome = receive(layout, (0..40).map(start).chain(data));
    outcome.has_file(&file(6..480, 16, |_| false)).has_gaps(&[]);
}
