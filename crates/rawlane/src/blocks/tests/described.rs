//! What streams say of themselves, and scans by their keys and their clocks.

use std::sync::mpsc;
use std::time::{Duration, SystemTime};

use super::*;
use crate::SegmentCause;

const SECOND: u64 = 1_740_000_000;

/// A thousand packets a second.
fn prologue(first: [u8; 2], words: u16, stream: u32, tag: u64) -> Vec<u8> {
    let (second, picoseconds) = ((SECOND + tag / 1000) as u32, tag % 1000 * 1_000_000_000);
    let class = [0, 0x6a, 0x62, 0x1e, 0, 0, 0, 0];
    let ids = [
        &first[..],
        &words.to_be_bytes(),
        &stream.to_be_bytes(),
        &class,
    ]
    .concat();
    [&ids[..], &second.to_be_bytes(), &picoseconds.to_be_bytes()].concat()
}

fn difi(tag: u64) -> Vec<u8> {
    [
        prologue([0x18, 0xe0 | tag as u8 & 15], 11, 7, tag),
        payload(tag, 16),
    ]
    .concat()
}

/// A frequency, a rate of 4,000, and 16-bit complex samples.
fn context(stream: u32, tag: u64, megahertz: u64) -> Vec<u8> {
    let fields =
        [(megahertz * 1_000_000) << 20, 4000 << 20, 0xa000_03cf << 32].map(u64::to_be_bytes);
    [
        &prologue([0x49, 0xe0], 14, stream, tag)[..],
        &[0x08, 0x20, 0x80, 0],
        fields.as_flattened(),
    ]
    .concat()
}

/// A hundred frames a second, from the start of 2020.
fn vdif(tag: u64) -> Vec<u8> {
    let words = [
        tag as u32 / 100,
        40 << 24 | (tag as u32 % 100),
        6,
        3 << 16,
        0,
        0,
        0,
        0,
    ];
    [words.map(u32::to_le_bytes).concat(), payload(tag, 16)].concat()
}

fn at(second: u64, milliseconds: u64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_millis(1000 * second + milliseconds)
}

fn blocks(builder: ReceiverBuilder, packets: Vec<Vec<u8>>) -> Vec<Block> {
    let mut receiver = builder.read_datagrams(packets).unwrap();
    std::iter::from_fn(|| receiver.recv().unwrap()).collect()
}

#[test]
fn a_retune_begins_a_segment_at_its_time_or_else_where_it_came() {
    // The packet before which it comes, the time that it states, and the segment's first packet.
    for (place, stated, first) in [
        (2500, 2500, 2500),
        (2400, 2500, 2500),
        (2503, 2500, 2500),
        (40, 30, 30),
        (40, 900_000, 40),
        (2500, 900_000, 2500),
    ] {
        let mut packets: Vec<_> = (0..3000).map(difi).collect();
        packets.insert(2900, context(7, 2900, 200));
        packets.insert(place, context(7, stated, 200));
        packets.splice(
            10..10,
            [context(7, 10, 100), context(8, 10, 1), context(8, 11, 2)],
        );
        let outcome = receive(Layout::preset(Format::Difi), packets);
        outcome.has_file(&file(0..3000, 16, |_| false)).is_quiet();
        let [before, after] = &outcome.report.segments[..] else {
            panic!("{place}: {:?}", outcome.report.segments);
        };
        assert_eq!(
            (after.cause, after.first_key),
            (SegmentCause::Context, first)
        );
        assert_eq!(after.stream_time, Some((1000 * SECOND + first) * 1_000_000));
        assert_eq!(
            [before, after].map(|one| one.context[0].frequency),
            [Some(1e8), Some(2e8)]
        );
        assert_eq!(
            (after.context.len(), after.context[0].sample_rate),
            (1, Some(4000.0))
        );
        assert_eq!(after.context[0].sample_format.as_deref(), Some("ci16_be"));
    }
}

#[test]
fn a_change_that_is_announced_early_holds_up_no_other_source_s() {
    let of = |stream, tag| {
        let mut packet = difi(tag);
        packet[7] = stream;
        packet
    };
    let mut packets: Vec<_> = (0..3000).flat_map(|tag| [of(7, tag), of(8, tag)]).collect();
    packets.splice(200..200, [context(7, 2900, 200), context(8, 100, 300)]);
    packets.splice(0..0, [context(7, 0, 100), context(8, 0, 100)]);
    let report = receive(Layout::preset(Format::Difi), packets).report;
    let tunings = report.segments.iter().map(|one| {
        let megahertz = |source: usize| one.context[source].frequency.unwrap() / 1e6;
        (one.first_key, megahertz(0), megahertz(1))
    });
    assert_eq!(
        Vec::from_iter(tunings),
        [(0, 100.0, 100.0), (100, 100.0, 300.0), (2900, 200.0, 300.0)]
    );
}

#[test]
fn a_new_sample_rate_begins_one_segment_and_shows_no_loss() {
    // The count of four bits cannot tell 17 steps from one.
    for (step, place, first) in [
        (2, 2500, 2500),
        (17, 2500, 2500),
        (4, 2450, 2500),
        (2, 30, 30),
    ] {
        let packet = |tag: u64| {
            let time = tag + tag.saturating_sub(first) * (step - 1);
            let header = prologue([0x18, 0xe0 | tag as u8 & 15], 11, 7, time);
            [header, payload(tag, 16)].concat()
        };
        let mut slower = context(7, first, 100);
        slower[40..48].copy_from_slice(&((4000 << 20) / step).to_be_bytes());
        let mut packets: Vec<_> = (0..3000).map(packet).collect();
        packets.insert(place, slower);
        packets.insert(0, context(7, 0, 100));
        let outcome = receive(Layout::preset(Format::Difi), packets);
        outcome.has_file(&file(0..3000, 16, |_| false)).is_quiet();
        let found = outcome.report.segments.iter().map(|one| {
            let rate = one.context[0].sample_rate.unwrap() as u64;
            (one.cause, one.keys, rate)
        });
        let second = (SegmentCause::Context, 3000 - first, 4000 / step);
        assert_eq!(
            Vec::from_iter(found),
            [(SegmentCause::Start, first, 4000), second]
        );
    }
}

#[test]
fn packets_that_are_lost_as_the_sample_rate_changes_count_once() {
    // The new step in tenths of the old one.
    for tenths in [1, 5, 20, 100, 170] {
        for lost in [2499..2500, 2500..2501, 2498..2503, 2500..2520] {
            let packet = |tag: u64| {
                let time = 10 * tag.min(2500) + tag.saturating_sub(2500) * tenths;
                let mut header = prologue([0x18, 0xe0 | tag as u8 & 15], 11, 7, time / 10);
                let picoseconds = time % 10_000 * 100_000_000;
                header[20..].copy_from_slice(&picoseconds.to_be_bytes());
                [header, payload(tag, 16)].concat()
            };
            let mut other = context(7, 2500, 100);
            other[40..48].copy_from_slice(&((40_000 << 20) / tenths).to_be_bytes());
            let packets = ([context(7, 0, 100)].into_iter())
                .chain((0..lost.start).map(packet))
                .chain([other])
                .chain((lost.end..3000).map(packet));
            let outcome = receive(Layout::preset(Format::Difi), packets);
            let report = &outcome.report;
            assert_eq!(
                (report.lost, report.unplaced, report.segments.len()),
                (lost.end - lost.start, 0, 2),
                "{tenths}, {lost:?}"
            );
            outcome.has_file(&file(0..3000, 16, |tag| lost.contains(&tag)));
        }
    }
}

#[test]
fn supplied_datagrams_have_no_pace_to_tell_loss_in_seconds_by() {
    let keys = (0..9000_u64).filter(|key| key % 1000 != 500);
    let packets = keys.map(|key| [&key.to_be_bytes()[..], &payload(key, 16)].concat());
    let builder = Receiver::builder(spelled(8, "0:u64be")).timestamps(true);
    let mut receiver = builder.read_datagrams(packets).unwrap();
    while receiver.recv().unwrap().is_some() {}
    let report = receiver.report();
    assert_eq!((report.lost, report.lost_time), (9, None));
}

#[test]
fn context_beside_the_data_is_followed() {
    let packet = |tag| [context(7, tag, 100 + tag / 2500), difi(tag)].concat();
    let outcome = receive(Layout::preset(Format::Difi), (0..3000).map(packet));
    outcome.has_file(&file(0..3000, 16, |_| false));
    assert_eq!(outcome.offsets, [0, 2500 * 16]);
}

#[test]
fn blocks_give_their_context_fields_and_times_and_the_user_gets_control_packets() {
    let (hook, heard) = mpsc::channel();
    let builder = Receiver::builder(Layout::preset(Format::Difi))
        .on_control(move |packet| hook.send(packet.payload.to_vec()).unwrap());
    let mut packets: Vec<_> = (0..50).filter(|&tag| tag != 5).map(difi).collect();
    packets.push(context(7, 50, 100));
    let block = blocks(builder, packets).remove(0);
    assert_eq!(heard.try_iter().collect::<Vec<_>>(), [context(7, 50, 100)]);
    assert!(
        Format::Difi
            .fields(&context(7, 50, 100))
            .contains(&("packet_type", 4))
    );
    assert_eq!(block.context()[0].frequency, Some(1e8));
    let fields =
        ["stream_id", "oui", "seconds", "fraction"].map(|name| block.field(3, name).unwrap());
    assert_eq!(
        (fields, block.fields(5).len()),
        ([7, 0x6a_621e, SECOND, 3_000_000_000], 0)
    );
    assert_eq!(
        block.stream_time(5),
        Some(SECOND * 1_000_000_000 + 5_000_000)
    );

    for keeps in [false, true] {
        let layout = Layout::preset(Format::Vdif).keep_headers(keeps);
        let block = blocks(Receiver::builder(layout), (0..450).map(vdif).collect()).remove(0);
        assert_eq!(
            ["thread", "seconds", "frame"].map(|name| block.field(125, name).unwrap()),
            [3, 1, 25]
        );
        assert_eq!(block.stream_time(125), Some(1_577_836_801_250_000_000));
    }
    let fields = Format::Rtp.fields(&rtp(9, 77, true, &[]));
    assert_eq!(
        fields,
        [
            ("marker", 1),
            ("payload_type", 96),
            ("sequence", 9),
            ("timestamp", 0),
            ("ssrc", 77)
        ]
    );
}

#[test]
fn a_scan_by_the_stream_s_clock_has_just_its_rows_whatever_is_lost() {
    for lost in [0..0, 1995..2003, 6998..7004, 1000..5000] {
        let is_lost = |tag| lost.contains(&tag);
        let sent = (0..9000).filter(|&tag| !is_lost(tag));
        let frames = |builder: ReceiverBuilder| {
            builder
                .start_at(at(1_577_836_820, 0))
                .stop_at(at(1_577_836_870, 0))
        };
        let samples =
            |builder: ReceiverBuilder| builder.start_at(at(SECOND, 2000)).stop_at(at(SECOND, 7000));
        let missing = (2000..7000).filter(|&tag| is_lost(tag)).count() as u64;
        for (outcome, each) in [
            (
                receive_with(Layout::preset(Format::Vdif), frames, sent.clone().map(vdif)),
                10,
            ),
            (
                receive_with(
                    Layout::preset(Format::Difi),
                    samples,
                    jumbled(sent.map(difi).collect(), 8, 1),
                ),
                1,
            ),
        ] {
            let report = &outcome
                .has_file(&file(2000..7000, 16, is_lost))
                .is_quiet()
                .report;
            assert_eq!((report.lost, report.received), (missing, 5000 - missing));
            assert_eq!(
                report.lost_time,
                Some(Duration::from_millis(each * missing))
            );
        }
    }
}

#[test]
fn what_a_stream_does_not_cover_of_a_scan_is_missing() {
    // What is sent of the keys 5000 to 15,000, what is written, and how many are lost and uncovered.
    for (sent, written, counts) in [
        (5000..15_000, 5000..15_000, (0, 0)),
        (4000..9000, 5000..9000, (0, 6000)),
        (5010..16_000, 5000..15_000, (10, 0)),
        (9000..14_999, 9000..14_999, (0, 4001)),
    ] {
        let by_clock = |all: ReceiverBuilder| {
            (all.start_at(at(1_577_836_850, 0))).stop_at(at(1_577_836_950, 0))
        };
        let by_key = |all: ReceiverBuilder| all.start_key(5000).stop_key(15_000);
        let packet = |tag: u64| [&tag.to_be_bytes()[..], &payload(tag, 16)].concat();
        for outcome in [
            receive_with(
                Layout::preset(Format::Vdif),
                by_clock,
                sent.clone().map(vdif),
            ),
            receive_with(spelled(8, "0:u64be"), by_key, sent.clone().map(packet)),
        ] {
            let expected = file(written.clone(), 16, |tag| !sent.contains(&tag));
            let report = &outcome.has_file(&expected).report;
            assert_eq!((report.lost, report.uncovered), counts, "{sent:?}");
            assert_eq!(report.missing(), counts.0 + counts.1);
            assert_eq!(report.warnings.is_empty(), counts.1 == 0);
        }
    }
    let feed = Layout::preset(Format::MoldUdp64);
    let packets = (20..50).map(|key| super::feeds::mold(key..key + 1));
    let outcome = receive_with(feed, |all| all.start_key(15).stop_key(60), packets);
    assert_eq!(outcome.report.uncovered, 15);
}

#[test]
fn a_scan_by_keys() {
    let packet = |tag: u64| [&tag.to_be_bytes()[..], &payload(tag, 16)].concat();
    let scan = |options: fn(ReceiverBuilder) -> ReceiverBuilder| {
        receive_with(
            spelled(8, "0:u64be"),
            options,
            (5000..15_000).filter(|&tag| tag != 9500).map(packet),
        )
    };
    let rows = |tags| file(tags, 16, |tag| tag < 5000 || tag == 9500);
    scan(|all| all.start_key(9500).stop_key(9600))
        .has_file(&rows(9500..9600))
        .has_gaps(&[(9500, 1)]);
    scan(|all| all.start_key(9501).packets(10))
        .has_file(&rows(9501..9511))
        .has_gaps(&[]);
    scan(|all| all.start_key(4998).stop_key(5010))
        .has_file(&rows(4998..5010))
        .has_gaps(&[(4998, 2)]);
    scan(|all| all.start_key(1).stop_key(5010))
        .has_file(&rows(5000..5010))
        .warns("5000");
    assert_eq!(
        scan(|all| all.start_key(20_000))
            .has_file(&[])
            .report
            .passed_over,
        9999
    );
}

#[test]
fn a_feed_s_scan_starts_within_a_packet() {
    let packet = |first: u64| {
        [
            b"SESSION  1",
            &first.to_be_bytes()[..],
            &[0, 2, 0, 1, first as u8, 0, 1, first as u8 + 1],
        ]
        .concat()
    };
    let firsts = (0..100)
        .map(|index| 2 * index)
        .filter(|first| ![10, 54, 80].contains(first));
    receive_with(
        Layout::preset(Format::MoldUdp64),
        |all| all.start_key(51).stop_key(58),
        firsts.map(packet),
    )
    .has_file(&[51, 52, 53, 56, 57].map(|number| [0, 1, number]).concat())
    .has_gaps(&[(54, 2)]);
}

#[test]
fn loss_is_counted_in_each_source_s_frames() {
    let packet = |tag: u64| {
        let numbers = [tag / 8, (tag % 4) << 32, 0, 0, tag / 4 % 2, 0].map(u64::to_le_bytes);
        [numbers.concat(), payload(tag, 16)].concat()
    };
    let sent = (0..400).filter(|tag| ![100, 102, 109, 160].contains(tag));
    let report = receive(Layout::preset(Format::Sls), sent.map(packet)).report;
    let frames: Vec<_> = report
        .sources
        .iter()
        .map(|one| one.incomplete_frames)
        .collect();
    assert_eq!(
        (report.incomplete_frames, frames),
        (Some(3), vec![Some(1), Some(2)])
    );
}
