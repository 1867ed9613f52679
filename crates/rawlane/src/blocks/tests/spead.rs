//! SPEAD, cut into packets as spead2 does it: item pointers in the first, which so has less room.

use super::*;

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
    let own = [(1, counter), (2, 1), (3, 0), (4, 1), (6, 2)]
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
fn a_heap_whose_items_are_lost_has_no_place() {
    let mut packets: Vec<_> = (0..50)
        .flat_map(|time| timed(time, time, 0, false))
        .collect();
    packets.remove(60);
    let outcome = receive(by_items(), packets);
    outcome.has_gaps(&[(60, 3)]).warns("item 0x1600");
    assert!(refusal(spelled(8, "item:1"), []).contains("--format spead"));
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
